"""Detects corpora whose offsets fit their texts but follow another convention than code points with exclusive ends."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from recommender.documents import Offsets
from recommender.errors import WeltError

_QUOTE_CONTEXT_LENGTH = 100
_MIN_SUSPECT_COUNT, _MIN_SUSPECT_FRACTION = 3, 0.75
"""Correct spans seldom cut a word. Under another convention, most of the affected ones do."""
_NON_ASCII = re.compile(r"[^\x00-\x7f]")


def check_quote(text: str, begin: int, end: int, quote: str) -> None:
    """A `quote` that is nowhere near its span was normalised, and says nothing about the offsets."""
    context = text[max(begin - _QUOTE_CONTEXT_LENGTH, 0) : end + _QUOTE_CONTEXT_LENGTH]
    if quote in context and quote.casefold() not in text[begin:end].casefold():
        is_inclusive = quote == text[begin : end + 1]
        cause = "`end` looks inclusive, so add 1 to it" if is_inclusive else "offsets must count code points from 0"
        raise WeltError(f"the entity at {begin} to {end} does not cover its `text`; {cause}")


@dataclass
class OffsetStatistics:
    """Counts over a whole file, since a single span may cut a word on purpose."""

    span_count: int = 0
    inclusive_count: int = 0
    non_ascii_count: int = 0
    """Spans after a non-ASCII character, where bytes, UTF-16 units and code points can differ."""
    shifted_count: int = 0

    def add_spans(self, text: str, spans: Iterable[Offsets]) -> None:
        ascii_length = match.start() if (match := _NON_ASCII.search(text)) else len(text)
        for begin, end in spans:
            self.span_count += 1
            self.inclusive_count += _is_inside_word(text, end) and not text[end + 1 : end + 2].isalnum()
            if begin > ascii_length:
                self.non_ascii_count += 1
                self.shifted_count += _is_inside_word(text, begin) or text[begin : begin + 1].isspace()

    def check_convention(self) -> None:
        if _is_systematic(self.inclusive_count, self.span_count):
            raise WeltError(
                f"{self.inclusive_count:,} of {self.span_count:,} entities end one character before the end of a word, "
                "so the `end` offsets look inclusive; add 1 to each, or give `tokens` if they are right."
            )
        if _is_systematic(self.shifted_count, self.non_ascii_count):
            raise WeltError(
                f"{self.shifted_count:,} of the {self.non_ascii_count:,} entities after a non-ASCII character begin "
                "inside a word or at a space; count offsets in code points and not in bytes or UTF-16 units, or give "
                "`tokens` if they are right."
            )


def _is_inside_word(text: str, index: int) -> bool:
    """Only for scripts with letter case. Most others that are written without spaces have none."""
    return index > 0 and text[index - 1].lower().islower() and text[index : index + 1].lower().islower()


def _is_systematic(suspect_count: int, total_count: int) -> bool:
    return suspect_count >= max(_MIN_SUSPECT_COUNT, _MIN_SUSPECT_FRACTION * total_count)

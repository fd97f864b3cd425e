"""Tokens and sentences by rule, for text that comes without them."""

from itertools import islice, pairwise

import regex

from recommender import limits
from recommender.documents import Offsets

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
# \X alone counts all preceding regional indicators at each flag, which is quadratic in a run of flags.
_GRAPHEME = r"\p{Regional_Indicator}{1,2}[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]*|(?=\S)\X"
_CHARACTER = regex.compile(_GRAPHEME)
_TOKEN = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+|{_GRAPHEME}", regex.VERSION1)
_SENTENCE_BREAK = regex.compile(r"\n|\p{Sentence_Terminal}(?<!\p{ASCII})|(?<!\b\p{L})[.!?][\"')\]]*(?=\s+\p{Lu})")


def find_tokens(text: str) -> tuple[Offsets, ...]:
    """Runs of letters and digits, and every other visible character by itself."""
    tokens = tuple(match.span() for match in islice(_TOKEN.finditer(text), limits.TEXT_TOKENS + 1))
    limits.check_token_count(len(tokens))
    return tokens


def find_characters(text: str) -> tuple[Offsets, ...]:
    """Every visible grapheme cluster."""
    return tuple(match.span() for match in _CHARACTER.finditer(text))


def find_sentences(text: str) -> tuple[Offsets, ...]:
    """Cuts at line breaks, and at closing punctuation before a capital unless it follows an initial."""
    cuts = [0, *(match.end() for match in _SENTENCE_BREAK.finditer(text)), len(text)]
    parts = ((begin, text[begin:end]) for begin, end in pairwise(cuts))
    sentences = tuple(
        (begin + len(part) - len(part.lstrip()), begin + len(part.rstrip())) for begin, part in parts if part.strip()
    )
    limits.check_token_count(len(sentences))
    return sentences

"""Gives decomposed accents, and words that touch an emoji, the form that a model knows. Stored text never changes."""

import unicodedata
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

# Sorting a run of marks is quadratic, so one character takes at most the 30 of Unicode's stream-safe format.
_DECOMPOSED = r"\P{M}[\p{M}\p{Hangul_Syllable_Type=V}\p{Hangul_Syllable_Type=T}]{1,30}"
# The pictographs below U+2600, such as the trade mark sign, are ordinary punctuation.
_EMOJI = r"[\p{Emoji_Presentation}[\p{Extended_Pictographic}--[\x00-\u25ff]]]"
_EMOJI_SUFFIX = r"[\ufe0f\u20e3]"
_EMOJI_EDGE = rf"(?<=[\p{{L}}\p{{N}}]\p{{M}}{{0,30}})(?={_EMOJI})|(?<={_EMOJI}|{_EMOJI_SUFFIX})(?=[\p{{L}}\p{{N}}])"
_DECOMPOSED_PATTERN = regex.compile(_DECOMPOSED)
_EMOJI_PATTERN = regex.compile(f"{_EMOJI}|{_EMOJI_SUFFIX}", regex.VERSION1)
_EDIT_PATTERN = regex.compile(f"{_EMOJI_EDGE}|{_DECOMPOSED}", regex.VERSION1)


class NormalizedText(NamedTuple):
    text: str
    source_offsets: NDArray[np.int64] | None
    """For each offset in `text` up to its length, the offset in the source. None if nothing changed."""

    def to_source(self, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        return offsets if self.source_offsets is None else self.source_offsets[offsets]


def compose_accents(text: str) -> str:
    """Return `text` with each letter and its combining marks in NFC."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _DECOMPOSED_PATTERN.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)


def is_word_separator(character: str) -> bool:
    """Whether `character` is white space, or part of an emoji."""
    return character.isspace() or (not character.isascii() and bool(_EMOJI_PATTERN.match(character)))


def normalize_text(text: str) -> NormalizedText:
    """Compose accents, and insert a space between a word and an emoji that touches it."""
    if text.isascii() or (unicodedata.is_normalized("NFC", text) and not _EMOJI_PATTERN.search(text)):
        return NormalizedText(text, None)
    parts, offsets, copied_until = list[str](), list[int](), 0
    for match in _EDIT_PATTERN.finditer(text):
        replacement = unicodedata.normalize("NFC", match[0]) or " "
        if replacement != match[0]:
            parts += [text[copied_until : match.start()], replacement]
            offsets += [*range(copied_until, match.start()), *[match.start()] * len(replacement)]
            copied_until = match.end()
    offsets += range(copied_until, len(text) + 1)
    return NormalizedText("".join([*parts, text[copied_until:]]), np.array(offsets, np.int64))

"""A document as a row of units: the characters, tokens or sentences that a task's spans are made of."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from threading import Lock
from typing import Any, Literal
from weakref import ref
from zlib import crc32

import numpy as np
from cachetools import RRCache, cached

from recommender.documents import Document, Offsets, Position
from recommender.model.abbreviations import find_abbreviations
from recommender.model.casing import Case
from recommender.model.encoder.pieces import Indices
from recommender.model.encoder.pretrained import Encodes
from recommender.normalization import compose_accents, is_word_separator
from recommender.segmentation import find_characters

Level = Literal["characters", "tokens", "sentences"]

BUCKETS = 2**13
"""Strings are hashed into this many embeddings. Number 0 is padding."""

_WITHIN_SENTENCE = frozenset(",;-/&")
"""After any other punctuation, as in a heading or a quotation, a capital may just open a sentence."""
_REPEATS = re.compile(r"(.)\1\1+")
_SURFACE_FEATURES = 6
_CONTEXT_CODE_POINTS = 12
"""Enough for three characters with decomposed accents."""
_REMEMBERED_BYTES, _BYTES_PER_UNIT, _BYTES_PER_PIECE = 192 * 2**20, 160, 60


def bucket(feature: str) -> int:
    return 1 + crc32(feature.encode()) % (BUCKETS - 1)


class Units:
    """A *row* is a position counted in units: the first and last of a span, or of a relation's source and target."""

    def __init__(self, document: Document, level: Level) -> None:
        self.document, self.level = document, level
        offsets = document.sentences if level == "sentences" else document.tokens
        if level == "characters":
            offsets = find_characters(document.text)
        found = np.fromiter(chain.from_iterable(offsets), np.int64).reshape(-1, 2)
        # Empty units, and those inside an earlier one, would break the order that every search here relies on.
        earlier_end = np.maximum.accumulate(np.concatenate([[0], found[:-1, 1]]))[: len(found)]
        self.begins, self.ends = found[(found[:, 0] < found[:, 1]) & (found[:, 0] >= earlier_end)].T
        self.sentence = np.searchsorted([begin for begin, _ in document.sentences], self.begins, "right")

    def __len__(self) -> int:
        return len(self.begins)

    def rows(self, positions: Sequence[Position], columns: int) -> Indices:
        """Widens each span to the units that it touches. One that touches none ends before it begins."""
        offsets = np.array(positions, np.int64).reshape(-1, 2)
        first = np.searchsorted(self.ends, offsets[:, 0], "right")
        last = np.where(offsets[:, 0] < offsets[:, 1], np.searchsorted(self.begins, offsets[:, 1]), first) - 1
        return np.stack([first, last], 1).reshape(-1, columns)

    def position(self, first: int, last: int) -> Offsets:
        return int(self.begins[first]), int(self.ends[last])

    def term(self, first: int, last: int) -> str:
        """The span's text, with spacing and capitalisation evened out. Acronyms keep their capitals."""
        return " ".join(self.words[first : last + 1])

    def get_case(self, index: int) -> Case:
        """Return what the capitalisation of the unit at `index` says about the word."""
        word = self.document.text[self.begins[index] : self.ends[index]]
        if self.level != "tokens" or word[1:] != word[1:].lower():
            return Case.UNINFORMATIVE
        if word[0].islower():
            return Case.LOWER
        if not word[0].isupper() or index == 0 or self.sentence[index - 1] != self.sentence[index]:
            return Case.UNINFORMATIVE
        previous = self.words[index - 1]
        return Case.UPPER if previous[0].isalnum() or previous in _WITHIN_SENTENCE else Case.UNINFORMATIVE

    @cached_property
    def words(self) -> list[str]:
        return [word if word[1:] != word[1:].lower() else word.lower() for word in self._texts()]

    @cached_property
    def abbreviations(self) -> dict[str, int]:
        """The term of each short form that the text defines, and the last unit of its long form."""
        text, found = self.document.text, {}
        for short, (begin, end) in find_abbreviations(text).items():
            at = text.index(short, end)
            (_, long_last), (first, last) = self.rows([(begin, end), (at, at + len(short))], 2).tolist()
            found[self.term(first, last)] = long_last
        return found

    @cached_property
    def surfaces(self) -> Indices:
        """`(units, features)`: how each unit is written, which word pieces partly hide from the encoder."""
        text, edges = self.document.text, zip(self.begins.tolist(), self.ends.tolist(), strict=True)
        if self.level == "characters":
            width = 3 if compose_accents(text) == text else _CONTEXT_CODE_POINTS
            found = [_character_surface(text[max(0, b - width) : b], text[b:e], text[e : e + width]) for b, e in edges]
        else:
            found = [
                _word_surface(text[b:e], is_word_separator(text[b - 1 : b]), is_word_separator(text[e : e + 1]))
                for b, e in edges
            ]
        return np.fromiter(chain.from_iterable(found), np.int64).reshape(-1, _SURFACE_FEATURES)

    def _texts(self) -> Iterable[str]:
        text = self.document.text
        texts = (text[b:e] for b, e in zip(self.begins.tolist(), self.ends.tolist(), strict=True))
        return texts if text.isascii() else map(compose_accents, texts)


class AlignedUnits(Units):
    """Units, with the word pieces that each is made of."""

    def __init__(self, document: Document, level: Level, encoder: Encodes) -> None:
        super().__init__(document, level)
        starts = [*np.flatnonzero(np.diff(self.sentence, prepend=-1)).tolist(), len(self)]
        self.pieces = encoder.cut(document.text, [self.position(first, stop - 1) for first, stop in pairwise(starts)])
        # A unit that the tokenizer drops, such as a zero-width space, borrows the next piece.
        self.first_piece = np.searchsorted(self.pieces.ends, self.begins, "right").clip(max=len(self.pieces.ends) - 1)
        self.stop_piece = np.maximum(np.searchsorted(self.pieces.begins, self.ends), self.first_piece + 1)

    def blocks(self, windows: int) -> list[tuple[int, int]]:
        """Ranges of units that start within this many consecutive windows."""
        cuts = np.searchsorted(self.first_piece, self.pieces.edges[:-1:windows])
        return list(pairwise(np.unique([0, *cuts, len(self)]).tolist()))


def _footprint(units: AlignedUnits) -> int:
    return units.document.footprint + _BYTES_PER_UNIT * len(units) + _BYTES_PER_PIECE * len(units.pieces.begins)


# Every update and every sweep goes through the same documents again. The key must not keep an old encoder alive.
@cached(
    RRCache[Any, AlignedUnits](_REMEMBERED_BYTES, getsizeof=_footprint),
    lambda document, level, encoder: (document, level, ref(encoder)),
    Lock(),
)
def aligned(document: Document, level: Level, encoder: Encodes) -> AlignedUnits:
    return AlignedUnits(document, level, encoder)


@lru_cache(maxsize=2**16)
def _word_surface(word: str, space_before: bool, space_after: bool) -> tuple[int, ...]:
    word = compose_accents(word)
    lower = word.lower()
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word[:24])
    features = lower, lower[:3], lower[-3:], lower[-5:], _REPEATS.sub(r"\1\1", shape), (space_before, space_after)
    return tuple(bucket(f"{kind} {feature}") for kind, feature in enumerate(features))


@lru_cache(maxsize=2**16)
def _character_surface(before: str, character: str, after: str) -> tuple[int, ...]:
    before, character, after = compose_accents(before)[-3:], compose_accents(character), compose_accents(after)[:3]
    spaced = before[-1:].isalnum(), after[:1].isalnum()
    features = character, before[-1:] + character, before + character, character + after[:1], character + after, spaced
    return tuple(bucket(f"{kind} {feature}".lower()) for kind, feature in enumerate(features))

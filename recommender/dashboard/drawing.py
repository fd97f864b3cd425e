"""Lays a text out in lines of fixed-width cells, with span labels below it and relations above. Units are pixels."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from recommender.coverage import Coverage
from recommender.documents import Document, Offsets, Suggestion

_CELL, _LABEL_CELL, _MARGIN = 9, 6.7, 4
_COLUMNS = 110
_ARC_LANE, _LABEL_LANE, _TEXT_HEIGHT = 20, 16, 24
_CORNER = 7
_WORD = re.compile(r"\S+")


class Word(NamedTuple):
    x: float
    width: float
    text: str


class Span(NamedTuple):
    x: float
    width: float
    caption_x: float
    caption_y: float
    caption: str
    suggestion: Suggestion


class Arc(NamedTuple):
    path: str
    caption_x: float
    caption_y: float
    caption_width: float
    caption: str
    suggestion: Suggestion


class Line(NamedTuple):
    """The top of its text is at y = 0."""

    left: float
    top: float
    width: float
    height: float
    words: list[Word]
    spans: list[Span]
    arcs: list[Arc]


def draw(document: Document, suggestions: Sequence[Suggestion]) -> list[Line]:
    return [
        _line(document.text, begin, end, [s for s in suggestions if begin <= s.annotation.begin < end])
        for begin, end in _break_lines(document, suggestions)
    ]


def _break_lines(document: Document, suggestions: Sequence[Suggestion]) -> Iterator[Offsets]:
    """At sentences and where a line is full, but never inside a span or under a relation."""
    unbreakable = Coverage((s.annotation.begin + 1, s.annotation.end) for s in suggestions)
    sentences, begin = {start for start, _ in document.sentences}, 0
    for start, end in document.tokens:
        is_full = end - begin > _COLUMNS and (document.text[start - 1].isspace() or end - begin > _COLUMNS + 10)
        is_due = start in sentences or is_full
        if is_due and document.text[begin:start].strip() and not unbreakable.covers(start, start + 1):
            yield begin, start
            begin = start
    yield begin, len(document.text)


def _line(text: str, begin: int, end: int, suggestions: list[Suggestion]) -> Line:
    x = dict(enumerate(accumulate((_CELL * _cells(character) for character in text[begin:end]), initial=0), begin))
    edges = sorted({begin, end, *(offset for s in suggestions for offset in s.annotation.position)})
    words = [
        Word(x[word.start()], x[word.end()] - x[word.start()], word[0])
        for first, stop in pairwise(edges)
        for word in _WORD.finditer(text, first, stop)
    ]
    below, above, spans, arcs = _Lanes(), _Lanes(), [], []
    for suggestion in sorted(suggestions, key=lambda s: s.annotation.end - s.annotation.begin):
        ends, caption = [x[offset] for offset in suggestion.annotation.position], _caption(suggestion)
        if len(ends) == 2:
            middle = sum(ends) / 2
            y = _TEXT_HEIGHT + _LABEL_LANE * (below.take(middle, _caption_width(caption)) + 1) - 3
            spans.append(Span(ends[0], ends[1] - ends[0], middle, y, caption, suggestion))
        else:
            arcs.append(_arc(sum(ends[:2]) / 2, sum(ends[2:]) / 2, above, suggestion))
    reach = [-_CELL, x[end], *below.edges(), *above.edges()]
    left, top = min(reach) - _MARGIN, -_ARC_LANE * len(above) - (_ARC_LANE / 2 if arcs else 0) - 1
    bottom = _TEXT_HEIGHT + _LABEL_LANE * len(below) + 1
    return Line(left, top, max(reach) + _MARGIN - left, bottom - top, words, sorted(spans), arcs)


class _Lanes(list[list[tuple[float, float]]]):
    """Rows of things that do not overlap."""

    def take(self, middle: float, width: float) -> int:
        """Returns the first row with room, which may be a new one."""
        left, right = middle - width / 2, middle + width / 2
        free = (n for n, row in enumerate(self) if all(right <= start or stop <= left for start, stop in row))
        if (lane := next(free, len(self))) == len(self):
            self.append([])
        self[lane].append((left, right))
        return lane

    def edges(self) -> list[float]:
        return [edge for row in self for taken in row for edge in taken]


def _arc(source: float, target: float, lanes: _Lanes, suggestion: Suggestion) -> Arc:
    middle, caption, way = (source + target) / 2, _caption(suggestion), 1 if source <= target else -1
    lane = lanes.take(middle, max(abs(target - source) - _CORNER, _caption_width(caption)))
    # Higher arcs stand further out, so that two which share a span do not share a leg.
    inset, y = way * max(_CORNER - 6 * lane, -_CORNER), -_ARC_LANE * (lane + 1)
    start, stop, turn = source + inset, target - inset, way * _CORNER
    path = f"M{start} 0V{y + _CORNER}Q{start} {y} {start + turn} {y}H{stop - turn}Q{stop} {y} {stop} {y + _CORNER}V-1"
    return Arc(f"{path}m-3.5 -5l3.5 5l3.5 -5", middle, y, _caption_width(caption), caption, suggestion)


def _caption(suggestion: Suggestion) -> str:
    label = suggestion.annotation.label
    return f"{label if len(label) <= 30 else f'…{label[-29:]}'} {suggestion.score:.2f}".strip()


def _caption_width(caption: str) -> float:
    return round(_LABEL_CELL * sum(map(_cells, caption))) + 2 * _MARGIN


def _cells(character: str) -> int:
    return 0 if combining(character) else 2 if east_asian_width(character) in ("W", "F") else 1

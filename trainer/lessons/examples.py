"""From documents to training examples. Only what someone read, or rejected, becomes a negative."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recommender.coverage import read_parts
from recommender.documents import UNLABELLED, Position, labels_by_position
from recommender.model.candidates import Geometry, long_spans, short_spans
from recommender.model.encoder.pieces import Indices
from recommender.model.heads.batch import Passage
from recommender.model.model import NOTHING, build_membership, list_labels
from recommender.model.pairs import pairs
from recommender.model.units import AlignedUnits, Units
from recommender.tasks import Shape
from trainer.lessons.habits import LEFT_OUT, Omissions
from trainer.lessons.survey import placed

UNKNOWN = -1
_CONTEXT = 3
"""How many units beside a candidate a head looks at."""
Flags = NDArray[np.bool_]


def throughout(flags: Flags, rows: Indices) -> Flags:
    """For each row, whether the flag holds for every unit from its first to its last."""
    lacking = np.concatenate([[0], np.cumsum(~flags)])
    return np.asarray(lacking[rows.max(1) + 1] == lacking[rows.min(1)])


def covered(units: Units, spans: Iterable[Indices]) -> Flags:
    """For each unit, whether it lies in one of these rows."""
    flags = np.zeros(len(units), bool)
    for first, last in spans:
        flags[first : last + 1] = True
    return flags


class Targets:
    """Numbers what can be known of a candidate: its class, or, after the classes, what a rejection rules out."""

    def __init__(self, classes: tuple[tuple[str, ...], ...], *, links: bool) -> None:
        self.classes, self._held, self._links = len(classes) + 1, classes, links
        self._by_labels = {labels: index for index, labels in enumerate(classes, 1)}
        labels = list_labels(classes)
        self._by_rejection = {label: index for index, label in enumerate(labels, self.classes)}
        ruled_out = np.vstack([build_membership(classes, labels).T, np.ones(len(classes))]).astype(bool)
        self.acceptable = np.vstack([np.eye(self.classes, dtype=bool), ~np.pad(ruled_out, ((0, 0), (1, 0)))])
        """`(targets, classes)`"""

    def of(self, labels: tuple[str, ...]) -> int:
        return 1 if self._links else self._by_labels.get(labels, UNKNOWN)

    def of_rejected(self, labels: set[str]) -> int:
        """Turning down several labels at one position, or a concept, is taken to mean that nothing is there."""
        if self._links or len(labels) > 1:
            return len(self.acceptable) - 1
        return self._by_rejection.get(next(iter(labels)), UNKNOWN)

    def is_annotated(self, targets: Indices) -> Flags:
        """Whether each is a class of annotation, and not unknown, nothing or a rejection."""
        return (targets > NOTHING) & (targets < self.classes)

    def omissions(self, by_label: Omissions) -> NDArray[np.float32]:
        rates = (min((by_label.get(label, 0) for label in labels), default=0) for labels in self._held)
        return np.array([0, *rates], np.float32)


class Example(NamedTuple):
    """The candidates that start in one window."""

    passage: Passage
    rows: Indices
    """Counted from the start of the passage."""
    targets: Indices
    details: Indices
    """For pairs, their traits. For spans, whether each is an easy negative, of which a sample will do."""
    known: Flags
    """For each unit of the passage, whether all spans that cover it are among the rows."""
    omissions: NDArray[np.float32]
    """For each class, the probability that the annotator left a real one out."""
    is_blank: Flags
    """For each unit of the passage, whether no annotation covers it."""


class Judgements:
    """What one document says about each position."""

    def __init__(self, units: Units, shape: Shape, targets: Targets) -> None:
        document = units.document
        labels = labels_by_position(shape.annotations(document))
        read = read_parts(document, shape)
        self.read = covered(units, units.rows(read.stretches, 2))

        stated = {a.position: UNKNOWN for a in document.disputed}
        for position, rejected in labels_by_position(document.rejected).items():
            stated[position] = targets.of_rejected(set(rejected or [UNLABELLED]))
        for position, held in labels.items():
            is_meant = held or read.covers(min(position), max(position))
            stated[position] = targets.of(held) if is_meant else UNKNOWN
        self.positions, self.rows = placed(units, shape, stated)
        self.targets = np.array([stated[position] for position in self.positions], np.int64)
        self.is_blank = ~covered(units, () if shape.relational else self.rows[self.targets < targets.classes])

    def by_default(self, rows: Indices) -> Indices:
        """The target of candidates that the document does not mention."""
        return np.where(throughout(self.read, rows), NOTHING, UNKNOWN)

    def of(self, positions: list[Position], rows: Indices) -> Indices:
        stated = dict(zip(self.positions, self.targets.tolist(), strict=True))
        defaults = self.by_default(rows).tolist()
        return np.array([stated.get(p, default) for p, default in zip(positions, defaults, strict=True)], np.int64)


def make_examples(
    units: AlignedUnits, shape: Shape, geometry: Geometry, targets: Targets, omissions: Omissions
) -> Iterator[Example]:
    judged = Judgements(units, shape, targets)
    known, rates = judged.read.copy(), targets.omissions(omissions)
    if shape.relational:
        positions, rows, details = pairs(units, geometry)
        found = judged.of([tuple(position) for position in positions.tolist()], rows)
    else:
        rows, found, details = _span_candidates(units, geometry, judged, targets)
        known &= ~covered(units, judged.rows[judged.targets == UNKNOWN])
        if rates[1:].min(initial=1) >= LEFT_OUT:  # Only the decisions themselves teach anything.
            found[(found == NOTHING) & throughout(judged.is_blank, rows)] = UNKNOWN
            known &= ~judged.is_blank
    rows, details, found = (column[found != UNKNOWN] for column in (rows, details, found))
    starts = rows.min(1)
    is_positive = targets.is_annotated(found)
    covered_until = 0
    for first, stop in units.blocks(1):
        own = slice(*np.searchsorted(starts, [first, stop]))
        if len(rows[own]):
            low, high = int(rows[own].min()), int(rows[own].max()) + 1
            passage = Passage(units, max(first, low - _CONTEXT), max(high, min(stop, high + _CONTEXT)))
            inside = np.arange(passage.first, passage.stop)
            settled = known[inside] & (inside >= covered_until) & (inside < stop)
            yield Example(
                passage, rows[own] - passage.first, found[own], details[own], settled, rates, judged.is_blank[inside]
            )
            covered_until = max(covered_until, rows[own][is_positive[own]].max(initial=-1) + 1)


def _span_candidates(
    units: Units, geometry: Geometry, judged: Judgements, targets: Targets
) -> tuple[Indices, Indices, Indices]:
    gold = judged.rows[targets.is_annotated(judged.targets)]
    # The long spans that the head will be asked about run between the edges of real ones, or just beside them.
    starts, ends = (np.unique(edges[:, None] + [-1, 0, 1]).clip(0, len(units) - 1) for edges in gold.T)
    listed = np.vstack([short_spans(units, geometry, 0, len(units)), long_spans(units, geometry, starts, ends)])
    rows = np.vstack([judged.rows, listed])
    # Of equal rows the first is kept, which is what the document says about it.
    _, unique = np.unique(rows[:, 0] * len(units) + rows[:, 1], return_index=True)
    rows, found = rows[unique], np.concatenate([judged.targets, judged.by_default(listed)])[unique]
    at_edge = np.isin(rows[:, 0], gold[:, 0]) | np.isin(rows[:, 1], gold[:, 1])
    is_easy = (found == NOTHING) & ~at_edge & (rows[:, 0] < rows[:, 1])
    return rows, found, is_easy.astype(np.int64)

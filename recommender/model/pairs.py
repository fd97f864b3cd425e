"""Which pairs a head is asked about. Their number grows linearly with the document."""

from typing import NamedTuple

import numpy as np

from recommender.documents import Position, labels_by_position
from recommender.model.candidates import Geometry
from recommender.model.encoder.pieces import Indices, join_ranges
from recommender.model.units import Units, bucket

TYPES_PER_ENDPOINT = 4


class Pairs(NamedTuple):
    positions: Indices
    """`(pairs, 4)`, in the text."""
    rows: Indices
    """`(pairs, 4)`, in units."""
    traits: Indices
    """`(pairs, 2 * types + 5)`: the hashed labels of the source and of the target; the signed number of endpoints from
    one to the other; and how many with the label of each lie between them, and in its sentence."""


def endpoints(units: Units) -> dict[Position, tuple[str, ...]]:
    """The spans that touch a unit, with their labels, in the order of the text."""
    spans = labels_by_position(sorted(units.document.spans))
    rows = units.rows(list(spans), 2).tolist()
    return {position: labels for (position, labels), row in zip(spans.items(), rows, strict=True) if row[0] <= row[1]}


def pairs(units: Units, geometry: Geometry) -> Pairs:
    """Both orders of each two endpoints that are near enough, sorted by where the pair starts."""
    spans = endpoints(units)
    offsets, rows = np.array(list(spans), np.int64).reshape(-1, 2), units.rows(list(spans), 2)
    types = np.zeros((len(spans), TYPES_PER_ENDPOINT), np.int64)
    for row, labels in zip(types, spans.values(), strict=True):
        row[: len(labels)] = [bucket(label) for label in labels[:TYPES_PER_ENDPOINT]]

    sentence = units.sentence[rows[:, 0]]
    left = np.arange(len(spans))
    stop = np.minimum(np.searchsorted(sentence, sentence + geometry.sentences, "right"), left + geometry.reach + 1)
    first = left + (not geometry.overlaps)
    counts = stop - first
    right, _ = join_ranges(first, counts)
    left = np.repeat(left, counts)
    distinct = np.stack([np.ones(len(left), bool), left != right], 1)
    source, target = np.stack([left, right], 1)[distinct], np.stack([right, left], 1)[distinct]

    ends = np.stack([source, target], 1)
    between = _count_alike(types, ends, ends.min(1, keepdims=True) + 1, ends.max(1, keepdims=True))
    around = _count_alike(types, ends, *(np.searchsorted(sentence, sentence, side)[ends] for side in ("left", "right")))
    return Pairs(
        np.hstack([offsets[source], offsets[target]]),
        np.hstack([rows[source], rows[target]]),
        np.column_stack([types[source], types[target], target - source, between, around]),
    )


def _count_alike(types: Indices, ends: Indices, first: Indices, stop: Indices) -> Indices:
    """How many endpoints in a range have the same first label as each of `ends`."""
    origins = types[:, 0] * (len(types) + 1)
    keys = np.sort(origins + np.arange(len(types)))
    return (np.searchsorted(keys, origins[ends] + stop) - np.searchsorted(keys, origins[ends] + first)).clip(min=0)

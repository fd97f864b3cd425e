"""Which spans a head is asked about. Their number grows linearly with the document."""

import numpy as np
from msgspec import Struct

from recommender.model.encoder.pieces import Indices
from recommender.model.units import Level, Units

LISTED_WIDTH = 8
"""Every span of up to this many units is a candidate. A longer one must run from a likely start to a likely end."""

_ENDS_PER_START = 6


class Geometry(Struct, frozen=True):
    """The outline of a task's annotations, measured on its training data."""

    level: Level
    reach: int
    """The longest span in units, or the furthest pair in endpoints."""
    sentences: int
    """How many sentence ends an annotation may cross."""
    overlaps: bool = False
    """Spans may nest, or a span may be related to itself."""


def short_spans(units: Units, geometry: Geometry, first: int, stop: int) -> Indices:
    """The rows that start in a range of units."""
    starts = np.arange(first, stop)[:, None]
    return _allowed(units, geometry, starts, starts + np.arange(min(geometry.reach, LISTED_WIDTH)))


def long_spans(units: Units, geometry: Geometry, starts: Indices, ends: Indices) -> Indices:
    """Joins each start to the nearest ends that `short_spans` does not reach. `ends` is sorted."""
    nearest = np.searchsorted(ends, starts + LISTED_WIDTH)[:, None] + np.arange(_ENDS_PER_START)
    return _allowed(units, geometry, starts[:, None], np.append(ends, len(units))[nearest.clip(max=len(ends))])


def _allowed(units: Units, geometry: Geometry, first: Indices, last: Indices) -> Indices:
    """Takes a column of first units, and a row of last ones for each."""
    stop = np.searchsorted(units.sentence, units.sentence[first] + geometry.sentences, "right")
    which, ending = np.nonzero(last < np.minimum(stop, first + geometry.reach))
    return np.stack([first[which, 0], last[which, ending]], 1)


def sentences_crossed(units: Units, rows: Indices) -> Indices:
    return np.asarray(units.sentence[rows.max(1)] - units.sentence[rows.min(1)])

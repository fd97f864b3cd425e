"""Runs a head over a document, and turns its logits into probabilities."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_expit, softmax

from recommender.documents import Position
from recommender.model.candidates import long_spans, short_spans
from recommender.model.encoder.pieces import Indices
from recommender.model.encoder.pretrained import Encodes
from recommender.model.evidence import SURE, span_evidence
from recommender.model.heads.batch import Batch, Passage, make_batch, unit_vectors
from recommender.model.heads.pair import PairHead
from recommender.model.heads.span import SpanHead
from recommender.model.lexicon import TermFinder
from recommender.model.model import NOTHING, Calibration, Floats, Model
from recommender.model.pair_evidence import pair_evidence
from recommender.model.pairs import pairs
from recommender.model.second_opinion import average_with_published
from recommender.model.units import AlignedUnits

_WINDOWS_AT_ONCE = 4
_IMPLAUSIBLE = -7.0
"""Candidates with lower log odds than this are dropped at once."""
_LIKELY_EDGE = -2.5
_HOPELESS_EDGES = -10.0
"""A span is not even scored if the log probability of both its edges is lower."""


class Candidates(NamedTuple):
    positions: list[Position]
    evidence: Floats
    """`(candidates, features)` on whether anything is there."""
    logits: Floats
    """`(candidates, classes)` on what it is."""
    reached: int
    """The offset up to which the text was read."""

    def presence(self, calibration: Calibration) -> Floats:
        return np.asarray(expit(self.evidence @ calibration.presence))

    def classes(self, calibration: Calibration) -> Floats:
        return np.asarray(softmax(self.logits * calibration.sharpness, 1)) if self.positions else self.logits


class _Scored(NamedTuple):
    positions: Indices
    rows: Indices
    logits: Floats
    stop: int


@torch.inference_mode()
def find_candidates(
    model: Model,
    encoder: Encodes,
    units: AlignedUnits,
    *,
    wanted: set[Position],
    out_of_time: Callable[[], bool] = lambda: False,
) -> Candidates:
    """The plausible positions, the known terms, and those in `wanted` however implausible."""
    if isinstance(model.head, SpanHead):
        finders = model.term_finder, TermFinder(units.abbreviations)
        known = [found[:2] for finder in finders for found in finder.find(units)]
        forced = np.vstack([units.rows(list(wanted), 2), np.array(known, np.int64).reshape(-1, 2)])
        blocks = _score_spans(model, model.head, encoder, units, forced[forced[:, 0] <= forced[:, 1]])
    else:
        blocks = _score_pairs(model, model.head, encoder, units, wanted)
    columns = 4 if model.card.shape.relational else 2
    empty = np.empty((0, columns), np.int64)
    scored, reached = [_Scored(empty, empty, np.empty((0, len(model.card.classes) + 1)), 0)], len(units.document.text)
    for block in blocks:
        scored.append(block)
        if block.stop < len(units) and out_of_time():
            reached = int(units.begins[block.stop])
            break
    positions = [tuple(position) for block in scored for position in block.positions.tolist()]
    rows, logits = np.vstack([block.rows for block in scored]), np.vstack([block.logits for block in scored])
    if encoder.published:
        positions, logits = average_with_published(
            model, encoder, units, positions, logits, reached=reached, out_of_time=out_of_time
        )
        rows = units.rows(positions, columns)
    odds = _log_odds(logits).clip(-SURE, SURE)
    if model.card.shape.relational:
        return Candidates(positions, pair_evidence(positions, odds, logits[:, 1:]), logits[:, 1:], reached)
    return Candidates(positions, *span_evidence(units, model.card, rows, odds, logits[:, 1:]), reached)


def _score_spans(
    model: Model, head: SpanHead, encoder: Encodes, units: AlignedUnits, forced: Indices
) -> Iterator[_Scored]:
    geometry = model.card.geometry
    forced = forced[forced[:, 0].argsort()]
    for first, stop in units.blocks(_WINDOWS_AT_ONCE):
        own = forced[slice(*np.searchsorted(forced[:, 0], [first, stop]))]
        last_sentence = np.searchsorted(units.sentence, units.sentence[stop - 1] + geometry.sentences, "right")
        margin = max(min(stop + geometry.reach, int(last_sentence)), own.max(initial=0) + 1)
        states = head.read(_read(encoder, Passage(units, first, margin)))
        edges = states.marks.numpy()[:, :2].T
        starts, ends = (np.flatnonzero(side > _LIKELY_EDGE) + first for side in edges)
        listed = [short_spans(units, geometry, first, stop), long_spans(units, geometry, starts[starts < stop], ends)]
        rows, (opens, closes) = np.vstack(listed), log_expit(edges)
        rows = np.vstack([own, rows[opens[rows[:, 0] - first] + closes[rows[:, 1] - first] > _HOPELESS_EDGES]])
        logits = _unweighted(model, head(states, torch.from_numpy(rows - first)))
        kept = np.flatnonzero((np.arange(len(rows)) < len(own)) | (_log_odds(logits) > _IMPLAUSIBLE))
        _, unique = np.unique(rows[kept] @ [len(units), 1], return_index=True)
        rows = rows[kept[unique]]
        yield _Scored(np.stack([units.begins[rows[:, 0]], units.ends[rows[:, 1]]], 1), rows, logits[kept[unique]], stop)


def _score_pairs(
    model: Model, head: PairHead, encoder: Encodes, units: AlignedUnits, wanted: set[Position]
) -> Iterator[_Scored]:
    candidates = pairs(units, model.card.geometry)
    starts = candidates.rows.min(1)
    for first, stop in units.blocks(_WINDOWS_AT_ONCE):
        own = slice(*np.searchsorted(starts, [first, stop]))
        positions, rows, traits = (column[own] for column in candidates)
        if len(rows):
            batch = _read(encoder, Passage(units, first, max(stop, rows.max() + 1)))
            logits = _unweighted(model, head(batch, torch.from_numpy(rows - first), torch.from_numpy(traits)))
            kept = _log_odds(logits) > _IMPLAUSIBLE
            if wanted:
                kept |= [tuple(position) in wanted for position in positions.tolist()]
            yield _Scored(positions[kept], rows[kept], logits[kept], stop)


def _read(encoder: Encodes, passage: Passage) -> Batch:
    return make_batch([passage], unit_vectors(encoder, [passage]))


def _unweighted(model: Model, logits: torch.Tensor) -> Floats:
    """A class weight multiplies the odds that a head learns for the class, so it is divided out again."""
    weights = np.array(model.card.class_weights)
    return np.asarray(logits.numpy() - np.log(np.where(weights > 0, weights, 1)))


def _log_odds(logits: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(logits[:, 1:], 1) - logits[:, NOTHING])

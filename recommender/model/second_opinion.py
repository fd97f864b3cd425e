"""A published head that won the night serves beside the quick head, which alone can follow the day's clicks."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from recommender.documents import Position
from recommender.model.candidates import sentences_crossed
from recommender.model.encoder.pretrained import Encodes
from recommender.model.model import NOTHING, Floats, Model
from recommender.model.units import AlignedUnits

_LEAST = 1e-6


def average_with_published(
    model: Model,
    encoder: Encodes,
    units: AlignedUnits,
    positions: list[Position],
    logits: Floats,
    *,
    reached: int,
    out_of_time: Callable[[], bool],
) -> tuple[list[Position], Floats]:
    """The two have equal say on the labels that both know. A newer label is the quick head's alone."""
    card, published = model.card, encoder.published
    labels = published.labels(relational=card.shape.relational) if published else ()
    shared = {label: card.classes.index((label,)) + 1 for label in labels if (label,) in card.classes}
    if not (published and shared) or card.links or card.geometry.level != "tokens":
        return positions, logits

    index, opinions = {position: at for at, position in enumerate(positions)}, []
    stop = 0
    for found, stop in published.find(encoder, units, relational=card.shape.relational):
        opinions += [
            (index.setdefault(annotation.position, len(index)), shared[annotation.label], probability)
            for annotation, probability in found.items()
            if annotation.label in shared and annotation.begin < reached
        ]
        if stop < len(units) and (units.begins[stop] >= reached or out_of_time()):
            break
    quick, nightly = np.zeros((2, len(index), logits.shape[1]))
    quick[:, NOTHING] = 1
    quick[: len(positions)] = softmax(logits, 1) if positions else logits
    for at, column, probability in opinions:
        nightly[at, column] = probability
    nightly[:, NOTHING] = (1 - nightly.sum(1)).clip(min=0)

    # Silence is no opinion on what the published head could never have found, or had no time for.
    rows = units.rows(list(index), 4 if card.shape.relational else 2)
    is_beyond = (sentences_crossed(units, rows) > 0) | (rows.min(1) >= stop)
    if not card.shape.relational:
        is_beyond |= rows[:, 1] - rows[:, 0] >= published.head.widest_span
        is_beyond |= card.geometry.overlaps and not published.head.nests
    heard = ~is_beyond | (nightly[:, NOTHING] < 1)

    known = [NOTHING, *shared.values()]
    at_stake = quick[:, known].sum(1, keepdims=True) / nightly.sum(1, keepdims=True)
    quick[:, known] += heard[:, None] * (at_stake * nightly[:, known] - quick[:, known]) / 2
    return list(index), np.log(quick.clip(min=_LEAST))

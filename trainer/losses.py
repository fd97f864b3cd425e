"""The loss of a head on a batch of examples."""

from collections.abc import Iterator, Sequence
from math import sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from recommender.model.encoder.pieces import Indices
from recommender.model.heads.batch import Batch
from recommender.model.heads.layers import beside
from recommender.model.heads.pair import PairHead
from recommender.model.heads.span import SpanHead
from recommender.model.model import NOTHING, Model
from trainer.lessons.examples import Example, Targets, throughout
from trainer.weighting import weighted_cross_entropy

EASY_SHARE = 0.15
"""The share of easy negative spans that a step looks at."""

_MOST_PAIRS = 4000
_PAIR_SMOOTHING = 0.05
"""A few hundred relations are soon learned by heart, and ever surer logits would only fit their noise."""
_MARKS_WEIGHT, _KINDS_WEIGHT, _KINDS_SMOOTHING = 0.5, 0.1, 0.1


class Loss:
    def __init__(self, model: Model) -> None:
        self._head, self._targets = model.head, Targets(model.card.classes, links=model.card.links)
        weights = np.array(model.card.class_weights, np.float32)
        # A rejection is someone's deliberate no, so it weighs as much as the weightiest class.
        self._weights = np.append(weights, np.full(len(self._targets.acceptable) - len(weights), weights.max()))
        self._terms = model.card.lexicon.terms
        self._shares = np.array(model.card.class_counts, np.float32) / sum(model.card.class_counts)

    def __call__(self, batch: Batch, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        origins = np.cumsum([0, *(example.passage.size for example in examples[:-1])])
        rows = np.vstack([example.rows + origin for example, origin in zip(examples, origins, strict=True)])
        targets = np.concatenate([example.targets for example in examples])
        details = np.concatenate([example.details for example in examples])
        if isinstance(self._head, PairHead):
            sampled = (targets != NOTHING) | (sampler.random(len(rows)) * len(rows) < _MOST_PAIRS)
            rows, targets, details = rows[sampled], targets[sampled], details[sampled]
            opinions = self._head.opinions(batch, self._tensor(rows), self._tensor(details))
            logits, targets = opinions.flatten(0, 1), np.tile(targets, len(opinions))
            loss = self._classify(logits, self._targets.acceptable[targets].astype(np.float32), self._weights[targets])
            return loss - _PAIR_SMOOTHING * logits.log_softmax(1).mean()

        sampled = (details == 0) | (sampler.random(len(rows)) < EASY_SHARE)
        rows, targets = rows[sampled], targets[sampled]
        is_gold = self._targets.is_annotated(targets)
        # `(units, classes)`. Where a person marked something, they left nothing out.
        omissions = np.vstack([np.outer(example.is_blank, example.omissions) for example in examples])
        is_blank = throughout(np.concatenate([example.is_blank for example in examples]), rows) & (targets == NOTHING)
        acceptable = self._targets.acceptable[targets] + omissions[rows[:, 0]] * is_blank[:, None]

        states = self._head.read(batch)
        known = np.concatenate([example.known for example in examples])
        weights = self._weights[targets]
        weights[is_gold] *= [novelty for example in examples for novelty in self._novelties(example)]
        loss = self._classify(self._head.score(states, self._tensor(rows)), acceptable, weights)
        loss += _MARKS_WEIGHT * self._mark(states.marks, rows[is_gold], known, omissions[:, 1:] @ self._shares)
        if is_gold.any():
            kinds, gold = self._head.kind(states, self._tensor(rows[is_gold])), self._tensor(targets[is_gold] - 1)
            loss += _KINDS_WEIGHT * cross_entropy(kinds, gold, label_smoothing=_KINDS_SMOOTHING)
        return loss

    def _novelties(self, example: Example) -> Iterator[float]:
        """For each annotated span, from 1.5 down to 0.5. Rare terms are most like those that a head has yet to meet."""
        units, origin, _ = example.passage
        for first, last in (example.rows[self._targets.is_annotated(example.targets)] + origin).tolist():
            entry = self._terms.get(units.term(first, last))
            yield 1.5 / sqrt(min(max(entry.annotated, 1), 9) if entry else 1)

    def _classify(self, logits: Tensor, acceptable: np.ndarray, weights: np.ndarray) -> Tensor:
        return weighted_cross_entropy(logits, self._tensor(acceptable), self._tensor(weights))

    def _mark(self, logits: Tensor, gold: Indices, known: np.ndarray, omissions: np.ndarray) -> Tensor:
        """Binary cross-entropy, in which an unmarked unit may also be a marked one that was left out."""
        marks = np.zeros(logits.shape, bool)
        for first, last in gold.tolist():
            marks[first, 0] = marks[last, 1] = marks[first:last, 2] = True
        marked = logsigmoid(logits)
        unmarked = torch.logaddexp(
            logsigmoid(-logits), marked + self._tensor(omissions).clamp(min=1e-30).log()[:, None]
        )
        errors = -torch.where(self._tensor(marks), marked, unmarked).sum(1)
        return (errors * self._tensor(known)).sum() / max(known.sum(), 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return beside(self._head.reader.centre, array)


def count_classes(examples: Sequence[Example], head: type[SpanHead | PairHead], targets: Targets) -> list[float]:
    """How often one pass over the examples meets each class, which is what WeLT weighs."""
    counts = np.zeros(targets.classes)
    for example in examples:
        met = np.where(example.details, EASY_SHARE, 1) if head is SpanHead else None
        counts += np.bincount(example.targets, met, targets.classes)[: targets.classes]
    return list(counts.tolist())

"""A curator who knows the gold annotations works with the recommender, and we count their decisions.

A decision accepts, relabels or rejects one suggestion, or adds one span that was missed.
"""

import logging
import random
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec.structs import replace

from recommender.documents import Document, Suggestion, labels_by_position
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder, Encodes
from recommender.model.model import Model
from recommender.model.suggesting import suggest
from recommender.store.cache import scratch_cache
from recommender.tasks import Shape
from trainer.evaluation import evaluate
from trainer.fitting import fit
from trainer.guidance.selection import rank_documents
from trainer.language import default_encoder
from trainer.lessons.lesson import Lesson

logger = logging.getLogger(__name__)

Strategy = Literal["active learning", "welt next", "random order"]

_SHAPE = Shape()
_FIRST_DECISIONS = 40
"""Every strategy starts by annotating the same documents by hand, since an empty model has nothing to ask."""
_QUEUE_HEAD = 20
_GROWTH = 0.4
"""The model is trained again whenever the decisions have grown by this share."""


class Point(NamedTuple):
    decisions: int
    f1: float


class Curator:
    def __init__(self, pool: list[Document], encoder: Encodes, seed: int) -> None:
        self._gold, self._encoder = random.Random(seed).sample(pool, len(pool)), encoder
        self._work = [replace(document, spans=(), relations=(), complete=False) for document in self._gold]
        self._unread = dict.fromkeys(range(len(pool)))
        self.model: Model | None = None
        self.decisions = 0
        self.queue_heads: list[tuple[float, float]] = []
        """Of each queue's first suggestions: the share that is right, and the share of different terms."""

    def work(self, strategy: Strategy) -> Iterator[Model]:
        """Yields each new model, until there is nothing left to decide."""
        while True:
            before, unread_before = self.decisions, len(self._unread)
            goal = max(before + 1, _FIRST_DECISIONS, round(before * (1 + _GROWTH)))
            if self.model is None or strategy == "random order":
                self._read(iter(list(self._unread)), goal)
            elif strategy == "welt next":
                unread = ((str(number), self._work[number]) for number in self._unread)
                self._read((int(choice.name) for choice in rank_documents(unread, self._suggestions)), goal)
            else:
                self._follow_queue(goal)
            if (self.decisions, len(self._unread)) == (before, unread_before):
                return
            lesson = Lesson([d for d in self._work if d.spans or d.rejected or d.complete], _SHAPE, self._encoder)
            if lesson.count_annotations():
                self.model = fit(lesson)
                yield self.model

    def queue(self) -> list[tuple[int, Suggestion]]:
        """INCEpTION's order: with one label at a position, the lowest score in the project comes first."""
        waiting = [(number, s) for number in self._unread for s in self._suggestions(self._work[number])]
        return sorted(waiting, key=lambda entry: entry[1].score)

    def _suggestions(self, document: Document) -> list[Suggestion]:
        """INCEpTION hides what was rejected."""
        found = suggest(self.model, self._encoder, document).suggestions if self.model else []
        return [suggestion for suggestion in found if suggestion.annotation not in document.rejected]

    def _read(self, order: Iterator[int], goal: int) -> None:
        for number in order:
            gold = self._gold[number].spans
            shown = [suggestion.annotation for suggestion in self._suggestions(self._work[number])]
            wrong = tuple(span for span in shown if span.position not in labels_by_position(gold))
            self._work[number] = replace(self._work[number], spans=gold, rejected=wrong, complete=True)
            del self._unread[number]
            self.decisions += len(gold) + len(wrong)
            if self.decisions >= goal:
                return

    def _follow_queue(self, goal: int) -> None:
        queue = self.queue()
        if head := [(self._gold[number], suggestion.annotation) for number, suggestion in queue[:_QUEUE_HEAD]]:
            right = sum(annotation in gold.spans for gold, annotation in head)
            terms = {gold.quote(annotation.position).lower() for gold, annotation in head}
            self.queue_heads.append((right / len(head), len(terms) / len(head)))
        for number, (annotation, _, _) in queue[: goal - self.decisions]:
            document = self._work[number]
            if there := [span for span in self._gold[number].spans if span.position == annotation.position]:
                self._work[number] = _SHAPE.with_annotations(document, [*document.spans, *there])
            else:
                self._work[number] = replace(document, rejected=(*document.rejected, annotation))
            self.decisions += 1


class Outcome(NamedTuple):
    full_f1: float
    curves: dict[Strategy, list[Point]]

    @property
    def target(self) -> float:
        return 0.95 * self.full_f1

    def decisions_needed(self, strategy: Strategy) -> int | None:
        """Interpolated between the last point below the target and the first that reaches it."""
        curve = self.curves[strategy]
        for before, point in zip(curve[:1] + curve, curve, strict=False):
            if point.f1 >= self.target:
                return round(np.interp(self.target, [before.f1, point.f1], [before.decisions, point.decisions]))
        return None


def simulate(
    pool: list[Document], test: list[Document], encoder_name: str | None, *, budget: int, seed: int
) -> Outcome:
    """Each strategy goes on until it reaches the target or has spent the budget."""
    encoder = FrozenEncoder(Encoder(encoder_name or default_encoder(pool)), scratch_cache())
    logger.info("Training on all %d documents.", len(pool))
    outcome = Outcome(evaluate(fit(Lesson(pool, _SHAPE, encoder)), encoder, test).f1, {})
    for strategy in get_args(Strategy):
        curator, curve = Curator(pool, encoder, seed), outcome.curves.setdefault(strategy, [])
        for model in curator.work(strategy):
            curve.append(Point(curator.decisions, evaluate(model, encoder, test).f1))
            logger.info("%s: after %d decisions, F1 is %.1f.", strategy, *curve[-1])
            if curve[-1].f1 >= outcome.target or curator.decisions >= budget:
                break
        if curator.queue_heads:
            shares = 100 * np.mean(curator.queue_heads, 0)
            logger.info("At the head of the queue, %.0f%% were right and %.0f%% were different terms.", *shares)
    return outcome

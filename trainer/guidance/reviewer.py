"""What the learner finds out for the dashboard when no update is due: scores, likely mistakes, what to annotate."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from math import inf

from recommender.documents import Document, Suggestion
from recommender.logs import log_failure
from recommender.model.model import Card, Model
from recommender.predictor import Predictor
from recommender.store.findings import Mistake, Mistakes, NextDocuments, Pick, Scorecard, begun_texts
from recommender.store.store import Store
from recommender.store.tasks import Task
from trainer.fitting import Fold
from trainer.guidance.figures import learning_curve, score_folds
from trainer.guidance.mistakes import find_doubts
from trainer.guidance.selection import rank_documents
from trainer.lessons.lesson import Lesson, lesson_of

_QUIET_SECONDS = 300
_KEPT_PICKS, _KEPT_TERMS, _KEPT_MISTAKES = 20, 4, 200


class Reviewer:
    def __init__(self, store: Store, predictor: Predictor) -> None:
        self._store, self._predictor = store, predictor
        self._unreviewed: dict[int, float] = {}
        self._unscored: dict[int, Callable[[], Scorecard]] = {}
        self._review_steps_left: dict[int, list[Callable[[Task], object]]] = {}

    def note_fit(self, task_id: int, card: Card, folds: list[Fold], lesson: Lesson) -> None:
        self._unscored[task_id] = partial(score_folds, card, folds, lesson.encoder, len(lesson.units), self._give_way)

    def note_update(self, task_id: int, *, has_model: bool) -> None:
        self._unreviewed[task_id] = time.monotonic()
        self._review_steps_left.pop(task_id, None)
        if not has_model:
            self._unscored.pop(task_id, None)
            self._store.findings.clear(task_id)

    def review(self, task: Task, check: Callable[[], None] = lambda: None) -> list[tuple[Mistake, Document]]:
        """Finds and stores the task's likely mistakes, the surest first."""
        documents, doubts = self._store.documents(task), {}
        if task.model:
            # A fine-tuned encoder has learned the mistakes along with the rest.
            encoder = self._predictor.encoder(task.id, task.model.encoder, None)
            card = Model.load(self._store.model_path(task.id, task.model.version)).card
            doubts = find_doubts(lesson_of(self._store, task, documents, encoder), card, check)
        mistakes = [
            Mistake(name, annotated, instead.annotation.label, instead.score)
            for name, document in documents.items()
            for annotated, instead in doubts.get(document, ())
        ]
        mistakes.sort(key=lambda mistake: -mistake.score)
        self._store.doubts.replace(task.id, doubts)
        self._store.findings.put(task.id, Mistakes(mistakes[:_KEPT_MISTAKES]))
        return [(mistake, documents[mistake.document]) for mistake in mistakes]

    def review_when_idle(self) -> None:
        """Reviews the tasks that were asked for, or left alone for a while. It gives way when any update is due."""
        requests = self._store.review_requests
        asked, quiet_since = requests.all(), time.monotonic() - _QUIET_SECONDS
        for task in self._store.tasks.all():
            if task.id in asked or self._unreviewed.get(task.id, inf) < quiet_since:
                requests.begin(task.id)
                if not self._go_on_reviewing(task):
                    return
                self._unreviewed.pop(task.id, None)
                requests.settle(task.id)

    def _go_on_reviewing(self, task: Task) -> bool:
        """Returns whether the review came to its end. Another task's update does not undo the steps that are done."""
        steps = self._review_steps_left.setdefault(
            task.id, [self._pick_documents, partial(self.review, check=self._give_way), self._draw_curve]
        )
        while steps:
            try:
                self._give_way()
                steps[0](task)
            except InterruptedError:
                return False
            except Exception as error:
                log_failure(f"A step in the review of task {task.id}", error)
            del steps[0]
        del self._review_steps_left[task.id]
        return True

    def score_when_idle(self) -> None:
        """After the new models serve, so that no annotator waits for a figure."""
        for task_id, score in list(self._unscored.items()):
            try:
                self._store.findings.put(task_id, score())
            except InterruptedError:
                return
            except Exception as error:
                log_failure(f"Scoring task {task_id}", error)
            del self._unscored[task_id]

    def _pick_documents(self, task: Task) -> None:
        def suggest(document: Document) -> list[Suggestion]:
            suggestions = self._predictor.suggest(task, document, out_of_time=self._store.tasks.any_busy).suggestions
            self._give_way()
            return suggestions

        if task.model:
            begun = begun_texts(self._store.documents(task).values(), task.shape)
            waiting = (pair for pair in self._store.sightings.read(task.id) if pair[1].text not in begun)
            best = islice(rank_documents(waiting, suggest), _KEPT_PICKS)
            picks = [Pick(name, worth, list(terms.values())[:_KEPT_TERMS]) for name, worth, terms in best]
            self._store.findings.put(task.id, NextDocuments(picks))

    def _draw_curve(self, task: Task) -> None:
        if task.model:
            # A fine-tuned encoder would bring what it learned from all documents to the head that gets only a few.
            encoder = self._predictor.encoder(task.id, task.model.encoder, None)
            lesson = lesson_of(self._store, task, self._store.documents(task), encoder)
            self._store.findings.put(task.id, learning_curve(lesson, self._give_way))

    def _give_way(self) -> None:
        if self._store.tasks.any_busy():
            raise InterruptedError

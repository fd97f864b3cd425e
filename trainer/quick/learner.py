"""The quick learner: a process that brings each task's model up to date with the store."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import NamedTuple

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from recommender.documents import Document
from recommender.errors import DamagedError, WeltError
from recommender.jobs import LEARNER_DIES, UpdateStarted
from recommender.logs import describe, log_failure, start_logging
from recommender.memory import share_one_heap
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.model import Model
from recommender.model.weights import DamagedWeightsError
from recommender.predictor import Predictor
from recommender.server.children import follow_parent
from recommender.settings import Settings, load_settings
from recommender.store.files import write_atomically
from recommender.store.store import Store
from recommender.store.tasks import ServingModel, Task
from trainer.fitting import Fold, fit, refresh
from trainer.guidance.reviewer import Reviewer
from trainer.language import default_encoder
from trainer.lessons.lesson import Lesson, lesson_of
from trainer.lessons.survey import count_labels
from trainer.quick.taught import Taught

logger = logging.getLogger(__name__)

_RETRY_SECONDS, _DISK_PAUSE_SECONDS, _REMEMBERED_TASKS = 60, 20, 16


class _Material(NamedTuple):
    """A task as it was read from the store, ready to learn from."""

    task: Task
    documents: dict[str, Document]
    labels: dict[str, int]
    encoder: tuple[str, int | None]
    lesson: Lesson
    in_hand_until: float | None


class Learner:
    def __init__(
        self, store: Store, settings: Settings, on_start: Callable[[UpdateStarted], None] = lambda started: None
    ) -> None:
        self._store, self._settings, self._on_start = store, settings, on_start
        self._predictor = Predictor(store, settings)
        self.reviewer = Reviewer(store, self._predictor)
        self._taught = LRUCache[int, Taught](_REMEMBERED_TASKS)
        self._retried, self._last_refitted = time.monotonic(), 0
        for task in store.tasks.all():
            if task.model is None or task.busy:  # A new revision would start the count of the learner's deaths afresh.
                continue
            wanted = settings.for_task(task.key).encoder
            if wanted not in (None, task.model.encoder) or not (task.error == LEARNER_DIES or self._recall(task)):
                store.tasks.request_update(task.id)

    def catch_up(self) -> bool:
        """Updates each task that is behind, once, however many changes that covers. Returns whether there was any."""
        for task in self._store.tasks.all():
            expiry = task.model and task.model.in_hand_until
            if expiry and expiry <= time.time() and not (task.busy or task.error):
                self._store.tasks.request_update(task.id)
        retry = time.monotonic() - self._retried > _RETRY_SECONDS
        due = [t for t in self._store.tasks.all() if t.busy or (retry and t.error not in (None, LEARNER_DIES))]
        for task in due:
            # What failed may have been a head from scratch, and no update may pass for that.
            self._attempt(self._update if task.busy else self._refit, task.id)
        if retry:
            self._retried = time.monotonic()
        return bool(due)

    def replace_an_interim_model(self) -> bool:
        """Returns whether there was one. Tasks take turns, and updates that fall due meanwhile go first."""
        waiting = [task.id for task in self._store.tasks.all() if task.model and task.model.interim and not task.error]
        if waiting:
            self._last_refitted = min(waiting, key=lambda task_id: task_id <= self._last_refitted)
            self._attempt(self._refit, self._last_refitted)
        return bool(waiting)

    def _attempt(self, learn: Callable[[Task], None], task_id: int) -> None:
        task = self._store.tasks.get(task_id)
        try:
            learn(task)
        except InterruptedError:
            pass
        except Exception as error:
            expected = isinstance(error, WeltError | OSError | sqlite3.OperationalError)
            logger.error("%s: learning failed. %s", task.key, describe(error), exc_info=not expected)
            now = self._store.tasks.get(task_id)  # Updates may have gone through meanwhile.
            ended = replace(task, revision=max(task.revision, now.learned_revision))
            self._store.tasks.fail(ended, f"Learning failed: {error if expected else 'see the log.'}")

    def _update(self, task: Task) -> None:
        started, material = time.monotonic(), self._read(task)
        taught = material and (self._build_on(self._recall(task), material) or self._fit(material))
        self._publish(task, material, taught, started)

    def _refit(self, task: Task) -> None:
        def let_updates_through(_: float) -> None:
            if self._store.tasks.any_busy():
                for other in self._store.tasks.all():
                    if other.busy:
                        self._attempt(self._update, other.id)
                now = self._store.tasks.get(task.id)
                if now.model != task.model and not (now.model and now.model.interim):
                    raise InterruptedError

        started, material = time.monotonic(), self._read(task)
        taught = material and self._fit(material, let_updates_through)
        if (now := self._store.tasks.get(task.id)).revision != task.revision:
            material = self._read(now)
            taught = material and self._build_on(taught, material)
            if material and not taught:  # It is out of date already, and the next turn starts over.
                raise InterruptedError
        self._publish(now, material, taught, started)

    def _read(self, task: Task) -> _Material | None:
        """None if there is nothing to learn."""
        in_hand_until = self._store.get_in_hand_expiry(task.id)  # First, so that no mark expires unnoticed in between.
        documents = self._store.documents(task)
        if not (labels := count_labels(documents.values(), task.shape)):
            return None
        run = self._store.runs.get(task.chosen) if task.chosen else None
        current = task.model.encoder if task.model else run.base_encoder if run else None
        name = self._settings.for_task(task.key).encoder or default_encoder(list(documents.values()), current)
        encoder, tuned_by = self._encoder(task, name)
        lesson = lesson_of(self._store, task, documents, encoder)
        teaches = any(lesson.count_annotations([units]) for units in lesson.units)
        if not any(document.in_hand for document in documents.values()):
            in_hand_until = None
        return _Material(task, documents, labels, (name, tuned_by), lesson, in_hand_until) if teaches else None

    def _encoder(self, task: Task, name: str) -> tuple[FrozenEncoder, int | None]:
        """The chosen version, if it was tuned from this encoder and still loads."""
        run = self._store.runs.get(task.chosen) if task.chosen else None
        if run and run.base_encoder == name and self._store.tuned_encoder_path(task.id, run.id).exists():
            self._on_start(UpdateStarted(task.id, name, run.id))
            try:
                return self._predictor.encoder(task.id, name, run.id), run.id
            except DamagedWeightsError as error:
                logger.error("%s The pretrained encoder takes its place.", error)
        self._on_start(UpdateStarted(task.id, name, None))
        return self._predictor.encoder(task.id, name, None), None

    def _recall(self, task: Task) -> Taught | None:
        if task.model is None:
            return None
        if (taught := self._taught.get(task.id)) and taught.model.card.version == task.model.version:
            return taught
        with suppress(WeltError):
            model, annotations = (
                Model.load(self._store.model_path(task.id, task.model.version)),
                sum(task.model.labels.values()),
            )
            return Taught(model, (task.model.encoder, task.model.tuned_by), None, annotations, annotations)
        return None

    def _build_on(self, before: Taught | None, material: _Material) -> Taught | None:
        annotations = sum(material.labels.values())
        if before is None or before.encoder != material.encoder:
            return None
        if (changes := before.changes(material.lesson, material.documents, annotations)) is None:
            return None
        return before.refreshed(refresh(before.model, material.lesson, changes), material.documents, annotations)

    def _fit(self, material: _Material, on_step: Callable[[float], None] = lambda progress: None) -> Taught:
        folds, annotations = list[Fold](), sum(material.labels.values())
        is_tuned = material.encoder[1] is not None
        model = fit(material.lesson, tuned_encoder=is_tuned, on_fold=folds.append, on_step=on_step)
        self.reviewer.note_fit(material.task.id, model.card, folds, material.lesson)
        return Taught(model, material.encoder, material.documents, annotations, annotations)

    def _publish(self, task: Task, material: _Material | None, taught: Taught | None, started: float) -> None:
        serving = None
        if material and taught:
            serving = ServingModel(
                task.last_version + 1, *taught.encoder, material.labels, taught.interim, material.in_hand_until
            )
            model = Model(replace(taught.model.card, version=serving.version), taught.model.head)
            with write_atomically(self._store.model_path(task.id, serving.version)) as file:
                file.write(model.to_bytes())
            self._taught[task.id] = taught._replace(model=model)
            logger.info("%s: model %d serves after %.1f s.", task.key, serving.version, time.monotonic() - started)
        self._store.tasks.publish(task, serving)
        self.reviewer.note_update(task.id, has_model=serving is not None)
        self._store.prune_models(
            task.id, keep=[serving, task.model] if serving else [], versions=self._settings.kept_versions
        )


def main() -> None:
    start_logging()
    share_one_heap()
    os.nice(5)  # Someone is waiting for each prediction.
    hint, settings = Event(), load_settings()
    follow_parent(hint.set)
    store = Store(settings.data_dir)
    store.review_requests.drop_begun()
    learner = Learner(store, settings, lambda started: print(msgspec.json.encode(started).decode(), flush=True))
    while True:
        hint.clear()
        try:
            if not learner.catch_up():
                learner.reviewer.score_when_idle()
                if not (store.tasks.any_busy() or learner.replace_an_interim_model()):
                    learner.reviewer.review_when_idle()
                    hint.wait(1)
        except (sqlite3.OperationalError, DamagedError) as error:  # Not even the failure could be stored.
            log_failure("The learner", error)
            time.sleep(_DISK_PAUSE_SECONDS)


if __name__ == "__main__":
    main()

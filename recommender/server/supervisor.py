"""Keeps the quick learner running."""

import logging
import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from recommender.jobs import LEARNER_DIES, LEARNER_MODULE, UpdateStarted
from recommender.operations.metrics import LEARNER_DEATHS
from recommender.predictor import Predictor
from recommender.server.children import start_child
from recommender.store.store import Store

logger = logging.getLogger(__name__)

_DEATHS_TO_GIVE_UP = 3


class LearnerSupervisor:
    def __init__(self, store: Store, predictor: Predictor) -> None:
        self._store, self._predictor = store, predictor
        self._learner: subprocess.Popen[bytes] | None = None
        self._loader = ThreadPoolExecutor(1)
        self._deaths = Counter[tuple[int, int]]()
        for task in store.tasks.all():
            if task.model and task.model.tuned_by is None:
                self._loader.submit(predictor.encoder, task.id, task.model.encoder, None)

    def wake(self) -> None:
        """Only a hint: the learner also looks at the store by itself."""
        if self._learner and self._learner.stdin:
            with suppress(OSError, ValueError):
                self._learner.stdin.write(b"\n")

    def run_once(self) -> None:
        """Starts a learner, and returns when it has died."""
        started = None
        with start_child(LEARNER_MODULE) as self._learner:
            assert self._learner.stdin and self._learner.stdout
            os.set_blocking(self._learner.stdin.fileno(), False)
            for line in self._learner.stdout:
                with suppress(msgspec.DecodeError):  # Some library may print.
                    started = msgspec.json.decode(line, type=UpdateStarted)
                    self._loader.submit(self._predictor.encoder, started.task, started.encoder, started.tuned_by)
        LEARNER_DEATHS.inc()
        logger.error("The learner ended with status %s, and is started again.", self._learner.returncode)
        task = started and self._store.tasks.get(started.task)
        if task and (task.busy or (task.model and task.model.interim)):
            self._deaths[task.id, task.revision] += 1
            if self._deaths[task.id, task.revision] >= _DEATHS_TO_GIVE_UP:
                self._store.tasks.fail(task, LEARNER_DIES)
        time.sleep(1)

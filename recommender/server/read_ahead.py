"""Encodes what curators will ask about, while none of them is waiting."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Condition

from recommender.documents import Document
from recommender.model.encoder.cores import use_cores
from recommender.predictor import ModelUnavailableError, Predictor
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import instance_of

_QUIET_SECONDS = 3
_SHARE_OF_CACHE, _BYTES_PER_TOKEN = 0.5, 2500
"""Text that nobody may ever open must not push the text in use out of the cache."""


@dataclass
class _Progress:
    """Of one task, with one encoder."""

    encoder: tuple[str, int | None] | None
    done: set[str] = field(default_factory=set)
    tokens: int = 0
    finished_at: object = None
    """The state of the task's documents when none was left to read."""


class ReadAhead:
    """First the rest of any document that was too long for its request, then those known from a sync or an import."""

    def __init__(self, store: Store, predictor: Predictor, cache_mb: int) -> None:
        self._store, self._predictor = store, predictor
        self._most_tokens = _SHARE_OF_CACHE * cache_mb * 2**20 / _BYTES_PER_TOKEN
        self._requests, self._last_request, self._changed = 0, time.monotonic(), Condition()
        self._unfinished: dict[tuple[int, str], None] = {}
        self._progress: dict[int, _Progress] = {}

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """While a curator waits for a reply."""
        self._count_requests(1)
        try:
            yield
        finally:
            self._count_requests(-1)

    def note_read(self, task: Task, document: str) -> None:
        self._progress_of(task).done.add(document)

    def finish(self, task: Task, document: str) -> None:
        with self._changed:
            self._unfinished[task.id, document] = None

    def tick(self) -> None:
        use_cores(1)
        with self._changed:
            first = next(iter(self._unfinished), None)
        if first:
            try:
                with suppress(ModelUnavailableError):
                    self._read(self._store.tasks.get(first[0]), first[1], self._pause_for_requests)
            finally:
                with self._changed:
                    del self._unfinished[first]
        elif self._is_free():
            served = [task for task in self._store.tasks.all() if task.model]
            for task in (task for task in served if not task.error):
                with suppress(ModelUnavailableError):
                    self._read_known_documents(task, self._most_tokens / len(served))

    def _read_known_documents(self, task: Task, most_tokens: float) -> None:
        progress, sync = self._progress_of(task), self._store.syncs.last(instance_of(task.key.endpoint))
        state = task.data_revision, sync and sync.finished
        if progress.finished_at == state or not self._is_free():
            return
        known = [*self._store.sightings.names(task.id), *(key.document for key in self._store.copies.stamps(task.id))]
        for name in known:
            if name in progress.done or progress.tokens > most_tokens:
                continue
            # What was encoded before giving way is in the cache when the document's turn comes again.
            if not (self._is_free() and self._read(self._store.tasks.get(task.id), name, lambda: not self._is_free())):
                return
        progress.finished_at = state

    def _is_free(self) -> bool:
        is_quiet = not self._requests and time.monotonic() > self._last_request + _QUIET_SECONDS
        return is_quiet and not self._unfinished and not self._store.tasks.any_busy()

    def _read(self, task: Task, name: str, must_stop: Callable[[], bool]) -> bool:
        """Returns whether it got to the end."""
        copies = (copy.content for copy in self._store.copies.read(task.id, name))
        document = self._store.sightings.get(task.id, name) or next(copies, Document("", (), ()))
        progress = self._progress_of(task)
        progress.done.add(name)  # One that fails must not hold up the rest.
        if complete := self._predictor.suggest(task, document, out_of_time=must_stop).complete:
            progress.tokens += len(document.tokens)
        else:
            progress.done.discard(name)
        return complete

    def _pause_for_requests(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not self._requests)
        return False

    def _count_requests(self, change: int) -> None:
        with self._changed:
            self._requests, self._last_request = self._requests + change, time.monotonic()
            self._changed.notify_all()

    def _progress_of(self, task: Task) -> _Progress:
        encoder = (task.model.encoder, task.model.tuned_by) if task.model else None
        if task.id not in self._progress or self._progress[task.id].encoder != encoder:
            self._progress[task.id] = _Progress(encoder)
        return self._progress[task.id]

"""In active learning, INCEpTION asks about every document again after each update, and always in one order.

So the next document's suggestions are worked out while INCEpTION is busy with this one's.
"""

from collections.abc import Callable, Set
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from threading import Lock
from typing import NamedTuple

from cachetools import RRCache, TTLCache

from recommender.documents import Document
from recommender.model.encoder.cores import use_cores
from recommender.model.suggesting import Prediction
from recommender.predictor import Predictor
from recommender.server.protocol import SentDocument
from recommender.store.tasks import Task

_REMEMBERED_BYTES = 96 * 2**20
_LARGEST_AHEAD = 2**20
"""A wrong guess must cost little."""
_SWEEPS, _SECONDS_TO_NEXT = 256, 5


class _Sweep(NamedTuple):
    """Where one annotator's requests about one task have got to."""

    last: int | str
    expected: tuple[Task, Document | None, Set[str] | None]
    answer: Future[Prediction] | None


class Sweeps:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._lock = predictor, Lock()
        self._worker = ThreadPoolExecutor(1, initializer=use_cores, initargs=(1,))
        self._sweeps: TTLCache[tuple[int, str], _Sweep] = TTLCache(_SWEEPS, _SECONDS_TO_NEXT)
        self._followers = RRCache[tuple[int, str, int | str], Document](
            _REMEMBERED_BYTES, getsizeof=attrgetter("footprint")
        )

    def suggest(
        self,
        task: Task,
        sent: SentDocument,
        document: Document,
        tagset: Set[str] | None,
        out_of_time: Callable[[], bool],
    ) -> Prediction:
        asker = task.id, sent.user_id
        with self._lock:
            sweep = self._sweeps.pop(asker, None)
            if sweep and sweep.last != sent.document_id and document.footprint <= _LARGEST_AHEAD:
                self._followers[*asker, sweep.last] = document
            follower = self._followers.get((*asker, sent.document_id))
            is_expected, answer = sweep is not None and sweep.expected == (task, document, tagset), None
            begun = sweep.answer if sweep and sweep.answer and not sweep.answer.cancel() else None
            if follower and is_expected:
                answer = self._worker.submit(self._predictor.suggest, task, follower, tagset=tagset)
            self._sweeps[asker] = _Sweep(sent.document_id, (task, follower, tagset), answer)
        if begun and is_expected:
            return begun.result()
        return self._predictor.suggest(task, document, tagset=tagset, out_of_time=out_of_time)

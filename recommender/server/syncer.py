"""Does the syncs that webhooks and nightly jobs ask for."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from recommender.settings import Settings
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT, SyncRequest
from recommender.sync.project import Outcome
from recommender.sync.run import sync

logger = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 60
_MAX_ATTEMPTS = 3
"""For a project that fails although INCEpTION answers. Each attempt may cost INCEpTION an export."""
_TIMEOUT_DELAY_SECONDS = 3600
"""INCEpTION continues an export after its client has given up, so another would only add to its load."""


class Syncer:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        wake_learner: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._settings, self._wake_learner, self._clock = store, settings, wake_learner, clock
        self._next_sync_times: dict[int, float] = {}
        self._failure_counts = Counter[int]()

    def tick(self) -> None:
        requests = self._store.syncs.requested()
        if self._settings.inception_url is None:
            self._store.syncs.settle(requests)
            return
        if all(request.project != EVERY_PROJECT for request in requests):
            now = self._clock()
            requests = [request for request in requests if self._next_sync_times.get(request.project, now) <= now]
        if requests:
            self._sync(requests)

    def _sync(self, requests: list[SyncRequest]) -> None:
        started, retried_ids = self._clock(), set[int]()
        try:
            outcomes = sync(self._store, self._settings, {request.project for request in requests})
            for project_id, outcome in outcomes.items():
                if outcome.error:
                    logger.warning("Could not sync everything. %s", outcome.error)
                if outcome.note:
                    logger.info("Project %d: %s", project_id, outcome.note)
            # A nightly job waits for its request to be settled, and must go on without INCEpTION.
            for project_id in {request.project for request in requests} - {EVERY_PROJECT}:
                if self._schedule_next_sync(project_id, outcomes, self._clock() - started):
                    retried_ids.add(project_id)
        finally:
            self._store.syncs.settle(request for request in requests if request.project not in retried_ids)
            self._wake_learner()

    def _schedule_next_sync(self, project_id: int, outcomes: dict[int, Outcome], duration_seconds: float) -> bool:
        """Returns whether the project's request stays pending."""
        outcome = outcomes.get(project_id, Outcome())
        failure_count = self._failure_counts.pop(project_id, 0) + 1
        should_retry = outcomes[EVERY_PROJECT].unavailable
        if outcome.unavailable and failure_count < _MAX_ATTEMPTS:
            self._failure_counts[project_id], should_retry = failure_count, True
        # A delay as long as the sync keeps a stream of webhooks from making INCEpTION export continuously.
        delay = _TIMEOUT_DELAY_SECONDS if outcome.timed_out else _RETRY_DELAY_SECONDS if should_retry else 0
        self._next_sync_times[project_id] = self._clock() + max(delay, duration_seconds)
        return should_retry

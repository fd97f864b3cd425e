"""Asks for nightly runs on schedule, and gets each to a worker: through RQ, or else in a child process."""

import os
import subprocess
import time
from datetime import datetime
from math import inf
from uuid import uuid4

from cachetools import LRUCache, TTLCache
from redis import RedisError
from rq import Queue, Worker

from recommender.jobs import HEARTBEAT_SECONDS, NIGHTLY_FUNCTION, NIGHTLY_MODULE, connect_queue
from recommender.server.assignments import partner_run
from recommender.server.children import start_child
from recommender.settings import Settings
from recommender.store.disk import disk_warning
from recommender.store.runs import Run, RunState
from recommender.store.secrets import secret
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT

_MISSED_HEARTBEATS, _SECONDS_TO_CLAIM = 9, 10


class Dispatcher:
    def __init__(self, store: Store, settings: Settings, own_url: str) -> None:
        self._store, self._settings = store, settings
        self._queue = connect_queue(settings.redis_url) if settings.redis_url else None
        self._environment = {"WELT_SERVER_URL": own_url, "WELT_WORKER_TOKEN": secret(settings, "worker_token")}
        self._child: tuple[subprocess.Popen[bytes], Run] | None = None
        self._inherited = {(run.id, run.updated) for run in store.runs.all_open()}
        self._heartbeat_times: dict[tuple[int, float], float] = {}
        # Its time of change is when the schedule last fired, so that a night which the server missed is made up for.
        self._fired = store.folder / "schedule"
        if self._fired.exists() and (fired_at := self._fired.stat().st_mtime) <= time.time():
            self._schedule_after(fired_at)
        else:
            self._restart_schedule()
        self._awaits_sync = False
        self._partners = LRUCache[int, int](1024)
        self._offered: TTLCache[str, bool] = TTLCache(inf, _SECONDS_TO_CLAIM)

    def tick(self) -> None:
        if self._scheduled_at > time.time():  # The clock was set back.
            self._restart_schedule()
        if datetime.now() >= self._due:
            self._store.syncs.request(EVERY_PROJECT)
            self._schedule_after(time.time())
            self._awaits_sync = True
        # Which tasks have new data is known only after the sync, which is settled even if it fails.
        if self._awaits_sync and not self._store.syncs.is_requested(EVERY_PROJECT):
            self._store.runs.request(lambda task: self._settings.for_task(task.key).nightly)
            self._restart_schedule()
            self._awaits_sync = False
        self._notice_deaths()
        waiting = [run for run in self._store.runs.all_open() if run.state == RunState.QUEUED and self._is_ready(run)]
        if waiting and (warning := disk_warning(self._store.folder)):
            self._store.runs.explain_wait(waiting, warning)
        elif waiting and self._queue is not None:
            self._enqueue(self._queue, waiting)
        elif waiting and self._child is None:
            self._child = start_child(NIGHTLY_MODULE, str(waiting[0].id), environment=self._environment), waiting[0]

    def _schedule_after(self, timestamp: float) -> None:
        self._scheduled_at, self._due = timestamp, self._settings.next_night(datetime.fromtimestamp(timestamp))

    def _restart_schedule(self) -> None:
        now = time.time()
        self._schedule_after(now)
        self._fired.touch()
        os.utime(self._fired, (now, now))  # A network file system would use its own clock.

    def _is_ready(self, run: Run) -> bool:
        """A run is judged against the task's model as it is to be, and a joint head's relations after its spans."""
        task = self._store.tasks.get(run.task)
        if task.busy and (task.model is None or task.model.tuned_by != task.chosen):
            return False
        if run.id not in self._partners:  # Finding one reads all of the task's documents.
            partner = partner_run(self._store, self._settings, task)
            self._partners[run.id] = partner.id if partner else 0
        partner = self._store.runs.get(self._partners[run.id])
        return not (partner and partner.open)

    def _notice_deaths(self) -> None:
        dead = None
        if self._child and self._child[0].poll() is not None:
            with self._child[0]:
                dead, self._child = self._child[1], None
        runs, now = self._store.runs.all_open(), time.monotonic()
        # `run.updated` only identifies a heartbeat. Its age is measured on the monotonic clock, which cannot jump.
        keys = [(run.id, run.updated) for run in runs]
        self._heartbeat_times = {key: self._heartbeat_times.get(key, now) for key in keys}
        for run in runs:
            if self._queue is None:  # Our children end with us, so a run without one is over.
                is_lost = self._child is None or run.id != self._child[1].id
            else:
                is_lost = now - self._heartbeat_times[run.id, run.updated] > _MISSED_HEARTBEATS * HEARTBEAT_SECONDS
            if dead and (run.id, run.attempt) == (dead.id, dead.attempt):  # It died before it could claim the run.
                run = self._store.runs.claim(run.id, -1, "") or run
            if run.state == RunState.RUNNING and is_lost and (run.id, run.updated) in self._inherited:
                self._store.runs.report(run, RunState.QUEUED, "The server was restarted, so the run starts anew.")
            elif run.state == RunState.RUNNING and is_lost:
                self._store.runs.report(
                    run, RunState.FAILED, "Its process was killed, or could not report to the server."
                )

    def _enqueue(self, queue: Queue, runs: list[Run]) -> None:
        """Offers a waiting run again if Redis, or a worker, lost its job. Only one worker can claim it."""
        try:
            listed = _names(queue.job_ids)
            for run in runs:
                if (name := _name(run)) in listed:
                    self._offered[name] = True
                elif name not in self._offered:
                    job_id = f"{name}-{uuid4().hex}"
                    queue.enqueue_call(
                        NIGHTLY_FUNCTION, (run.id,), job_id=job_id, timeout=-1, result_ttl=0, failure_ttl=60
                    )
                    self._offered[name] = True
            if not Worker.all(queue=queue):  # `Worker.count` includes killed workers.
                detail = "No worker runs; start `welt worker`."
            elif _names(queue.failed_job_registry.get_job_ids()) & set(map(_name, runs)):
                detail = "A worker could not claim the run; check its WELT_SERVER_URL, WELT_WORKER_TOKEN and log."
            else:
                detail = "Waiting for a free worker."
        except RedisError as error:
            detail = f"Redis cannot be reached ({type(error).__name__}); check WELT_REDIS_URL."
        self._store.runs.explain_wait((run for run in runs if not run.attempt), detail)


def _name(run: Run) -> str:
    """Starts the id of each job that offers the run's next attempt."""
    return f"welt-{run.id}-{run.attempt}"


def _names(job_ids: list[str]) -> set[str]:
    return {job_id.rpartition("-")[0] for job_id in job_ids}

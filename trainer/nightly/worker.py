"""The RQ worker. It starts a process for each job and never imports torch, so every job gets the GPU afresh."""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType

from redis import RedisError
from redis.client import Pipeline
from rq import SpawnWorker, Worker, worker_registration
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer

from recommender.errors import WeltError
from recommender.jobs import COMPARISON_QUEUE, HEARTBEAT_SECONDS, QUEUE, connect_queue
from recommender.settings import Settings
from recommender.store.files import remove_abandoned_scratch
from recommender.store.secrets import secret
from recommender.store.store import ServerMarker

logger = logging.getLogger(__name__)

_RECONNECT_SECONDS = 2

# A fork is unsafe on macOS. Elsewhere it is better: SpawnWorker puts Redis's password on the job's command line.
if sys.platform == "darwin":
    _PlatformWorker = SpawnWorker
else:
    _PlatformWorker = Worker


class _ResilientWorker(_PlatformWorker):
    """Outlives a Redis outage or flush, and passes SIGTERM on to its job."""

    max_connection_wait_time = _RECONNECT_SECONDS
    _is_stopping = _is_interrupting_job = False

    def work_until_stopped(self) -> None:
        """RQ's `work` returns or raises at any Redis error, except while it waits for a job."""
        with suppress(StopRequested):
            while not self._is_stopping:
                with suppress(RedisError):
                    self.connection.delete(self.key)  # RQ refuses to start under a name that is still registered.
                    self.executions.clear()
                    self.work()
                if not self._is_stopping:
                    logger.warning("The worker reconnects to Redis in %d seconds.", _RECONNECT_SECONDS)
                    time.sleep(_RECONNECT_SECONDS)

    def subscribe(self) -> None:
        """We send no RQ commands, and the thread that listens for them delays the worker's exit by up to a minute."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """RQ registers a worker only when it starts, so after a flush it would stay invisible."""
        super().heartbeat(timeout, pipeline)
        (self.connection if pipeline is None else pipeline).hset(self.key, mapping=self.serialize())
        worker_registration.register(self, pipeline)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        if self._is_interrupting_job:  # The signal may have arrived before the job had a process.
            self._interrupt_job()
        try:
            super().maintain_heartbeats(job, execution)
        except RedisError as error:
            logger.warning("Redis cannot be used (%s); the job continues without it.", type(error).__name__)

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """SIGINT lets the job finish. SIGTERM does not, because a service manager follows it with SIGKILL."""
        self._is_stopping = True
        if signum == signal.SIGTERM:
            self._interrupt_job()
        with suppress(RedisError):
            super().request_stop(signum, frame)  # type: ignore[no-untyped-call]

    def request_force_stop(self, signum: int, frame: FrameType | None) -> None:
        self._interrupt_job()

    def _interrupt_job(self) -> None:
        self._is_interrupting_job = True
        if self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGTERM)


def work(settings: Settings, *, burst: bool, compare_only: bool) -> None:
    if not settings.redis_url:
        raise WeltError("Set WELT_REDIS_URL here and for the server. Without Redis, `welt serve` needs no worker.")
    if not compare_only:
        _pass_on_credentials(settings)
    os.environ["WELT_DEVICE"] = settings.device  # It may come from a settings file.
    queues = [connect_queue(settings.redis_url, name) for name in [QUEUE] * (not compare_only) + [COMPARISON_QUEUE]]
    remove_abandoned_scratch()
    try:
        worker = _ResilientWorker(
            queues,
            connection=queues[0].connection,
            serializer=JSONSerializer,
            worker_ttl=HEARTBEAT_SECONDS + 15,  # An idle worker sends a heartbeat every `worker_ttl - 15` seconds.
            job_monitoring_interval=HEARTBEAT_SECONDS,
            work_horse_killed_handler=lambda *_: remove_abandoned_scratch(),
        )
        if burst:
            worker.work(burst=True)
        else:
            worker.work_until_stopped()
    except RedisError as error:
        raise WeltError(f"Redis cannot be used ({error}); check WELT_REDIS_URL.") from error


def _pass_on_credentials(settings: Settings) -> None:
    """Jobs read them from the environment, so that no credential passes through Redis."""
    server_url = settings.server_url or ServerMarker(settings.data_dir).running_url()
    if not server_url:
        raise WeltError(
            f"No server is running on {settings.data_dir}; start it, or set WELT_SERVER_URL and WELT_WORKER_TOKEN."
        )
    os.environ.update(WELT_SERVER_URL=str(server_url), WELT_WORKER_TOKEN=secret(settings, "worker_token"))

"""The server process: gunicorn with one threaded worker, which also looks after the learner, syncs and nightly runs."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from threading import Thread
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from recommender.addresses import host_and_port, local_url
from recommender.errors import WeltError
from recommender.logs import log_failure
from recommender.memory import share_one_heap
from recommender.operations.pausing import Tenancy
from recommender.operations.restore import finish_restore
from recommender.operations.retention import remove_expired_data
from recommender.operations.scratch import empty_scratch, remove_leftovers
from recommender.server.children import end_children
from recommender.server.http_worker import TimeoutWorker
from recommender.settings import Settings, find_unused
from recommender.store.cache import BlobCache
from recommender.store.data_directory import check_not_foreign
from recommender.store.project_urls import ProjectUrls
from recommender.store.secrets import generate_missing, note_configured
from recommender.store.store import ServerMarker, Store

logger = logging.getLogger(__name__)


def serve(settings: Settings, when_ready: Callable[[], None]) -> None:
    os.umask(0o077)
    share_one_heap()
    check_not_foreign(settings.data_dir)
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    marker = ServerMarker(settings.data_dir)
    if not marker.claim(local_url(settings)):
        raise WeltError(f"Another server uses {settings.data_dir}; stop it, or choose another --data-dir.")
    note_configured(settings)
    with Tenancy(settings.data_dir).borrow():
        finish_restore(settings)
        generate_missing(settings)
        ProjectUrls(settings).get_default()
        # Opened here so that a bad folder is a plain error, and closed since a connection must not cross a fork.
        store = Store(settings.data_dir)
        with closing(store.database.connection):
            for remark in find_unused(settings, [task.key for task in store.tasks.all()]):
                logger.warning("%s", remark)
    _Gunicorn(settings, when_ready).run()


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    _worker: Any

    def __init__(self, settings: Settings, when_ready: Callable[[], None]) -> None:
        self._settings, self._when_ready = settings, when_ready
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": host_and_port(self._settings.host, self._settings.port),
            # Threads share one copy of each encoder, and this worker class copes with Java's `Upgrade: h2c`.
            "worker_class": TimeoutWorker,
            "workers": 1,
            # Most only wait, for an upload or for admission, which lets eight compute at a time.
            "threads": 128,
            "timeout": 120,  # Of the worker's heartbeat. It bounds no request.
            "graceful_timeout": 5,
            "loglevel": "warning",
            "control_socket_disable": True,
            "when_ready": lambda _: self._when_ready(),
            "logger_class": _PrivateLogger,
            "post_fork": lambda _, worker: setattr(self, "_worker", worker),
            "worker_exit": lambda _, worker: self._leave(worker),
            "on_exit": lambda _: logger.info("The server has stopped."),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # Imported after the fork, which torch's thread pool does not survive.
        from recommender.predictor import Predictor
        from recommender.server.app import create_app
        from recommender.server.dispatcher import Dispatcher
        from recommender.server.supervisor import LearnerSupervisor
        from recommender.server.syncer import Syncer

        folder = self._settings.data_dir.absolute()
        self._tenancy = Tenancy(folder)
        self._tenancy.begin(self._stay_responsive)
        finish_restore(self._settings)
        # For the children. The file may have been edited by the time one starts, and they never see the options.
        os.environ.update(self._settings.as_environment(), TMPDIR=str(empty_scratch(folder)))
        store = Store(folder)
        cache = BlobCache(store.cache_folder, self._settings.cache_mb)
        predictor = Predictor(store, self._settings, cache)
        supervisor = LearnerSupervisor(store, predictor)
        repeat_in_background(supervisor.run_once, seconds=0)
        repeat_in_background(Dispatcher(store, self._settings, local_url(self._settings)).tick, seconds=1)
        repeat_in_background(Syncer(store, self._settings, supervisor.wake).tick, seconds=0.5)
        repeat_in_background(lambda: remove_leftovers(folder), seconds=600)
        repeat_in_background(lambda: remove_expired_data(store), seconds=3600)
        repeat_in_background(cache.make_room, seconds=5)
        repeat_in_background(self._make_way, seconds=0.5)
        app = create_app(self._settings, store, predictor, supervisor.wake)
        repeat_in_background(app.extensions["read_ahead"].tick, seconds=0.5)
        return app

    def _stay_responsive(self) -> None:
        self._worker.notify()
        if not self._worker.alive:
            sys.exit()

    def _make_way(self) -> None:
        if self._worker.alive and self._tenancy.is_asked_to_leave():
            logger.info("A command needs the data folder; requests wait until it is done.")
            os.kill(os.getpid(), signal.SIGTERM)

    def _leave(self, worker: Any) -> None:
        """Waits for no thread: a download or a long document may be under way, and neither is worth a late exit."""
        if worker.pid == os.getpid() and worker.booted:
            logging.disable()  # The children's end is no failure.
            try:
                end_children()
                empty_scratch(self._settings.data_dir)
            finally:
                os._exit(0)


class _PrivateLogger(Logger):  # type: ignore[misc]
    """Writes to our log, without what gunicorn quotes of a request: its path has the token, and its body a text."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers, self.error_log.propagate = [], True
        self.error_log.filters = [_without_request]


def _without_request(record: logging.LogRecord) -> bool:
    for opening in ("Invalid request", "Error handling request"):
        if str(record.msg).startswith(opening):
            record.msg, record.args = f"{opening}.", None
    return True


def repeat_in_background(work: Callable[[], object], *, seconds: float) -> None:
    def repeat() -> None:
        while True:
            try:
                work()
            except Exception as error:
                log_failure("Background work", error)
                time.sleep(10)
            time.sleep(seconds)

    Thread(target=repeat, daemon=True).start()

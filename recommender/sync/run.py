"""One sync, of some projects or of all."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from filelock import FileLock
from msgspec.structs import replace

from recommender.errors import WeltError
from recommender.settings import Settings
from recommender.store.remote_projects import RemoteProjects
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT
from recommender.store.tasks import Task
from recommender.sync.client import (
    ExportTimeoutError,
    ForbiddenError,
    Inception,
    InceptionUnavailableError,
    NotFoundError,
)
from recommender.sync.deletion import expire_missing_project
from recommender.sync.project import Outcome, ProjectSync

logger = logging.getLogger(__name__)


def sync(
    store: Store,
    settings: Settings,
    projects: Set[int] = frozenset({EVERY_PROJECT}),
    connect: Callable[[Settings], Inception] = Inception.from_settings,
    *,
    force: bool = False,
    accept_identity: bool = False,
) -> dict[int, Outcome]:
    """Waits for any other sync of the data folder. Failures are recorded and returned, not raised.

    The outcome under `EVERY_PROJECT` is that of reaching INCEpTION at all. With `force`, `projects` get a thorough
    sync even if they are known not to use this server. With `accept_identity`, they replace the stored projects.
    """
    with FileLock(store.folder / "sync.lock", mode=0o600):
        outcomes = {EVERY_PROJECT: Outcome()}
        with _noting_failure(outcomes[EVERY_PROJECT]):
            instance_sync = _InstanceSync(store, settings, connect(settings), outcomes)
            if EVERY_PROJECT in projects:
                instance_sync.sync_all_projects()
            else:
                for project_id in sorted(projects):
                    instance_sync.sync_project(project_id, thorough=force, force=force, accept_identity=accept_identity)
        errors = {
            project: outcome.error and f"Project {project}: " * (project != EVERY_PROJECT) + outcome.error
            for project, outcome in outcomes.items()
        }
        store.syncs.record(settings.inception_suffix or "", errors, forget_others=EVERY_PROJECT in projects)
    return outcomes


class _InstanceSync:
    """Adds each project's result to `outcomes`."""

    def __init__(self, store: Store, settings: Settings, inception: Inception, outcomes: dict[int, Outcome]) -> None:
        self._store, self._settings, self._inception, self._outcomes = store, settings, inception, outcomes
        self._remote = RemoteProjects(store.database, settings.inception_suffix or "")
        self._slugs = {project.id: project.slug for project in inception.projects()}
        self._unrelated = dict(self._remote.get_unrelated().items() & self._slugs.items())
        self._missing_ids: list[int] = []

    def sync_all_projects(self) -> None:
        for project_id in sorted({*self._slugs, *(task.key.project for task in self._list_tasks())}):
            self.sync_project(project_id, thorough=True)
        verified = {i: outcome.created for i, outcome in self._outcomes.items() if outcome.created is not None}
        for project_id in verified:
            record = self._remote.get_record(project_id)
            peers = record.peers | {i: created for i, created in verified.items() if i != project_id}
            self._remote.put_record(self._list_tasks(project_id), replace(record, peers=peers))
        for project_id in self._missing_ids:
            if tasks := self._list_tasks(project_id):
                self._outcomes[project_id].note = expire_missing_project(self._store, self._remote, tasks, verified)

    def sync_project(
        self, project_id: int, *, thorough: bool, force: bool = False, accept_identity: bool = False
    ) -> None:
        tasks, outcome = self._list_tasks(project_id), self._outcomes.setdefault(project_id, Outcome())
        # Only an export lists a project's recommenders. One that is added later gets a task with its first request.
        if project_id in self._unrelated and not (tasks or force):
            outcome.skipped = True
            return
        with _noting_failure(outcome):
            try:
                project_sync = ProjectSync(self._store, tasks, outcome, thorough=thorough)
                project_sync.run(self._inception, project_id, self._settings, accept_identity=accept_identity)
            except NotFoundError:
                if project_id in self._slugs:
                    raise
                outcome.note = "INCEpTION has no such project; any tasks keep their data."
                self._missing_ids.append(project_id)
            except ForbiddenError as error:
                if tasks or force:
                    raise
                outcome.note = str(error)
        if outcome.uses_server:
            self._unrelated.pop(project_id, None)
        elif (outcome.uses_server is False or outcome.timed_out) and not tasks and project_id in self._slugs:
            self._unrelated[project_id] = self._slugs[project_id]
        self._remote.replace_unrelated(self._unrelated)

    def _list_tasks(self, project_id: int | None = None) -> list[Task]:
        tasks = (task for task in self._store.tasks.all() if task.key.endpoint in self._settings.synced_endpoints)
        return [task for task in tasks if project_id in (None, task.key.project)]


@contextmanager
def _noting_failure(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except WeltError as error:
        outcome.problems.insert(0, str(error))
        outcome.unavailable = isinstance(error, InceptionUnavailableError)
        outcome.timed_out |= isinstance(error, ExportTimeoutError)
    except (OSError, sqlite3.OperationalError) as error:
        outcome.problems.insert(0, f"The data folder cannot be used ({error}); check its disk.")
    except Exception:  # One project must not keep the others from being synced, or the status from saying so.
        logger.exception("Syncing failed.")
        outcome.problems.insert(0, "Syncing failed unexpectedly; the log has the details.")

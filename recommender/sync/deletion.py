"""Erases what INCEpTION has deleted."""

import time
from collections.abc import Mapping, Set
from datetime import date, timedelta

from msgspec.structs import replace

from recommender.store.copies import IMPORT_PREFIX, CopyKey, Stamp
from recommender.store.remote_projects import RemoteProjects
from recommender.store.store import Store
from recommender.store.tasks import Task

RETENTION = timedelta(days=30)
"""How long a deleted project's documents are kept, so that a deletion by mistake can be noticed and undone."""

StoredCopies = dict[int, dict[CopyKey, Stamp]]
"""By task id, the copies that came from INCEpTION."""


def list_stored_copies(store: Store, tasks: list[Task]) -> StoredCopies:
    return {
        task.id: {
            k: stamp for k, stamp in store.copies.stamps(task.id).items() if not k.document.startswith(IMPORT_PREFIX)
        }
        for task in tasks
    }


def erase_deleted_documents(store: Store, stored: StoredCopies, existing_ids: Set[str]) -> set[str]:
    """Erases the sightings, and the documents in `stored`, that are not in `existing_ids`. Returns the latter's ids."""
    erased_ids, change_count = set[str](), store.database.connection.total_changes
    with store.database.transaction():
        for task_id, stamps in stored.items():
            store.sightings.keep_only(task_id, existing_ids)
            if deleted_ids := {key.document for key in stamps} - existing_ids:
                keys = [key for key in store.copies.stamps(task_id) if key.document in deleted_ids]
                store.copies.update(task_id, remove=keys)
                # These point into documents. The review that follows a change of data recomputes them.
                store.doubts.replace(task_id, {})
                erased_ids |= deleted_ids
    if store.database.connection.total_changes > change_count:
        store.database.truncate_wal()  # The write-ahead log still holds the texts.
    return erased_ids


def expire_missing_project(store: Store, remote: RemoteProjects, tasks: list[Task], verified: Mapping[int, int]) -> str:
    """Applies `RETENTION` to the `tasks` of a project for which INCEpTION answers 404, and returns a note on it.

    Another instance answers 404 too. So annotations are erased only if one of the project's peers is in `verified`,
    which has `created` by project id for the projects that were just synced.
    """
    project_id, now = tasks[0].key.project, time.time()
    record = remote.get_record(project_id)
    remote.put_record(tasks, replace(record, missing_since=record.missing_since or now))
    # A project that still sends requests exists somewhere.
    call_times = [call_time for task in tasks for call_time in store.calls.latest(task.id).values()]
    deadline = max([record.missing_since or now, *call_times]) + RETENTION.total_seconds()
    is_same_instance = bool(record.peers.items() & verified.items())
    if now >= deadline:
        stored = list_stored_copies(store, tasks) if is_same_instance else {task.id: {} for task in tasks}
        erase_deleted_documents(store, stored, set())

    suffix = remote.instance and f" --suffix {remote.instance}"
    command = f"`welt forget --project {project_id}{suffix}`"
    if not is_same_instance:
        return (
            "INCEpTION has no such project, but it may be another instance, so the tasks keep their annotations. "
            f"If the project was deleted, {command} erases them."
        )
    if now < deadline:
        return (
            f"It was deleted in INCEpTION. Its documents will be erased on {date.fromtimestamp(deadline)}; "
            f"`welt export` saves them, and {command} erases them now."
        )
    return f"It was deleted in INCEpTION, and its documents are erased; {command} erases its tasks and models too."

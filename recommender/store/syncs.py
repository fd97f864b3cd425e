"""Which syncs with INCEpTION are due, and how the last ones ended."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from recommender.store.database import Database

EVERY_PROJECT = -1


class SyncRequest(NamedTuple):
    id: int
    project: int


class LastSync(NamedTuple):
    finished: float
    error: str | None


class Syncs:
    """An `instance` is the suffix of its endpoints."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def request(self, project: int) -> None:
        """Replaces the project's earlier request under a new id, so a sync that is under way cannot settle it."""
        self._database.execute("INSERT OR REPLACE INTO sync_requests (project) VALUES (?)", project)

    def requested(self) -> list[SyncRequest]:
        return [SyncRequest(*row) for row in self._database.execute("SELECT id, project FROM sync_requests ORDER BY 1")]

    def is_requested(self, project: int) -> bool:
        return any(request.project == project for request in self.requested())

    def settle(self, requests: Iterable[SyncRequest]) -> None:
        for request in requests:
            self._database.execute("DELETE FROM sync_requests WHERE id = ?", request.id)

    def record(self, instance: str, errors: Mapping[int, str | None], *, forget_others: bool) -> None:
        """Takes each project that was tried. Others keep their last outcome, unless `forget_others`."""
        with self._database.transaction():
            if forget_others:
                self._database.execute("DELETE FROM syncs WHERE instance = ?", instance)
            for project, error in errors.items():
                values = instance, project, time.time(), error
                self._database.execute("INSERT OR REPLACE INTO syncs VALUES (?, ?, ?, ?)", *values)

    def errors_since(self, moment: float) -> list[str]:
        query = "SELECT error FROM syncs WHERE finished >= ? AND error IS NOT NULL"
        return [error for (error,) in self._database.execute(query, moment)]

    def last(self, instance: str, project_ids: Collection[int] | None = None) -> LastSync | None:
        """With the error of every project that has not been synced well since, or only of those in `project_ids`."""
        rows = self._database.execute("SELECT * FROM syncs WHERE instance = ? ORDER BY project", instance)
        rows = [row for row in rows if project_ids is None or row["project"] in (EVERY_PROJECT, *project_ids)]
        error = " ".join(row["error"] for row in rows if row["error"])
        return LastSync(max(row["finished"] for row in rows), error or None) if rows else None

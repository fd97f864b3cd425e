"""What earlier syncs found out about the projects of one INCEpTION instance."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from recommender.store.database import Database
from recommender.store.tasks import Task


class ProjectIdentity(Struct, frozen=True):
    """Neither field changes when a project or a document is renamed."""

    created: int | None
    """Epoch milliseconds. INCEpTION keeps this value when it imports a project, but assigns new document ids."""
    documents: dict[str, str]
    """For each document id, its creation time and the checksum of its source file."""


class ProjectRecord(Struct, frozen=True):
    identity: ProjectIdentity | None = None
    peers: dict[int, int] = {}
    """`created` by project id, of the projects that were synced together with this one. They identify the instance."""
    missing_since: float | None = None
    """When INCEpTION first answered 404 for the project, in epoch seconds."""


class RemoteProjects:
    def __init__(self, database: Database, instance: str) -> None:
        self._database, self.instance = database, instance

    def get_record(self, project_id: int) -> ProjectRecord:
        query = "SELECT record FROM project_identities WHERE instance = ? AND project = ?"
        rows = self._database.execute(query, self.instance, project_id)
        return msgspec.json.decode(rows[0][0], type=ProjectRecord) if rows else ProjectRecord()

    def put_record(self, tasks: list[Task], record: ProjectRecord) -> None:
        """`tasks` are those of one project, and there must be at least one."""
        anchor = min(tasks, key=lambda task: task.id)
        row = self.instance, anchor.key.project, anchor.id, msgspec.json.encode(record).decode()
        self._database.execute("INSERT OR REPLACE INTO project_identities VALUES (?, ?, ?, ?)", *row)

    def get_unrelated(self) -> dict[int, str]:
        """The slug, by project id, of each project that is known not to use this server."""
        query = "SELECT project, slug FROM unrelated_projects WHERE instance = ?"
        return dict(map(tuple, self._database.execute(query, self.instance)))

    def replace_unrelated(self, slugs: Mapping[int, str]) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM unrelated_projects WHERE instance = ?", self.instance)
            for row in slugs.items():
                self._database.execute("INSERT INTO unrelated_projects VALUES (?, ?, ?)", self.instance, *row)

"""The names of the documents that `/train` has sent. A trigger deletes a name with its document's last copy."""

from collections.abc import Mapping

from recommender.store.database import Database


class DocumentNames:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_all(self, task_id: int) -> dict[str, str]:
        """By document id. A name is empty if the request had none."""
        query = "SELECT document, name FROM document_names WHERE task_id = ?"
        return dict(map(tuple, self._database.execute(query, task_id)))

    def put(self, task_id: int, names: Mapping[str, str]) -> None:
        """Skips documents of which no copy is stored, since nothing would delete their names."""
        query = """INSERT OR REPLACE INTO document_names
                   SELECT task, document, ? FROM copies WHERE task = ? AND document = ? LIMIT 1"""
        with self._database.transaction():
            for document_id, name in names.items():
                self._database.execute(query, name, task_id, document_id)

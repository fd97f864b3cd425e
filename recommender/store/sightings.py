"""The documents that INCEpTION has asked about, or a sync has found. `welt next` chooses among them."""

import time
from collections.abc import Iterator, Set

from recommender.documents import Document
from recommender.store.copies import pack, unpack
from recommender.store.database import Database


class Sightings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, task_id: int, document: str, name: str, content: Document) -> None:
        row = task_id, document, name, pack(content), time.time()
        self._database.execute("INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?, ?)", *row)

    def get(self, task_id: int, document: str) -> Document | None:
        rows = self._database.execute(
            "SELECT content FROM sightings WHERE task = ? AND document = ?", task_id, document
        )
        return unpack(rows[0][0]) if rows else None

    def names(self, task_id: int) -> dict[str, str]:
        """For each document's id, what people call it."""
        return dict(map(tuple, self._database.execute("SELECT document, name FROM sightings WHERE task = ?", task_id)))

    def read(self, task_id: int) -> Iterator[tuple[str, Document]]:
        """Each with its id."""
        for document, content in self._database.execute(
            "SELECT document, content FROM sightings WHERE task = ?", task_id
        ):
            if (found := unpack(content)) is not None:
                yield document, found

    def keep_only(self, task_id: int, documents: Set[str]) -> None:
        for document in self.names(task_id).keys() - documents:
            self._database.execute("DELETE FROM sightings WHERE task = ? AND document = ?", task_id, document)

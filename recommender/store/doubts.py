"""Annotations that are probably mistakes, as of a task's last review."""

from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from recommender.documents import Annotation, Document, Suggestion
from recommender.store.database import Database
from recommender.store.tasks import Task

_SURE_ENOUGH_TO_SHOW = 0.85
"""A correction interrupts someone's work, so only the surest doubts become one."""


class Doubt(NamedTuple):
    annotated: Annotation
    instead: Suggestion


class Doubts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def replace(self, task_id: int, by_document: Mapping[Document, list[Doubt]]) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM doubts WHERE task = ?", task_id)
            for document, doubts in by_document.items():
                row = task_id, _digest(document), msgspec.json.encode(doubts).decode()
                self._database.execute("INSERT OR REPLACE INTO doubts VALUES (?, ?, ?)", *row)

    def corrections(self, task: Task, document: Document) -> list[Suggestion]:
        """For those doubted annotations that this copy of the document still has."""
        query = "SELECT doubts FROM doubts WHERE task = ? AND text_digest = ?"
        rows, present = self._database.execute(query, task.id, _digest(document)), set(task.shape.annotations(document))
        return [
            instead._replace(explanation=f"probably not {annotated.label}; {instead.explanation}")
            for (stored,) in rows
            for annotated, instead in msgspec.json.decode(stored, type=list[Doubt])
            if instead.score >= _SURE_ENOUGH_TO_SHOW and annotated in present and instead.annotation not in present
        ]


def _digest(document: Document) -> bytes:
    return sha256(document.text.encode()).digest()

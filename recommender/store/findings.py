"""What the learner last found out about each task. A finding points into documents, and holds none of their text."""

import time
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from recommender.documents import Annotation, Document, Position
from recommender.store.database import Database
from recommender.store.records import Counts
from recommender.tasks import Shape


class Finding(Struct, frozen=True, kw_only=True):
    made: float = field(default_factory=time.time)


class Bin(NamedTuple):
    """Suggestions with about the same score."""

    mean_score: float
    right: int
    suggested: int


class Scorecard(Finding, frozen=True):
    """How heads did on documents that they had not trained on, when the task last learned from scratch."""

    documents: int
    """Those that were scored."""
    finished_documents: int
    all_documents: int
    by_label: dict[str, Counts]
    bins: list[Bin]
    weights: dict[str, float]
    """In the loss, of each label that is a class by itself."""
    weight_of_nothing: float

    @property
    def total(self) -> Counts:
        return Counts.total(list(self.by_label.values()))


class CurvePoint(NamedTuple):
    documents: int
    annotations: int
    held_out: Counts


class LearningCurve(Finding, frozen=True):
    held_out_documents: int
    points: list[CurvePoint]


class Pick(NamedTuple):
    document: str
    worth: float
    unsure_of: list[Position]


class NextDocuments(Finding, frozen=True):
    picks: list[Pick]


def begun_texts(documents: Iterable[Document], shape: Shape) -> set[str]:
    """Those that are past being picked."""
    return {document.text for document in documents if document.complete or shape.annotations(document)}


class Mistake(NamedTuple):
    document: str
    annotated: Annotation
    instead: str
    score: float


class Mistakes(Finding, frozen=True):
    surest_first: list[Mistake]


F = TypeVar("F", bound=Finding)


class Findings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, task_id: int, kind: type[F]) -> F | None:
        rows = self._database.execute(
            "SELECT content FROM findings WHERE task = ? AND kind = ?", task_id, kind.__name__
        )
        return msgspec.json.decode(rows[0][0], type=kind) if rows else None

    def put(self, task_id: int, finding: Finding) -> None:
        row = task_id, type(finding).__name__, msgspec.json.encode(finding).decode()
        self._database.execute("INSERT OR REPLACE INTO findings VALUES (?, ?, ?)", *row)

    def clear(self, task_id: int) -> None:
        self._database.execute("DELETE FROM findings WHERE task = ?", task_id)

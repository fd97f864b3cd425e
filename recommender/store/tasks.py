"""The tasks, and how far each has been learned."""

import sqlite3

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from recommender import limits
from recommender.errors import WeltError
from recommender.store.database import Database
from recommender.tasks import Shape, TaskKey, instance_of

_KEY = "endpoint = ? AND project = ? AND layer = ? AND feature = ? AND owner = ?"


class ServingModel(Struct, frozen=True):
    version: int
    encoder: str
    tuned_by: int | None
    """The nightly run that fine-tuned the encoder."""
    labels: dict[str, int]
    interim: bool = False
    """It serves only until a head that is trained from scratch takes its place."""
    in_hand_until: float | None = None
    """When the first of the documents that it learned as `in_hand` stops being so, in epoch seconds."""


class Task(Struct, frozen=True):
    id: int
    key: TaskKey
    shape: Shape
    train_requested: bool
    revision: int
    learned_revision: int
    data_revision: int
    last_version: int
    model: ServingModel | None
    error: str | None
    chosen: int | None
    """The run whose fine-tuned encoder it is to use."""
    pinned: bool
    has_partial_requests: bool = False
    """A `/train` may leave out documents that still count, since several recommenders share the task."""

    @property
    def busy(self) -> bool:
        return self.learned_revision < self.revision


class Tasks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Task]:
        return [_task(row) for row in self._database.execute("SELECT * FROM tasks ORDER BY id")]

    def any_busy(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM tasks WHERE learned_revision < revision LIMIT 1"))

    def get(self, task_id: int) -> Task:
        return _task(self._database.execute("SELECT * FROM tasks WHERE id = ?", task_id)[0])

    def find(self, key: TaskKey) -> Task | None:
        rows = self._database.execute(f"SELECT * FROM tasks WHERE {_KEY}", *astuple(key))
        return _task(rows[0]) if rows else None

    def list_peer_ids(self, task: Task, *, same_feature: bool = False) -> list[int]:
        """The other tasks of the same project, behind any of its endpoints."""
        query = "SELECT id, endpoint, layer, feature FROM tasks WHERE project = ? AND id != ?"
        return [
            peer_id
            for peer_id, endpoint, layer, feature in self._database.execute(query, task.key.project, task.id)
            if instance_of(endpoint) == instance_of(task.key.endpoint)
            and (not same_feature or (layer, feature) == (task.key.layer, task.key.feature))
        ]

    def register(self, key: TaskKey, shape: Shape) -> Task:
        """Creates the task if it is new. A change of shape makes it learn again."""
        task = self.find(key)
        if task and task.shape == shape:
            return task
        if task is None and self._database.execute("SELECT count(*) FROM tasks")[0][0] >= limits.TASKS:
            raise WeltError(f"The server has its limit of {limits.TASKS:,} tasks; `welt forget` an old project first.")
        (row,) = self._database.execute(
            """INSERT INTO tasks (endpoint, project, layer, feature, owner, shape) VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET shape = excluded.shape, revision = revision + 1 RETURNING *""",
            *astuple(key),
            msgspec.json.encode(shape).decode(),
        )
        return _task(row)

    def note_train_request(self, task_id: int) -> None:
        self._database.execute("UPDATE tasks SET train_requested = 1 WHERE id = ? AND NOT train_requested", task_id)

    def record_partial_requests(self, task_id: int) -> None:
        self._database.execute("UPDATE tasks SET has_partial_requests = 1 WHERE id = ?", task_id)

    def record_data_change(self, task_id: int) -> None:
        query = "UPDATE tasks SET revision = revision + 1, data_revision = data_revision + 1 WHERE id = ?"
        self._database.execute(query, task_id)

    def request_update(self, task_id: int) -> None:
        self._database.execute("UPDATE tasks SET revision = revision + 1 WHERE id = ?", task_id)

    def choose(self, task_id: int, run_id: int | None) -> None:
        self._database.execute("UPDATE tasks SET chosen = ?, revision = revision + 1 WHERE id = ?", run_id, task_id)

    def pin(self, task_id: int, *, pinned: bool) -> None:
        self._database.execute("UPDATE tasks SET pinned = ? WHERE id = ?", pinned, task_id)

    def publish(self, task: Task, model: ServingModel | None) -> None:
        """Ends a quick update of the task as it was when `task` was read. Later changes leave it busy."""
        self._database.execute(
            "UPDATE tasks SET learned_revision = ?, model = ?, last_version = ?, error = NULL WHERE id = ?",
            task.revision,
            model and msgspec.json.encode(model).decode(),
            model.version if model else task.last_version,
            task.id,
        )

    def fail(self, task: Task, error: str) -> None:
        """Ends a quick update and keeps the old model."""
        self._database.execute(
            "UPDATE tasks SET learned_revision = ?, error = ? WHERE id = ?", task.revision, error, task.id
        )


def _task(row: sqlite3.Row) -> Task:
    fields = dict(row)
    nested = {name: msgspec.json.decode(fields[name] or "null") for name in ("shape", "model")}
    return msgspec.convert(fields | nested | {"key": fields}, Task, strict=False)

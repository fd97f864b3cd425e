"""What a task starts from, how far that has faded, and its files."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from uuid import uuid4

import msgspec
from msgspec import Struct, field

from recommender.errors import WeltError
from recommender.store.files import write_atomically
from recommender.store.store import Store
from recommender.store.tasks import Task

TERMS, HEAD, VOCABULARY = "terms.json", "model.safetensors", "vocabulary.json"

FADED_AT = 500
"""With this many annotations of its own, a task no longer consults its starting point."""

_FIRST_TRUST, _LAST_TRUST = 0.9, 0.33
"""No source knows the project's guidelines, so none is certain. At the last, its surest guess is barely suggested."""


class StartingPoint(Struct, frozen=True):
    kind: Literal["terms", "model", "task", "folder"]
    name: str
    """What annotators read in the explanation."""
    label_map: dict[str, str] = {}
    pretrained: str = ""
    """The Hugging Face model or folder: the tagger itself, or the encoder under a task's model."""
    relational: bool = False
    lender_instance: str | None = None
    """For kind "task", the endpoint suffix of the task that it was copied from. None in records that predate it."""
    id: str = field(default_factory=lambda: uuid4().hex)
    """Names the folder of its files, so that nothing loaded or cached for an earlier one is taken for it."""


def count_own(task: Task) -> int:
    return sum(task.model.labels.values()) if task.model else 0


def trust(own_annotations: int) -> float:
    """Multiplies the source's scores."""
    faded = own_annotations / FADED_AT
    return _FIRST_TRUST - faded * (_FIRST_TRUST - _LAST_TRUST) if faded < 1 else 0.0


def trust_in(point: StartingPoint, task: Task) -> float:
    """A task may have been started before INCEpTION showed its layer to be of the other kind."""
    return trust(count_own(task)) if point.relational == task.shape.relational else 0.0


class StartingPoints:
    """Each is kept in a subfolder of its task's, which `Store.prune_models` leaves alone."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, task_id: int) -> StartingPoint | None:
        try:
            return msgspec.json.decode(self._record(task_id).read_bytes(), type=StartingPoint)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise WeltError(f"{self._record(task_id)} is damaged; run `welt start-from` again.") from error

    def has(self, task_id: int) -> bool:
        return self._record(task_id).exists()

    def folder(self, task_id: int, point: StartingPoint) -> Path:
        return self._record(task_id).with_name(point.id)

    def put(self, task_id: int, point: StartingPoint, files: Mapping[str, bytes]) -> None:
        """The record comes last, so that a running server never finds it without its files."""
        record, folder = self._record(task_id), self.folder(task_id, point)
        contents = {folder / name: content for name, content in files.items()} | {record: msgspec.json.encode(point)}
        for path, content in contents.items():
            with write_atomically(path) as file:
                file.write(content)
        for earlier in set(record.parent.glob("*/")) - {folder}:
            shutil.rmtree(earlier)

    def remove(self, task_id: int) -> None:
        self._record(task_id).unlink()
        shutil.rmtree(self._record(task_id).parent)

    def _record(self, task_id: int) -> Path:
        return self._store.model_path(task_id, 0).parent / "start" / "point.json"

"""A record of what our models predicted for each text, by which that output is recognised when it comes back."""

import zlib
from collections import deque
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple, TypeVar

import msgspec

from recommender.documents import Document, ModelOutput, OutputSource, Suggestion
from recommender.store.database import Database
from recommender.store.tasks import Task
from recommender.tasks import Shape, instance_of
from recommender.uima.xmi import xml_safe

MAX_OUTPUTS_PER_TEXT = 16
"""For each task and annotator. Active learning asks about every text again after every update."""

T = TypeVar("T")


def compute_text_digest(text: str) -> bytes:
    """Equal for a text and its XMI 1.0 form, in which each control character is a space."""
    return blake2b(xml_safe(text).encode(errors="surrogatepass"), digest_size=16).digest()


def build_model_output(
    source: OutputSource, document: Document, shape: Shape, suggestions: Iterable[Suggestion]
) -> ModelOutput:
    predictions = tuple(sorted((annotation, round(score, 2)) for annotation, score, _ in suggestions))
    return ModelOutput(source, predictions, shape.annotations(document), shape.relational)


def strip_scores(output: ModelOutput) -> tuple[object, ...]:
    """The identity of an output. Scores change with every model version, even where the predictions do not."""
    return tuple(annotation for annotation, _ in output.predictions), output.existing, output.is_relation


def compress_json(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value), 1)


def decompress_json(stored: bytes, expected_type: type[T]) -> T | None:
    """None if `stored` is corrupt, which zlib's checksum shows and SQLite does not."""
    try:
        return msgspec.json.decode(zlib.decompress(stored), type=expected_type)
    except zlib.error:
        return None


class _QueuedOutput(NamedTuple):
    text_digest: bytes
    task_id: int | None
    annotator: str
    output: ModelOutput


class ModelOutputs:
    """Holds offsets, labels and scores under a digest of the text, and never the text."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue = deque[_QueuedOutput]()

    def enqueue(self, text: str, output: ModelOutput, task_id: int | None = None, annotator: str = "") -> None:
        """Does not touch the disk; `flush` does. Without `task_id`, every task recognises the output."""
        self._queue.append(_QueuedOutput(compute_text_digest(text), task_id, annotator, output))

    def flush(self) -> None:
        """Writes the queue in one transaction."""
        if not self._queue:
            return
        with self._database.transaction():  # Its lock also keeps other threads from emptying the queue.
            for _ in range(len(self._queue)):
                self._insert(self._queue.popleft())

    def find(self, task: Task, text_digest: bytes) -> list[ModelOutput]:
        """Newest first. Suggestions are recognised only in their own project, behind any of its endpoints."""
        rows = self._database.execute(
            """SELECT content, endpoint FROM model_outputs LEFT JOIN tasks ON tasks.id = task_id
               WHERE text_digest = ? AND (task_id IS NULL OR (project, layer, feature) = (?, ?, ?))
               ORDER BY model_outputs.id DESC""",
            text_digest,
            task.key.project,
            task.key.layer,
            task.key.feature,
        )
        instance = instance_of(task.key.endpoint)
        contents = (content for content, endpoint in rows if endpoint is None or instance_of(endpoint) == instance)
        return [output for content in contents if (output := decompress_json(content, ModelOutput))]

    def _insert(self, queued: _QueuedOutput) -> None:
        execute, scope, key = self._database.execute, "text_digest = ? AND task_id IS ? AND annotator = ?", queued[:3]
        digest = blake2b(msgspec.json.encode(strip_scores(queued.output)), digest_size=8).digest()
        execute(f"DELETE FROM model_outputs WHERE {scope} AND output_digest = ?", *key, digest)
        execute("INSERT INTO model_outputs VALUES (NULL, ?, ?, ?, ?, ?)", *key, digest, compress_json(queued.output))
        oldest = f"SELECT id FROM model_outputs WHERE {scope} ORDER BY id DESC LIMIT -1 OFFSET ?"
        execute(f"DELETE FROM model_outputs WHERE id IN ({oldest})", *key, MAX_OUTPUTS_PER_TEXT)

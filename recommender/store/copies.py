"""Every annotator's copy of every document."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from recommender import limits
from recommender.documents import UNLABELLED, Document, Position
from recommender.errors import WeltError
from recommender.store.database import Database
from recommender.store.model_outputs import ModelOutputs, compress_json, compute_text_digest, decompress_json
from recommender.store.provenance import ProvenanceTable, RowKey, decode_provenance
from recommender.store.tasks import Task, Tasks
from recommender.tasks import Shape
from recommender.verification import EarlierCopy, Provenance, assess_copy, remove_unverified

logger = logging.getLogger(__name__)

IMPORT_PREFIX = "import:"
"""Starts the name of every imported document, which INCEpTION knows nothing of."""
CURATOR = "CURATION_USER"
"""Owns the curation page's copy, which lacks every span that is still disputed there."""


class Stage(StrEnum):
    PREANNOTATED = "preannotated"
    """As uploaded to INCEpTION, before anyone opened it. It has no annotator."""
    IN_PROGRESS = "in_progress"
    IMPORTED = "imported"
    FINISHED = "finished"
    CURATED = "curated"
    REJECTIONS = "rejections"
    """Holds nothing but the text and the suggestions that the annotator rejected."""
    LOCKED = "locked"
    """Holds nothing. It says that the annotator's copy does not count, although `/train` still sends it."""


class CopyKey(NamedTuple):
    document: str
    """INCEpTION's id for the document, or a name for an imported one."""
    annotator: str
    stage: Stage


class Stamp(NamedTuple):
    fingerprint: str
    """Identifies what the copy was read from, so that an unchanged source need not be read again."""
    changed: int | None = None
    """When INCEpTION last saved it, in epoch milliseconds."""


class Copy(NamedTuple):
    key: CopyKey
    content: Document
    stamp: Stamp = Stamp("")


_REMOVED_COPY_CACHE_SIZE, _REMOVED_COPY_TTL_SECONDS = 10_000, 600
_KEY = "task = ? AND document = ? AND annotator = ? AND stage = ?"
_DAMAGED = "damaged"
_REMEDY = "The next training request or sync that has it mends it; or else import, forget or restore it."


def pack(document: Document) -> bytes:
    return compress_json(document.strip_provenance())


def unpack(stored: bytes) -> Document | None:
    """None if it is damaged."""
    return decompress_json(stored, Document)


def _labels(document: Document) -> set[str]:
    return {label for _, label in document.spans + document.relations}


def _has_own_work(document: Document, shape: Shape, predicted_positions: set[Position]) -> bool:
    """Spans that were predicted for another feature of the layer are unlabelled in this one."""
    return any(a.label != UNLABELLED or a.position not in predicted_positions for a in shape.annotations(document))


def _get_key(row: sqlite3.Row) -> CopyKey:
    return CopyKey(row["document"], row["annotator"], Stage(row["stage"]))


def _inherits_from(key: CopyKey, earlier: CopyKey) -> bool:
    """An annotator starts from the pre-annotations. Curation and an export are made from everyone's copies."""
    if earlier.stage == Stage.PREANNOTATED or key.stage == Stage.PREANNOTATED:
        return earlier.stage == Stage.PREANNOTATED
    return key.annotator in (earlier.annotator, CURATOR, "")


class Copies:
    def __init__(self, database: Database, tasks: Tasks, outputs: ModelOutputs, provenance: ProvenanceTable) -> None:
        self._database, self._tasks, self._outputs, self._provenance = database, tasks, outputs, provenance
        # By task and text digest. A copy that one recommender's request removes, the next one's may bring back.
        self._removed: TTLCache[tuple[int, bytes], list[tuple[CopyKey, EarlierCopy]]] = TTLCache(
            _REMOVED_COPY_CACHE_SIZE, _REMOVED_COPY_TTL_SECONDS
        )
        # For each task, a data revision and at least the labels that it had then. Used in transactions only.
        self._known = LRUCache[int, tuple[int, set[str]]](256)

    def stamps(self, task_id: int, document: str | None = None) -> dict[CopyKey, Stamp]:
        rows = self._select("document, annotator, stage, fingerprint, changed", task_id, document)
        return {CopyKey(row[0], row[1], Stage(row[2])): Stamp(row[3], row[4]) for row in rows}

    def read(self, task_id: int, document: str | None = None) -> Iterator[Copy]:
        """Sorted by document, from one snapshot. A damaged copy is left out until its source sends it again."""
        return self._decode_rows(task_id, self._select("*", task_id, document))

    def load_verified(self, task: Task) -> list[Copy]:
        """The copies without our own unverified output, sorted by document. All training data is read through this."""
        rows = self._database.execute(
            """SELECT copies.*, provenance.content AS provenance FROM copies LEFT JOIN provenance
               ON (task_id, provenance.document, provenance.annotator, provenance.stage)
               = (task, copies.document, copies.annotator, copies.stage) AND (unverified_count OR is_excluded)
               WHERE task = ? ORDER BY copies.document, copies.annotator, copies.stage""",
            task.id,
        )
        unverified = {_get_key(row): decode_provenance(row["provenance"]) for row in rows if row["provenance"]}
        copies = dict[CopyKey, Copy]()
        bulk_positions = self._provenance.load_bulk_positions(self._tasks.list_peer_ids(task))
        for key, content, stamp in self._decode_rows(task.id, rows):
            if key in bulk_positions and not _has_own_work(content, task.shape, bulk_positions[key]):
                continue  # A bulk prediction for another task finished it, so it is no evidence of absence.
            if (provenance := unverified.get(key)) is None:
                copies[key] = Copy(key, content, stamp)
            elif not provenance.is_excluded:
                is_signed_off = key.stage in (Stage.FINISHED, Stage.CURATED)
                own_key = key._replace(stage=Stage.IN_PROGRESS) if is_signed_off else key
                copies.setdefault(own_key, Copy(own_key, remove_unverified(content, task.shape, provenance), stamp))
        return [copies[key] for key in sorted(copies)]

    def _decode_rows(self, task_id: int, rows: list[sqlite3.Row]) -> Iterator[Copy]:
        for row in rows:
            key = _get_key(row)
            if (content := unpack(row["content"])) is not None:
                yield Copy(key, content, Stamp(row["fingerprint"], row["changed"]))
            elif row["fingerprint"] != _DAMAGED:
                logger.error("Task %d: document %r is damaged, and left out. %s", task_id, key.document, _REMEDY)
                query = f"UPDATE copies SET fingerprint = ? WHERE {_KEY} AND content = ?"
                self._database.execute(query, _DAMAGED, task_id, *key, row["content"])

    def count_documents(self, task_id: int) -> int:
        """Without those that hold nothing but our own unverified output."""
        query = """SELECT count(DISTINCT document) FROM copies WHERE task = ?1 AND stage NOT IN (?2, ?3)
                   AND (document, annotator, stage) NOT IN
                   (SELECT document, annotator, stage FROM provenance WHERE task_id = ?1 AND is_excluded)"""
        return int(self._database.execute(query, task_id, Stage.REJECTIONS, Stage.LOCKED)[0][0])

    def update(
        self, task_id: int, put: Iterable[Copy] = (), remove: Iterable[CopyKey] = (), *, is_live: bool = False
    ) -> bool:
        """All or nothing. Returns whether any content changed, which makes a quick update due.

        `is_live` says that `put` comes from one `/train`. A sync or an import ends with `close_batch` instead.
        """
        rows, labels, remove = [], set[str](), list(remove)
        for copy in put:
            if len(own := _labels(copy.content)) > limits.LABELS_IN_A_DOCUMENT:
                raise WeltError(
                    f"Document {copy.key.document!r} has over {limits.LABELS_IN_A_DOCUMENT:,} different labels; "
                    "choose a feature that holds labels, or split the document."
                )
            labels |= own
            rows.append((copy, pack(copy.content), compute_text_digest(copy.content.text)))
        if not (rows or remove):
            return False
        execute, changed, batch = self._database.execute, False, dict[RowKey, Provenance]()
        with self._database.transaction():
            task = self._tasks.get(task_id)
            known = self._admit(task_id, task.data_revision, labels, leaving={*remove, *(row[0].key for row in rows)})
            for copy, packed, digest in rows:
                if execute(f"SELECT 1 FROM copies WHERE {_KEY} AND content = ?", task_id, *copy.key, packed):
                    query = f"UPDATE copies SET fingerprint = ?, changed = ? WHERE {_KEY}"
                    execute(query, *copy.stamp, task_id, *copy.key)
                    continue
                changed, provenance = True, self._assess(task, copy, digest)
                query = "INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                execute(query, task_id, *copy.key, *copy.stamp, packed, digest)
                if provenance:
                    self._provenance.put(task_id, copy.key, provenance, is_in_open_batch=not is_live)
                    batch[copy.key] = provenance
            # Removal comes second, so that a finished copy inherits from the draft that it supersedes.
            for key in set(remove).difference(row[0].key for row in rows):
                changed |= self._remove(task, key, is_live=is_live)
            if is_live:
                self._provenance.resolve(task_id, batch, is_live=True)
            if changed:
                self._tasks.record_data_change(task_id)
            self._known[task_id] = task.data_revision + changed, known
        return changed

    def close_batch(self, task_id: int) -> None:
        """Ends a sync or an import. Until then, a copy that agrees with our output is left out, however short it is."""
        with self._database.transaction():
            batch = self._provenance.load_open_batch(task_id)
            if self._provenance.resolve(task_id, batch, is_live=False):
                self._tasks.record_data_change(task_id)
            if any(stage == Stage.FINISHED and item.is_excluded for (_, _, stage), item in batch.items()):
                for peer_id in self._tasks.list_peer_ids(self._tasks.get(task_id)):
                    self._tasks.record_data_change(peer_id)

    def _remove(self, task: Task, key: CopyKey, *, is_live: bool) -> bool:
        provenance = self._provenance.get(task.id, key)
        rows = self._database.execute(f"DELETE FROM copies WHERE {_KEY} RETURNING content", task.id, *key)
        if is_live and rows and (content := unpack(rows[0][0])):
            earlier = EarlierCopy.from_document(content, task.shape, key.annotator, provenance)
            self._removed.setdefault((task.id, compute_text_digest(content.text)), []).append((key, earlier))
        return bool(rows)

    def _assess(self, task: Task, copy: Copy, digest: bytes) -> Provenance | None:
        key, content, _ = copy
        if key.stage in (Stage.REJECTIONS, Stage.LOCKED):
            return None
        outputs = [*self._outputs.find(task, digest), *content.model_outputs]
        if not (outputs or self._provenance.has_text(task.id, digest)):
            return None
        earlier = [
            other for other_key, other in self._removed.get((task.id, digest), []) if _inherits_from(key, other_key)
        ]
        earlier += self._load_earlier(task.id, task.shape, key, digest)
        # Suggestions are recognised in all tasks of a feature, so work that one of them has verified must be too.
        for peer_id in self._tasks.list_peer_ids(task, same_feature=True):
            peer_copies = self._load_earlier(peer_id, task.shape, key, digest)
            earlier += (other._replace(unverified=(), outputs=()) for other in peer_copies)
        is_opened = key.stage != Stage.PREANNOTATED
        return assess_copy(content, task.shape, outputs, earlier, annotator=key.annotator, is_opened=is_opened)

    def _load_earlier(self, task_id: int, shape: Shape, heir: CopyKey, digest: bytes) -> list[EarlierCopy]:
        """The stored copies of this text, under any id, from which `heir` may have its annotations."""
        execute, query = self._database.execute, "SELECT * FROM copies WHERE task = ? AND text_digest IS ?"
        for key, content, _ in self._decode_rows(task_id, execute(query, task_id, None)):
            execute(f"UPDATE copies SET text_digest = ? WHERE {_KEY}", compute_text_digest(content.text), task_id, *key)
        rows = [row for row in execute(query, task_id, digest) if _inherits_from(heir, _get_key(row))]
        return [
            EarlierCopy.from_document(content, shape, key.annotator, self._provenance.get(task_id, key))
            for key, content, _ in self._decode_rows(task_id, rows)
        ]

    def _admit(self, task_id: int, revision: int, labels: set[str], leaving: set[CopyKey]) -> set[str]:
        """At least the labels that the task will have. Reads its copies only if memory cannot tell that they fit."""
        known_at, known = self._known.get(task_id, (None, set[str]()))
        if known_at == revision and len(known) + len(labels - known) <= limits.LABELS_IN_A_TASK:
            known |= labels
            return known
        staying, left = set[str](), set[str]()
        for copy in self.read(task_id):
            (left if copy.key in leaving else staying).update(_labels(copy.content))
        # A task that was stored with too many can still be edited.
        if len(staying | labels) > limits.LABELS_IN_A_TASK and labels - staying - left:
            raise WeltError(
                f"The task would have over {limits.LABELS_IN_A_TASK:,} different labels; "
                "choose a feature that holds labels, or split the project."
            )
        return staying | labels

    def _select(self, columns: str, task_id: int, document: str | None) -> list[sqlite3.Row]:
        query, order = f"SELECT {columns} FROM copies WHERE task = ?", "ORDER BY document, annotator, stage"
        if document is None:
            return self._database.execute(f"{query} {order}", task_id)
        return self._database.execute(f"{query} AND document = ? {order}", task_id, document)

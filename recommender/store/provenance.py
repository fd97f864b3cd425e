"""The stored provenance of each copy that holds output of our own models."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from recommender.documents import OutputSource, Position
from recommender.store.database import Database
from recommender.store.model_outputs import compress_json, decompress_json
from recommender.verification import Provenance, resolve_batch

RowKey = tuple[str, str, str]
"""A copy's document, annotator and stage."""

_REASONS: dict[OutputSource, str] = {
    "suggestions": "suggestions that were accepted in bulk or automatically",
    "welt predict": "output of `welt predict`",
}


class Exclusion(NamedTuple):
    """The unverified output from one source that a task holds and does not use."""

    source: OutputSource
    document_count: int
    annotation_count: int

    @property
    def reason(self) -> str:
        return f"{_REASONS[self.source]}, which no person has checked"

    def __str__(self) -> str:
        return (
            f"Excluded {self.annotation_count:,} annotation(s) in {self.document_count:,} document(s): {self.reason}."
        )


class ProvenanceTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, task_id: int, key: RowKey) -> Provenance | None:
        query = "SELECT content FROM provenance WHERE (task_id, document, annotator, stage) = (?, ?, ?, ?)"
        rows = self._database.execute(query, task_id, *key)
        return decode_provenance(rows[0][0]) if rows else None

    def put(self, task_id: int, key: RowKey, provenance: Provenance, *, is_in_open_batch: bool) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO provenance VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            task_id,
            *key,
            provenance.source,
            len(provenance.unverified),
            provenance.correction_count,
            provenance.is_excluded,
            is_in_open_batch,
            compress_json(provenance),
        )

    def load_open_batch(self, task_id: int) -> dict[RowKey, Provenance]:
        query = "SELECT document, annotator, stage, content FROM provenance WHERE task_id = ? AND is_in_open_batch"
        return {(row[0], row[1], row[2]): decode_provenance(row[3]) for row in self._database.execute(query, task_id)}

    def resolve(self, task_id: int, batch: dict[RowKey, Provenance], *, is_live: bool) -> bool:
        """Decides the provisional copies of one `/train`, sync or import. Returns whether any became verified."""
        keys_by_annotator, changed = defaultdict[str, list[RowKey]](list), False
        for key in batch:
            keys_by_annotator[key[1]].append(key)
        for annotator, keys in keys_by_annotator.items():
            if is_live:  # INCEpTION sends a `/train` after a person's click, and none after a bulk prediction.
                is_person = not self._is_auto_accepting(task_id, annotator, keys[0][0])
            else:
                is_person = bool(annotator) and self._has_corrections(task_id, annotator)
            items = [replace(batch[key], is_single_arrival=is_live and len(keys) == 1) for key in keys]
            for key, provenance in zip(keys, resolve_batch(items, is_person=is_person), strict=True):
                self.put(task_id, key, provenance, is_in_open_batch=False)
                changed |= provenance.outputs != batch[key].outputs
        return changed

    def load_bulk_positions(self, task_ids: list[int]) -> dict[RowKey, set[Position]]:
        """The positions in each finished copy of these tasks that holds unverified annotations and nothing else."""
        query = """SELECT document, annotator, stage, content FROM provenance
                   WHERE task_id = ? AND stage = 'finished' AND is_excluded AND unverified_count"""
        positions = defaultdict[RowKey, set[Position]](set)
        for task_id in task_ids:
            for document, annotator, stage, content in self._database.execute(query, task_id):
                positions[document, annotator, stage].update(a.position for a in decode_provenance(content).unverified)
        return dict(positions)

    def has_text(self, task_id: int, text_digest: bytes) -> bool:
        query = """SELECT 1 FROM copies JOIN provenance USING (document, annotator, stage)
                   WHERE task = ?1 AND task_id = ?1 AND text_digest = ?2 LIMIT 1"""
        return bool(self._database.execute(query, task_id, text_digest))

    def _is_auto_accepting(self, task_id: int, annotator: str, document: str) -> bool:
        """Whether the annotator's last copy before `document` came by itself, and has stayed wholly unverified."""
        rows = self._database.execute(
            """SELECT content FROM provenance WHERE rowid =
               (SELECT max(rowid) FROM provenance WHERE task_id = ? AND annotator = ? AND document != ?)""",
            task_id,
            annotator,
            document,
        )
        return any(last.is_excluded and last.is_single_arrival for last in (decode_provenance(row[0]) for row in rows))

    def _has_corrections(self, task_id: int, annotator: str) -> bool:
        query = "SELECT 1 FROM provenance WHERE task_id = ? AND annotator = ? AND correction_count LIMIT 1"
        return bool(self._database.execute(query, task_id, annotator))

    def count_exclusions(self, task_id: int, document_prefix: str = "") -> list[Exclusion]:
        """Each document counts once, by its worst copy. A pre-annotation counts until someone works on its document."""
        rows = self._database.execute(
            """SELECT source, max(unverified_count) FROM provenance
               WHERE task_id = ? AND (unverified_count OR is_excluded) AND instr(document, ?) = 1
               AND (stage != 'preannotated' OR NOT EXISTS (
                   SELECT 1 FROM copies WHERE task = task_id AND copies.document = provenance.document
                   AND copies.stage IN ('in_progress', 'finished', 'curated')))
               GROUP BY document""",
            task_id,
            document_prefix,
        )
        document_counts, annotation_counts = Counter[OutputSource](), Counter[OutputSource]()
        for source, annotation_count in rows:
            document_counts[source] += 1
            annotation_counts[source] += annotation_count
        return [
            Exclusion(source, count, annotation_counts[source]) for source, count in sorted(document_counts.items())
        ]


def decode_provenance(stored: bytes) -> Provenance:
    """A corrupt row must not stop the task. It no longer says which annotations are unverified, so none is used."""
    return decompress_json(stored, Provenance) or Provenance("suggestions", is_excluded=True)

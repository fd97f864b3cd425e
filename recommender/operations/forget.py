"""Erases a document, an annotator or a project, with all that was learned from it."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from recommender.errors import WeltError
from recommender.operations.erasure import (
    Erasure,
    apply_erasure,
    find_documents,
    get_source_id,
    list_document_names,
    list_tasks_in_scope,
    plan_erasure,
    read_texts,
)
from recommender.operations.erasure_log import ErasureRecord, append_to_erasure_log
from recommender.operations.pausing import Tenancy
from recommender.operations.restore import open_whole_store
from recommender.operations.scratch import empty_scratch, workbench
from recommender.store.copies import IMPORT_PREFIX
from recommender.store.store import Store
from recommender.tasks import instance_of


class Subject(NamedTuple):
    """A document of a project, an annotator in one project or in all, or else a whole project."""

    project: int | None
    document: str | None = None
    annotator: str | None = None
    instance: str | None = ""
    """None for every instance."""

    def __str__(self) -> str:
        parts = {"document": self.document, "annotator": self.annotator, "project": self.project}
        return " of ".join(f"{kind} {value!r}" for kind, value in parts.items() if value is not None)


class ForgetResult(NamedTuple):
    unnamed_document_count: int
    """Stored documents with no known name, if `Subject.document` is a name that may be one of theirs."""
    other_instances: list[str]
    """Those that also have a project with the subject's id, and were not touched."""


def forget(folder: Path, subject: Subject, confirm: Callable[[Erasure], None], *, even_if_absent: bool) -> ForgetResult:
    """`confirm` raises to call it off."""
    confirm(_plan(open_whole_store(folder), subject, even_if_absent)[1])
    with workbench(folder), Tenancy(folder).borrow():
        store = open_whole_store(folder)  # It may have changed, or been restored, while someone read the question.
        record, erasure = _plan(store, subject, even_if_absent)
        result = ForgetResult(_count_unnamed_documents(store, subject, record), _list_other_instances(store, subject))
        append_to_erasure_log(folder, [record])
        empty_scratch(folder)
        apply_erasure(store, erasure)
        try:
            store.database.scrub()
        except sqlite3.OperationalError as error:
            raise WeltError(
                f"It is deleted, but traces may remain in the database's file ({error}); mend that, and run this "
                "again with --even-if-absent."
            ) from error
    return result


def describe_unnamed_documents(count: int) -> str:
    return (
        f"INCEpTION has sent no name for {count:,} stored document(s) of the project, and it may be one of them; give "
        "--document its id, the number in its address in INCEpTION's editor."
    )


def _plan(store: Store, subject: Subject, even_if_absent: bool) -> tuple[ErasureRecord, Erasure]:
    record = _create_record(store, subject, even_if_absent)
    erasure = plan_erasure(store, record)
    if even_if_absent or not erasure.is_empty:
        return record, erasure
    if unnamed_count := _count_unnamed_documents(store, subject, record):
        raise WeltError(f"Nothing is stored under the name of {subject}. {describe_unnamed_documents(unnamed_count)}")
    raise WeltError(
        f"Nothing of {subject} is stored; check it, and give --suffix if the endpoints have one. If it was deleted "
        "in INCEpTION already, --even-if-absent erases the models that may have learned from it."
    )


def _create_record(store: Store, subject: Subject, even_if_absent: bool) -> ErasureRecord:
    record = ErasureRecord(instance=subject.instance, project=subject.project, even_if_absent=even_if_absent)
    if subject.annotator is not None:
        return replace(record, annotator_digest=record.compute_digest("annotator", subject.annotator))
    if subject.document is None:
        return record
    tasks = list_tasks_in_scope(store, record)
    is_stored_id = subject.document in {
        get_source_id(document_id) for document_id, _ in list_document_names(store, tasks)
    }
    digests = {record.compute_digest(kind, subject.document) for kind in (["id"] if is_stored_id else ["id", "name"])}
    # A backup may hold the same document without its name, or the same text under another id.
    document_ids = find_documents(store, tasks, replace(record, document_digests=frozenset(digests)))
    digests |= {record.compute_digest("id", get_source_id(document_id)) for document_id in document_ids}
    for document_id, text in read_texts(store, tasks):
        if document_id in document_ids and text:
            digests.add(record.compute_digest("text", text))
    return replace(record, document_digests=frozenset(digests))


def _count_unnamed_documents(store: Store, subject: Subject, record: ErasureRecord) -> int:
    """Zero for an id, and for a name that one of INCEpTION's documents has, since names are unique in a project."""
    if subject.document is None or subject.document.isdecimal():
        return 0
    names = list_document_names(store, list_tasks_in_scope(store, record))
    live_ids = {document_id for document_id, _ in names if not document_id.startswith(IMPORT_PREFIX)}
    if any(record.selects_document("id", get_source_id(document_id)) for document_id in live_ids):
        return 0
    # A sighting without a name has a placeholder.
    return len(live_ids - {document_id for document_id, name in names if name not in ("", f"document {document_id}")})


def _list_other_instances(store: Store, subject: Subject) -> list[str]:
    instances = {instance_of(task.key.endpoint) for task in store.tasks.all() if task.key.project == subject.project}
    return [] if subject.instance is None else sorted(instances - {subject.instance})

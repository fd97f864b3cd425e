"""Finds the rows and files that an `ErasureRecord` selects in a store, and deletes them."""

from collections.abc import Iterator
from typing import NamedTuple

from recommender.day_one.point import StartingPoints
from recommender.day_one.preparing import name_of_lender
from recommender.operations.erasure_log import ErasureRecord
from recommender.operations.scratch import list_model_directories
from recommender.store.cache import remove_cache_entries
from recommender.store.copies import IMPORT_PREFIX, CopyKey
from recommender.store.data_directory import remove_task_entries
from recommender.store.files import remove_unfinished
from recommender.store.model_outputs import compute_text_digest
from recommender.store.project_urls import Project
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import instance_of

_DERIVED_TABLES = """SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.name = 'task' AND tables.name NOT IN ('copies', 'sightings')"""
"""Whatever else has a column `task`, such as runs, scores and doubts, follows from its annotations. Tables that must
outlast the models name that column `task_id`."""


class Erasure(NamedTuple):
    removed: list[Task]
    relearned: list[Task]
    """These lose all of their models, and learn again from what is left."""
    copies: list[tuple[int, CopyKey]]
    sightings: list[tuple[int, str]]
    borrowers: list[Task]
    """Their starting point is a copy of one of those models."""
    model_output_ids: list[int]

    @property
    def is_empty(self) -> bool:
        return not (self.removed or self.relearned or self.model_output_ids)


def plan_erasure(store: Store, record: ErasureRecord) -> Erasure:
    tasks = list_tasks_in_scope(store, record)
    removed = [task for task in tasks if _selects_whole_task(record, task)]
    others = [task for task in tasks if task not in removed]
    held = [(task.id, key) for task in others for key in store.copies.stamps(task.id)]
    sightings = [(task.id, document) for task in others for document in store.sightings.names(task.id)]
    if record.document_digests is None:
        erased_texts = () if record.annotator_digest else read_texts(store, removed)
        text_digests = {compute_text_digest(text) for _, text in erased_texts}
        copies = [(task_id, key) for task_id, key in held if record.selects_annotator(key.annotator)]
        holders = {task_id for task_id, _ in copies} | {task.id for task in removed}
    else:
        documents = find_documents(store, others, record)
        text_digests = {compute_text_digest(text) for id_, text in read_texts(store, others) if id_ in documents}
        copies = [(task_id, key) for task_id, key in held if key.document in documents]
        sightings = [(task_id, document) for task_id, document in sightings if document in documents]
        holders = {task_id for task_id, _ in [*copies, *sightings]}
    # A task may have held it earlier, and a joint model learns from two tasks, so the whole project is affected.
    projects = {get_project(task) for task in tasks if record.even_if_absent or task.id in holders}
    relearned = {task.id: task for task in others if get_project(task) in projects}
    # A sighting does not say whose request it came from, and in a relation task it has their spans.
    sightings = [(task_id, document) for task_id, document in sightings if task_id in relearned]
    borrowers, output_ids = _find_borrowers(store, projects), _find_model_outputs(store, record, tasks, text_digests)
    return Erasure(removed, list(relearned.values()), copies, sightings, list(borrowers), list(output_ids))


def apply_erasure(store: Store, erasure: Erasure) -> None:
    """The rows go last, so that the same plan is made again after an interruption. The caller scrubs the database."""
    _erase_files(store, erasure)
    _erase_rows(store, erasure)


def get_project(task: Task) -> Project:
    return Project.from_endpoint(task.key.endpoint, task.key.project)


def get_source_id(document_id: str) -> str:
    """Without the suffix that keeps a second text under one of INCEpTION's ids apart."""
    return document_id if document_id.startswith(IMPORT_PREFIX) else document_id.partition("~")[0]


def list_tasks_in_scope(store: Store, record: ErasureRecord) -> list[Task]:
    """The tasks that may hold what `record` selects. A colleague's personal task holds nothing of an annotator."""
    return [
        task
        for task in store.tasks.all()
        if record.instance in (None, instance_of(task.key.endpoint))
        and record.project in (None, task.key.project)
        and (record.annotator_digest is None or not task.key.owner or record.selects_annotator(task.key.owner))
    ]


def list_document_names(store: Store, tasks: list[Task]) -> set[tuple[str, str]]:
    """Pairs of a stored document's id and a name for it. The name is empty where the source gave none."""
    names = set[tuple[str, str]]()
    for task in tasks:
        for document_id in {key.document for key in store.copies.stamps(task.id)}:
            names.add((document_id, document_id.partition("/")[2] if document_id.startswith(IMPORT_PREFIX) else ""))
        names.update(store.document_names.get_all(task.id).items(), store.sightings.names(task.id).items())
    return names


def read_texts(store: Store, tasks: list[Task]) -> Iterator[tuple[str, str]]:
    """Pairs of a stored document's id and its text."""
    for task in tasks:
        yield from ((copy.key.document, copy.content.text) for copy in store.copies.read(task.id))
        yield from ((document_id, content.text) for document_id, content in store.sightings.read(task.id))


def find_documents(store: Store, tasks: list[Task], record: ErasureRecord) -> set[str]:
    """The ids of the documents that `record` selects, and of any other with the same text as one of them."""
    document_ids = {
        document_id
        for document_id, name in list_document_names(store, tasks)
        if record.selects_document("id", get_source_id(document_id)) or record.selects_document("name", name)
    }
    texts = {text for document_id, text in read_texts(store, tasks) if document_id in document_ids and text}
    return document_ids | {
        document_id
        for document_id, text in read_texts(store, tasks)
        if text in texts or record.selects_document("text", text)
    }


def _selects_whole_task(record: ErasureRecord, task: Task) -> bool:
    if record.annotator_digest is None:
        return record.document_digests is None
    return record.selects_annotator(task.key.owner)


def _find_borrowers(store: Store, projects: set[Project]) -> Iterator[Task]:
    """A starting point that does not record its lender's instance may be from any, so it is erased."""
    for task in store.tasks.all():
        point = StartingPoints(store).get(task.id)
        if point and point.kind == "task":
            lender_projects = (project for project in projects if point.name == name_of_lender(project.id))
            if any(point.lender_instance in (None, project.instance) for project in lender_projects):
                yield task


def _find_model_outputs(
    store: Store, record: ErasureRecord, tasks: list[Task], text_digests: set[bytes]
) -> Iterator[int]:
    """The records of what was suggested to the annotator or for the texts. Others still identify our own output."""
    task_ids = {task.id for task in tasks}
    copy_rows = store.database.execute("SELECT DISTINCT task, text_digest FROM copies")
    digests_in_use = {digest for task_id, digest in copy_rows if task_id not in task_ids}
    query = "SELECT id, task_id, annotator, text_digest FROM model_outputs"
    for output_id, task_id, annotator, digest in store.database.execute(query):
        if task_id is None:  # From `welt predict`, for any project.
            is_selected = digest in text_digests and digest not in digests_in_use
        else:
            is_selected = task_id in task_ids and (digest in text_digests or record.selects_annotator(annotator))
        if is_selected:
            yield output_id


def _erase_files(store: Store, erasure: Erasure) -> None:
    for task in erasure.borrowers:
        StartingPoints(store).remove(task.id)
    for task in erasure.removed:
        remove_task_entries(store.folder, task.id)
    for task in erasure.relearned:
        for path in store.list_weight_files(task.id):
            path.unlink()
    remove_unfinished(list_model_directories(store.folder), idle_seconds=0)
    remove_cache_entries(store.cache_folder)  # Its keys are hashes, which do not tell whose text an entry is.


def _erase_rows(store: Store, erasure: Erasure) -> None:
    execute = store.database.execute
    with store.database.transaction():
        for task_id, key in erasure.copies:
            store.copies.update(task_id, remove=[key])
        for sighting in erasure.sightings:
            execute("DELETE FROM sightings WHERE task = ? AND document = ?", *sighting)
        for output_id in erasure.model_output_ids:
            execute("DELETE FROM model_outputs WHERE id = ?", output_id)
        for task in erasure.removed + erasure.relearned:
            # Without its run, a worker on another machine is told to give up, and its candidate is refused.
            for (table,) in execute(_DERIVED_TABLES):
                execute(f'DELETE FROM "{table}" WHERE task = ?', task.id)
            # A sync's error may name a document or an annotator.
            execute(
                "DELETE FROM syncs WHERE instance = ? AND project = ?", instance_of(task.key.endpoint), task.key.project
            )
        for task in erasure.removed:
            execute("DELETE FROM tasks WHERE id = ?", task.id)
        for task in erasure.relearned:
            execute("UPDATE tasks SET model = NULL, error = NULL, pinned = 0 WHERE id = ?", task.id)
            store.tasks.choose(task.id, None)

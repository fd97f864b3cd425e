"""Persists each text's fold, because a fine-tuned encoder must never be scored on a text that it trained on.

The tasks of a project share their folds: a joint head trains on a span task and its relation task together.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from recommender.documents import Document
from recommender.folds import FOLD_COUNT, HELD_OUT_FOLD, assign_folds
from recommender.store.database import Database
from recommender.store.records import digest
from recommender.store.tasks import Task

_PROJECT_TASKS = "SELECT id FROM tasks WHERE endpoint = ? AND project = ? AND owner = ?"


def load_folds(
    database: Database, task: Task, documents: Iterable[Document], *, include_empty: bool = False
) -> dict[str, int]:
    """Return the folds of `documents` by text digest, after storing one for each text that is new to `task`.

    A document with nothing to train on gets no fold yet, so that the folds are balanced over the annotated ones.
    Set `include_empty` if such documents will be pseudo-labelled.
    """
    documents = [d for d in documents if include_empty or d.spans or d.complete or d.rejected or d.disputed]
    keys = {digest(document.text) for document in documents}
    stored = dict(map(tuple, database.execute("SELECT text_digest, fold FROM folds WHERE task = ?", task.id)))
    if keys <= stored.keys():
        return {key: stored[key] for key in keys}
    project = task.key.endpoint, task.key.project, task.key.owner
    with database.transaction():
        rows = database.execute(f"SELECT text_digest, fold FROM folds WHERE task IN ({_PROJECT_TASKS})", *project)
        assigned = dict(map(tuple, rows))
        if database.execute(f"SELECT 1 FROM hash_split_tasks WHERE task IN ({_PROJECT_TASKS})", *project):
            folds = assign_folds(documents, task.shape, assigned, _get_folds_of_hash_split)
        else:
            folds = assign_folds(documents, task.shape, assigned)
        for key in keys - stored.keys():
            database.execute("INSERT OR IGNORE INTO folds VALUES (?, ?, ?)", task.id, key, folds[key])
    return folds


def _get_folds_of_hash_split(text: str) -> Sequence[int]:
    """An encoder of a task in `hash_split_tasks` may have trained on any text whose hash is not in fold 0."""
    if int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) % FOLD_COUNT == HELD_OUT_FOLD:
        return [HELD_OUT_FOLD]
    return [fold for fold in range(FOLD_COUNT) if fold != HELD_OUT_FOLD]

"""The tagset that INCEpTION last sent for each task, so that the status can tell when it rules out every label."""

import logging
import sqlite3
from collections.abc import Set

import msgspec

from recommender.store.database import Database

logger = logging.getLogger(__name__)


def load_tagset(database: Database, task_id: int) -> set[str] | None:
    rows = database.execute("SELECT tags FROM tagsets WHERE task = ?", task_id)
    return msgspec.json.decode(rows[0][0], type=set[str] | None) if rows else None


def record_tagset(database: Database, task_id: int, tagset: Set[str] | None) -> None:
    """Writes only on a change. A full disk must not fail the prediction that brought the tagset."""
    if load_tagset(database, task_id) != tagset:
        tags = msgspec.json.encode(None if tagset is None else sorted(tagset)).decode()
        try:
            database.execute("INSERT OR REPLACE INTO tagsets VALUES (?, ?)", task_id, tags)
        except sqlite3.OperationalError as error:
            logger.warning("Task %d: its tagset could not be stored (%s).", task_id, error)

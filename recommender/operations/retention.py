"""Deletes texts that INCEpTION no longer sends, and that hold nobody's work.

Without a sync, a deleted document or project looks exactly like one that nobody has opened lately. So only what
INCEpTION sends again when it is needed expires, and annotations never do.
"""

import logging
import time

from recommender.store.cache import remove_cache_entries
from recommender.store.project_urls import Project
from recommender.store.store import Store

logger = logging.getLogger(__name__)

RETENTION_DAYS = 30
"""The month within which the GDPR expects an erasure. It also outlasts a team's holiday."""


def remove_expired_data(store: Store) -> None:
    retention_seconds, execute = RETENTION_DAYS * 24 * 3600, store.database.execute
    cutoff = time.time() - retention_seconds
    # A sync deletes exactly the deleted documents, and would download the others again.
    synced_rows = execute("SELECT instance, project FROM syncs WHERE error IS NULL AND finished > ?", cutoff)
    synced_projects, expired_count = {Project(*row) for row in synced_rows}, 0
    for task in store.tasks.all():
        if Project.from_endpoint(task.key.endpoint, task.key.project) not in synced_projects:
            query = "DELETE FROM sightings WHERE task = ? AND last_seen < ? RETURNING 1"
            expired_count += len(execute(query, task.id, cutoff))
    remove_cache_entries(store.cache_folder, min_age_seconds=retention_seconds)
    if expired_count:
        store.database.truncate_wal()
        logger.info("Deleted %d text(s) that INCEpTION has not sent for %d days.", expired_count, RETENTION_DAYS)

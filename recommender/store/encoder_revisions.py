"""Pins each pretrained encoder to the revision that heads were trained on, whatever the hub or its cache has later."""

from recommender.store.database import Database


class EncoderRevisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> str | None:
        rows = self._database.execute("SELECT revision FROM encoder_revisions WHERE name = ?", name)
        return rows[0][0] if rows else None

    def pin(self, name: str, revision: str) -> None:
        """Keeps an existing pin."""
        self._database.execute("INSERT OR IGNORE INTO encoder_revisions VALUES (?, ?)", name, revision)

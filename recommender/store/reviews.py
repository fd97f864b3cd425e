"""The tasks that someone wants reviewed without waiting for a quiet spell."""

from recommender.store.database import Database


class ReviewRequests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, task_id: int) -> None:
        self._database.execute("INSERT OR IGNORE INTO review_requests (task) VALUES (?)", task_id)

    def all(self) -> set[int]:
        return {task_id for (task_id,) in self._database.execute("SELECT task FROM review_requests")}

    def begin(self, task_id: int) -> None:
        self._database.execute("UPDATE review_requests SET begun = 1 WHERE task = ? AND NOT begun", task_id)

    def settle(self, task_id: int) -> None:
        self._database.execute("DELETE FROM review_requests WHERE task = ?", task_id)

    def drop_begun(self) -> None:
        """A review that ran the learner out of memory would do so again at each start."""
        self._database.execute("DELETE FROM review_requests WHERE begun")

"""When INCEpTION last called about each task."""

from typing import Literal

from recommender.store.database import Database

Verb = Literal["train", "predict"]


class Calls:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, task_id: int, verb: Verb, time: float) -> None:
        self._database.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", task_id, verb, time)

    def latest(self, task_id: int) -> dict[Verb, float]:
        return dict(map(tuple, self._database.execute("SELECT verb, time FROM calls WHERE task = ?", task_id)))

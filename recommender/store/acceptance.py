"""How often annotators accept the suggestions of each label."""

from collections.abc import Mapping
from typing import NamedTuple

from recommender.store.database import Database


class Verdicts(NamedTuple):
    accepted: int
    rejected: int

    @property
    def rate(self) -> float:
        return self.accepted / (self.accepted + self.rejected)


class Acceptance:
    def __init__(self, database: Database) -> None:
        self._database = database

    def by_label(self, task_id: int) -> dict[str, Verdicts]:
        rows = self._database.execute("SELECT label, accepted, rejected FROM acceptance WHERE task = ?", task_id)
        return {label: Verdicts(accepted, rejected) for label, accepted, rejected in rows}

    def replace(self, task_id: int, by_label: Mapping[str, Verdicts]) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM acceptance WHERE task = ?", task_id)
            for label, verdicts in by_label.items():
                self._database.execute("INSERT INTO acceptance VALUES (?, ?, ?, ?)", task_id, label, *verdicts)

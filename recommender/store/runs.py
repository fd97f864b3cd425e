"""Nightly runs. This table is the queue that counts; RQ only hears about it."""

import time
from collections.abc import Callable, Iterable
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from recommender.store.database import Database
from recommender.store.files import write_atomically
from recommender.store.records import Baseline, Record
from recommender.store.tasks import Task, Tasks

MAX_ATTEMPTS = 3
LAST_RUN_ID_FILE = "last-run-id"
"""Beside the database, so that a restore repeats no id even if the database is corrupt."""
_HAS_BASELINE = "json_extract(record, '$.baseline') IS NOT NULL"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PROMOTED = "promoted"
    KEPT = "kept"
    """The serving model stays: the candidate was no better, or there was too little data to tell."""
    FAILED = "failed"


class Run(Struct, frozen=True):
    id: int
    task: int
    state: RunState
    detail: str
    attempt: int
    failures: int
    data_revision: int | None
    base_encoder: str | None
    updated: float
    record: Record | None
    out_of_memory_count: int

    @property
    def open(self) -> bool:
        return self.state in (RunState.QUEUED, RunState.RUNNING)


class Runs:
    def __init__(self, database: Database, tasks: Tasks) -> None:
        self._database, self._tasks = database, tasks

    def get(self, run_id: int) -> Run | None:
        return self._first("SELECT * FROM runs WHERE id = ?", run_id)

    def latest(self, task_id: int) -> Run | None:
        return self._first("SELECT * FROM runs WHERE task = ? ORDER BY id DESC LIMIT 1", task_id)

    def of_task(self, task_id: int) -> list[Run]:
        """The latest first."""
        return self._runs("SELECT * FROM runs WHERE task = ? ORDER BY id DESC", task_id)

    def promoted(self, task_id: int, count: int) -> list[int]:
        """The latest few."""
        query = "SELECT id FROM runs WHERE task = ? AND state = 'promoted' ORDER BY id DESC LIMIT ?"
        return [run_id for (run_id,) in self._database.execute(query, task_id, count)]

    def baseline(self, task_id: int) -> Baseline | None:
        run = self._first(f"SELECT * FROM runs WHERE task = ? AND {_HAS_BASELINE}", task_id)
        return run.record.baseline if run and run.record else None

    def drop_baseline(self, task_id: int) -> None:
        query = f"UPDATE runs SET record = json_remove(record, '$.baseline') WHERE task = ? AND {_HAS_BASELINE}"
        self._database.execute(query, task_id)

    def all_open(self) -> list[Run]:
        return self._runs("SELECT * FROM runs WHERE state IN ('queued', 'running') ORDER BY id")

    def request(self, wanted: Callable[[Task], bool], *, force: bool = False) -> list[Run]:
        """Queues a run for each wanted, unpinned task with data that no run has judged. Returns all open runs."""
        with self._database.transaction():
            last_id = None
            for task in (task for task in self._tasks.all() if wanted(task) and not task.pinned):
                last = self.latest(task.id)
                judged = last and last.state != RunState.FAILED and last.data_revision == task.data_revision
                if (task.model or task.busy) and not (last and last.open) and (force or not judged):
                    query = "INSERT INTO runs (task, state, updated) VALUES (?, 'queued', ?) RETURNING id"
                    ((last_id,),) = self._database.execute(query, task.id, time.time())
            if last_id:
                with write_atomically(self._database.path.with_name(LAST_RUN_ID_FILE)) as file:
                    file.write(b"%d" % last_id)
            return self.all_open()

    def claim(self, run_id: int, data_revision: int, base_encoder: str) -> Run | None:
        """Starts the next attempt, unless another worker has."""
        return self._first(
            """UPDATE runs SET state = 'running', attempt = attempt + 1, data_revision = ?, base_encoder = ?,
               updated = ? WHERE id = ? AND state = 'queued' RETURNING *""",
            data_revision,
            base_encoder,
            time.time(),
            run_id,
        )

    def report(
        self, run: Run, state: RunState, detail: str, record: Record | None = None, *, is_out_of_memory: bool = False
    ) -> None:
        """Records progress or the outcome, unless this attempt has been given up. A failure is tried again."""
        failures = run.failures + (state == RunState.FAILED)
        if state == RunState.FAILED and failures < MAX_ATTEMPTS:
            state, detail = RunState.QUEUED, f"Attempt {run.attempt} failed. {detail}"
        with self._database.transaction():
            now = self.get(run.id)
            if now is None or (now.state, now.attempt) != (RunState.RUNNING, run.attempt):
                return
            if state == RunState.PROMOTED and self._tasks.get(run.task).pinned:
                state, detail = RunState.KEPT, f"{detail} The task was pinned meanwhile."
                record = record and replace(record, baseline=None)
            if record and record.baseline:
                self.drop_baseline(run.task)
            self._database.execute(
                """UPDATE runs SET state = ?, detail = ?, updated = ?, record = ?, failures = ?,
                   out_of_memory_count = out_of_memory_count + ? WHERE id = ?""",
                state,
                detail,
                time.time(),
                record and msgspec.json.encode(record).decode(),
                failures,
                is_out_of_memory,
                run.id,
            )
            if state == RunState.PROMOTED:
                self._tasks.choose(run.task, run.id)

    def explain_wait(self, runs: Iterable[Run], detail: str) -> None:
        for run in runs:
            self._database.execute(
                "UPDATE runs SET detail = ? WHERE id = ? AND state = 'queued' AND detail != ?", detail, run.id, detail
            )

    def _runs(self, sql: str, *values: object) -> list[Run]:
        rows = map(dict, self._database.execute(sql, *values))
        return [msgspec.convert(row | {"record": msgspec.json.decode(row["record"] or "null")}, Run) for row in rows]

    def _first(self, sql: str, *values: object) -> Run | None:
        return next(iter(self._runs(sql, *values)), None)

"""What an edit costs."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from timeit import timeit

from benchmarks.speed.bench import Bench
from benchmarks.speed.client import Task
from benchmarks.speed.rows import Row, within
from benchmarks.speed.texts import TWINS, twins

_EDITS, _SENT = 5, 1000


def edit_among_few(bench: Bench) -> Iterator[Row]:
    return _edits(bench, bench.few, bench.peer_time, times=2, removals=3)


def edit_among_many(bench: Bench) -> Iterator[Row]:
    peer_time = bench.peer_time  # Taken first, since this task is taught the unseen abstracts.
    return _edits(bench, bench.many, peer_time, times=4, removals=1)


def _edits(bench: Bench, task: Task, peer_time: float | None, *, times: int, removals: int) -> Iterator[Row]:
    def timed(edit: Callable[[], None]) -> float:
        edit()
        bench.rest()
        return task.learn()

    documents = bench.ready(task).status()["documents"]
    for name, edit, count in ("added", task.annotate, _EDITS), ("removed", task.remove_annotation, removals):
        seconds = median(timed(edit) for _ in range(count))
        method = f"From `/train` to the new model's first reply, median of {count}, against peer time"
        yield within(f"One annotation {name}, {documents} documents taught", seconds, peer_time, times, method)


def train_reply(bench: Bench) -> Iterator[Row]:
    task, replies, parsings = bench.ready(bench.many), [], []
    added = _SENT - task.status()["documents"]
    task.teach(twins(bench.unseen, range(added)))
    bench.rest()
    for _ in range(_EDITS):
        task.annotate()
        lesson = task.lesson()
        parsings.append(timeit(partial(json.loads, lesson), number=1))
        replies.append(task.post("train", lesson).seconds)
        task.settle()
    method = f"Median of {_EDITS}, against `json.loads` of the {len(lesson) / 1e6:.0f} MB; {added} {TWINS}"
    yield within(
        f"The reply to `/train`: {_SENT:,} documents, one changed", median(replies), median(parsings), 3, method
    )

"""Predictions of abstracts."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, takewhile
from statistics import mean, quantiles
from threading import Event

import torch

from benchmarks.speed.bench import Bench
from benchmarks.speed.client import Task
from benchmarks.speed.rows import Row, faster, within

_CLIENTS, _LOAD_SECONDS = 4, 6


def unseen(bench: Bench) -> Iterator[Row]:
    has_vnni = any(has for name, has in torch.cpu.get_capabilities().items() if "vnni" in name)
    method = f"Mean of {len(bench.unseen)} of `bc5cdr`, in turns with the peer, {'with' if has_vnni else 'no'} VNNI"
    yield faster("An unseen abstract", *bench.first_pass, 5 if has_vnni else 3, method)


def sweep(bench: Bench) -> Iterator[Row]:
    _, peer = bench.first_pass
    bench.few.annotate()
    bench.few.learn()
    replies = [bench.few.predict(text) for text in bench.unseen]
    method = f"Mean of the same abstracts, with {sum(reply.suggestions for reply in replies):,} suggestions"
    yield faster("A sweep after an update", mean(reply.seconds for reply in replies), peer, 100, method)


def second_task(bench: Bench) -> Iterator[Row]:
    first, _ = bench.first_pass
    (spans := Task(bench.start())).teach(bench.taught[::2])
    for name, task in ("spans", spans), ("relations", bench.relations):
        bench.ready(task)
        seconds = mean(task.predict(text).seconds for text in bench.unseen)
        row = within(f"A second task on the same text: {name}", seconds, first, 0.25, "Against the first task's time")
        yield row._replace(target="No second encoding: at most 0.25 times")


def under_load(bench: Bench) -> Iterator[Row]:
    task = bench.ready(bench.few)
    questions = [task.question(text) for text in bench.taught]
    method = f"95th percentile of {_CLIENTS} clients that ask about encoded abstracts without a pause, against idle"

    def keep_editing() -> None:
        deadline = time.monotonic() + _LOAD_SECONDS
        while task.withheld and time.monotonic() < deadline:
            task.annotate()
            task.learn()

    idle = _slow_reply(task, questions, lambda: time.sleep(_LOAD_SECONDS))
    yield within("Predictions during quick updates", _slow_reply(task, questions, keep_editing), idle, 3, method)

    bench.server.welt("retrain", "--force", "--no-wait", "--project", task.project).check_returncode()
    while not _is_training(task):
        time.sleep(0.5)
    nightly = _slow_reply(task, questions, lambda: time.sleep(_LOAD_SECONDS))
    method = "The same" if task.status()["nightly"]["state"] == "running" else "The same, but the job ended early"
    bench.close()
    yield within("Predictions during a nightly job", nightly, idle, 3, method)


def _is_training(task: Task) -> bool:
    if (run := task.status()["nightly"])["state"] not in ("queued", "running"):
        raise RuntimeError(f"The nightly job was not seen to train: {run}")
    return bool(run["detail"].startswith("Training"))


def _slow_reply(task: Task, questions: list[bytes], meanwhile: Callable[[], None]) -> float:
    done = Event()

    def ask(first: int) -> list[float]:
        own = takewhile(lambda _: not done.is_set(), cycle(questions[first::_CLIENTS]))
        return [task.post("predict", question).seconds for question in own]

    with ThreadPoolExecutor(_CLIENTS) as pool:
        clients = pool.map(ask, range(_CLIENTS))
        try:
            meanwhile()
        finally:
            done.set()
        return quantiles((seconds for client in clients for seconds in client), n=20)[-1]

"""What the rows share, each part made when a row first needs it."""

import os
from functools import cached_property
from pathlib import Path
from statistics import mean

from benchmarks.speed.client import Task
from benchmarks.speed.meters import wait_until_idle
from benchmarks.speed.texts import load, with_relations
from tests.processes import Server

ENCODER = os.environ.get("WELT_ENCODER", "")
FEW, MANY, UNSEEN = 20, 500, 100
_BLOCK = 10


class Bench:
    def __init__(self, folder: Path, peer: str | None, *, full: bool) -> None:
        self.folder, self.full, self._peer = folder, full, peer
        self.server, self._running = Server(folder, threads=None, encoder=ENCODER), False
        self.taught, self.unseen = load("bc5cdr", "train", FEW), load("bc5cdr", "test", UNSEEN)

    def start(self) -> str:
        if not self._running:
            self._running = True
            self.server.start()
        return str(self.server.url())

    def close(self) -> None:
        """Stops the server. Its data stays for the next start."""
        if self._running:
            self._running = False
            self.server.stop()

    def rest(self, patience: float = 60) -> None:
        """Lets what the server does in the background come to its end."""
        wait_until_idle(self.server.process.pid, patience)

    def ready(self, task: Task) -> Task:
        """With its model loaded, on an idle server."""
        self.start()
        task.predict(self.taught[0])
        self.rest()
        return task

    @cached_property
    def few(self) -> Task:
        (task := Task(self.start())).teach(self.taught, withhold=True)
        return task

    @cached_property
    def many(self) -> Task:
        # It has the unseen abstracts too, which earlier rows have encoded by now.
        (task := Task(self.start())).teach(load("bc5cdr", "train", MANY - UNSEEN) + self.unseen, withhold=True)
        return task

    @cached_property
    def relations(self) -> Task:
        (task := Task(self.start(), relational=True)).teach(map(with_relations, self.taught))
        return task

    @cached_property
    def first_pass(self) -> tuple[float, float | None]:
        """Our mean and the peer's for an unseen abstract. They take turns, so that a machine's drift hits both."""
        tasks = [self.few, *([Task(self._peer)] if self._peer else [])]
        seconds = {self.ready(task): list[float]() for task in tasks}
        for first in range(0, len(self.unseen), _BLOCK):
            for task in tasks:
                seconds[task] += [task.predict(text).seconds for text in self.unseen[first : first + _BLOCK]]
        return mean(seconds[self.few]), mean(seconds[tasks[-1]]) if self._peer else None

    @property
    def peer_time(self) -> float | None:
        return self.first_pass[1] if self._peer else None

"""What a process and its children use."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil


def _total(pid: int, measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
    return total


def processor_seconds(pid: int) -> float:
    return _total(pid, lambda process: sum(process.cpu_times()[:4]))


def proportional_memory(pid: int) -> float:
    """In bytes. A page that several processes share is split among them."""
    return _total(pid, lambda process: process.memory_full_info().pss)


def resident_memory(pid: int) -> float:
    return _total(pid, lambda process: process.memory_info().rss)


def wait_until_idle(pid: int, patience: float) -> None:
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = processor_seconds(pid)
        time.sleep(0.3)
        if processor_seconds(pid) - before < 0.035:
            return


@contextmanager
def sampling(measure: Callable[[], float], every: float) -> Iterator[list[float]]:
    samples, done = [measure()], Event()

    def sample() -> None:
        while not done.wait(every):
            samples.append(measure())

    (thread := Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()

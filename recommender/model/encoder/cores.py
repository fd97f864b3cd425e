"""Shares the processor's cores among an encoder's batches.

Batches side by side beat one at a time on all cores: no core waits for another after each operation, which becomes
very slow as soon as some other process takes one of them.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_turn = Lock()


@cache
def core_count() -> int:
    """As many as torch was to use when this was first asked."""
    return torch.get_num_threads()


def use_cores(count: int) -> None:
    """For the calling thread, from now on."""
    count = min(count, core_count())
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


@cache
def _pool(cores_each: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count() // cores_each, initializer=use_cores, initargs=(cores_each,))


def in_rounds(work: Callable[[Job], Result], jobs: Sequence[Job], at_once: int) -> Iterator[list[Result]]:
    """Threads that call this take turns, so a short text waits for one round of a long one and not for all of it."""
    for start in range(0, len(jobs), at_once):
        together = jobs[start : start + at_once]
        with _turn:
            results = list(_pool(core_count() // len(together)).map(work, together))
        yield results

"""Admission control for `/train` and `/predict`: bounds their concurrency and their memory together."""

import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from threading import Condition

from flask import abort, request

from recommender import limits
from recommender.memory import release_freed_memory

_MAX_CONCURRENT_REQUESTS = 8
_MIN_RESERVATION_BYTES = limits.REQUEST_MEMORY_BYTES // _MAX_CONCURRENT_REQUESTS
_MAX_RESERVATION_BYTES = limits.REQUEST_MEMORY_BYTES - _MIN_RESERVATION_BYTES
"""A small request always fits beside the largest."""
_MAX_BUFFERED_BYTES = 4 * 2**20


class MemoryBudget:
    """A weighted semaphore over `limits.REQUEST_MEMORY_BYTES`."""

    def __init__(self) -> None:
        self._free_bytes, self._released = limits.REQUEST_MEMORY_BYTES, Condition()

    @contextmanager
    def reserve(self, estimated_bytes: int, deadline: float) -> Iterator[None]:
        """Waits until `deadline`, by `time.monotonic`, and then aborts with 503."""
        reserved_bytes = min(max(estimated_bytes, _MIN_RESERVATION_BYTES), _MAX_RESERVATION_BYTES)
        with self._released:
            if not self._released.wait_for(lambda: self._free_bytes >= reserved_bytes, deadline - time.monotonic()):
                abort(
                    503,
                    f"The recommender is at its limit of {_MAX_CONCURRENT_REQUESTS} requests or "
                    f"{limits.REQUEST_MEMORY_BYTES // 2**20:,} MB of request memory at a time; try again in a minute.",
                )
            self._free_bytes -= reserved_bytes
        try:
            yield
        finally:
            if reserved_bytes > _MIN_RESERVATION_BYTES:
                release_freed_memory()
            with self._released:
                self._free_bytes += reserved_bytes
                self._released.notify_all()


def read_body(spool_directory: Path) -> bytes | mmap.mmap:
    """A large body is spooled to an unlinked file, so an upload that is slow or queued needs no reservation."""
    with SpooledTemporaryFile(_MAX_BUFFERED_BYTES, dir=str(spool_directory)) as file:
        copyfileobj(request.stream, file)
        size = file.tell()
        file.seek(0)
        return file.read() if size <= _MAX_BUFFERED_BYTES else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

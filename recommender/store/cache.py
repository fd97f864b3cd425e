"""A cache on disk that the server and the learner share."""

import logging
import os
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from pathlib import Path
from threading import Lock
from weakref import finalize

from cachetools.func import ttl_cache
from xxhash import xxh3_64_digest

from recommender.store.disk import spare_bytes
from recommender.store.files import make_private_folder, scratch_folder

logger = logging.getLogger(__name__)

SCRATCH_MB = 4096
"""The size of a cache that lasts for one job."""

_CHECKSUM_BYTES, _BLOCK_BYTES = 8, 4096
_ENTRY = re.compile(r"[0-9a-f]+|encodings\.sqlite.*")
"""Nothing else in the folder is ours to delete. Release 0.1.0 kept its cache in the database."""
_SLACK = 0.05
"""The share of the limit that each of two processes may write before it counts the files again."""


class BlobCache:
    """A file for each entry. Past `megabytes`, or when the disk is short of room, the oldest go.

    An entry that is damaged or half written fails its checksum and counts as missing, so no writer needs a lock.
    """

    def __init__(self, folder: Path, megabytes: float) -> None:
        make_private_folder(folder)
        self._folder, self._limit = folder, megabytes * 2**20
        self._uncounted, self._counting = inf, Lock()

    def get(self, key: bytes) -> bytes | None:
        with suppress(OSError), (self._folder / key.hex()).open("rb", buffering=0) as file:
            checksum, value = file.read(_CHECKSUM_BYTES), file.readall()
            return value if checksum == xxh3_64_digest(value) else None
        return None

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        """A full disk slows suggestions down, but must not stop them."""
        try:
            for key, value in entries.items() if self.make_room() else ():
                with open(self._folder / key.hex(), "wb", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines([xxh3_64_digest(value), value])
                self._uncounted += len(value) + _BLOCK_BYTES
        except OSError as error:
            _warn(f"Nothing can be cached in {self._folder}: {error.strerror}.")

    def make_room(self) -> bool:
        """Returns whether more may be written."""
        make_private_folder(self._folder)
        with self._counting:
            if (spare := spare_bytes(self._folder)) > 0 and self._uncounted < _SLACK * self._limit:
                return True
            self._uncounted, files = 0, self._oldest_first()
            size = sum(taken for _, taken, _ in files)
            room = min(self._limit, size + spare)
            for _, taken, path in files:
                if size <= (1 - 2 * _SLACK) * room:
                    break
                with suppress(FileNotFoundError):
                    os.unlink(path)  # noqa: PTH108 (a Path for each file would take most of the time)
                size -= taken
        if spare <= 0:
            _warn(f"The disk of {self._folder} is nearly full, so the cache gives way; make room to regain speed.")
        return room > 0

    def _oldest_first(self) -> list[tuple[int, int, str]]:
        """The time, the most bytes on disk and the path of each file."""
        files = []
        for entry in _list_entries(self._folder):
            with suppress(FileNotFoundError):  # The other process makes room too.
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size + _BLOCK_BYTES, entry.path))
        # An entry dated in the future predates a clock change, and would otherwise outlive every newer entry.
        now = time.time_ns()
        return sorted(files, key=lambda file: (file[0] <= now, file))


def remove_cache_entries(directory: Path, *, min_age_seconds: float = -inf) -> None:
    for entry in _list_entries(directory):
        with suppress(FileNotFoundError):
            if abs(time.time() - entry.stat().st_mtime) > min_age_seconds:
                Path(entry.path).unlink()


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        return [entry for entry in entries if _ENTRY.fullmatch(entry.name) and entry.is_file()]
    return []


@ttl_cache(ttl=3600)
def _warn(message: str) -> None:
    logger.warning("%s", message)


def scratch_cache(megabytes: float = SCRATCH_MB) -> BlobCache:
    """In a temporary folder, which goes when the cache does."""
    stack = ExitStack()
    cache = BlobCache(stack.enter_context(scratch_folder()) / "cache", megabytes)
    finalize(cache, stack.close)
    return cache

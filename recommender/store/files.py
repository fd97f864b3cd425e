"""Files that appear whole or not at all."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from tempfile import NamedTemporaryFile, TemporaryDirectory, gettempdir
from typing import IO

UNFINISHED = "unfinished-"
"""Follows the dot in the name of a file that is being written, or whose writer was killed."""
SCRATCH_PREFIX = "welt-scratch-"


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that only its owner can read, and publishes it by one rename. It is on disk afterwards."""
    make_private_folder(path.parent)
    with NamedTemporaryFile(dir=path.parent, prefix=f".{UNFINISHED}", delete=False) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`. Until then, a power failure can undo a rename, although later commits last."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):  # A write-only directory, or a network file system.
            raise


def make_private_folder(folder: Path) -> None:
    """`mkdir` would leave the parents that it makes open to others."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(mode=0o700, exist_ok=True)
        sync_directory(missing.parent)


def remove_unfinished(folders: Iterable[Path], idle_seconds: float = 600) -> None:
    """A file that has not grown for so long has no writer any more."""
    for path in (path for folder in folders for path in folder.glob(f".{UNFINISHED}*")):
        with suppress(FileNotFoundError):
            if not idle_seconds or abs(time.time() - path.stat().st_mtime) > idle_seconds:
                path.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for what derives from texts. If this process is killed, the next caller removes it."""
    remove_abandoned_scratch()
    with TemporaryDirectory(prefix=SCRATCH_PREFIX) as name, _locked(name, fcntl.LOCK_EX):
        yield Path(name)


def remove_abandoned_scratch() -> None:
    for folder in Path(gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if any(folder.iterdir()):  # The maker of an empty one may be about to lock it.
                rmtree(folder)


@contextmanager
def _locked(folder: str | Path, how: int) -> Iterator[None]:
    """The system drops the lock however its holder ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)

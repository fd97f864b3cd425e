"""Takes the data folder from a running server for a moment.

The process that answers requests ends, with its children and all that they hold in memory. gunicorn keeps the port
open and starts another, which waits for the folder. So requests wait too, and none is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from recommender.errors import WeltError

_PATIENCE_SECONDS = 120


class Tenancy:
    """A hold on the data folder. Whoever wants it next takes the `pause` lock, which asks the tenant to leave."""

    def __init__(self, folder: Path) -> None:
        self._pause, self._tenant = (FileLock(folder / f"{name}.lock", mode=0o600) for name in ("pause", "tenant"))

    def begin(self, while_waiting: Callable[[], None]) -> None:
        """Lasts until this process ends."""
        _acquire(self._pause, while_waiting)
        _acquire(self._tenant, while_waiting)
        self._pause.release()

    def is_asked_to_leave(self) -> bool:
        with suppress(Timeout), self._pause.acquire(blocking=False):
            return False
        return True

    @contextmanager
    def borrow(self) -> Iterator[None]:
        """No server uses the folder meanwhile."""
        try:
            with self._pause.acquire(_PATIENCE_SECONDS), self._tenant.acquire(_PATIENCE_SECONDS):
                yield
        except Timeout:
            raise WeltError("A server or a command does not let go of the data folder; stop it first.") from None


def _acquire(lock: BaseFileLock, while_waiting: Callable[[], None]) -> None:
    while not lock.is_locked:
        while_waiting()
        with suppress(Timeout):
            lock.acquire(0.5)

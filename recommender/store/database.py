"""SQLite, shared by threads and processes, with numbered migrations."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from recommender.errors import DamagedError, WeltError
from recommender.store.files import make_private_folder

MAX_WAL_BYTES = 4 * 2**20
"""The size of the write-ahead log that triggers a checkpoint. SQLite's own threshold, 1,000 pages, is the same."""
_CONNECTION_PRAGMAS = f"""
    PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {MAX_WAL_BYTES};
"""


class Database:
    """One connection for each thread. A commit is on disk when it returns."""

    def __init__(self, path: Path) -> None:
        make_private_folder(path.parent)
        self.path, self._local = path, threading.local()
        if not path.exists():  # Closing a file that is open in SQLite would drop this process's locks on it.
            path.touch(mode=0o600)
        self._inode = path.stat().st_ino

    @property
    def connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.executescript(_CONNECTION_PRAGMAS)
            self._local.connection = connection
        return self._local.connection  # type: ignore[no-any-return]

    def execute(self, sql: str, *values: object) -> list[sqlite3.Row]:
        self._check_not_replaced()
        try:
            change_count = self.connection.total_changes
            rows = self.connection.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:  # Every other cause has a subclass.
                raise self._damaged(str(error)) from error
            raise
        if self.connection.total_changes != change_count and not self.connection.in_transaction:
            self._checkpoint_if_due()
        return rows

    def check(self) -> None:
        if self.execute("PRAGMA integrity_check(1)")[0][0] != "ok":
            raise self._damaged("it fails SQLite's integrity check")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Joins this thread's open transaction, if it has one."""
        if self.connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield
        self._check_not_replaced()
        self._checkpoint_if_due()

    def scrub(self) -> None:
        """Rids the free pages and the write-ahead log of deleted rows."""
        self.execute("VACUUM")
        if not self.truncate_wal():
            raise sqlite3.OperationalError("another program is reading it")

    def truncate_wal(self) -> bool:
        """Return whether the write-ahead log was emptied. This mode of checkpoint takes the write lock itself."""
        return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"]

    def migrate(self, scripts: list[str]) -> None:
        with FileLock(f"{self.path}.lock", mode=0o600):
            if (journal_mode := self.execute("PRAGMA journal_mode = WAL")[0][0]) != "wal":
                raise WeltError(
                    f"SQLite cannot use a write-ahead log for {self.path} (journal_mode is {journal_mode!r}), so "
                    "readers would block writers; move the data directory to a local disk."
                )
            ((applied,),) = self.execute("PRAGMA user_version")
            if applied > len(scripts):
                raise WeltError(f"{self.path} was written by a newer release; upgrade welt-recommender to open it.")
            for number, script in enumerate(scripts[applied:], applied + 1):
                self.connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT;")

    def _checkpoint_if_due(self) -> None:
        """Checkpoint while a second connection holds the write lock.

        SQLite's automatic checkpoint does not take that lock. Up to version 3.51.2, a commit that resets the log
        during such a checkpoint makes later ones skip committed pages (https://sqlite.org/wal.html#walresetbug).
        """
        # The commit has succeeded. If another writer has the lock, or the disk is full, a later commit checkpoints.
        with suppress(FileNotFoundError, sqlite3.OperationalError):
            if Path(f"{self.path}-wal").stat().st_size > MAX_WAL_BYTES:
                with closing(sqlite3.connect(self.path, timeout=0, isolation_level=None)) as lock_holder:
                    lock_holder.execute("BEGIN IMMEDIATE")
                    self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _check_not_replaced(self) -> None:
        """An open connection follows the unlinked file, where reads are stale and writes are lost."""
        try:
            inode = self.path.stat().st_ino
        except FileNotFoundError:
            raise self._damaged("the file is missing") from None
        if inode != self._inode:
            raise WeltError(f"{self.path} was replaced, as by `welt restore`, while this command ran; run it again.")

    def _damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged ({cause}); bring back a backup with `welt restore`.")


def open_database(path: Path) -> Database:
    database = Database(path)
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    database.migrate([script.read_text() for script in scripts])
    return database

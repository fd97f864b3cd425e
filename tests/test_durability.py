"""A published file survives a power failure, and no checkpoint overlaps a commit."""

import os
import sqlite3
import stat
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from recommender.errors import WeltError
from recommender.store.database import MAX_WAL_BYTES, Database
from recommender.store.files import write_atomically


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path / "test.sqlite")
    database.migrate(["CREATE TABLE blobs (content BLOB)"])
    return database


def test_write_atomically_syncs_new_parents_and_the_directory_after_the_rename(tmp_path, monkeypatch):
    path, synced = tmp_path / "models/1/head", []

    def record_sync(descriptor):
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            synced.append((status.st_ino, path.exists()))

    monkeypatch.setattr("os.fsync", record_sync)
    with write_atomically(path) as file:
        file.write(b"weights")
    inodes = [directory.stat().st_ino for directory in (tmp_path, tmp_path / "models", path.parent)]
    assert synced == list(zip(inodes, [False, False, True], strict=True))


def test_database_without_wal_support_is_refused(tmp_path, monkeypatch):
    connect = sqlite3.connect
    # This VFS has no shared memory, so SQLite answers the pragma with the old mode and no error.
    monkeypatch.setattr(
        "sqlite3.connect", lambda path, **options: connect(f"file:{path}?vfs=unix-none", uri=True, **options)
    )
    with pytest.raises(WeltError, match=r"journal_mode is 'delete'.*local disk"):
        Database(tmp_path / "test.sqlite").migrate([])


@pytest.mark.parametrize("in_transaction", [False, True])
def test_every_checkpoint_excludes_writers_and_the_wal_stays_bounded(database, in_transaction):
    write_attempts, row_bytes = [], MAX_WAL_BYTES // 4

    def try_write_during_checkpoint(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(database.path, timeout=0)) as writer:
                try:
                    writer.execute("BEGIN IMMEDIATE")
                    write_attempts.append("admitted")
                except sqlite3.OperationalError as error:
                    write_attempts.append(str(error))

    database.connection.set_trace_callback(try_write_during_checkpoint)
    for _ in range(12):
        with database.transaction() if in_transaction else nullcontext():
            database.execute("INSERT INTO blobs VALUES (zeroblob(?))", row_bytes)
        assert Path(f"{database.path}-wal").stat().st_size < MAX_WAL_BYTES + 2 * row_bytes
    assert write_attempts == ["database is locked"] * 3
    assert database.execute("PRAGMA wal_autocheckpoint")[0][0] == 0


def test_checkpoint_does_not_wait_for_a_reader(database):
    with closing(sqlite3.connect(database.path)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM blobs")
        for _ in range(2):
            database.execute("INSERT INTO blobs VALUES (zeroblob(?))", MAX_WAL_BYTES)
        assert reader.execute("SELECT count(*) FROM blobs").fetchall() == [(0,)]
    for _ in range(2):
        database.execute("INSERT INTO blobs VALUES (x'00')")
    assert Path(f"{database.path}-wal").stat().st_size == MAX_WAL_BYTES

"""Changes an unpacked backup so that restoring it undoes no erasure or rotation, and repeats no id."""

import re
import sqlite3
import tomllib
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args

from recommender.errors import DamagedError
from recommender.operations.erasure import apply_erasure, plan_erasure
from recommender.operations.erasure_log import append_to_erasure_log, read_erasure_log
from recommender.settings import FILE_NAME, Settings
from recommender.store.data_directory import list_task_directories, list_task_entries
from recommender.store.runs import LAST_RUN_ID_FILE
from recommender.store.secrets import SECRETS, Name, read_secret
from recommender.store.store import DATABASE, Store

_CREDENTIAL_SETTINGS = ("token", *get_args(Name), "redis_url")


def replay_erasures(data_directory: Path, staged: Store) -> int:
    """Repeat in `staged` each `welt forget` that came after the backup. Return how many erased something."""
    applied_ids = {record.id for record in read_erasure_log(staged.folder)}
    records = [record for record in read_erasure_log(data_directory) if record.id not in applied_ids]
    if not records:
        return 0
    erasure_count = 0
    for record in records:
        apply_erasure(staged, erasure := plan_erasure(staged, record))
        erasure_count += not erasure.is_empty
    append_to_erasure_log(staged.folder, records)
    staged.database.scrub()
    return erasure_count


def is_from_same_server(data_directory: Path, staging_directory: Path) -> bool:
    return any(_has_same_secret(data_directory, staging_directory, name) for name in get_args(Name))


def keep_current_credentials(settings: Settings, staging_directory: Path) -> None:
    """Drop the credentials of a backup from this server, whose own are the same or newer."""
    for name in get_args(Name):
        (staging_directory / SECRETS / name).unlink(missing_ok=True)
    if _sets_other_credentials(staging_directory / FILE_NAME, settings):
        (staging_directory / FILE_NAME).unlink()


def advance_ids(data_directory: Path, staged: Store) -> None:
    """Workers, version numbers and dashboard links may still use the ids that were given out after the backup."""
    execute = staged.database.execute
    with staged.database.transaction():
        # Such a run may have ended since, and its id would then name two different encoders.
        execute(
            "UPDATE runs SET state = 'failed', detail = ? WHERE state IN ('queued', 'running')",
            "A backup was restored before it ended; the next nightly job or `welt retrain` starts a new run.",
        )
        for table, last_id in _find_last_ids(data_directory):
            if not execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ? RETURNING 1", last_id, table):
                execute("INSERT INTO sqlite_sequence VALUES (?, ?)", table, last_id)


def _find_last_ids(data_directory: Path) -> list[tuple[str, int]]:
    """Pairs of a table and an id that it has used. Files are read too, since the database may be corrupt."""
    last_ids = [("tasks", int(directory.name)) for directory in list_task_directories(data_directory)]
    matches = (re.fullmatch(r"encoder-(\d+)\.safetensors", path.name) for path in list_task_entries(data_directory))
    last_ids += [("runs", int(match[1])) for match in matches if match]
    with suppress(FileNotFoundError, ValueError):
        last_ids.append(("runs", int((data_directory / LAST_RUN_ID_FILE).read_bytes())))
    uri = f"{(data_directory / DATABASE).absolute().as_uri()}?mode=rw"  # This mode creates no file.
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as database:
        last_ids += database.execute("SELECT name, seq FROM sqlite_sequence").fetchall()
    return last_ids


def _has_same_secret(data_directory: Path, staging_directory: Path, name: str) -> bool:
    try:
        current = read_secret(data_directory / SECRETS / name)
        return current is not None and current == read_secret(staging_directory / SECRETS / name)
    except DamagedError:
        return False


def _sets_other_credentials(settings_file: Path, settings: Settings) -> bool:
    try:
        values = tomllib.loads(settings_file.read_text("utf-8-sig"))
    except (FileNotFoundError, ValueError):
        return False
    current = settings.as_environment()
    return any(values.get(name) not in (None, current.get(f"WELT_{name.upper()}")) for name in _CREDENTIAL_SETTINGS)

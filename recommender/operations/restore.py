"""Puts a backup in the data folder's place.

It is unpacked and checked beside the data. One rename then decides for it, and what follows can be repeated, so a
restore that is killed either changes nothing or is finished by the next server.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec

from recommender.errors import WeltError
from recommender.operations.archive import ArchivedEncoder, extract_encoder_files, find_changed_files, unpack
from recommender.operations.carry_over import (
    advance_ids,
    is_from_same_server,
    keep_current_credentials,
    replay_erasures,
)
from recommender.operations.erasure_log import ERASURE_LOG
from recommender.operations.pausing import Tenancy
from recommender.operations.scratch import workbench
from recommender.settings import FILE_NAME, Settings
from recommender.store.data_directory import (
    PENDING_RESTORE,
    check_not_foreign,
    remove_path,
    remove_task_entries,
)
from recommender.store.files import make_private_folder, sync_directory, write_atomically
from recommender.store.project_urls import ProjectUrls
from recommender.store.secrets import SECRETS, Name, secret_path
from recommender.store.store import DATABASE, MODELS, Store, has_store

_INCOMING_MODELS = "incoming-models"
_STAGED_NAMES = (DATABASE, FILE_NAME, ERASURE_LOG, SECRETS, MODELS, _INCOMING_MODELS)


class Contents(NamedTuple):
    made: datetime
    tasks: int
    damage: list[str]
    encoder_directories: list[str]
    """Of the local encoders that have files to be written."""


class RestoreResult(NamedTuple):
    has_settings: bool
    has_credentials: bool
    """Whether the backup's now apply, here and in `has_settings`."""
    erasure_count: int
    warnings: list[str]


def restore(
    settings: Settings, archive: Path, confirm: Callable[[Contents], None], *, data_only: bool
) -> RestoreResult:
    """`confirm` raises to call it off."""
    check_not_foreign(folder := settings.data_dir)
    if (folder / PENDING_RESTORE).exists() and not _is_restore_pending(folder):
        raise WeltError(
            f"A restore needs the path {folder / PENDING_RESTORE}, which holds other files; move them first."
        )
    with workbench(folder) as bench:
        manifest = unpack(archive, bench)
        task_count = _check_database(bench, archive)
        encoders = [
            (encoder, names) for encoder in manifest.encoders if (names := find_changed_files(archive, encoder))
        ]
        confirm(Contents(manifest.made, task_count, manifest.damage, [encoder.directory for encoder, _ in encoders]))
        with Tenancy(folder).borrow():
            finish_restore(settings)
            result = _prepare_staged_files(settings, bench, data_only=data_only)
            result.warnings.extend(filter(None, (_restore_encoder(archive, *encoder) for encoder in encoders)))
            bench.rename(folder / PENDING_RESTORE)
            sync_directory(folder)
            finish_restore(settings)
    return result


def finish_restore(settings: Settings) -> None:
    """If one was decided. Only the folder's tenant may call this."""
    if not _is_restore_pending(folder := settings.data_dir):
        return
    decided = folder / PENDING_RESTORE
    if (decided / DATABASE).exists():
        if (decided / SECRETS).exists():
            ProjectUrls(settings).restore(decided, is_same_server=not _has_credentials(decided))
        _replace_models(decided, folder)
        for suffix in ("-wal", "-shm"):
            (folder / f"{DATABASE}{suffix}").unlink(missing_ok=True)
        sync_directory(folder)  # The old log must never be replayed into the new database.
    for file_name in (DATABASE, FILE_NAME, ERASURE_LOG):
        if (decided / file_name).exists():
            (decided / file_name).replace(folder / file_name)
    for name in get_args(Name):
        if (stored := decided / SECRETS / name).exists():
            with write_atomically(secret_path(settings, name)) as file:  # The worker's may be on another volume.
                file.write(stored.read_bytes())
    sync_directory(folder)
    remove_path(decided)
    sync_directory(folder)


def open_whole_store(folder: Path) -> Store:
    """One that exists, and is not half restored."""
    if _is_restore_pending(folder):
        raise WeltError(f"A restore of {folder} is unfinished; start `welt serve`, which finishes it.")
    if not has_store(folder):
        raise WeltError(
            f"{folder} holds no data; give the server's --data-dir, or start it first. If its {DATABASE} was lost, "
            "bring back a backup with `welt restore`."
        )
    return Store(folder)


def _is_restore_pending(data_directory: Path) -> bool:
    """A directory of that name with other files in it is not ours."""
    decided = data_directory / PENDING_RESTORE
    return decided.is_dir() and all(path.name.startswith(_STAGED_NAMES) for path in decided.iterdir())


def _prepare_staged_files(settings: Settings, bench: Path, *, data_only: bool) -> RestoreResult:
    make_private_folder(bench / MODELS)
    is_same_server = is_from_same_server(settings.data_dir, bench)
    staged = Store(bench)
    with closing(staged.database.connection):
        erasure_count = replay_erasures(settings.data_dir, staged)
        advance_ids(settings.data_dir, staged)
        staged.database.execute("PRAGMA journal_mode = DELETE")  # Only the one file is moved.
    if erasure_count and not is_same_server:
        raise WeltError(
            "The backup is from another data directory, and has data with the ids or names that `welt forget` erased "
            f"in this one. Nothing was changed. To restore all of it, delete {settings.data_dir / ERASURE_LOG} and "
            "restore again; then repeat each `welt forget` that applies to the restored projects."
        )
    if data_only:
        remove_path(bench / SECRETS)
        remove_path(bench / FILE_NAME)
    had_settings = (bench / FILE_NAME).exists()
    if is_same_server:  # A new installation takes the backup's, which INCEpTION and the workers still have.
        keep_current_credentials(settings, bench)
    has_settings = (bench / FILE_NAME).exists()
    has_credentials = _has_credentials(bench)
    warning = f"The backup's {FILE_NAME} sets a credential that has changed since, so the present settings stay."
    return RestoreResult(has_settings, has_credentials, erasure_count, [warning] * (had_settings and not has_settings))


def _has_credentials(staging_directory: Path) -> bool:
    """After `_prepare_staged_files`, only a backup from another server has any."""
    return any((staging_directory / SECRETS / name).exists() for name in get_args(Name))


def _restore_encoder(archive: Path, encoder: ArchivedEncoder, names: list[str]) -> str | None:
    """Write the files `names`, unless that would replace one. Return a warning if they were not written."""
    if existing := [name for name in names if Path(encoder.directory, name).exists()]:
        return (
            f"The encoder {encoder.directory} was left as it is, although its {existing[0]} differs from the one that "
            "the restored models were trained on; to get that one back, move the directory away and restore again."
        )
    try:
        extract_encoder_files(archive, encoder, names)
    except OSError as error:
        return (
            f"The encoder {encoder.directory} could not be written ({error.strerror}); extract {encoder.prefix} from "
            f"{archive} to that directory, or make it writable and restore again."
        )
    return None


def _replace_models(decided: Path, data_directory: Path) -> None:
    """Replaces only our own files under `models/`."""
    if (decided / MODELS).exists():
        remove_task_entries(data_directory)
        # After this rename, a repeated call does not delete the files that are already moved in.
        (decided / MODELS).rename(decided / _INCOMING_MODELS)
        sync_directory(decided)
    for staged_directory in list((decided / _INCOMING_MODELS).glob("*")):
        make_private_folder(task_directory := data_directory / MODELS / staged_directory.name)
        for path in list(staged_directory.iterdir()):
            if not (task_directory / path.name).exists():
                path.rename(task_directory / path.name)
        sync_directory(task_directory)


def _check_database(bench: Path, archive: Path) -> int:
    """Migrates it too. Returns the number of its tasks."""
    try:
        with closing(sqlite3.connect(bench / DATABASE)) as database:
            database.execute("SELECT 1 FROM tasks")
        store = Store(bench)
        with closing(store.database.connection):
            store.database.check()
            return len(store.tasks.all())
    except (sqlite3.Error, msgspec.DecodeError, WeltError) as error:
        cause = str(error).replace(str(bench / DATABASE), "it").partition("; bring back")[0].rstrip(".")
        raise WeltError(f"The database in {archive} cannot be used: {cause}. Nothing was changed.") from error

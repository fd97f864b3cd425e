"""A backup of the data folder as it is at one moment, while the server goes on."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from shutil import copyfile, copyfileobj
from typing import NamedTuple, get_args

import msgspec

from recommender.errors import DamagedError, WeltError
from recommender.operations.archive import pack, read_manifest
from recommender.operations.erasure_log import append_to_erasure_log, read_erasure_log
from recommender.operations.local_encoders import CONFIG_FILE, find_local_encoders
from recommender.operations.restore import open_whole_store
from recommender.operations.scratch import workbench
from recommender.settings import FILE_NAME, Settings
from recommender.store.data_directory import list_task_directories, list_task_entries
from recommender.store.files import make_private_folder, remove_unfinished, write_atomically
from recommender.store.project_urls import ProjectUrls
from recommender.store.secrets import SECRETS, Name, read_secret, secret, secret_path
from recommender.store.store import DATABASE, MODELS, Store


class BackupResult(NamedTuple):
    encoder_directories: list[Path]
    damage: list[str]
    kept_archive: Path | None
    """The new path of the earlier backup, if it may hold a sound copy of what is damaged now."""


def back_up(settings: Settings, settings_file: Path, archive: Path) -> BackupResult:
    """A damaged database or credential is refused. A damaged document or model file is reported and left out."""
    if archive.resolve().is_relative_to(settings.data_dir.resolve()):
        raise WeltError(f"{archive} is in the data folder, and would be lost with it; choose another place.")
    open_whole_store(settings.data_dir)  # Before the lock, which would create a mistyped directory.
    with workbench(settings.data_dir) as bench:
        (store := open_whole_store(settings.data_dir)).database.check()
        _copy_configuration(settings, settings_file, bench)
        _take_snapshot(store, bench)
        snapshot = Store(bench)
        with closing(snapshot.database.connection):
            damage = [*_find_damaged_documents(snapshot, store), *_remove_damaged_model_files(snapshot)]
            directories = find_local_encoders(snapshot, settings)
            # Free pages may hold deleted text.
            snapshot.database.connection.executescript("PRAGMA journal_mode = DELETE; VACUUM")
        encoder_directories = [directory for directory in directories if (directory / CONFIG_FILE).is_file()]
        damage += [f"the encoder {directory}" for directory in directories if directory not in encoder_directories]
        remove_unfinished([archive.parent])
        kept_archive = _keep_earlier_archive(archive, damage)
        pack(bench, archive, encoder_directories, damage)
    return BackupResult(encoder_directories, damage, kept_archive)


def _copy_configuration(settings: Settings, settings_file: Path, bench: Path) -> None:
    secret(settings, "session_key")  # A restore recognises its own server's backup by a credential that both have.
    make_private_folder(bench / SECRETS)
    for name in get_args(Name):
        if read_secret(path := secret_path(settings, name)):
            copyfile(path, bench / SECRETS / name)
    ProjectUrls(settings).back_up(bench)
    if settings_file.is_file():
        copyfile(settings_file, bench / FILE_NAME)
    if records := read_erasure_log(settings.data_dir):
        append_to_erasure_log(bench, records)


def _take_snapshot(store: Store, bench: Path) -> None:
    with closing(sqlite3.connect(store.database.path)) as source, closing(sqlite3.connect(bench / DATABASE)) as copy:
        # While nobody can publish a model, none that the database names is pruned. Writers wait only for the links.
        with store.database.transaction():
            source.executescript("BEGIN; SELECT count(*) FROM tasks")
            for directory in list_task_directories(store.folder):
                _link_files(directory, bench / MODELS / directory.name)
        source.backup(copy)


def _link_files(source: Path, target: Path) -> None:
    """Files are replaced and never changed, so a link is as good as a copy."""
    for parent, _, names in os.walk(source):
        make_private_folder(folder := target / Path(parent).relative_to(source))
        for name in names:
            with suppress(FileNotFoundError):
                (folder / name).hardlink_to(Path(parent, name))


def _find_damaged_documents(snapshot: Store, store: Store) -> Iterator[str]:
    for task in snapshot.tasks.all():
        keys = snapshot.copies.stamps(task.id).keys()
        for document_id in sorted({key.document for key in keys}):
            sound_keys = {copy.key for copy in snapshot.copies.read(task.id, document_id)}
            if snapshot.copies.stamps(task.id, document_id).keys() != sound_keys:
                list(store.copies.read(task.id, document_id))  # Marks it in the live store, so it is sent again.
                yield f"document {document_id!r} of {task.key}"


def _remove_damaged_model_files(snapshot: Store) -> list[str]:
    """Also reports missing ones. After a restore, a task learns without them as it does when they go in service."""
    entries = list_task_entries(snapshot.folder)
    files = {path for entry in entries for path in (entry, *entry.rglob("*")) if path.is_file()}
    for task in snapshot.tasks.all():
        if task.model:
            files.add(snapshot.model_path(task.id, task.model.version))
        if task.model and task.model.tuned_by is not None:
            files.add(snapshot.tuned_encoder_path(task.id, task.model.tuned_by))
    damaged_files = sorted(path for path in files if not _is_sound(path))
    for path in damaged_files:
        path.unlink(missing_ok=True)
    return [f"the file {path.relative_to(snapshot.folder)}" for path in damaged_files]


def _is_sound(path: Path) -> bool:
    from recommender.model.weights import read_weights  # It imports torch, which takes seconds.

    try:
        if not path.exists():
            return False
        if path.suffix == ".safetensors":
            read_weights(path)
        elif path.suffix == ".json":
            msgspec.json.decode(path.read_bytes())
    except (DamagedError, msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True


def _keep_earlier_archive(archive: Path, damage: list[str]) -> Path | None:
    """Copies it if `damage` has an item that it does not list, so a nightly backup keeps one file for each fault."""
    if not damage:
        return None
    try:
        earlier = read_manifest(archive)
    except (FileNotFoundError, WeltError):
        return None
    if set(damage) <= set(earlier.damage):
        return None
    kept_archive = archive.with_stem(f"{archive.stem}-{earlier.made:%Y%m%dT%H%M%S%fZ}")
    with archive.open("rb") as source, write_atomically(kept_archive) as file:
        copyfileobj(source, file)
    return kept_archive

"""The file of a backup: a ZIP of the data folder's files and of local encoders, with a list of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path
from shutil import copyfileobj, disk_usage
from typing import get_args
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import msgspec
from msgspec import Struct

from recommender.errors import WeltError
from recommender.operations.erasure_log import ERASURE_LOG
from recommender.operations.local_encoders import CONFIG_FILE, ENCODER_FILE_NAME, list_encoder_files
from recommender.store.files import write_atomically
from recommender.store.secrets import SECRETS, Name
from recommender.store.store import DATABASE, MODELS

_MANIFEST, _FORMAT, _MAX_MANIFEST_BYTES = "welt-backup.json", 2, 2**26
_SECRET_FILES = "|".join([*get_args(Name), "token", r"urls\.json"])
_MEMBER = re.compile(
    rf"welt\.sqlite|welt\.toml|{re.escape(ERASURE_LOG)}|{SECRETS}/({_SECRET_FILES})"
    rf"|{MODELS}/\d+(/\w[\w.-]{{0,99}}){{1,3}}",
    re.ASCII,
)
"""No part of a name starts with a dot, so none leads out of the folder."""


class ArchivedEncoder(Struct):
    directory: str
    """The absolute path by which tasks refer to it."""
    prefix: str
    """Of its members' names."""
    files: list[str]


class Manifest(Struct):
    format: int
    made: datetime
    files: list[str]
    encoders: list[ArchivedEncoder] = []
    damage: list[str] = []
    """Each document and file that was damaged or missing when the backup was made."""


def pack(folder: Path, archive: Path, encoder_directories: list[Path], damage: list[str]) -> None:
    """Uncompressed, since texts are stored compressed and weights hardly shrink."""
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    names = sorted(filter(_MEMBER.fullmatch, files))
    encoders = [
        ArchivedEncoder(str(directory), f"encoders/{index}/", [path.name for path in list_encoder_files(directory)])
        for index, directory in enumerate(encoder_directories)
    ]
    with write_atomically(archive) as file, ZipFile(file, "w", strict_timestamps=False) as packed:
        packed.writestr(_MANIFEST, msgspec.json.encode(Manifest(_FORMAT, datetime.now(UTC), names, encoders, damage)))
        for name in names:
            packed.write(folder / name, name)
        for encoder in encoders:
            for name in encoder.files:
                packed.write(Path(encoder.directory, name), encoder.prefix + name)


def read_manifest(archive: Path) -> Manifest:
    with _open_archive(archive) as (_, manifest):
        return manifest


def unpack(archive: Path, folder: Path) -> Manifest:
    """Extracts all but the encoders. Reading a member to its end checks its checksum."""
    with _open_archive(archive) as (packed, manifest):
        if (size := sum(packed.getinfo(name).file_size for name in manifest.files)) > disk_usage(folder).free:
            raise WeltError(f"Restoring {archive} takes {size / 1e6:,.0f} MB in the data folder; make room first.")
        for name in manifest.files:
            _extract_member(packed, name, folder / name)
    return manifest


def find_changed_files(archive: Path, encoder: ArchivedEncoder) -> list[str]:
    """The names of the files that are missing or different in `encoder.directory`. Checks every member's checksum."""
    changed_names = []
    with _open_archive(archive) as (packed, _):
        for name in encoder.files:
            with packed.open(encoder.prefix + name) as member:
                expected = file_digest(member, "sha256").digest()  # type: ignore[call-overload]
            try:
                with Path(encoder.directory, name).open("rb") as file:
                    is_equal = file_digest(file, "sha256").digest() == expected
            except OSError:
                is_equal = False
            changed_names += [] if is_equal else [name]
    return changed_names


def extract_encoder_files(archive: Path, encoder: ArchivedEncoder, names: list[str]) -> None:
    with _open_archive(archive) as (packed, _):
        for name in names:
            _extract_member(packed, encoder.prefix + name, Path(encoder.directory, name))


def _extract_member(packed: ZipFile, name: str, path: Path) -> None:
    with packed.open(name) as member, write_atomically(path) as file:
        copyfileobj(member, file)


@contextmanager
def _open_archive(archive: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    try:
        with ZipFile(archive) as packed:
            yield packed, _read_manifest(packed)
    except (BadZipFile, EOFError, KeyError, RuntimeError, ValueError, msgspec.DecodeError) as error:
        raise WeltError(
            f"{archive} is damaged, or not from `welt backup` ({error}); nothing was changed, so try another backup."
        ) from error


def _read_manifest(packed: ZipFile) -> Manifest:
    if any(member.compress_type != ZIP_STORED or member.header_offset < 0 for member in packed.filelist):
        raise BadZipFile("it was packed another way")
    with packed.open(_MANIFEST) as member:
        manifest = msgspec.json.decode(member.read(_MAX_MANIFEST_BYTES), type=Manifest)
    if manifest.format > _FORMAT:
        raise WeltError(f"{packed.filename} was written by a newer release; upgrade welt-recommender to restore it.")
    if stray := [name for name in manifest.files if not _MEMBER.fullmatch(name)]:
        raise BadZipFile(f"it holds {stray[0]!r}")
    if DATABASE not in manifest.files:
        raise BadZipFile("it has no database")
    for encoder in manifest.encoders:
        is_encoder = CONFIG_FILE in encoder.files and all(map(ENCODER_FILE_NAME.fullmatch, encoder.files))
        if not (is_encoder and Path(encoder.directory).is_absolute()):
            raise BadZipFile(f"its files for {encoder.directory!r} are not an encoder's")
    return manifest

"""Named files in a folder or a ZIP. Nothing is unpacked to disk, so a name in a ZIP is never used as a path."""

import gzip
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO, TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.file_limits import MB

UTF8 = "utf-8-sig"
"""With or without the byte order mark that Windows programs write."""

_UTF8_NAME, _ENCRYPTED = 0x800, 0x1
_MEMBER_SIGNATURE = b"PK\x01\x02"
_LITTER = {"__MACOSX", "Thumbs.db", "desktop.ini", ".DS_Store"}

Opener = Callable[[], IO[bytes]]
Tree = dict[str, Opener]
"""Sorted by name, with `/` between folders."""


class FileTree(Tree):
    def __init__(self, entries: Iterable[tuple[str, Opener]] = ()) -> None:
        super().__init__(entries)
        self.skipped: dict[str, str] = {}
        """The reason for each file or directory that was omitted, except for the operating system's metadata."""

    def add_file(self, path: str, opener: Opener) -> None:
        name, opener = _entry(path, opener)
        if self.admit_path(path):
            if name in self:
                self.skipped[path] = f"another file is already read as {name!r}"
            else:
                self[name] = opener

    def admit_path(self, path: str) -> bool:
        parts = PurePosixPath(path).parts
        if any(part in _LITTER or part.startswith("._") for part in parts):
            return False
        for depth, part in enumerate(parts, 1):
            if part.startswith(".") and part != "..":
                self.skipped["/".join(parts[:depth])] = "it is hidden"
                return False
        return True


class _BoundedGzipFile(gzip.GzipFile):
    """Refuses a decompression bomb while it is read, since gzip's trailer gives no reliable size."""

    def __init__(self, compressed_file: IO[bytes]) -> None:
        super().__init__(fileobj=compressed_file, mode="rb")
        self._compressed_file = compressed_file

    def read(self, size: int | None = -1) -> bytes:
        file_limits.check_expansion(self._compressed_file.tell(), self.tell())
        return super().read(size)

    def read1(self, size: int = -1) -> bytes:
        file_limits.check_expansion(self._compressed_file.tell(), self.tell())
        return super().read1(size)


class NamedError(WeltError):
    """Its message starts with the file that it is about."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Says which file an error is about, and explains the failures that any file can have."""
    try:
        yield
    except NamedError:
        raise
    except WeltError as error:
        raise NamedError(f"{name}: {error}") from error
    except (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise NamedError(f"{name}: The archive is damaged or cut short ({error}); copy or export it again.") from error
    except UnicodeError as error:
        raise NamedError(f"{name}: Its text cannot be decoded; save it as UTF-8, or name its --encoding.") from error
    except (FileNotFoundError, PermissionError) as error:
        raise NamedError(f"{name}: {error.filename} cannot be opened ({error.strerror}); check that path.") from error
    except MemoryError as error:
        raise NamedError(f"{name}: There is not enough memory to read it; split it into smaller files.") from error


def read_bytes(opener: Opener, max_bytes: int | None = None) -> bytes:
    content, max_bytes = BytesIO(), max_bytes or file_limits.MAX_FILE_BYTES
    with opener() as file:
        while chunk := file.read(MB):
            content.write(chunk)
            if content.tell() > max_bytes:
                raise WeltError(f"The file holds more than {max_bytes // MB} MB, which is the limit; split it.")
    return content.getvalue()


def read_lines(opener: Opener, encoding: str, max_length: int) -> Iterator[str]:
    with opener() as file:
        text = TextIOWrapper(file, encoding)
        for number, line in enumerate(iter(partial(text.readline, max_length + 1), ""), 1):
            if len(line) > max_length:
                raise WeltError(f"Line {number} holds more than {max_length // MB} MB, which is the limit; split it.")
            yield line


def file_entry(path: Path) -> tuple[str, Opener]:
    return _entry(path.name, partial(_open, path))


def folder_tree(folder: Path) -> FileTree:
    """Follows symbolic links. A broken one is listed, so that reading it fails under its name."""
    tree = FileTree()

    def add_directory(directory: Path, ancestors: frozenset[Path]) -> None:
        for path in sorted(directory.iterdir()):
            name = path.relative_to(folder).as_posix()
            if not tree.admit_path(name):
                continue
            if path.is_dir() and path.resolve() in ancestors:
                tree.skipped[name] = "it links to a directory above it"
            elif path.is_dir():
                add_directory(path, ancestors | {path.resolve()})
            elif path.is_file() or not path.exists():
                tree.add_file(name, partial(_open, path))
            else:
                tree.skipped[name] = "it is not a regular file"

    add_directory(folder, frozenset([folder.resolve()]))
    return tree


def zip_tree(source: Path | IO[bytes]) -> FileTree:
    """The ZIP stays open for as long as the tree is in use."""
    # ZipFile builds an object for each member before any can be checked, and a nested ZIP is itself compressed.
    if isinstance(source, BytesIO) and source.getvalue().count(_MEMBER_SIGNATURE) > file_limits.MAX_ZIP_MEMBERS:
        raise WeltError(f"The ZIP is over the limit of {file_limits.MAX_ZIP_MEMBERS:,} files; split it.")
    archive = ZipFile(source)
    members = archive.infolist()
    if any(member.header_offset < 0 for member in members):
        raise BadZipFile("part of it is missing")
    size = source.stat().st_size if isinstance(source, Path) else source.seek(0, 2)
    file_limits.check_expansion(size, sum(member.file_size for member in members))
    # zipfile stops at a member's stated size, but only for these two methods does it bound its memory meanwhile.
    if any(m.flag_bits & _ENCRYPTED or m.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for m in members):
        raise WeltError("The ZIP has a password or an unusual compression; unpack it, and give the folder.")
    tree = FileTree()
    # Of several members with one name, the last is the current one.
    for name, member in sorted(((_member_name(m), m) for m in reversed(members)), key=lambda pair: pair[0]):
        if name and not name.endswith("/"):
            tree.add_file(name, partial(archive.open, member))
    return tree


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _entry(name: str, opener: Opener) -> tuple[str, Opener]:
    name = unicodedata.normalize("NFC", name)  # macOS takes accents apart.
    if not name.lower().endswith(".gz"):
        return name, opener

    @contextmanager
    def unzipped() -> Iterator[gzip.GzipFile]:
        with opener() as packed, _BoundedGzipFile(packed) as file:
            yield file

    return name[:-3], cast(Opener, unzipped)


def _member_name(member: ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")  # INCEpTION 33.0 writes a leading slash.

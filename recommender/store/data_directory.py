"""Which directories may hold a store, and which files in one are ours to delete."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import rmtree

from recommender.errors import WeltError
from recommender.settings import DEFAULT_DATA_DIR, FILE_NAME
from recommender.store.files import UNFINISHED
from recommender.store.secrets import SECRETS
from recommender.store.store import DATABASE, MODELS, WEIGHT_FILE_NAME

PENDING_RESTORE = "restoring"
"""The subdirectory with the files of a restore that is confirmed but unfinished."""
_MARKERS = (DATABASE, f"{DATABASE}.lock", FILE_NAME, f"{SECRETS}/session_key", f"{PENDING_RESTORE}/{DATABASE}")
"""A directory with one of these has held a store, or was prepared for one."""
_ENTRY_BEFORE_FIRST_START = re.compile(
    rf"\..*|lost\+found|.*\.env|{SECRETS}|server-url|server-credentials|workbench"
    r"|(server|pause|tenant|workbench)\.lock"
)
"""What the file system, `welt prepare-inception`, or a failed start or restore can leave in a new directory."""
_TASK_ENTRY = re.compile(rf"{WEIGHT_FILE_NAME.pattern}|vocabulary\.json|start|\.{UNFINISHED}.*")


def check_not_foreign(directory: Path) -> None:
    """Raise unless `directory` is missing, empty or a data directory. Call it before writing anything there."""
    if not directory.exists() or any((directory / name).exists() for name in _MARKERS):
        return
    has_models = any(WEIGHT_FILE_NAME.fullmatch(path.name) for path in list_task_entries(directory))
    foreign_names = sorted(
        path.name for path in directory.iterdir() if not _ENTRY_BEFORE_FIRST_START.fullmatch(path.name)
    )
    if foreign_names and not has_models:
        raise WeltError(
            f"{directory} is not a data directory: it has no {DATABASE}, and holds other files, such as "
            f"{foreign_names[0]!r}. Nothing was changed; give the server's --data-dir, or a new or empty directory."
        )


def check_may_initialize(directory: Path) -> None:
    """For commands that may run before the first `welt serve`. A mistyped path is missing or foreign."""
    if directory != DEFAULT_DATA_DIR and not directory.is_dir():
        raise WeltError(
            f"The data directory {directory} does not exist; give the server's --data-dir. To start a new one, create "
            "the directory first, or run `welt serve` with it."
        )
    check_not_foreign(directory)


def list_task_directories(directory: Path) -> list[Path]:
    return [path for path in directory.glob(f"{MODELS}/*/") if re.fullmatch("[0-9]+", path.name)]


def list_task_entries(directory: Path, task_id: int | None = None) -> Iterator[Path]:
    """The files and subdirectories that we wrote under `models/`, for one task or for all."""
    task_directories = list_task_directories(directory) if task_id is None else [directory / MODELS / str(task_id)]
    for task_directory in task_directories:
        yield from (path for path in sorted(task_directory.glob("*")) if _TASK_ENTRY.fullmatch(path.name))


def remove_task_entries(directory: Path, task_id: int | None = None) -> None:
    """Anything else under `models/` stays, such as an encoder that the team put there."""
    for path in list(list_task_entries(directory, task_id)):
        remove_path(path)
        with suppress(OSError):
            path.parent.rmdir()


def remove_path(path: Path) -> None:
    """Remove a file, a link or a tree that we created, if it exists."""
    if path.is_dir() and not path.is_symlink():
        rmtree(path)
    else:
        path.unlink(missing_ok=True)

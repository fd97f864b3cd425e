"""Temporary files in the data folder, and the removal of those that a killed process left.

Each is in a subdirectory with `SCRATCH_PREFIX`, so other files in `scratch/` and `workbench/` are never deleted.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from recommender.settings import FILE_NAME
from recommender.store.data_directory import list_task_directories, remove_path, remove_task_entries
from recommender.store.files import SCRATCH_PREFIX, make_private_folder, remove_unfinished
from recommender.store.secrets import SECRETS
from recommender.store.store import DATABASE


def empty_scratch(folder: Path) -> Path:
    """For the server's children, whose temporary files derive from the texts. Only the tenant may empty it."""
    return _create_empty_subdirectory(folder / "scratch")


@contextmanager
def workbench(folder: Path, *, wait: bool = True) -> Iterator[Path]:
    """An empty folder for one backup, restore or erasure at a time."""
    make_private_folder(folder)
    with FileLock(folder / "workbench.lock", mode=0o600, blocking=wait):
        _remove_schema_3_staging_files(parent := folder / "workbench")
        bench = _create_empty_subdirectory(parent)
        try:
            yield bench
        finally:
            remove_path(bench)


def remove_leftovers(folder: Path) -> None:
    with suppress(Timeout), workbench(folder, wait=False):
        remove_unfinished([folder, folder / SECRETS, *list_model_directories(folder)])


def list_model_directories(data_directory: Path) -> list[Path]:
    return [path for task_directory in list_task_directories(data_directory) for path in task_directory.glob("**/")]


def _create_empty_subdirectory(parent: Path) -> Path:
    for path in parent.glob(f"{SCRATCH_PREFIX}*"):
        remove_path(path)
    make_private_folder(directory := parent / f"{SCRATCH_PREFIX}0")
    return directory


def _remove_schema_3_staging_files(directory: Path) -> None:
    """That release staged in `workbench/` itself, so a killed backup or restore left a copy of the texts there."""
    remove_task_entries(directory)
    if database_files := list(directory.glob(f"{DATABASE}*")):
        for path in (directory / SECRETS, directory / FILE_NAME, *database_files):
            remove_path(path)

"""The last room on a disk is kept for annotations."""

from math import inf
from pathlib import Path
from shutil import disk_usage

_RESERVE_BYTES, _RESERVE_SHARE = 512 * 2**20, 0.1


def spare_bytes(folder: Path, share_of_reserve: float = 1) -> float:
    """What is free beyond the reserve. It is negative once that is being used."""
    total, _, free = disk_usage(folder)
    if not total:  # Some network file systems do not tell.
        return inf
    return free - share_of_reserve * min(_RESERVE_BYTES, _RESERVE_SHARE * total)


def disk_warning(folder: Path) -> str | None:
    """Needs no write, so it can be shown when no error can be stored. By now the cache has given up its room."""
    if spare_bytes(folder, share_of_reserve=0.5) > 0:
        return None
    return (
        "The data folder's disk is nearly full. Nightly jobs wait, and once it is full nothing is learned; make room."
    )

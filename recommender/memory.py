"""Tells glibc what to do with freed memory. Left alone, it sits on half a gigabyte after an encoder has loaded."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """By default each thread has a heap of its own, and none can use what another has freed."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def reuse_freed_memory() -> None:
    """For fine-tuning, where each step's gradients would otherwise be paged in afresh, for a quarter of its time."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)

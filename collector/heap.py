"""Tunes this process's memory management for batches."""

import ctypes
import gc
import platform

from spanreel.model.settings import MIB

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
_MALLOC = {
    # With glibc's eight heaps a core, memory that one thread has freed is of no use to the next.
    _ARENA_MAX: 2,
    # Else each request gets its buffers from the kernel, a page fault at a time, and hands them back.
    _MMAP_THRESHOLD: 16 * MIB,
    _TRIM_THRESHOLD: 64 * MIB,
    _TOP_PAD: 4 * MIB,
}


def tune_allocator() -> None:
    """Call it before any thread starts."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(setting, value)


def tune_collector() -> None:
    """Call it once the start is over. Batches make many objects and no cycles, so collecting finds little."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)

"""Tunes this process's memory management for batches."""

import ctypes
import gc
import os
import platform
import time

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


_TRIM_EVERY_SECONDS = 0.25
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_trimmed = 0.0


def tune_allocator() -> None:
    """Call it before any thread starts, and before Arrow is imported."""
    if _glibc:
        # Arrow's own allocator keeps memory for each of the server's many threads.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for setting, value in _MALLOC.items():
            _glibc.mallopt(setting, value)


def trim() -> None:
    """Returns the holes in the heap to the system. Overload leaves many."""
    global _trimmed
    if _glibc and time.monotonic() - _trimmed > _TRIM_EVERY_SECONDS:
        _trimmed = time.monotonic()
        _glibc.malloc_trim(0)


def tune_collector() -> None:
    """Call it once the start is over. Batches make many objects and no cycles, so collecting finds little."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)

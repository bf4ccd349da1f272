"""Tunes glibc's heap: it keeps freed memory for the next step, and returns what fragmentation has made useless."""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KEPT_BYTES = 1 << 30
GROWTH_BYTES = 48 << 20
_STATM = Path("/proc/self/statm")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's numbers for them
_LARGEST_ON_HEAP = 32 << 20  # the limit of glibc's own dynamic mmap threshold


@contextmanager
def freed_memory_kept(one_heap: bool = False) -> Iterator[None]:
    """Otherwise each step would fault it in again, page by page.

    It does nothing with another C library, or if the user's environment tunes glibc's malloc.
    With `one_heap`, new threads share one malloc arena and so reuse what others have freed. glibc cannot undo that.
    """
    tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if tuned or not KEPT_BYTES or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
    libc.mallopt(_TRIM_THRESHOLD, KEPT_BYTES)
    if one_heap:
        libc.mallopt(_ARENA_MAX, 1)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)
        libc.malloc_trim(0)


class HeapTrimmer:
    """Call it after each pass. Once the process has grown, it hands the free pages of the heap back.

    glibc cannot fit an aligned block into a hole of just its size. So passes with equal shapes, such as those over
    truncated documents, may each leave megabytes of holes behind.
    """

    def __init__(self) -> None:
        self._works = platform.libc_ver()[0] == "glibc" and _STATM.exists()
        self._needed = 0  # the size of the process after one pass from a trimmed heap, at its largest
        self._calls_since_trim = 0

    def __call__(self) -> None:
        if not self._works:
            return
        resident = int(_STATM.read_text().split()[1]) * mmap.PAGESIZE
        self._calls_since_trim += 1
        if self._calls_since_trim == 1:
            self._needed = max(self._needed, resident)
        elif resident > self._needed + GROWTH_BYTES:
            ctypes.CDLL(None).malloc_trim(0)
            self._calls_since_trim = 0

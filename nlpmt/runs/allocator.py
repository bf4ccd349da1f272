"""Makes glibc keep freed memory for the next step, which would otherwise fault it in again page by page."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

KEPT_BYTES = 1 << 30
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's numbers for them
_LARGEST_ON_HEAP = 32 << 20  # the limit of glibc's own dynamic mmap threshold


@contextmanager
def freed_memory_kept(one_heap: bool = False) -> Iterator[None]:
    """Does nothing with another C library, or if the user's environment tunes glibc's malloc.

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

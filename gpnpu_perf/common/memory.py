"""When a command's freed memory goes back to the system. Only glibc lets us say."""

import ctypes
import os
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_tuned: Any = None  # the C library, once it keeps what is freed


def reuse_memory() -> None:
    """A fresh page costs more than most passes over it, most of all in a virtual machine."""
    global _tuned
    # There a huge page is fresh to the host too, and all of it is paid for at once.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        # glibc would hand each of NumPy's temporary columns back to the system.
        library.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        library.mallopt(_M_ARENA_MAX, 1)  # or what one thread frees is of no use to another
        _tuned = library


def release_memory() -> None:
    """For after reading: DuckDB has an allocator of its own, and cannot reuse what that freed."""
    if _tuned:
        _tuned.malloc_trim(0)

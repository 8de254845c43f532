"""Keep the C library from handing a step's memory back to the system between steps."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_HEAP_BLOCK = 32 * 2**20  # glibc's limit, which its own threshold also climbs to


def keep_freed_memory() -> None:
    """Otherwise each step faults thousands of pages in again, and how many varies by process."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")
    )
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        library.mallopt(_M_TRIM_THRESHOLD, 2**30)

"""The C library's heap, which holds the tensors on a CPU."""

import ctypes
import mmap
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_LARGEST_HEAP_BLOCK = 32 * 2**20  # glibc maps a larger one afresh each time


def keep_freed_memory() -> None:
    """Stop the heap from shrinking. Otherwise each step pays for thousands of page faults, unevenly."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")
    )
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        _library().mallopt(_M_MMAP_MAX, 0)  # or large blocks would bypass the heap
        _library().mallopt(_M_TRIM_THRESHOLD, 2**30)


def prefer_huge_pages(address: int, size: int) -> None:
    """For a block that is about to be filled. In small pages, the faults can take longer than the filling."""
    if size >= _LARGEST_HEAP_BLOCK and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        _library().madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


def heap_bytes_in_use() -> int | None:
    """Unlike the resident size, this falls when a tensor is freed. None without glibc 2.33."""
    read = getattr(_library(), "mallinfo2", None)
    if read is None:
        return None
    read.restype = _MallocFigures
    figures = read()
    return int(figures.uordblks + figures.hblkhd)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class _MallocFigures(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]

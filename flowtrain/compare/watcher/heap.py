"""Take the luck out of the C heap, which holds the tensors on a CPU.

Two processes of one script can differ by tens of percent for as long as they live: by how often the heap
shrinks and grows, and by where in the caches their tensors happen to lie.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import random
import resource

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MADV_COLLAPSE = -1, -3, 25  # from malloc.h and mman.h
_LARGEST_BLOCK_BYTES = 2**25  # glibc itself raises its threshold up to this. Larger tensors still fault
_BLOCK_BYTES, _LEAST_SPARE_BYTES, _MOST_SPARE_BYTES = 2**24, 2**26, 2**30
_OBSTACLES = 16


class Heap:
    def __init__(self) -> None:
        self._library = library = ctypes.CDLL(None)
        library.malloc.restype, library.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        library.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        self._chance = random.Random(os.urandom(8))
        self._obstacles: list[int] = []
        self._reserved_bytes = 0

    def stop_shrinking(self) -> None:
        """Leaves a heap alone that the user has tuned. What the script itself sets comes later, and wins."""
        is_tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
        if not is_tuned and "glibc.malloc" not in os.environ.get("GLIBC_TUNABLES", ""):
            self._library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_BYTES)
            self._library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    def reserve(self) -> None:
        """Grows the heap now, in large pages. It would otherwise grow in leaps, for hundreds of steps."""
        before = self.peak_bytes()
        spare = min(_MOST_SPARE_BYTES, max(_LEAST_SPARE_BYTES, before // 2))
        blocks = [self._library.malloc(_BLOCK_BYTES) for _ in range(spare // _BLOCK_BYTES)]
        with open("/proc/self/maps", errors="replace") as maps:
            ranges = [line.split()[0].split("-") for line in maps if line.endswith("[heap]\n")]
        for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges):
            for advice in (mmap.MADV_HUGEPAGE, _MADV_COLLAPSE):  # a kernel may refuse either
                self._library.madvise(start, end - start, advice)
        for block in filter(None, blocks):
            ctypes.memset(block, 0, _BLOCK_BYTES)
        for block in blocks:
            self._library.free(block)
        self._reserved_bytes += self.peak_bytes() - before

    def shuffle(self) -> None:
        """Moves the next steps' tensors elsewhere, so that a good or bad layout lasts for one turn only."""
        for block in self._obstacles:
            self._library.free(block)
        sizes = (int(2 ** self._chance.uniform(12, 22)) for _ in range(_OBSTACLES))
        self._obstacles = [self._library.malloc(size) for size in sizes]

    def peak_bytes(self) -> int:
        """The peak memory of the whole process, without the reserve."""
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - self._reserved_bytes

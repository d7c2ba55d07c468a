"""Tunes glibc's allocator, to spare a search the page faults that take a fifth of a small model's step.

`mallopt` can't be undone: its settings can't be read, and any call ends glibc's own adjustment of its thresholds. So
only dxonnx's own processes are tuned, which are the command line and the workers, and never a library user's.
"""

import ctypes
import mmap
import os
import platform
from functools import cache

_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
"""The numbers of two of `mallopt`'s settings."""
_BYTES_KEPT = 512 * 2**20
_BYTES_IN_HUGE_PAGES = 256 * 2**20
"""About what a step of small models needs. Only the part that is used takes memory."""

_process_is_ours = False


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def claim_process() -> None:
    """Declares that this process runs nothing but dxonnx, so that a search may tune its allocator."""
    global _process_is_ours
    _process_is_ours = True


def keep_freed_memory() -> None:
    """Has glibc reuse the memory of large tensors, which it would map afresh at each step, in a claimed process."""
    if _process_is_ours:
        _tune(os.getpid())


@cache
def _tune(pid: int) -> None:
    """Tunes the allocator once in each process, and has the heap go on in huge pages.

    A forked worker needs that again, or it would copy its parent's free pages, one fault each.
    """
    if library := _glibc():
        library.mallopt(_MMAP_MAX, 0)
        library.mallopt(_TRIM_THRESHOLD, _BYTES_KEPT)
        library.malloc_trim(0)
        library.malloc.restype = ctypes.c_void_p
        if start := library.malloc(_BYTES_IN_HUGE_PAGES):
            first_page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
            library.madvise(first_page, ctypes.c_size_t(_BYTES_IN_HUGE_PAGES), mmap.MADV_HUGEPAGE)
            library.free(ctypes.c_void_p(start))

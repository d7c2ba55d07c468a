"""Spares a search the page faults that take a fifth of a small model's step."""

import ctypes
import mmap
import platform
from functools import cache

_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
"""The numbers of two of `mallopt`'s settings."""
_BYTES_KEPT = 512 * 2**20
_BYTES_IN_HUGE_PAGES = 256 * 2**20
"""About what a step of small models needs. Only the part that is used takes memory."""


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_freed_memory() -> None:
    """By default glibc maps each large tensor afresh, and hands it back to the system after the step."""
    if library := _glibc():
        library.mallopt(_MMAP_MAX, 0)
        library.mallopt(_TRIM_THRESHOLD, _BYTES_KEPT)
        start_fresh_heap()


def start_fresh_heap() -> None:
    """Has the heap go on in huge pages. A forked worker would else copy its parent's free pages, one fault each."""
    if library := _glibc():
        library.malloc_trim(0)
        library.malloc.restype = ctypes.c_void_p
        if start := library.malloc(_BYTES_IN_HUGE_PAGES):
            first_page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
            library.madvise(first_page, ctypes.c_size_t(_BYTES_IN_HUGE_PAGES), mmap.MADV_HUGEPAGE)
            library.free(ctypes.c_void_p(start))

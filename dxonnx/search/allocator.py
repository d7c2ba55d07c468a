"""Keeps the C library from handing a step's memory back to the system, only to ask for it again."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
"""The numbers of two of `mallopt`'s settings."""
_BYTES_KEPT = 512 * 2**20


@cache
def keep_freed_memory() -> None:
    """By default glibc maps each large tensor afresh, and its page faults take a fifth of a small model's step."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_MAX, 0)
        library.mallopt(_TRIM_THRESHOLD, _BYTES_KEPT)

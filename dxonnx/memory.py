"""Freeing memory, and running out of it: a smaller batch where that helps, and else a clear error."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dxonnx.errors import DxonnxError

_SIGNS = (
    *("out of memory", "can't allocate memory", "cannot allocate memory", "failed to allocate", "bad_alloc"),
    # The statuses of cuBLAS, cuFFT and cuDNN, cuBLAS's own words for its status, and onnxruntime's arena at its limit.
    *("_alloc_failed", "_allocation_failed", "resource allocation failed", "is smaller than requested bytes"),
)
_FROZEN_BY_PYTHON = 2000
"""Python 3.12 counts a few hundred objects of its own as frozen. A call of `gc.freeze` takes thousands."""


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether `error` means that memory ran out. For torch and onnxruntime, only its text shows that."""
    if isinstance(error, DxonnxError):
        return False
    named = "OutOfMemory" in type(error).__name__
    return isinstance(error, MemoryError) or named or any(sign in str(error).lower() for sign in _SIGNS)


@contextmanager
def memory_errors_as(kind: type[DxonnxError], doing: str, remedy: str) -> Iterator[None]:
    """Turns running out of memory within the block into a `kind` of error that says what dxonnx was `doing`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise kind(f"Memory ran out while {doing}.", remedy) from error


def return_freed_memory() -> None:
    """Hands freed memory back to the system. glibc keeps what lies between blocks that are still in use."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def in_batches(count: int, size: int, work: Callable[[slice], None]) -> None:
    """Calls `work` on `count` rows, `size` at a time. A batch that doesn't fit is halved, and done again."""
    start = 0
    while start < count:
        rows = slice(start, min(start + size, count))
        try:
            work(rows)
        except Exception as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            size = max((rows.stop - start) // 2, 1)
        else:
            start = rows.stop


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """Keeps the garbage collector off all that was made before the block.

    One pass over torch's million objects stalls the process, and the workers that wait for it, for a quarter second.
    """
    frozen_before = gc.get_freeze_count() > _FROZEN_BY_PYTHON
    gc.freeze()
    try:
        yield
    finally:
        if not frozen_before:
            gc.unfreeze()

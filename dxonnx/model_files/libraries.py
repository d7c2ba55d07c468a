"""Libraries of custom operators. One runs code as it is loaded, so only the caller grants it, and never a file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from dxonnx.errors import ModelError
from dxonnx.lfs import refuse_pointer

Libraries = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_granted: ContextVar[tuple[str, ...]] = ContextVar("op_libraries", default=())


@contextmanager
def granting(libraries: Libraries) -> Iterator[None]:
    """Grants these libraries to the model files that are opened within it, through their `RuntimeOptions`."""
    listed = [libraries] if isinstance(libraries, str | os.PathLike) else list(libraries or ())
    for path in listed:
        if not os.path.isfile(path):
            raise ModelError(f"The operator library {path} is not a file.", "Check the path after --op-library.")
        refuse_pointer(path, ModelError)
    # The system's loader would look for a bare name in its own folders.
    token = _granted.set(tuple(dict.fromkeys([*granted(), *map(os.path.abspath, listed)])))
    try:
        yield
    finally:
        _granted.reset(token)


def granted() -> tuple[str, ...]:
    """Gives the absolute paths of the libraries that the caller has granted."""
    return _granted.get()

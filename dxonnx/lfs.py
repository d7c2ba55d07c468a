"""A clone without Git LFS has a short text, the pointer, in the place of each large file."""

import os
from contextlib import suppress

from dxonnx.errors import DxonnxError

POINTER_START = b"version https://git-lfs"


def refuse_pointer(path: str | os.PathLike[str], error: type[DxonnxError]) -> None:
    """Raises `error` if the file is a Git LFS pointer.

    Any other fault of the file is left to its reader. A pipe is not opened, since that would use it up.
    """
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                refuse_pointer_data(file.read(len(POINTER_START)), path, error)


def refuse_pointer_data(data: bytes, name: object, error: type[DxonnxError]) -> None:
    """Raises `error` if `data`, from the file `name`, is a Git LFS pointer."""
    if data.startswith(POINTER_START):
        raise error(f"{name} is a Git LFS pointer, not the file itself.", "Fetch it with `git lfs pull`.")

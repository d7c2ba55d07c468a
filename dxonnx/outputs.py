"""Files and folders that a command writes outside a run folder. None replaces another unasked."""

import os
from collections.abc import Iterable
from pathlib import Path

from dxonnx.errors import ConfigError
from dxonnx.text import reason


def check_new(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """`inputs` are what the command reads, which not even `overwrite` may replace."""
    written = [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)]
    # A model's path may be followed by `@` and its settings.
    for each in (text if os.path.exists(text) else text.rpartition("@")[0] for text in written):
        if os.path.exists(each) and path.exists() and path.samefile(each):
            raise ConfigError(f"{path} is an input of this command.", "Choose another place to write to.")
    if not overwrite and (any(path.iterdir()) if path.is_dir() else os.path.lexists(path)):
        raise ConfigError(f"{path} already exists.", "Pass --overwrite to replace it, or choose another place.")


def write_new(path: Path, data: bytes, overwrite: bool) -> None:
    """Looks again, since another command may have written there while this one worked."""
    check_new(path, overwrite)
    write_file(path, data)


def write_file(path: Path, data: bytes) -> None:
    """The file is whole or as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {reason(error)}.", "Choose another place.") from error

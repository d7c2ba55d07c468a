"""Finds and loads the models that aren't ONNX. Only the caller may let one run code, and never a file."""

import contextlib
import functools
import hashlib
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dxonnx.converters.frameworks.job import Job, blamed_on
from dxonnx.converters.frameworks.originals import Original, is_pretrained_folder, load_original
from dxonnx.converters.frameworks.sources import is_framework_file, named_object
from dxonnx.errors import ModelError
from dxonnx.model_files import ort_format
from dxonnx.model_files.options import is_code

_ONNX_START = b"\x08"
"""How an ONNX file starts, whatever its name."""
_START_BYTES = 32

_code_allowed: ContextVar[bool] = ContextVar("allow_code", default=False)


@contextlib.contextmanager
def allowing_code(allowed: bool) -> Iterator[None]:
    """Lets the originals that are opened within it run code as they are loaded, if `allowed`."""
    token = _code_allowed.set(allowed or _code_allowed.get())
    try:
        yield
    finally:
        _code_allowed.reset(token)


def names_an_original(path: Path) -> bool:
    """Tells whether a path is a framework's own file or folder, or Python code, and so not ONNX."""
    if not is_framework_file(path):
        return is_code(path) or is_pretrained_folder(path)
    if path.is_dir():
        return True
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(_START_BYTES)
        return bool(start) and not start.startswith(_ONNX_START) and not ort_format.is_ort(start)
    return False


def location(path: Path) -> Path:
    """Gives what names the same original from any folder. `module:name` is no path, and stays as it is."""
    is_module = is_code(path) and not _code_file(path)
    return path if is_module else Path(os.path.abspath(path))


def _code_file(path: Path) -> Path | None:
    where = str(path).rpartition(":")[0]
    return Path(where) if is_code(path) and where.endswith(".py") else None


def load(source: object, name: str) -> Original:
    """Loads an original in its own framework, from a path or from a live model."""
    job = Job(name, allow_code=_code_allowed.get())
    if isinstance(source, Path) and is_code(source):
        if (code := _code_file(source)) and not code.is_file():
            raise ModelError(f"{code} is not a file.", "Check the model's path.")
        job.need_trust(source, "a Python module")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Frameworks and users' factories print, and stdout is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        original = load_original(source, job)
    if isinstance(source, Path):
        original.reload = functools.partial(load_original, location(source), job)
    return original


def load_function(source: str) -> Callable[..., Any]:
    """Imports the user's function that `file.py:name` or `module:name` names, if code is allowed."""
    Job(source, allow_code=_code_allowed.get()).need_trust(source, "a Python module")
    remedy = "Write file.py:function, with the file's path from the config's folder."
    with blamed_on(f"{source} can't be loaded", remedy), contextlib.redirect_stdout(sys.stderr):
        function: Callable[..., Any] = named_object(source)
    if not callable(function):
        raise ModelError(f"{source} is no function.", remedy)
    return function


def digest(source: object, original: Original) -> str:
    """Gives the SHA-256 of an original's files and, for code or a live model, of its weights.

    A live model that shows no weights gets a random one.
    """
    if not isinstance(source, Path):
        return hashlib.sha256(original.contents() or secrets.token_bytes()).hexdigest()
    hashed = hashlib.sha256()
    if is_code(source):
        hashed.update(source.name.encode() + (original.contents() or b""))
        files = list(filter(None, [_code_file(source)]))
    else:
        files = sorted(each for each in source.rglob("*") if each.is_file()) if source.is_dir() else [source]
    for file in files:
        hashed.update(file.read_bytes())
    return hashed.hexdigest()

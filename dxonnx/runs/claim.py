"""Takes a folder for one run, without harming anything that is in it."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.runs.shelf import FINDINGS, INFO, REPORT, SUMMARY, FolderShelf, MemoryShelf, Shelf
from dxonnx.text import reason

_FOLDERS = ("findings", "seeds", "state")
_FILES = (INFO, FINDINGS, REPORT, SUMMARY)
_LOCK = "state/lock"


def is_run(folder: Path) -> bool:
    """Also true of a run that died before it wrote `run.json`."""
    return (folder / _LOCK).exists() or ((folder / INFO).exists() and (folder / "state").is_dir())


def check_free(folder: Path, overwrite: bool, resume: bool, inputs: Iterable[object] = ()) -> None:
    """Refuses a folder that a run would harm. `inputs` are the paths that the run reads."""
    if overwrite and resume:
        raise RunError("--overwrite and --resume contradict each other.", "Pass one of them.")
    if folder.exists() and not folder.is_dir():
        raise RunError(f"{folder} is a file, not a folder.", "Choose another --out.")
    for path in (Path(each).resolve() for each in inputs if isinstance(each, str | os.PathLike)):
        if path.is_dir() and folder.resolve().is_relative_to(path):
            problem = f"{folder} lies in {path}, so its findings would be read as seeds."
            raise RunError(problem, "Choose an --out outside that folder.")
        if any(path.is_relative_to(folder.resolve() / name) for name in _FOLDERS):
            raise RunError(f"{path} is an input of this run, and lies in {folder}.", "Choose another --out.")
    if not folder.is_dir() or not any(folder.iterdir()):
        return
    if is_run(folder):
        if not (overwrite or resume):
            remedy = "Pass --resume to go on with it, --overwrite to replace it, or another --out."
            raise RunError(f"{folder} already holds a run.", remedy)
        return
    taken = [name for name in (*_FOLDERS, *_FILES) if os.path.lexists(folder / name)]
    unborn = set(taken) <= set(_FOLDERS) and not any(path for name in taken for path in (folder / name).glob("*"))
    if unborn and len(taken) == len(list(folder.iterdir())):
        return
    if taken and not unborn:
        raise RunError(f"{folder} holds no run, but has a {taken[0]!r} of its own.", "Choose another --out.")
    if not overwrite:
        remedy = "Choose another --out, or pass --overwrite to write beside what is there."
        raise RunError(f"{folder} is not empty, and holds no run.", remedy)


@contextmanager
def claim(folder: Path | None, keep: bool = False) -> Iterator[Shelf]:
    """Holds the folder against other runs. An earlier run in it is removed, unless `keep`."""
    if folder is None:
        yield MemoryShelf()
        return
    try:
        (folder / "state").mkdir(parents=True, exist_ok=True)
        if any((folder / name).is_symlink() for name in (*_FOLDERS, _LOCK)):
            raise RunError(f"{folder} holds links in place of a run's own folders.", "Choose another --out.")
        lock = (folder / _LOCK).open("ab")
    except OSError as error:
        raise RunError(f"{folder} can't be written: {reason(error)}.", "Choose another --out.") from error
    with lock:
        _lock(lock.fileno(), folder)
        if not (keep and (folder / INFO).exists()):
            _clear(folder)
        yield FolderShelf(folder)


def _lock(handle: int, folder: Path) -> None:
    """The system lets go of it when the process ends, however it ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        raise RunError(f"Another run is writing {folder}.", "Wait for it, or choose another --out.") from error


def _clear(folder: Path) -> None:
    try:
        for path in (*(folder / name for name in _FILES), *(folder / "state").iterdir()):
            if path != folder / _LOCK:
                path.unlink(missing_ok=True)
        for name in ("findings", "seeds"):
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir()
    except OSError as error:
        raise RunError(f"{folder} can't be written: {reason(error)}.", "Choose another --out.") from error

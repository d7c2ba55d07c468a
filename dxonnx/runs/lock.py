"""Takes a folder for one run, without harming anything that is in it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dxonnx.errors import RunError
from dxonnx.runs.storage import FINDINGS, INFO, REPORT, SUMMARY, FolderStorage, MemoryStorage, RunStorage
from dxonnx.text import reason

_FOLDERS = ("findings", "seeds", "state")
_FILES = (INFO, FINDINGS, REPORT, SUMMARY)
_LOCK = "state/lock"


class FolderTaken(RunError):
    """Another run has the folder, or has had it."""


def is_run(folder: Path) -> bool:
    """Also true of a run that died before it wrote `run.json`."""
    return (folder / _LOCK).exists() or ((folder / INFO).exists() and (folder / "state").is_dir())


def _check_free(folder: Path, overwrite: bool, resume: bool, inputs: Iterable[object] = ()) -> None:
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
def lock_folder(
    folder: Path | None, overwrite: bool = False, resume: bool = False, inputs: Iterable[object] = ()
) -> Iterator[RunStorage]:
    """Holds the folder against other runs, and leaves what is in it until `start_anew`.

    The system lets go of the lock when the process ends, however it ends.
    """
    if folder is None:
        yield MemoryStorage()
        return
    _check_free(folder, overwrite, resume, inputs)
    made = [path for path in (folder / "state", folder, *folder.parents) if not path.exists()]
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        if any((folder / name).is_symlink() for name in (*_FOLDERS, _LOCK)):
            raise RunError(f"{folder} holds links in place of a run's own folders.", "Choose another --out.")
        (folder / "state").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise FolderTaken(f"Another run is writing {folder}.", "Wait for it, or choose another --out.") from error
    except OSError as error:
        raise RunError(f"{folder} can't be written: {reason(error)}.", "Choose another --out.") from error
    try:
        if not (overwrite or resume) and any(os.path.lexists(folder / name) for name in _FILES):
            remedy = "Pass --resume to go on with it, --overwrite to replace it, or another --out."
            raise FolderTaken(f"{folder} already holds a run.", remedy)
        yield FolderStorage(folder)
    finally:
        _remove_if_unused(folder, made)
        lock.release()


def _remove_if_unused(folder: Path, made: Iterable[Path]) -> None:
    """A run that is refused before it starts leaves nothing behind."""
    with suppress(OSError):
        if os.listdir(folder / "state") == ["lock"] and not (folder / "findings").exists():
            (folder / _LOCK).unlink()
            for path in made:
                path.rmdir()


def start_anew(storage: RunStorage) -> None:
    """Removes the earlier run from a folder that is held."""
    if storage.folder is not None:
        _clear(storage.folder)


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

"""Which files of a folder are a run's, so that a run can claim it without harming anything else in it."""

import re
from collections.abc import Sequence
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.outputs import Claim, FolderLayout, remove_files
from dxonnx.runs.storage import (
    FINDINGS,
    INFO,
    REPORT,
    STATE_FILES,
    SUMMARY,
    UNLOGGED,
    FolderStorage,
    MemoryStorage,
    RunStorage,
    input_files,
)
from dxonnx.text import reason

_FOLDERS = ("findings", "seeds", "state")
_FILE_IN_A_LINE = re.compile(rb'"(?:seed_)?file": ?"([^"]+)"')
"""A pattern, and not the records, so that a damaged run can be replaced too."""


class RunLayout(FolderLayout):
    """The files that a run writes in its folder."""

    names = (*_FOLDERS, INFO, FINDINGS, REPORT, SUMMARY)
    remedy = "Pass --resume to go on with it, --overwrite to replace it, or another --out."

    def earlier_files(self, folder: Path) -> list[Path]:
        """Lists the earlier run's files in order of removal: the verdict first, and the state that marks it last."""
        if not is_run(folder):
            return []
        storage = FolderStorage(folder)
        logged = _FILE_IN_A_LINE.findall(storage.read(FINDINGS)) if storage.has(FINDINGS) else []
        unlogged = storage.read(UNLOGGED).splitlines() if storage.has(UNLOGGED) else []
        names = [INFO, REPORT, SUMMARY, *input_files([*logged, *unlogged]), FINDINGS]
        return [*(folder / name for name in names), *_state_files(folder)]

    def check_place(self, folder: Path, inputs: Sequence[Path]) -> None:
        """Refuses a folder that holds links in place of a run's folders, or that overlaps the run's `inputs`."""
        if any((folder / name).is_symlink() for name in _FOLDERS):
            raise RunError(f"{folder} holds links in place of a run's own folders.", "Choose another --out.")
        for path in (each.resolve() for each in inputs):
            if path.is_dir() and folder.resolve().is_relative_to(path):
                problem = f"{folder} lies in {path}, so its findings would be read as seeds."
                raise RunError(problem, "Choose an --out outside that folder.")
            if any(path.is_relative_to(folder.resolve() / name) for name in _FOLDERS):
                raise RunError(f"{path} is an input of this run, and lies in {folder}.", "Choose another --out.")


def is_run(folder: Path) -> bool:
    """Tells whether `folder` holds a run, also one that died before it wrote `run.json`."""
    return bool(_state_files(folder)) or ((folder / INFO).exists() and (folder / "state").is_dir())


def _state_files(folder: Path) -> list[Path]:
    return [path for name in STATE_FILES for draft in ("", ".draft") for path in folder.glob(name + draft)]


def storage_in(claim: Claim) -> RunStorage:
    """Gives the claimed folder as a run's storage, or memory where there is no folder."""
    return MemoryStorage() if claim.folder is None else FolderStorage(claim.folder)


def start_anew(storage: RunStorage) -> None:
    """Removes the earlier run from a claimed folder, and makes the new one's folders."""
    if storage.folder is None:
        return
    remove_files(RunLayout().earlier_files(storage.folder))
    try:
        for name in _FOLDERS:
            (storage.folder / name).mkdir(exist_ok=True)
    except OSError as error:
        raise RunError(f"{storage.folder} can't be written: {reason(error)}.", "Choose another --out.") from error

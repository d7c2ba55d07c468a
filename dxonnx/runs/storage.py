"""Where a run's files lie: in a folder, which no name can lead out of, or in memory."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.lfs import refuse_pointer_data
from dxonnx.text import reason

INFO = "run.json"
FINDINGS = "findings.jsonl"
REPORT = "report.html"
SUMMARY = "summary.md"
SEEDS = "state/seeds.jsonl"
MISSES = "state/misses.jsonl"
FORM = "state/form.json"
DRIFT = "state/drift.json"
ROUNDS = "state/rounds.jsonl"
COVERAGE = "state/coverage.npz"
SEED_COVERAGE = "state/seed-coverage.npz"
MULTI_TARGET = "state/sweeps.jsonl"
ATTEMPTS = "state/attempts.jsonl"
PROOFS = "state/proofs.jsonl"
UNLOGGED = "state/unlogged.txt"
"""Files of findings and seeds that the log may not name yet, or any more. After a crash, they are still the run's."""
STATE_FILES = (
    *(UNLOGGED, SEEDS, MISSES, DRIFT, ROUNDS, COVERAGE, SEED_COVERAGE, MULTI_TARGET, ATTEMPTS, PROOFS, FORM),
    *("state/neighbours.zip", "state/tokenizer-*.json", "state/rows.npz", "state/lock", "state/constraints.json"),
)
"""Patterns for all that any release writes in `state/`. `--overwrite` removes these, and leaves any other file."""
_INPUT_FILE = re.compile(rb"(findings|seeds)/\w[\w.-]*")


def input_files(names: Iterable[bytes]) -> list[str]:
    """Keeps the names that a finding's or a seed's file can have. A log may be damaged, or a stranger's."""
    return list(dict.fromkeys(name.decode() for name in names if _INPUT_FILE.fullmatch(name)))


def damaged(file: str, cause: str) -> RunError:
    """Gives the error for a file of a run that can't be made sense of."""
    return RunError(f"{file} is damaged: {cause}.", "Get a whole copy of the run.")


class RunStorage(ABC):
    """Holds a run's files by name. Names are relative, with forward slashes."""

    folder: Path | None = None

    @abstractmethod
    def has(self, name: str) -> bool:
        """Tells whether there is a file of that name."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Reads a whole file."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Writes a file that nothing refers to yet, so that a crash may leave half of it."""

    def replace(self, name: str, data: bytes) -> None:
        """Writes a file so that the old one or the new one is left, whenever the process dies."""
        self.write(name, data)

    @abstractmethod
    def append(self, name: str, data: bytes) -> None:
        """Adds to the end of a file, which it makes if need be."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Removes a file, if it is there."""

    def describe(self, name: str) -> str:
        """Names a file for a message."""
        return str(self.folder / name) if self.folder else name


class MemoryStorage(RunStorage):
    """Keeps the files of a run that has no folder."""

    def __init__(self) -> None:
        self._files: dict[str, bytearray] = {}

    def has(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str) -> bytes:
        return bytes(self._files[name])

    def write(self, name: str, data: bytes) -> None:
        self._files[name] = bytearray(data)

    def append(self, name: str, data: bytes) -> None:
        self._files.setdefault(name, bytearray()).extend(data)

    def remove(self, name: str) -> None:
        self._files.pop(name, None)


class FolderStorage(RunStorage):
    """Keeps a run's files in a folder, and refuses any name or link that leads out of it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._root = os.path.realpath(folder)
        self._parents: dict[str, str] = {}

    def _path(self, name: str) -> str:
        """Gives a name's path, once its folder is known to lie within the run's. Its last part may be a link."""
        parent, _, own = name.rpartition("/")
        if parent not in self._parents and "\0" not in name and not name.startswith("/"):
            real = os.path.realpath(os.path.join(self._root, parent))
            if Path(real).is_relative_to(self._root):
                self._parents[parent] = real
        if parent not in self._parents or own in ("", ".", "..") or "\0" in own or "\\" in own:
            raise self._outside_error(name)
        return os.path.join(self._parents[parent], own)

    def _outside_error(self, name: str) -> RunError:
        problem = f"{self.folder} refers to {name!r}, which is not a plain file within it."
        return RunError(problem, "A run folder has to stand alone: get a whole copy of it.")

    def has(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def read(self, name: str) -> bytes:
        path = Path(self._path(name))
        try:
            if path.is_symlink() or (path.exists() and not path.is_file()):
                raise self._outside_error(name)
            data = path.read_bytes()
        except OSError as error:
            problem = f"{self.describe(name)} can't be read: {reason(error)}."
            raise RunError(problem, "Get a whole copy of the run folder.") from error
        refuse_pointer_data(data, self.describe(name), RunError)
        return data

    @contextmanager
    def _writing(self, name: str) -> Iterator[str]:
        """Yields a name's path, and turns a failure to write there into a `RunError`."""
        try:
            yield self._path(name)
        except OSError as error:
            problem = f"{self.describe(name)} can't be written: {reason(error)}."
            raise RunError(
                problem, "Make room or mend the permissions. A search then goes on with --resume."
            ) from error

    @staticmethod
    def _put(path: str, data: bytes, mode: int, sync: bool = False) -> None:
        """Writes all of `data` with the `os.open` flag `mode`, and never through a link."""
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        handle = os.open(path, flags | mode, 0o666)
        try:
            while data:
                data = data[os.write(handle, data) :]
            if sync:
                os.fsync(handle)
        finally:
            os.close(handle)

    def write(self, name: str, data: bytes) -> None:
        with self._writing(name) as path:
            self._put(path, data, os.O_TRUNC)

    def replace(self, name: str, data: bytes) -> None:
        with self._writing(name) as path:
            draft = Path(f"{path}.draft")
            draft.unlink(missing_ok=True)
            try:
                self._put(str(draft), data, os.O_EXCL, sync=True)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def append(self, name: str, data: bytes) -> None:
        with self._writing(name) as path:
            size = os.path.getsize(path) if os.path.exists(path) else 0
            try:
                self._put(path, data, os.O_APPEND)
            except OSError:
                # A full disk takes half a line.
                os.truncate(path, size)
                raise

    def remove(self, name: str) -> None:
        with self._writing(name) as path:
            Path(path).unlink(missing_ok=True)

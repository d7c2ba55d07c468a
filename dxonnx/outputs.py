"""The places that a command writes to: its folder, its files and its JUnit file. It claims them before any work."""

import errno
import itertools
import json
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from dxonnx.errors import ConfigError, DxonnxError, RunError
from dxonnx.junit import JUnitCase, is_own_junit, junit_xml
from dxonnx.text import reason

Location = str | os.PathLike[str]

_LOCK = ".dxonnx-lock"
"""The name of a folder's lock, and the ending of a file's."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRoomError(RunError):
    """A write failed on a full disk, a quota or a limit on a file's size."""


@dataclass(frozen=True)
class DefaultFolder:
    """Stands for an `--out` that wasn't given: `name`, numbered where it is taken."""

    name: str

    def __fspath__(self) -> str:
        return self.name

    def numbered(self) -> Iterator[Path]:
        """Yields `name`, `name-2`, `name-3` and so on."""
        yield Path(self.name)
        yield from (Path(f"{self.name}-{number}") for number in itertools.count(2))


class FolderLayout(ABC):
    """What one command keeps in its folder."""

    names: Sequence[str]
    """The entries that it writes."""
    remedy = "Pass --overwrite to replace it, or choose another --out."
    """What to do about an earlier result."""

    @abstractmethod
    def earlier_files(self, folder: Path) -> list[Path]:
        """Lists the files of this command's earlier result, in the order to remove them. None is a user's."""

    def check_place(self, folder: Path, inputs: Sequence[Path]) -> None:
        """Refuses a folder in which the command would harm what it reads."""
        for name in self.names:
            _refuse_input(folder / name, inputs)


@dataclass(frozen=True)
class ReportLayout(FolderLayout):
    """A JSON file, and the pages made from it. It is written first and removed last, so it vouches for them."""

    record: str
    key: str
    """A key of the JSON, which tells it from a user's file of the same name."""
    pages: Sequence[str]

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return [*self.pages, self.record]

    def earlier_files(self, folder: Path) -> list[Path]:
        try:
            is_own = self.key in json.loads((folder / self.record).read_bytes())
        except (OSError, ValueError, TypeError, RecursionError):
            return []
        return [folder / name for name in self.names] if is_own else []


class Claim:
    """Holds a command's places against other processes while its `with` block runs.

    On entry each place is known to be free and writable, and no earlier result is left in the JUnit file. An error
    that ends the block is written there. An earlier result in the folder stays until the command has its own, so
    bad input loses nothing, and it goes as soon as a write finds no room, so a full disk leaves no old pass.
    `inputs` are what the command reads, which not even `overwrite` may replace.
    """

    def __init__(
        self,
        out: Location | None = None,
        layout: FolderLayout | None = None,
        *,
        files: Iterable[Location | None] = (),
        junit: Location | None = None,
        overwrite: bool = False,
        resume: bool = False,
        inputs: Iterable[object] = (),
    ) -> None:
        self.folder: Path | None = None
        self.junit = None if junit is None else Path(junit)
        self._out = out
        self._layout = layout
        self._files = [Path(file) for file in files if file is not None]
        self._overwrite = overwrite
        self._resume = resume
        self._inputs = _existing_paths(inputs)
        self._held = ExitStack()
        self._taken: set[str] = set()

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self._held)
            try:
                self._take_all()
            except NoRoomError:
                self._clear_without_room()
                raise
            on_error.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self._held.__exit__(kind, error, at)

    def protect(self, inputs: Sequence[object]) -> None:
        """Refuses to go on if a claimed file is one of these inputs, which were not known at the claim."""
        for path in self._files:
            _refuse_input(path, _existing_paths(inputs))

    def write(self, path: Location, data: bytes) -> None:
        """Writes one of the claimed files."""
        self.remove_earlier()
        write_new(Path(path), data, self._overwrite)

    def publish(self, files: Mapping[str, str | bytes]) -> None:
        """Replaces the folder's earlier result with these files, by name. If one can't be written, none is left."""
        if self.folder is None:
            return
        self.remove_earlier()
        with ExitStack() as on_error:
            for name, data in files.items():
                write_new(self.folder / name, data.encode() if isinstance(data, str) else data, overwrite=False)
                on_error.callback((self.folder / name).unlink)
            on_error.pop_all()

    def remove_earlier(self) -> None:
        """Removes the files of the folder's earlier result, and no others."""
        if self.folder is not None and self._layout is not None:
            remove_files(self._layout.earlier_files(self.folder))

    def _take_all(self) -> None:
        # The JUnit file comes first, since it has to hold any error about the others.
        if self.junit is not None:
            self._take_junit(self.junit)
        if self._overwrite and self._resume:
            raise RunError("--overwrite and --resume contradict each other.", "Pass one of them.")
        if self._out is not None and self._layout is not None:
            self._take_folder(self._choose_folder(self._out), self._layout)
        for path in self._files:
            self._take_file(path)

    def _clear_without_room(self) -> None:
        """Removes the result that was to be replaced, which would otherwise be read as this command's."""
        if not self._overwrite or self._resume or self._out is None or self._layout is None:
            return
        folder = self._choose_folder(self._out)
        if self.folder is None:
            self._layout.check_place(folder, self._inputs)
            # Where not even a lock can be made, no other process holds one.
            with suppress(NoRoomError):
                self._lock(folder, folder / _LOCK)
        remove_files(self._layout.earlier_files(folder))

    def _take_junit(self, path: Path) -> None:
        if path.is_dir():
            raise ConfigError(f"{path} is a folder.", "Give --junit a file's name, such as junit.xml.")
        self._reserve(path)
        # A link, such as /dev/stdout, or a pipe is written through, and its folder may take no lock.
        is_plain = not path.is_symlink() and (path.is_file() or not path.exists())
        try:
            if is_plain:
                self._lock(path, path.with_name(f".{path.name}{_LOCK}"))
        except NoRoomError:
            _remove_junit(path)
            raise
        _remove_junit(path)
        self._held.enter_context(_reporting_errors(path))
        if is_plain:
            _try_writing(path, path.parent)

    def _choose_folder(self, out: Location) -> Path:
        """Gives the folder to write to. A default one is new or, to overwrite or resume, the last that exists."""
        if not isinstance(out, DefaultFolder):
            return Path(out)
        if self._overwrite or self._resume:
            return [Path(out), *itertools.takewhile(Path.exists, out.numbered())][-1]
        folders = out.numbered()
        while True:
            folder = next(folders)
            # Of several processes, only one succeeds in making a folder.
            with _explaining_write_errors(folder), suppress(FileExistsError):
                folder.mkdir()
                self._held.callback(remove_if_empty, folder)
                return folder

    def _take_folder(self, folder: Path, layout: FolderLayout) -> None:
        if os.path.lexists(folder) and not folder.is_dir():
            raise ConfigError(f"{folder} is a file, not a folder.", "Choose another --out.")
        layout.check_place(folder, self._inputs)
        for name in layout.names:
            self._reserve(folder / name)
        self._lock(folder, folder / _LOCK)
        self.folder = folder
        used = entries_in_use(folder)
        if layout.earlier_files(folder):
            if not (self._overwrite or self._resume):
                raise ConfigError(f"{folder} already exists, and holds an earlier result.", layout.remedy)
        elif foreign := [name for name in layout.names if name in used]:
            problem = f"{folder} holds no earlier result of this command, but has a {foreign[0]!r} of its own."
            raise ConfigError(problem, "Choose another --out.")
        elif used and not self._overwrite:
            remedy = "Choose another --out, or pass --overwrite to write beside what is there."
            raise ConfigError(f"{folder} already exists, and is not empty.", remedy)
        _try_writing(folder, folder)

    def _take_file(self, path: Path) -> None:
        if path.is_dir():
            raise ConfigError(f"{path} is a folder.", "Name the file to write.")
        _refuse_input(path, self._inputs)
        self._reserve(path)
        self._lock(path, path.with_name(f".{path.name}{_LOCK}"))
        refuse_existing(path, self._overwrite)
        _try_writing(path, path.parent)

    def _reserve(self, path: Path) -> None:
        if os.path.realpath(path) in self._taken:
            raise ConfigError(f"Two of the outputs would be written to {path}.", "Give each a file of its own.")
        self._taken.add(os.path.realpath(path))

    def _lock(self, place: Path, lock_file: Path) -> None:
        """Locks a place. The system lets go of the lock when the process ends, however it ends."""
        from filelock import FileLock, Timeout

        lock = FileLock(lock_file, blocking=False)
        with _explaining_write_errors(place):
            # A command that is refused leaves no new folder behind.
            for parent in reversed(list(itertools.takewhile(lambda each: not each.exists(), lock_file.parents))):
                parent.mkdir(exist_ok=True)
                self._held.callback(remove_if_empty, parent)
            try:
                lock.acquire()
            except Timeout as error:
                problem = f"Another run of dxonnx is writing {place}."
                raise RunError(problem, "Wait for it, or choose another place.") from error
        self._held.callback(lock.release)
        self._held.callback(_remove_lock_file, lock_file)


def write_new(path: Path, data: bytes, overwrite: bool) -> None:
    """Writes a file, so that it is whole or as it was. One that has appeared since the claim needs `overwrite`."""
    refuse_existing(path, overwrite)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with _explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_junit(path: Path, cases: Sequence[JUnitCase], seconds: float = 0.0) -> None:
    """Writes a claimed JUnit file in place, since it may be a link or a pipe. A part of one is removed."""
    try:
        with _explaining_write_errors(path):
            path.write_bytes(junit_xml(cases, seconds))
    except DxonnxError:
        _empty_or_remove(path)
        raise


def remove_files(paths: Iterable[Path]) -> None:
    """Removes those of the files that exist."""
    for path in paths:
        with _explaining_write_errors(path):
            path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    """Removes a folder, unless it holds anything."""
    with suppress(OSError):
        folder.rmdir()


def entries_in_use(folder: Path) -> list[str]:
    """Lists the names in a folder, but for locks and empty folders."""
    with _explaining_write_errors(folder):
        return [path.name for path in folder.iterdir() if _holds_anything(path)]


@contextmanager
def _explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"{path} can't be written: {reason(error)}."
        if error.errno in _NO_ROOM:
            raise NoRoomError(problem, "Make room, or choose another place.") from error
        raise ConfigError(problem, "Choose another place.") from error


def _try_writing(place: Path, folder: Path) -> None:
    """Writes a byte in the folder, since only a real write shows a full disk or a read-only mount."""
    with _explaining_write_errors(place), tempfile.TemporaryFile(dir=folder, buffering=0, suffix=_LOCK) as file:
        file.write(b"\n")


def _existing_paths(inputs: Iterable[object]) -> list[Path]:
    named = [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)]
    # A model's path may be followed by `@` and its settings.
    paths = (name if os.path.exists(name) else name.rpartition("@")[0] for name in named)
    return [Path(path) for path in paths if os.path.exists(path)]


def _refuse_input(path: Path, inputs: Sequence[Path]) -> None:
    if os.path.exists(path) and any(map(path.samefile, inputs)):
        raise ConfigError(f"{path} is an input of this command.", "Choose another place to write to.")


def refuse_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise ConfigError(f"{path} already exists.", "Pass --overwrite to replace it, or choose another place.")


def _holds_anything(path: Path) -> bool:
    """Tells whether a path is more than a lock, or a folder of locks."""
    if path.is_dir() and not path.is_symlink():
        return any(not each.name.endswith(_LOCK) for each in path.iterdir())
    return not path.name.endswith(_LOCK)


def _remove_lock_file(path: Path) -> None:
    # Windows refuses while the lock is held, and there filelock removes the file itself.
    with suppress(OSError):
        path.unlink()


def _remove_junit(path: Path) -> None:
    """Removes an earlier report now, in case the process is killed. Any other file is refused."""
    with _explaining_write_errors(path):
        if path.is_file() and not is_own_junit(path):
            raise ConfigError(f"{path} exists, and is no JUnit report of dxonnx's.", "Choose another --junit.")
    _empty_or_remove(path)


def _empty_or_remove(path: Path) -> None:
    with _explaining_write_errors(path):
        if path.is_symlink() and path.is_file():
            path.write_bytes(b"")
        elif path.is_file():
            path.unlink()


@contextmanager
def _reporting_errors(junit: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(DxonnxError):
            write_junit(junit, [JUnitCase("run", "dxonnx", str(error) or "It was interrupted.", "error")])
        raise

"""Lists and names the files of a folder of seeds."""

import os
from collections.abc import Sequence
from pathlib import Path

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "__pycache__"}


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def files_in(folder: Path) -> list[Path]:
    """Lists every file at any depth, sorted by path, without what file managers leave behind."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        # A link to a folder above would never end.
        folders[:] = [
            name for name in folders if not _is_litter(name) and not here.is_relative_to((here / name).resolve())
        ]
        found += map(Path(parent).joinpath, (name for name in names if not _is_litter(name)))
    return sorted(found, key=lambda path: path.parts)


def suffix_of(path: Path) -> str:
    """Gives a file's suffix in lower case, and without a `.gz` after it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def seed_name(path: Path, folder: Path) -> str:
    """Gives the path within the folder. Bytes that are not UTF-8 are spelled out, so that JSON can hold it."""
    return os.fsencode("/".join(path.parts[len(folder.parts) :])).decode(errors="backslashreplace")


def by_seed_name(paths: Sequence[str | os.PathLike[str]]) -> tuple[dict[str, Path], Path]:
    """Names some files by their paths within the folder that holds them all, and gives that too."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    folder = Path(os.path.commonpath([path.parent for path in whole]))
    return {seed_name(path, folder): path for path in whole}, folder


def folder_labels(names: Sequence[str]) -> list[str] | None:
    """Gives the name of the folder that holds each file, where the files are in subfolders."""
    labels = [name.split("/")[-2] if "/" in name else "" for name in names]
    return labels if any(labels) else None

"""Read Udacity's driving frames and steering angles, and split them by time."""

import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dxonnx.errors import SeedError
from dxonnx.sample_models.recipe import read_rows, reading

SIDE = 100
_SUFFIXES = {".jpg", ".jpeg", ".png"}
_ANGLES = "a CSV with frame_id and steering_angle, or interpolated.csv with filename and angle"


@dataclass(frozen=True)
class Drive:
    """Frames in time order. `frames` is (count, 100, 100, 3), RGB grey levels; `angles` is in radians."""

    names: list[str]
    frames: NDArray[np.uint8]
    angles: NDArray[np.float32]


def read_drive(frames: Path, steering: Path) -> Drive:
    """Reads the frames, from a folder or a zip file, that `steering` has an angle for."""
    with reading(steering, _ANGLES):
        angles = _read_angles(steering)
    with reading(frames, "a folder or zip file of frames, each named by its time"), ExitStack() as stack:
        files, opener = _listing(frames, stack)
        # A side camera's frame can share a name with the centre camera's.
        files = [file for file in files if PurePosixPath(file).parent.name not in ("left", "right")]
        by_name = {PurePosixPath(file).stem: file for file in files}
        names = sorted(by_name.keys() & angles.keys(), key=lambda name: (len(name), name))
        if not names:
            raise ValueError(f"none of its {len(files)} images is named in {steering}")
        pixels = np.stack([_read_frame(opener(by_name[name])) for name in names])
    return Drive(names, pixels, np.array([angles[name] for name in names], np.float32))


def _read_angles(path: Path) -> dict[str, float]:
    rows = read_rows(path)
    if "filename" in rows[0]:
        centre = [row for row in rows if row["frame_id"] == "center_camera"]
        return {PurePosixPath(row["filename"]).stem: float(row["angle"]) for row in centre}
    return {row["frame_id"]: float(row["steering_angle"]) for row in rows}


def _listing(source: Path, stack: ExitStack) -> tuple[list[str], Callable[[str], IO[Any]]]:
    """Lists the images of a folder or a zip file, with the function that opens one."""
    opener: Callable[[str], IO[Any]]
    if source.is_dir():
        files = [path.as_posix() for path in source.rglob("*")]
        opener = partial(open, mode="rb")
    else:
        archive = stack.enter_context(zipfile.ZipFile(source))
        files = archive.namelist()
        opener = archive.open
    return [file for file in files if PurePosixPath(file).suffix.lower() in _SUFFIXES], opener


def _read_frame(file: IO[bytes]) -> NDArray[np.uint8]:
    with file, Image.open(file) as image:
        return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def split_by_time(count: int, blocks: int = 25) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Gives the indexes of the training frames and of the held-out ones: the middle block of every five.

    Neighbouring frames are near copies, so a tenth of a block on each side of a held-out one is left unused.
    """
    if count < 2 * blocks:
        raise SeedError(f"{count} frames are too few to split by time.", f"Give at least {2 * blocks}.")
    block = np.arange(count) * blocks / count % 5
    return np.flatnonzero((block < 1.9) | (block >= 3.1)), np.flatnonzero((block >= 2) & (block < 3))

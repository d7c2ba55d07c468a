"""What a model says of itself, and the checks that every reader of a description shares."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from dxonnx import limits
from dxonnx.config.settings import to_multiple
from dxonnx.errors import ModelError
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import read_text

if TYPE_CHECKING:
    from dxonnx.graphs.graph import Graph

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Shaping:
    """How a picture is brought to size. The fields are the keys of the config's `input`."""

    resize: int | tuple[int, int] | None = None
    crop: tuple[int, int] | None = None
    interpolation: str = "bilinear"
    within: tuple[int, int] | None = None
    pad: str | None = None
    fill: int | tuple[int, ...] | None = None
    crop_rounding: str | None = None
    keep_ratio: bool | None = None
    multiple: int | None = None
    multiple_rounding: str | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        """`(height, width)` of the result, where that doesn't depend on the picture."""
        if self.crop or self.keep_ratio or not isinstance(self.resize, tuple):
            return self.crop
        height, width = (to_multiple(side, self.multiple or 1, self.multiple_rounding) for side in self.resize)
        return height, width


@dataclass(frozen=True)
class Scale:
    """How levels of 0 to 255 become what the model takes. The fields are the keys of the config's `models`."""

    divide: float
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: str | None = None


IMAGENET_SCALE = Scale(255.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class BoxLayout:
    """What a detector's maker says of its rows. Any further numbers of a box come after its scores."""

    rotated: bool = False
    """Whether a box is a centre and a size, with an angle in radians as its further number."""
    keypoints: int = 0
    keypoint_width: int = 3
    """3 for x, y and a confidence, and 2 without that."""
    is_set: bool = False
    """Whether each row is a query for one object, as in RT-DETR, so that none is suppressed."""

    @property
    def further(self) -> int:
        """Counts the numbers that a box has after its scores."""
        return self.rotated + self.keypoints * self.keypoint_width


@dataclass(frozen=True)
class Embedded:
    """What the ONNX file itself shows of where it came from."""

    metadata: Mapping[str, str]
    """With its keys in lower case."""
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    graph: "Graph"


@dataclass(frozen=True)
class Stated(Generic[_Value]):
    """One part of a description, with its source."""

    value: _Value
    origin: str
    """Where it was read, as a note names that."""


@dataclass(frozen=True)
class Description:
    """What a model says of itself. A part is None where nothing states it, or it doesn't fit the model."""

    shaping: Stated[Shaping] | None = None
    letterbox: Stated[bool] | None = None
    scale: Stated[Scale] | None = None
    channel_count: Stated[int] | None = None
    class_names: Stated[tuple[str, ...]] | None = None
    class_count: Stated[int] | None = None
    task: Stated[str] | None = None
    boxes: Stated[BoxLayout] | None = None
    faults: tuple[str, ...] = ()
    """A warning for each thing that was left unused, or may be misread."""


Parts = dict[str, Any]
"""What one reader found: plain values, by the names of `Description`'s fields."""


def json_object(path: Path) -> dict[str, Any]:
    """Reads a file that holds a JSON object. A damaged one raises `ValueError` or `ModelError`."""
    found = json.loads(read_text(path, ModelError, limits.DESCRIPTION_BYTES))
    if not isinstance(found, dict):
        raise ValueError("it holds no JSON object")
    return found


def json_key(path: Path | None, keys: str, most_bytes: int = limits.DESCRIPTION_BYTES) -> Any:
    """Reads a key of a JSON file, with dots between nested keys. Gives None where either is missing or damaged."""
    try:
        found = json.loads(read_text(path, ModelError, most_bytes)) if path and path.is_file() else {}
        for key in keys.split("."):
            found = found[key]
    except (ModelError, OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return found


def flag(given: Mapping[str, Any], key: str, default: bool) -> bool:
    """Reads a key that is true or false, and gives `default` where it is missing or null."""
    value = given.get(key)
    if not isinstance(value, bool | None):
        raise ValueError(f"`{key}` is neither true nor false")
    return default if value is None else value


def number(value: Any, key: str, positive: bool = True) -> float:
    """Checks that the value of `key` is a finite number, and gives it."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or (positive and value <= 0):
        raise ValueError(f"`{key}` is not a {'positive ' * positive}number")
    return float(value)


def numbers(value: Any, key: str, positive: bool = True) -> tuple[float, ...]:
    """Checks one number or a list of them, and gives them as a tuple."""
    listed = value if isinstance(value, list | tuple) and value else [value]
    return tuple(number(each, key, positive) for each in listed)


def whole(value: Any, key: str) -> int:
    """Checks that the value of `key` is a positive whole number, and gives it."""
    if not number(value, key).is_integer():
        raise ValueError(f"`{key}` is not a whole number")
    return int(value)


def sides(value: Any, key: str) -> tuple[int, int]:
    """Gives `(height, width)` from one side, a list of both or a mapping."""
    if isinstance(value, dict):
        value = [value.get("height"), value.get("width")]
    listed = value if isinstance(value, list | tuple) else [value]
    if len(listed) not in (1, 2):
        raise ValueError(f"`{key}` is not a height and a width")
    return whole(listed[0], key), whole(listed[-1], key)


def names_in_order(names: Any, key: str) -> tuple[str, ...]:
    """Gives class names by index, from a list or from a mapping of indexes to names in any order."""
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        if set(by_index) != set(map(str, range(len(names)))):
            raise ValueError(f"`{key}` doesn't number its classes from 0 without a gap")
        names = [by_index[str(index)] for index in range(len(names))]
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names)):
        raise ValueError(f"`{key}` is not a list of names")
    return tuple(map(str, names))

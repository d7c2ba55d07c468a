"""Reads ONNX's test inputs: a `.pb` file of one tensor, and the model zoo's `test_data_set_N/input_K.pb` folders."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.inputs.form import Array, InputRequirements
from dxonnx.lfs import refuse_pointer
from dxonnx.text import reason

_INPUT_FILE = re.compile(r"(?:(.*)/)?input_([0-9]{1,6})\.pb")


def read_tensor(path: Path) -> tuple[str, Array]:
    """Reads a `.pb` file, and gives its tensor's name, which may be empty, and its values."""
    refuse_pointer(path, SeedError)
    remedy = "Pass a serialised TensorProto, such as the model zoo's input_0.pb."
    try:
        if path.stat().st_size > limits.ARRAY_BYTES:
            raise ValueError(f"it is larger than the limit of {limits.ARRAY_BYTES // 2**30} GiB")
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if not tensor.data_type or tensor.external_data:
            raise ValueError("it holds no values of its own")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise SeedError(f"{path} can't be read as an ONNX tensor: {reason(error)}.", remedy) from error


def data_sets(files: Mapping[str, Path]) -> dict[str, dict[int, Path]]:
    """Finds the folders of test inputs, with 2 before 10, and in each its files by their numbers."""
    found: dict[str, dict[int, Path]] = defaultdict(dict)
    for name, path in files.items():
        if match := _INPUT_FILE.fullmatch(name):
            found[match[1] or path.parent.name][int(match[2])] = path
    return {name: found[name] for name in sorted(found, key=lambda name: (len(name), name))}


def read_data_set(paths: Mapping[int, Path], requirements: InputRequirements) -> dict[str, Array]:
    """Reads one folder's tensors under the models' names. One with another name, or none, goes by its number."""
    order = requirements.input_order or ("x",)
    arrays = {}
    for index, path in paths.items():
        name, array = read_tensor(path)
        if name not in order and index >= len(order):
            problem = f"{path} is for no input of {requirements.asked_by}, which takes {len(order)}."
            raise SeedError(problem, "Check that the test data is this model's.")
        arrays[name if name in order else order[index]] = array
    return arrays

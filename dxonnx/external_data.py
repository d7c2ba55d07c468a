"""Weights that lie outside the ONNX file. onnx's own reader refuses the links that a download cache is made of."""

import os
from pathlib import Path

import onnx
from onnx.external_data_helper import _get_all_tensors, uses_external_data


def with_external_data(tensor: onnx.TensorProto, model: Path | None) -> onnx.TensorProto:
    """Gives a copy of `tensor` with its values read from their file. Raises `OSError` or `ValueError`.

    As in onnxruntime, a link may lead into the model's folder, or into that of the file that the model links to.
    """
    entries = {entry.key: entry.value for entry in tensor.external_data}
    folders = [model.parent.resolve(), model.resolve().parent] if model else [Path.cwd().resolve()]
    location = entries.get("location", "")
    path = (folders[0] / location).resolve()
    if not any(map(path.is_relative_to, folders)) or not path.is_file():
        raise ValueError(f"{location!r} is no file in the model's folder")
    offset = int(entries.get("offset", 0))
    left = os.path.getsize(path) - offset
    length = int(entries.get("length", 0)) or left
    if not 0 <= length <= left:
        raise ValueError(f"{location!r} is cut off")
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(length)
    return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)


def load_whole(path: Path) -> onnx.ModelProto:
    """Reads a model with all its external weights in it."""
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in filter(uses_external_data, _get_all_tensors(proto)):
        tensor.CopyFrom(with_external_data(tensor, path))
    return proto

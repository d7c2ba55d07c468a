"""Weights that lie outside the ONNX file. onnx's own reader refuses the links that a download cache is made of.

A large model's weights stay in their files while its graph is read and edited. Such a tensor is *anchored*: its
location has been checked and made absolute, so that it can move between graphs. No file that a user gives may have one.
"""

import mmap
import os
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

LARGEST_PROTOBUF = 2**31 - 1
LARGE_BYTES = 2**30
"""From here on, the several copies that it takes to edit a model in memory would fill an ordinary machine."""
_SMALL_TENSOR_BYTES = 2**16
"""Smaller tensors are always read: shapes, scales and biases are, and shape inference needs their values."""


@dataclass(frozen=True)
class _Place:
    """Says where a tensor's bytes lie."""

    path: Path
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: onnx.TensorProto, model: Path | None) -> "_Place":
        """Finds a tensor of the model at this path. Raises `OSError` or `ValueError`.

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
        if offset < 0 or not 0 <= length <= left:
            raise ValueError(f"{location!r} is cut off")
        return cls(path, offset, length)

    @classmethod
    def of_anchored(cls, tensor: onnx.TensorProto) -> "_Place":
        path, offset, length = (entry.value for entry in tensor.external_data)
        return cls(Path(path), int(offset), int(length))

    def point(self, tensor: onnx.TensorProto, folder: Path | None = None) -> None:
        """Makes a tensor refer to this place: from `folder`, or else as an anchored one."""
        location = self.path.relative_to(folder) if folder else self.path
        del tensor.external_data[:]
        for key, value in (("location", location), ("offset", self.offset), ("length", self.length)):
            tensor.external_data.add(key=key, value=str(value))

    def read(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """Gives a copy of a tensor that holds these bytes."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            data = file.read(self.length)
        return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)

    def values(self, tensor: onnx.TensorProto, mapped: bool) -> NDArray[Any]:
        """Gives a tensor's values. Mapped ones are read as they are used, and no change to them reaches the file."""
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        # The types that NumPy lacks may be packed, several to a byte.
        is_plain = dtype.isbuiltin == 1 and dtype.kind in "fiub" and not self.offset % dtype.itemsize
        if not (mapped and is_plain and self.length >= _SMALL_TENSOR_BYTES):
            return numpy_helper.to_array(self.read(tensor))
        lead = self.offset % mmap.ALLOCATIONGRANULARITY
        with self.path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), lead + self.length, access=mmap.ACCESS_COPY, offset=self.offset - lead)
        return np.frombuffer(pages, dtype.newbyteorder("<"), offset=lead).reshape(tensor.dims)


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Gives every tensor that refers to a file, in the model's graphs and in its functions."""
    in_functions = (each for function in model.functions for node in function.node for each in _tensors_of_node(node))
    tensors = (*_tensors_of_graph(model.graph), *in_functions)
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _tensors_of_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _tensors_of_node(node)


def _tensors_of_node(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        elif attribute.HasField("g"):
            yield from _tensors_of_graph(attribute.g)
        yield from attribute.tensors


def location_of(tensor: onnx.TensorProto) -> str:
    """Gives the file that a tensor names. Of several, the last counts."""
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def is_anchored(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL and os.path.isabs(location_of(tensor))


def anchored_values(tensor: onnx.TensorProto) -> NDArray[Any]:
    """Maps the values of an anchored tensor."""
    return _Place.of_anchored(tensor).values(tensor, mapped=True)


def external_values(tensor: onnx.TensorProto, model: Path | None, mapped: bool) -> NDArray[Any]:
    """Gives the values of a tensor of the model at this path. Raises `OSError` or `ValueError`."""
    return _Place.of(tensor, model).values(tensor, mapped)


def has_large_weights(proto: onnx.ModelProto, model: Path | None) -> bool:
    """Tells whether the files that hold the weights of the model at this path are large."""
    paths = {(model.parent if model else Path()) / location_of(tensor) for tensor in external_tensors(proto)}
    return sum(path.stat().st_size for path in paths if os.path.isfile(path)) >= LARGE_BYTES


def resolve_weights(proto: onnx.ModelProto, model: Path, anchor: bool) -> onnx.ModelProto:
    """Reads the external weights of the model at this path into `proto` or, with `anchor`, only the small ones."""
    for tensor in external_tensors(proto):
        place = _Place.of(tensor, model)
        if anchor and place.length >= _SMALL_TENSOR_BYTES:
            place.point(tensor)
        else:
            tensor.CopyFrom(place.read(tensor))
    return proto


def with_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Reads a model's anchored weights into it. Raises `ValueError`, before any is read, where they can't fit."""
    places = [(tensor, _Place.of_anchored(tensor)) for tensor in filter(is_anchored, external_tensors(proto))]
    if sum(place.length for _, place in places) > LARGEST_PROTOBUF:
        raise ValueError("it is over the 2 GB that one ONNX file holds")
    for tensor, place in places:
        tensor.CopyFrom(place.read(tensor))
    return proto


@dataclass(frozen=True)
class LeftWeights:
    """Says where the weights lie that an edit in memory has left in their files."""

    folder: Path
    """The edit's locations start from here."""
    size: int


def serialized(proto: onnx.ModelProto) -> tuple[bytes, LeftWeights | None]:
    """Gives an edit's bytes. No runtime takes an absolute location, so those start from one folder above them all."""
    if not any(map(is_anchored, external_tensors(proto))):
        return proto.SerializeToString(), None
    proto = deepcopy(proto)
    places = [(tensor, _Place.of_anchored(tensor)) for tensor in external_tensors(proto)]
    folder = Path(os.path.commonpath([place.path.parent for _, place in places]))
    for tensor, place in places:
        place.point(tensor, folder)
    return proto.SerializeToString(), LeftWeights(folder, sum(place.length for _, place in places))

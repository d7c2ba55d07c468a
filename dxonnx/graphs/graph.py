"""An ONNX graph that can be looked through and written again: its nodes keep their protobuf."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from dxonnx.graphs.nodes import Node, downstream, sort_nodes


@dataclass(frozen=True, eq=False)
class FileNode(Node):
    proto: onnx.NodeProto = field(default_factory=onnx.NodeProto)

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> "FileNode":
        """What its subgraphs read follows its own inputs."""
        inner = [name for graph in _subgraphs(proto) for name in _read_in(graph)]
        return cls(proto.name, proto.op_type, proto.domain, (*proto.input, *inner), tuple(proto.output), proto=proto)

    @property
    def label(self) -> str:
        """Its name or, where the exporter gave it none, its first output's."""
        return self.name or self.outputs[0]

    def input(self, place: int) -> str:
        return self.proto.input[place] if place < len(self.proto.input) else ""


def _subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in proto.attribute if attribute.HasField("g"))


def _read_in(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from FileNode.of(node).reads
    yield from (value.name for value in graph.output)


def clone(proto: onnx.NodeProto) -> onnx.NodeProto:
    twin = onnx.NodeProto()
    twin.CopyFrom(proto)
    return twin


def set_input(proto: onnx.NodeProto, place: int, name: str) -> None:
    proto.input.extend([""] * (place + 1 - len(proto.input)))
    proto.input[place] = name


def rename_tensors(proto: onnx.NodeProto, rename: Callable[[str], str]) -> None:
    """In place, and within its subgraphs too."""
    proto.input[:] = [name and rename(name) for name in proto.input]
    proto.output[:] = [name and rename(name) for name in proto.output]
    for graph in _subgraphs(proto):
        for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            named.name = rename(named.name)
        for node in graph.node:
            rename_tensors(node, rename)


class FileGraph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = sort_nodes([FileNode.of(proto) for proto in model.graph.node])
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [value.name for value in model.graph.input if value.name not in self.weights]
        self.outputs = [value.name for value in model.graph.output]
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.data = downstream(self.nodes, self.inputs) - {""}
        """The tensors whose values depend on an input's. The rest are weights and shapes."""
        self.readers: dict[str, list[FileNode]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                self.readers[name].append(node)

    def computes_data(self, node: FileNode) -> bool:
        return not self.data.isdisjoint(node.outputs)

    def data_readers(self, name: str) -> list[FileNode]:
        """Without those that take only its shape."""
        return [node for node in self.readers[name] if self.computes_data(node)]

    def constant(self, name: str) -> NDArray[Any] | None:
        """The values of a tensor that the file holds."""
        node = self.producers.get(name)
        if node is None:
            return numpy_helper.to_array(self.weights[name]) if name in self.weights else None
        if node.op_type == "Constant" and node.proto.attribute[0].name == "value":
            return numpy_helper.to_array(node.proto.attribute[0].t)
        return self.constant(node.input(0)) if node.op_type == "Identity" else None

    def unused_suffix(self, word: str) -> str:
        """One that none of its tensors' names holds, even in a file that was repaired before."""
        names = [*self.weights, *self.producers, *self.inputs]
        suffix = f"_{word}"
        while any(suffix in name for name in names):
            suffix += "_"
        return suffix

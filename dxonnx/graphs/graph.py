"""The index of an ONNX graph: its nodes in running order, each tensor's producer and users, and its constants."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from dxonnx.errors import ModelError
from dxonnx.external_data import anchored_values, is_anchored

SHAPE_READERS = ("Shape", "Size")
"""The operators that read only their input's shape, and none of its values."""


@dataclass(frozen=True, eq=False)
class Node:
    """One call of an operator. An input or output that is left out is `""`, and so is the default domain."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Python values: texts are `str`, tensors are arrays and subgraphs are `Graph`s."""
    opset: int = 21
    """Only the converter to torch sets it."""
    proto: onnx.NodeProto = field(default_factory=onnx.NodeProto)
    """Empty for the converter's nodes, which must not keep the file's weights alive."""

    @classmethod
    def from_proto(cls, proto: onnx.NodeProto) -> Self:
        """Wraps a node of a file, without copying it."""
        domain = canonical_domain(proto.domain)
        inputs, outputs = tuple(proto.input[:]), tuple(proto.output[:])
        return cls(proto.name, proto.op_type, domain, inputs, outputs, _LazyAttributes(proto), proto=proto)

    @property
    def kind(self) -> str:
        """The operator with its domain, as the operator table has it: `Conv`, `com.microsoft.FusedConv`."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        """The node's name or, where the exporter gave it none, its first output's."""
        return self.name or self.outputs[0]

    def input(self, index: int) -> str:
        """Gives the name of an input, or `""` where the node leaves it out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    @property
    def subgraphs(self) -> dict[str, "Graph"]:
        """The branches or the body of a control-flow node, by attribute."""
        attributes = self.attributes
        if isinstance(attributes, _LazyAttributes):
            return attributes.subgraphs
        return {key: value for key, value in attributes.items() if isinstance(value, Graph)}

    @property
    def captured(self) -> tuple[str, ...]:
        """The tensors that its subgraphs take from outside."""
        return tuple(dict.fromkeys(name for graph in self.subgraphs.values() for name in graph.free_names()))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Every tensor that it needs: its inputs, and those that its subgraphs capture."""
        return tuple(filter(None, self.inputs + self.captured if self.subgraphs else self.inputs))


class _LazyAttributes(Mapping[str, Any]):
    """Decodes an attribute only when it is asked for, since a forest's hold millions of values."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self._protos = {attribute.name: attribute for attribute in proto.attribute[:]}
        self.subgraphs = {key: Graph.from_proto(each.g) for key, each in self._protos.items() if each.HasField("g")}

    def __getitem__(self, key: str) -> Any:
        return self.subgraphs.get(key) or _decoded(helper.get_attribute_value(self._protos[key]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)


def _decoded(value: Any) -> Any:
    match value:
        case bytes():
            return value.decode(errors="replace")
        case [bytes(), *_]:
            return [text.decode(errors="replace") for text in value]
        case onnx.TensorProto():
            return numpy_helper.to_array(value)
    return value


@dataclass(frozen=True, eq=False)
class Graph:
    """Sorted nodes between named inputs and outputs. Each table is built when it is first used.

    It doesn't follow edits of the protobuf that it was read from, so index an edited model again.
    """

    inputs: tuple[str, ...]
    """Without the initializers that old files list among their inputs."""
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    initializers: Mapping[str, onnx.TensorProto] = field(default_factory=dict)
    model: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    """What it was read from. Empty for a subgraph, and for the converter's graphs."""

    @classmethod
    def from_model(cls, model: onnx.ModelProto) -> Self:
        """Indexes a model's top-level graph, without copying it. Raises `ModelError` if its nodes form a cycle."""
        return replace(cls.from_proto(model.graph), model=model)

    @classmethod
    def from_proto(cls, proto: onnx.GraphProto) -> Self:
        """Indexes a graph apart from its model."""
        initializers = {tensor.name: tensor for tensor in proto.initializer}
        inputs = tuple(value.name for value in proto.input if value.name not in initializers)
        nodes = sort_nodes([Node.from_proto(node) for node in proto.node])
        return cls(inputs, tuple(value.name for value in proto.output), nodes, initializers)

    @cached_property
    def producers(self) -> dict[str, Node]:
        """The node that gives each tensor. Inputs and initializers have none."""
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def users(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor, in running order. Any other name has an empty list."""
        users = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                users[name].append(node)
        return users

    @cached_property
    def data(self) -> set[str]:
        """The tensors whose values depend on an input's values. The rest are weights and shapes."""
        return self.downstream(self.inputs)

    def computes_data(self, node: Node) -> bool:
        """Tells whether a node's result depends on an input's values."""
        return not self.data.isdisjoint(node.outputs)

    def data_users(self, name: str) -> list[Node]:
        """Gives the nodes that read a tensor and compute data, so not those that take only its shape."""
        return [node for node in self.users[name] if self.computes_data(node)]

    def nodes_of_type(self, *op_types: str) -> list[Node]:
        """Gives the nodes that call one of these operators, in running order."""
        return [node for node in self.nodes if node.op_type in op_types]

    def downstream(self, names: Iterable[str], through_shapes: bool = False) -> set[str]:
        """Gives `names` and the tensors that depend on their values or, with `through_shapes`, on their shapes."""
        reached = set(names)
        for node in self.nodes:
            if not reached.isdisjoint(node.reads) and (through_shapes or node.kind not in SHAPE_READERS):
                reached.update(node.outputs)
        return reached - {""}

    def source(self, name: str, through: Collection[str]) -> str:
        """Follows a tensor back through the first input of the operators `through`, and gives where that ends."""
        while (node := self.producers.get(name)) and node.op_type in through:
            name = node.input(0)
        return name

    def stored(self, name: str, through: Collection[str] = ("Identity",)) -> onnx.TensorProto | None:
        """Gives the initializer or the Constant's value behind a tensor, or None for one that is computed."""
        name = self.source(name, through)
        node = self.producers.get(name)
        if node is None:
            return self.initializers.get(name)
        return node.proto.attribute[0].t if node.op_type == "Constant" and list(node.attributes) == ["value"] else None

    def stored_tensors(self) -> list[onnx.TensorProto]:
        """Gives every initializer, and then every Constant's value."""
        values = (self.stored(node.outputs[0]) for node in self.nodes_of_type("Constant"))
        return [*self.initializers.values(), *(tensor for tensor in values if tensor is not None)]

    def constant(self, name: str, through: Collection[str] = ("Identity",)) -> NDArray[Any] | None:
        """Gives the values of a stored tensor, or None for one that is computed or lies in unread external data."""
        tensor = self.stored(name, through)
        if tensor is not None and is_anchored(tensor):
            return anchored_values(tensor)
        return None if tensor is None or tensor.external_data else numpy_helper.to_array(tensor)

    def free_names(self) -> list[str]:
        """Gives the tensors that are read here and defined elsewhere, as by an outer graph."""
        defined = {*self.inputs, *self.initializers, *self.producers}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in read if name not in defined]

    def unused_suffix(self, word: str) -> str:
        """Gives a suffix that no tensor's name contains, even in a file that was edited with this word before."""
        names = [*self.initializers, *self.producers, *self.inputs]
        suffix = f"_{word}"
        while any(suffix in name for name in names):
            suffix += "_"
        return suffix


def canonical_domain(domain: str) -> str:
    """Gives `""` for both spellings of the default domain."""
    return "" if domain == "ai.onnx" else domain


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yields every node, and those of its subgraphs after it."""
    for node in nodes:
        yield node
        for graph in node.subgraphs.values():
            yield from walk(graph.nodes)


def sort_nodes(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Puts producers before their users, keeping the file's order wherever that allows."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    if all(producer.get(name, -1) < index for index, node in enumerate(nodes) for name in node.reads):
        return tuple(nodes)
    waits_for = [{producer[name] for name in node.reads if name in producer} for node in nodes]
    users = defaultdict(list)
    for index, earlier in enumerate(waits_for):
        for other in earlier:
            users[other].append(index)
    ready = [index for index, earlier in enumerate(waits_for) if not earlier]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for user in users[index]:
            waits_for[user].discard(index)
            if not waits_for[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        raise ModelError("its nodes form a cycle")
    return tuple(ordered)


def needed_for(nodes: Sequence[Node], names: Iterable[str]) -> tuple[Node, ...]:
    """Gives those of the sorted `nodes` that the tensors `names` depend on."""
    wanted = set(names)
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads)
    return tuple(reversed(kept))

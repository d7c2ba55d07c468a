"""Graphs and nodes as plain data, free of protobuf."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from dxonnx.errors import ModelError


@dataclass(frozen=True, eq=False)
class Node:
    """One operator call. An input or output that is left out is `""`, and so is the default domain."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = 21

    @property
    def kind(self) -> str:
        """The key in the operator table: `Conv`, `com.microsoft.FusedConv`."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @cached_property
    def subgraphs(self) -> dict[str, "Graph"]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The tensors that the subgraphs take from outside."""
        return tuple(dict.fromkeys(name for graph in self.subgraphs.values() for name in graph.free_names()))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in (*self.inputs, *self.captured) if name)


AnyNode = TypeVar("AnyNode", bound=Node)


@dataclass(frozen=True)
class Graph:
    """Nodes between named inputs and outputs. Names are unique across all the graphs of a model."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]

    def free_names(self) -> list[str]:
        """The names that are read here and made elsewhere: constants, and tensors of outer graphs."""
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in read if name not in own]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node, those of subgraphs too."""
    for node in nodes:
        yield node
        for graph in node.subgraphs.values():
            yield from walk(graph.nodes)


def sort_nodes(nodes: Sequence[AnyNode]) -> list[AnyNode]:
    """Put makers before readers, keeping the file's order wherever that allows."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    waits = [{maker[name] for name in node.reads if name in maker} for node in nodes]
    readers = defaultdict(list)
    for index, makers in enumerate(waits):
        for other in makers:
            readers[other].append(index)
    ready = [index for index, makers in enumerate(waits) if not makers]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waits[reader].discard(index)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        raise ModelError("its nodes form a cycle")
    return ordered


def branch_by_branch(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    """The nodes that `outputs` need, with all that makes a node's first input ahead of what makes its second."""
    makers = {name: node for node in nodes for name in node.outputs}
    ordered: dict[Node, None] = {}
    stack = [makers[name] for name in reversed(outputs) if name in makers]
    while stack:
        unmade = (makers[name] for name in stack[-1].reads if name in makers and makers[name] not in ordered)
        if (earlier := next(unmade, None)) is None:
            ordered[stack.pop()] = None
        else:
            stack.append(earlier)
    return list(ordered)


def needed_for(nodes: Sequence[AnyNode], names: Collection[str]) -> list[AnyNode]:
    """Those of the sorted `nodes` that `names` depend on."""
    wanted = set(names)
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads)
    return kept[::-1]


def downstream(nodes: Iterable[Node], sources: Iterable[str]) -> set[str]:
    """The tensors whose values, and not merely whose shapes, follow from `sources`."""
    reached = set(sources)
    for node in nodes:
        if node.kind not in ("Shape", "Size") and not reached.isdisjoint(node.reads):
            reached.update(node.outputs)
    return reached

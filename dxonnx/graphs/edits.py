"""Small edits of a model's protobuf. They keep all that they don't touch, such as sparse initializers."""

from collections.abc import Callable, Iterable
from copy import deepcopy

import onnx


def set_input(node: onnx.NodeProto, index: int, name: str) -> None:
    """Sets one of a node's inputs, and marks any missing ones before it as left out."""
    node.input.extend([""] * (index + 1 - len(node.input)))
    node.input[index] = name


def set_nodes(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Replaces the nodes of a model's top-level graph. The new ones may be among the old."""
    copies = [deepcopy(node) for node in nodes]
    del model.graph.node[:]
    model.graph.node.extend(copies)


def rename_tensors(node: onnx.NodeProto, rename: Callable[[str], str]) -> None:
    """Renames, in place, every tensor that a node or one of its subgraphs names."""
    node.input[:] = [name and rename(name) for name in node.input]
    node.output[:] = [name and rename(name) for name in node.output]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            named.name = rename(named.name)
        for inner in graph.node:
            rename_tensors(inner, rename)

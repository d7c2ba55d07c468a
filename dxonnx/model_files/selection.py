"""The end of a detector's graph, where it chooses some of its boxes: suppression, a threshold, or the best few."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import numpy_helper

SELECTORS = ("NonMaxSuppression", "TopK", "NonZero", "Compress")
_LAYERS = ("Conv", "Gemm", "MatMul")
"""Parts of the names of the operators that multiply by weights."""


@dataclass(frozen=True)
class BoxLimits:
    """What a graph holds its own boxes to, where it says."""

    score: float | None = None
    iou: float | None = None


def _reads(node: onnx.NodeProto) -> set[str]:
    """With all that its subgraphs read."""
    inner = (name for attribute in node.attribute for each in attribute.g.node for name in _reads(each))
    return {*node.input, *inner} - {""}


def _upstream(nodes: Sequence[onnx.NodeProto], ends: Iterable[onnx.NodeProto]) -> set[str]:
    wanted = {name for node in ends for name in _reads(node)}
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted |= _reads(node)
    return wanted


def tail(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that no layer of weights comes after."""
    inner = _upstream(graph.node, (node for node in graph.node if any(mark in node.op_type for mark in _LAYERS)))
    return [node for node in graph.node if inner.isdisjoint(node.output)]


def box_limits(graph: onnx.GraphProto) -> BoxLimits:
    """From the last suppression's own inputs, and from a comparison of the scores with a constant."""
    if not any(node.op_type in SELECTORS for node in graph.node):
        return BoxLimits()
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def shares(names: Iterable[str]) -> list[float]:
        single = [tensors[name] for name in names if name in tensors and all(size == 1 for size in tensors[name].dims)]
        floats = [each for each in single if each.data_type == onnx.TensorProto.FLOAT and not each.external_data]
        return [round(value, 6) for each in floats if 0 < (value := numpy_helper.to_array(each).item()) < 1]

    nodes = tail(graph)
    suppressions = [node for node in nodes if node.op_type == "NonMaxSuppression"]
    scores = shares(name for node in suppressions for name in node.input[4:5])
    # Small boxes are dropped by a comparison too, but with a constant far below any threshold that matters here.
    scores += shares(node.input[1] for node in nodes if node.op_type in ("Greater", "GreaterOrEqual"))
    ious = shares(name for node in suppressions for name in node.input[3:4])
    return BoxLimits(max(scores, default=None), min(ious, default=None))


def before_selection(proto: onnx.ModelProto) -> list[str]:
    """Cuts off, in place, all that follows from the choice of boxes. Gives the tensors left after the last layers."""
    graph = proto.graph
    last = tail(graph)
    chosen = {name for node in last if node.op_type in SELECTORS for name in node.output}
    read: set[str] = set()
    for node in graph.node:
        if not chosen.isdisjoint([*_reads(node), *node.output]):
            chosen.update(node.output)
            read |= _reads(node)
    left = [name for node in last for name in node.output if name and name not in chosen]
    for place in reversed(range(len(graph.node))):
        if not chosen.isdisjoint(graph.node[place].output):
            del graph.node[place]
    ends = [value.name for value in graph.output if value.name not in chosen]
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(ends + [x for x in left if x in read]))
    return left

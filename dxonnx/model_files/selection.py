"""The end of a detector's graph, where it chooses some of its boxes: suppression, a threshold, or the best few."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx

from dxonnx.graphs.edits import set_nodes
from dxonnx.graphs.graph import Graph, Node, needed_for

SELECTORS = ("NonMaxSuppression", "TopK", "NonZero", "Compress")
_LAYERS = ("Conv", "Gemm", "MatMul")
"""Parts of the names of the operators that multiply by weights."""


@dataclass(frozen=True)
class BoxLimits:
    """The lowest score and the highest overlap that a graph allows its own boxes. None is one that it doesn't state."""

    score: float | None = None
    iou: float | None = None


def _after_last_layers(graph: Graph) -> list[Node]:
    """Gives the nodes that no layer of weights depends on."""
    layers = (node for node in graph.nodes if any(mark in node.op_type for mark in _LAYERS))
    inner = set(needed_for(graph.nodes, (name for node in layers for name in node.reads)))
    return [node for node in graph.nodes if node not in inner]


def box_limits(graph: Graph) -> BoxLimits:
    """Reads the limits from the last suppression's inputs, and from a comparison of the scores with a constant."""
    if not graph.nodes_of_type(*SELECTORS):
        return BoxLimits()
    nodes = _after_last_layers(graph)
    suppressions = [node for node in nodes if node.op_type == "NonMaxSuppression"]
    # Small boxes are dropped by a comparison too, but with a constant far below any threshold that matters here.
    compared = [node.input(1) for node in nodes if node.op_type in ("Greater", "GreaterOrEqual")]
    scores = _thresholds(graph, [*(node.input(4) for node in suppressions), *compared])
    ious = _thresholds(graph, (node.input(3) for node in suppressions))
    return BoxLimits(max(scores, default=None), min(ious, default=None))


def _thresholds(graph: Graph, names: Iterable[str]) -> Iterator[float]:
    """Yields the values of those tensors that are one constant float between 0 and 1."""
    for value in map(graph.constant, names):
        if value is not None and value.size == 1 and value.dtype == "float32" and 0 < value.item() < 1:
            yield round(value.item(), 6)


def before_selection(proto: onnx.ModelProto) -> list[str]:
    """Cuts off, in place, all that follows from the choice of boxes. Gives the tensors left after the last layers."""
    graph = Graph.from_model(proto)
    last = _after_last_layers(graph)
    choices = (name for node in last if node.op_type in SELECTORS for name in node.outputs)
    cut = graph.downstream(choices, through_shapes=True)
    left = [name for node in last for name in node.outputs if name and name not in cut]
    loose_ends = [name for name in left if any(not cut.isdisjoint(user.outputs) for user in graph.users[name])]
    outputs = dict.fromkeys([*(name for name in graph.outputs if name not in cut), *loose_ends])
    set_nodes(proto, (node.proto for node in graph.nodes if cut.isdisjoint(node.outputs)))
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return left

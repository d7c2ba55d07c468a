"""Which initializers are weights that training may change."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dxonnx.converters.graph.reader import element_type
from dxonnx.converters.operators import OPERATORS
from dxonnx.converters.operators.dtypes import FLOATS
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node, walk

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "PRelu")


def trainable_names(graph: Graph, arrays: Mapping[str, NDArray[Any]], initializers: Iterable[str]) -> list[str]:
    nodes = list(walk(graph.nodes))
    frozen = _settings(nodes, graph.data)
    in_layers = _layer_inputs(nodes)
    read = {name for node in nodes for name in node.inputs}
    return [
        name
        for name in initializers
        if name in read and name not in frozen and _looks_learned(arrays[name], name in in_layers)
    ]


def _looks_learned(array: NDArray[Any], in_layer: bool) -> bool:
    """A lone number is a weight only as the bias of a layer with one output; infinities mark a mask."""
    if element_type(array) not in FLOATS or not array.ndim:
        return False
    return (array.size > 1 or in_layer) and bool(np.isfinite(array).all())


def _layer_inputs(nodes: list[Node]) -> set[str]:
    layers = [node for node in nodes if node.op_type in _LAYERS]
    products = {node.outputs[0] for node in layers}
    biases = [node for node in nodes if node.kind == "Add" and not products.isdisjoint(node.inputs)]
    return {name for node in layers + biases for name in node.inputs}


def _settings(nodes: list[Node], live: set[str]) -> set[str]:
    """Statistics, scales and shapes, and the constants that they are computed from."""
    frozen: set[str] = set()
    for node in reversed(nodes):
        operator = OPERATORS.get(node.kind)
        if node.kind == "BatchNormalization":
            frozen.update(node.inputs[3:])
        elif operator is not None and operator.quantized:
            frozen.update(node.inputs[1:])
        elif operator is not None:
            frozen.update(name for index, name in enumerate(node.inputs) if index in operator.host_inputs)
        if node.kind not in SHAPE_READERS and any(n in frozen and n not in live for n in node.outputs):
            frozen.update(node.inputs)
    return frozen

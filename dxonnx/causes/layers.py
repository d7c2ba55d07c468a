"""What a node is, whichever way it was quantized: its kind, its weights and its bias."""

import numpy as np

from dxonnx.causes.activations import DEQUANTIZE, QUANTIZE
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.form import Array

WEIGHTED = ("Conv", "ConvTranspose", "MatMul")
BIAS_INPUTS = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "FusedConv": 2, "FusedGemm": 2, "QLinearConv": 8, "QGemm": 6}
MOVERS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ReorderInput", "ReorderOutput")
"""These change no value. Optimisers add and remove them freely."""
RELATED = 0.3
"""Quantized weights correlate with their originals far above this, and those of another training run near 0."""
_MATMULS = ("Gemm", "QGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "MatMulBnb4")
_WEIGHT_CONVERTERS = (DEQUANTIZE, QUANTIZE, "Cast", "Identity")


def kind_of(node: Node) -> str:
    """Gives the float operator that a node stands for. Tools turn Gemm into MatMul and back, so those are one."""
    kind = node.op_type.removeprefix("QLinear").removeprefix("Fused").removesuffix("Integer")
    kind = kind.removesuffix("BlockQuantized")
    return "MatMul" if kind in _MATMULS else kind


def has_bias(node: Node) -> bool:
    """Tells whether a node is a layer with a bias among its inputs."""
    return node.op_type in BIAS_INPUTS and bool(node.input(BIAS_INPUTS[node.op_type]))


def quantizer_name(node: Node) -> str:
    """Gives the name by which onnxruntime's quantizers knew a node of the copy.

    They turn a Gemm into a MatMul of another name before they exclude any.
    """
    return node.name.removesuffix("_quant")


def stored_weights(graph: Graph, node: Node) -> Array | None:
    """Gives a layer's weights as the file holds them, or None where they are computed or packed into bytes."""
    if kind_of(node) not in WEIGHTED or node.op_type in ("MatMulNBits", "MatMulBnb4"):
        return None
    return graph.constant(node.input(3 if node.op_type.startswith("Q") else 1), _WEIGHT_CONVERTERS)


def weight_likeness(original: Graph, node: Node, copy: Graph, other: Node) -> float | None:
    """Gives the correlation of two layers' weights, which no scale changes, or None if they can't be compared."""
    first, second = stored_weights(original, node), stored_weights(copy, other)
    if first is None or second is None:
        return None
    layouts = [each for each in (second, second.T) if each.shape == first.shape]
    return max((abs(float(_centred_unit_vector(first) @ _centred_unit_vector(each))) for each in layouts), default=None)


def _centred_unit_vector(weights: Array) -> Array:
    flat = np.nan_to_num(weights.astype(np.float32), posinf=0, neginf=0).ravel()
    flat -= flat.mean()
    return flat / (np.linalg.norm(flat) or 1)

"""Takes quantized operators apart, so that their real results and their weights have a name."""

from collections.abc import MutableMapping
from dataclasses import replace

from onnx import TensorProto

from dxonnx.graphs.graph import Node

# The place of the output's scale among each operator's inputs. Its zero point comes next.
_OUTPUT_SCALES = {
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "com.microsoft.QGemm": 7,
    "com.microsoft.QLinearAdd": 6,
    "com.microsoft.QLinearMul": 6,
}
_PACKED_BIAS = 5
"""The place of the bias among MatMulNBits' inputs."""


def split_quantizer(node: Node, types: MutableMapping[str, int]) -> list[Node]:
    """The operator without its output's scale, which makes it give floats, and then a QuantizeLinear."""
    place = _OUTPUT_SCALES.get(node.kind)
    if place is None or not node.input(place):
        return [node]
    real = f"{node.outputs[0]}#real"
    types[real] = TensorProto.FLOAT
    inputs = (*node.inputs[:place], "", "", *node.inputs[place + 2 :])
    quantizer = Node(
        f"{node.name}#quantize",
        "QuantizeLinear",
        "",
        (real, *node.inputs[place : place + 2]),
        node.outputs,
        {"axis": -1},
    )
    return [replace(node, inputs=inputs, outputs=(real,)), quantizer]


def split_packed(node: Node, types: MutableMapping[str, int]) -> list[Node]:
    """MatMulNBits without its data, which makes it give its weights, and then a MatMul and the bias's Add."""
    if node.kind != "com.microsoft.MatMulNBits":
        return [node]
    data = node.inputs[0]
    bias = node.input(_PACKED_BIAS)
    weights = f"{node.outputs[0]}#weights"
    product = f"{node.outputs[0]}#product" if bias else node.outputs[0]
    types[weights] = types[product] = types.get(data) or TensorProto.FLOAT
    parts = [
        replace(node, name=f"{node.name}#weights", inputs=("", *node.inputs[1:_PACKED_BIAS]), outputs=(weights,)),
        Node(node.name, "MatMul", "", (data, weights), (product,), {}),
    ]
    return [*parts, Node(f"{node.name}#bias", "Add", "", (product, bias), node.outputs, {})] if bias else parts

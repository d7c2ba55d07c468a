"""Takes the closing quantizer out of operators such as QLinearConv, so that their real results have a name."""

from collections.abc import MutableMapping
from dataclasses import replace

from onnx import TensorProto

from dxonnx.converters.nodes import Node

# The place of the output's scale among each operator's inputs. Its zero point comes next.
_OUTPUT_SCALES = {
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "com.microsoft.QGemm": 7,
    "com.microsoft.QLinearAdd": 6,
    "com.microsoft.QLinearMul": 6,
}


def split_quantizer(node: Node, types: MutableMapping[str, int]) -> list[Node]:
    """The operator without its output's scale, which makes it give floats, and then a QuantizeLinear."""
    place = _OUTPUT_SCALES.get(node.kind)
    if place is None or not any(node.inputs[place : place + 1]):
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

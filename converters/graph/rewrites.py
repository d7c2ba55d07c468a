"""Rewrites of single nodes, before they are lowered.

In scikit-learn's pipelines, texts become numbers and scores come out as plain tensors. Quantized operators are taken
apart, so that their real results and their weights have a name.
"""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters.operators import OPERATORS
from dxonnx.converters.operators.quantization import UNROUNDED
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node

_TRANSFORMS = {"SOFTMAX": ("Softmax", {"axis": -1}), "LOGISTIC": ("Sigmoid", {})}
_SCORERS = ("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor")
_ENCODERS = ("ai.onnx.ml.OneHotEncoder", "ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper")
# The index of the output's scale among each operator's inputs. Its zero point comes next.
_OUTPUT_SCALES = {
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "com.microsoft.QGemm": 7,
    "com.microsoft.QLinearAdd": 6,
    "com.microsoft.QLinearMul": 6,
}
_OF_LOGITS = ("com.microsoft.QLinearSoftmax", "com.microsoft.QLinearSigmoid")
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_PACKED_BIAS = 5
"""The index of the bias among MatMulNBits' inputs."""


class Texts:
    """Gives each distinct text of a model one number, so that equal numbers mean equal texts."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def encode(self, texts: Iterable[str]) -> list[int]:
        """Gives the number of each text, and a new one to a text that has none yet."""
        return [self._numbers.setdefault(str(text), len(self._numbers)) for text in texts]

    def encode_array(self, texts: NDArray[Any]) -> NDArray[np.int64]:
        """Gives the texts' numbers in the array's shape."""
        return np.array(self.encode(texts.flat), np.int64).reshape(texts.shape)

    def encode_constant(self, name: str, texts: NDArray[Any], nodes: Sequence[Node]) -> NDArray[np.int64]:
        """Numbers a constant's texts. A list that is only ever indexed holds class labels, and becomes indexes."""
        readers = [node for node in nodes if name in node.inputs]
        if readers and all(node.op_type in ("ArrayFeatureExtractor", "Gather") for node in readers):
            return np.arange(texts.size, dtype=np.int64).reshape(texts.shape)
        return self.encode_array(texts)


def rewrite_pipeline_node(node: Node, texts: Texts, types: Mapping[str, int]) -> list[Node]:
    """Gives the nodes that stand for `node`: itself, unless it deals in texts, maps or transformed scores."""
    if node.kind == "ai.onnx.ml.ZipMap":
        return [Node(node.name, "Identity", "", node.inputs, node.outputs)]
    if node.kind in _ENCODERS:
        return [_with_numbered_texts(node, texts, types.get(node.inputs[0]) == TensorProto.STRING)]
    if node.kind in _SCORERS and node.attributes.get("post_transform") in _TRANSFORMS:
        return _with_raw_scores(node)
    return [node]


def _with_numbered_texts(node: Node, texts: Texts, takes_text: bool) -> Node:
    attributes = dict(node.attributes)
    for key, value in node.attributes.items():
        if key.endswith("_strings"):
            attributes[key] = texts.encode(value)
        elif key == "default_string":
            attributes[key] = texts.encode([value])[0]
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
            attributes[key] = texts.encode_array(value)
    if node.op_type == "CategoryMapper":
        attributes["from_text"] = int(takes_text)
    return replace(node, attributes=attributes)


def _with_raw_scores(node: Node) -> list[Node]:
    """Splits off the final Softmax or Sigmoid, so that gradients can be taken before it."""
    attributes = dict(node.attributes)
    columns = len(attributes.get("intercepts", ()))
    if columns < 2:
        return [node]
    op_type, settings = _TRANSFORMS[attributes.pop("post_transform")]
    scores = node.outputs[-1]
    raw = f"{node.outputs[-1]}#raw"
    return [
        replace(node, outputs=(*node.outputs[:-1], raw), attributes=attributes),
        Node(f"{node.name}#{op_type}", op_type, "", (raw,), (scores,), settings),
    ]


def split_quantizer(node: Node, types: MutableMapping[str, int]) -> list[Node]:
    """Splits a QLinear operator into itself without its output's scale, which gives floats, and a QuantizeLinear.

    A softmax or sigmoid stays whole, and gets its logits as a second output: most of its results round to 0.
    """
    if node.kind in _OF_LOGITS:
        return [replace(node, outputs=(node.outputs[0], f"{node.outputs[0]}#logits"))]
    index = _OUTPUT_SCALES.get(node.kind)
    if index is None or not node.input(index):
        return [node]
    real = f"{node.outputs[0]}#real"
    types[real] = TensorProto.FLOAT
    inputs = (*node.inputs[:index], "", "", *node.inputs[index + 2 :])
    quantizer = Node(
        f"{node.name}#quantize",
        "QuantizeLinear",
        "",
        (real, *node.inputs[index : index + 2]),
        node.outputs,
        {"axis": -1},
    )
    return [replace(node, inputs=inputs, outputs=(real,)), quantizer]


def with_unrounded_probabilities(graph: Graph, outputs: Iterable[str], constants: MutableMapping[str, Tensor]) -> Graph:
    """Gives a lowered graph that rounds nothing from the last softmax or sigmoid to each of `outputs`.

    It does so by holding those quantizers' zero points as `UNROUNDED`, which it adds to `constants`.
    """
    reached = set(outputs)
    tail, probabilities = set(), []
    for node in reversed(graph.nodes):
        if reached.isdisjoint(node.outputs) or any(word in node.op_type for word in _WEIGHTED):
            continue
        tail.add(node)
        if node.op_type.removeprefix("QLinear") in ("Softmax", "Sigmoid"):
            probabilities.append(node.outputs[0])
        elif node.kind not in SHAPE_READERS:
            reached.update(node.inputs)
    rounded = graph.downstream(probabilities)

    def marked(name: str) -> str:
        if name not in constants or constants[name].is_floating_point() or constants[name].numel() > 1:
            return name
        constants[f"{name}#unrounded"] = constants[name].reshape(()).to(UNROUNDED)
        return f"{name}#unrounded"

    nodes = (
        replace(node, inputs=tuple(map(marked, node.inputs)))
        if node in tail and node.outputs[0] in rounded and OPERATORS[node.kind].quantized
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def split_packed(node: Node, types: MutableMapping[str, int]) -> list[Node]:
    """Splits MatMulNBits into itself without its data, which gives the weights, a MatMul and the bias's Add."""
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

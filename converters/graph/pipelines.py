"""Rewrites for scikit-learn's pipelines: texts become numbers, and scores come out as plain tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from dxonnx.graphs.graph import Node

_TRANSFORMS = {"SOFTMAX": ("Softmax", {"axis": -1}), "LOGISTIC": ("Sigmoid", {})}
_SCORERS = ("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor")
_ENCODERS = ("ai.onnx.ml.OneHotEncoder", "ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper")


class Texts:
    """Gives each distinct text of a model one number, so that equal numbers mean equal texts."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def encode(self, texts: Iterable[str]) -> list[int]:
        return [self._numbers.setdefault(str(text), len(self._numbers)) for text in texts]

    def encode_array(self, texts: NDArray[Any]) -> NDArray[np.int64]:
        return np.array(self.encode(texts.flat), np.int64).reshape(texts.shape)

    def encode_constant(self, name: str, texts: NDArray[Any], nodes: Sequence[Node]) -> NDArray[np.int64]:
        """A list of texts that is only ever indexed holds class labels: those become the class index."""
        readers = [node for node in nodes if name in node.inputs]
        if readers and all(node.op_type in ("ArrayFeatureExtractor", "Gather") for node in readers):
            return np.arange(texts.size, dtype=np.int64).reshape(texts.shape)
        return self.encode_array(texts)


def rewrite_pipeline_node(node: Node, texts: Texts, types: Mapping[str, int]) -> list[Node]:
    """The nodes that stand for `node`: itself, unless it deals in texts, maps or transformed scores."""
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
    """Split off the final Softmax or Sigmoid, so that gradients can be taken before it."""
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

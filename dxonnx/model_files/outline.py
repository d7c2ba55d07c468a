"""What a graph's nodes tell without being run: how it ends, its class names, the texts that it knows."""

import math
from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

PASS_THROUGH = frozenset(
    {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Dropout", "ZipMap"}
    | {"QuantizeLinear", "DequantizeLinear"}
)
"""Operators that hand on their first input's values, in their order."""


def endings(graph: onnx.GraphProto) -> dict[str, str]:
    makers = {name: node for node in graph.node for name in node.output}

    def ending(name: str) -> str:
        for _ in makers:
            if name not in makers or makers[name].op_type not in PASS_THROUGH:
                break
            name = makers[name].input[0]
        return makers[name].op_type.removeprefix("QLinear") if name in makers else ""

    return {value.name: ending(value.name) for value in graph.output}


def _texts(values: Sequence[object]) -> tuple[str, ...]:
    return tuple(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)


def class_names(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    """The labels that scikit-learn's exporter records."""
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                return _texts(helper.get_attribute_value(attribute))
    picked = {node.input[0] for node in graph.node if node.op_type == "ArrayFeatureExtractor"}
    listed = (numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in picked)
    return next((_texts(array.tolist()) for array in listed if array.ndim == 1 and array.dtype.kind != "f"), None)


def map_keys(graph: onnx.GraphProto) -> dict[str, tuple[str, ...]]:
    """For each ZipMap's output, its keys in the order of the columns that go into it."""
    return {
        node.output[0]: _texts(helper.get_attribute_value(attribute))
        for node in graph.node
        for attribute in node.attribute
        if node.op_type == "ZipMap" and attribute.name.startswith("classlabels_")
    }


def constant_outputs(graph: onnx.GraphProto, inputs: Sequence[str]) -> frozenset[str]:
    """The outputs that no input leads to, and no chance either."""
    makers = {name: node for node in graph.node for name in node.output}

    def is_constant(output: str) -> bool:
        waiting = [output]
        seen = {output}
        while waiting:
            name = waiting.pop()
            node = makers.get(name)
            if name in inputs or (node is not None and _may_vary(node)):
                return False
            sources = set(node.input) - seen if node is not None else set()
            waiting += sources
            seen |= sources
        return True

    return frozenset(value.name for value in graph.output if is_constant(value.name))


def _may_vary(node: onnx.NodeProto) -> bool:
    """A subgraph may read any tensor without listing it."""
    return node.op_type.startswith("Random") or any(attribute.HasField("g") for attribute in node.attribute)


def has_halves(graph: onnx.GraphProto) -> bool:
    """Whether it computes or stores anything in 16-bit floats."""
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    casts = (each.i for node in graph.node if node.op_type == "Cast" for each in node.attribute if each.name == "to")
    inputs = (value.type.tensor_type.elem_type for value in graph.input)
    return any(kind in halves for kind in (*casts, *inputs, *(tensor.data_type for tensor in graph.initializer)))


def weight_sizes(graph: onnx.GraphProto) -> tuple[int, ...]:
    """The number of values in each matrix or kernel, smallest first. A converted or quantized copy has the same."""
    shapes = (tensor.dims for tensor in graph.initializer)
    return tuple(sorted(math.prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1))


def known_texts(graph: onnx.GraphProto, inputs: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each text input, the categories of the encoder that it reaches."""
    columns = {name: [name] for name in inputs}
    indexes = {t.name: t for t in graph.initializer if inputs and t.data_type == onnx.TensorProto.INT64}
    known: dict[str, tuple[str, ...]] = {}
    for node in graph.node:
        sources = [column for name in node.input for column in columns.get(name, ())]
        if not sources:
            continue
        if node.op_type in ("Gather", "ArrayFeatureExtractor") and node.input[1] in indexes:
            places = numpy_helper.to_array(indexes[node.input[1]]).reshape(-1)
            columns[node.output[0]] = [sources[place] for place in places if place < len(sources)]
        elif node.op_type in PASS_THROUGH or node.op_type == "Concat":
            columns[node.output[0]] = sources
        for attribute in node.attribute:
            if attribute.name in ("cats_strings", "keys_strings") and len(sources) == 1:
                known[sources[0]] = _texts(attribute.strings)
    return known


def argmax_width(proto: onnx.ModelProto) -> int:
    choosers = [node for node in proto.graph.node if node.op_type == "ArgMax"]
    if not choosers or set(endings(proto.graph).values()) != {"ArgMax"}:
        return 0
    try:
        known = onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, ValueError):
        return 0
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*known.input, *known.value_info)}
    return max((size.dim_value for size in shapes.get(choosers[-1].input[0], [])[1:]), default=0)

"""What a graph's nodes tell without being run: how it ends, its class names, the texts that it knows."""

import math

import onnx

from dxonnx.graphs.graph import Graph, Node

PASS_THROUGH = frozenset(
    {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Dropout", "ZipMap"}
    | {"QuantizeLinear", "DequantizeLinear"}
)
"""Operators that hand on their first input's values, in their order."""


def endings(graph: Graph) -> dict[str, str]:
    """Gives, for each output, the last operator that does more than reshape or cast it, or `""` if there is none."""
    last = {name: graph.producers.get(graph.source(name, PASS_THROUGH)) for name in graph.outputs}
    return {name: node.op_type.removeprefix("QLinear") if node else "" for name, node in last.items()}


def _class_labels(node: Node) -> tuple[str, ...] | None:
    keys = (key for key in node.attributes if key.startswith("classlabels_"))
    return next((tuple(map(str, node.attributes[key])) for key in keys), None)


def class_names(graph: Graph) -> tuple[str, ...] | None:
    """Gives the labels that scikit-learn's exporter records, in an attribute or in a list that the graph picks from."""
    for node in reversed(graph.nodes):
        if (labels := _class_labels(node)) is not None:
            return labels
    picked = {node.input(0) for node in graph.nodes_of_type("ArrayFeatureExtractor")}
    for values in (graph.constant(name) for name in graph.initializers if name in picked):
        if values is not None and values.ndim == 1 and values.dtype.kind != "f":
            return tuple(map(str, values.tolist()))
    return None


def map_keys(graph: Graph) -> dict[str, tuple[str, ...]]:
    """Gives, for each ZipMap's output, its keys in the order of the columns that go into it."""
    return {node.outputs[0]: keys for node in graph.nodes_of_type("ZipMap") if (keys := _class_labels(node))}


def constant_outputs(graph: Graph) -> frozenset[str]:
    """Gives the outputs that depend on no input, and on no random operator, which a subgraph may hide."""
    unsteady = (node for node in graph.nodes if node.op_type.startswith("Random") or node.subgraphs)
    sources = [*graph.inputs, *(name for node in unsteady for name in node.outputs)]
    return frozenset(graph.outputs) - graph.downstream(sources, through_shapes=True)


def has_halves(proto: onnx.GraphProto) -> bool:
    """Tells whether a graph computes or stores anything in 16-bit floats. It needs no index, so edits can afford it."""
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    casts = (each.i for node in proto.node if node.op_type == "Cast" for each in node.attribute if each.name == "to")
    inputs = (value.type.tensor_type.elem_type for value in proto.input)
    return any(kind in halves for kind in (*casts, *inputs, *(tensor.data_type for tensor in proto.initializer)))


def weight_sizes(graph: Graph) -> tuple[int, ...]:
    """Gives the size of each matrix or kernel, smallest first. A converted or quantized copy has the same."""
    shapes = (tensor.dims for tensor in graph.initializers.values())
    return tuple(sorted(math.prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1))


def known_texts(graph: Graph, text_inputs: list[str]) -> dict[str, tuple[str, ...]]:
    """Gives, for each text input, the categories of the encoder that it reaches."""
    columns = {name: [name] for name in text_inputs}
    known: dict[str, tuple[str, ...]] = {}
    for node in graph.nodes if text_inputs else ():
        sources = [column for name in node.inputs for column in columns.get(name, ())]
        if not sources:
            continue
        if node.op_type in ("Gather", "ArrayFeatureExtractor"):
            if (indexes := graph.constant(node.input(1))) is not None:
                columns[node.outputs[0]] = [sources[index] for index in indexes.flat if index < len(sources)]
        elif node.op_type in PASS_THROUGH or node.op_type == "Concat":
            columns[node.outputs[0]] = sources
        for key in ("cats_strings", "keys_strings"):
            if len(sources) == 1 and key in node.attributes:
                known[sources[0]] = tuple(node.attributes[key])
    return known


def argmax_width(graph: Graph) -> int:
    """Gives the number of classes that a model which ends in an ArgMax chooses from, or 0 where that is unknown."""
    if set(endings(graph).values()) != {"ArgMax"}:
        return 0
    try:
        inferred = onnx.shape_inference.infer_shapes(graph.model).graph
    except (onnx.shape_inference.InferenceError, ValueError):
        return 0
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*inferred.input, *inferred.value_info)}
    scores = graph.nodes_of_type("ArgMax")[-1].input(0)
    return max((size.dim_value for size in shapes.get(scores, [])[1:]), default=0)

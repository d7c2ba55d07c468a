"""The way from an ONNX file to a torch module."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from dxonnx.converters.graph.lowering import Lowering
from dxonnx.converters.graph.module import Port, TorchGraph
from dxonnx.converters.graph.program import Tensors
from dxonnx.converters.graph.reader import Reader, element_type
from dxonnx.converters.graph.rewrites import Texts
from dxonnx.converters.operators import OPERATORS
from dxonnx.converters.operators.dtypes import FLOATS
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node, walk

_EXPORT_AGAIN = "Check that it is a whole ONNX file with its external data beside it, or export it again."
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "PRelu")


def to_torch(
    model: str | Path | onnx.ModelProto,
    *,
    trainable: bool = False,
    vocabularies: Mapping[str, Sequence[str]] | None = None,
) -> TorchGraph:
    """Converts a model to a torch module. The model is only ever read.

    With `trainable`, the weights become parameters. `vocabularies` lists the texts of each string input,
    which then takes indexes into its list. Raises `UnsupportedGraphError` naming all that is in the way.
    """
    subject = "The model" if isinstance(model, onnx.ModelProto) else str(model)
    try:
        # Tensors made in inference mode could never take part in a gradient.
        with torch.inference_mode(False):
            return _convert(model, trainable, vocabularies or {})
    except UnsupportedGraphError as error:
        problem = f"{subject} has no torch form: {'; '.join(error.blockers)}."
        remedy = "It can still be searched without gradients, by the blackbox strategy."
        raise UnsupportedGraphError(problem, remedy, error.blockers) from None
    except ModelError as error:
        raise ModelError(f"{subject} can't be read: {error.problem}.", _EXPORT_AGAIN) from error


def _convert(
    model: str | Path | onnx.ModelProto, trainable: bool, vocabularies: Mapping[str, Sequence[str]]
) -> TorchGraph:
    proto = model if isinstance(model, onnx.ModelProto) else _load(Path(model))
    reader = Reader(proto, None if isinstance(model, onnx.ModelProto) else Path(model))
    texts = Texts()
    _check_wiring(reader)
    declared = {value.name: value.type for value in proto.graph.input}
    ports = [_input_port(declared[name], vocabularies.get(name), texts) for name in reader.graph.inputs]
    initializers = [tensor.name for tensor in proto.graph.initializer]
    # The weights are copied once more on their way to torch, and the protobuf holds them too.
    del proto, declared
    weights = _trainable_names(reader.graph, reader.arrays, initializers) if trainable else []
    lowering = Lowering(reader, texts, weights)
    graph = lowering.lower(reader.graph)
    blockers = _describe_blockers(lowering.blockers) + [
        f"input {name!r}: text needs a vocabulary"
        for name, port in zip(graph.inputs, ports, strict=True)
        if port.element_type == onnx.TensorProto.STRING and port.text_numbers is None
    ]
    if blockers:
        raise UnsupportedGraphError("", blockers=blockers)
    _tidy_constants(graph, lowering.tensors)
    return TorchGraph(graph, lowering.tensors, ports, [w for w in weights if w in lowering.tensors.constants])


def _load(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ModelError(str(error.strerror).lower()) from error
    except DecodeError as error:
        raise ModelError("it is not an ONNX file") from error


def _check_wiring(reader: Reader) -> None:
    """Refuses a graph that has no outputs, or reads a tensor that nothing gives."""
    if not reader.graph.outputs:
        raise ModelError("it has no outputs")
    if missing := [name for name in reader.graph.free_names() if name not in reader.arrays]:
        raise ModelError(f"nothing makes its tensor {missing[0]!r}")


def _input_port(declared: onnx.TypeProto, vocabulary: Sequence[str] | None, texts: Texts) -> Port:
    tensor = declared.tensor_type
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
    shape = sizes if tensor.HasField("shape") else None
    if vocabulary is None or tensor.elem_type != onnx.TensorProto.STRING:
        return Port(tensor.elem_type, shape)
    return Port(tensor.elem_type, shape, torch.tensor(texts.encode(vocabulary), dtype=torch.int64))


def _describe_blockers(blockers: Counter[str]) -> list[str]:
    return [f"{reason} ({count} nodes)" if count > 1 else reason for reason, count in blockers.items()]


def _tidy_constants(graph: Graph, tensors: Tensors) -> None:
    """Drops what folding has used up, and lays kernels out channels-last: convolutions follow their kernel."""
    constants = tensors.constants
    for name in constants.keys() - set(graph.free_names()):
        del constants[name]
    for node in walk(graph.nodes):
        if node.op_type in ("Conv", "FusedConv", "ConvTranspose"):
            kernel = constants.get(node.inputs[1])
            if kernel is not None and kernel.ndim == 4:
                constants[node.inputs[1]] = kernel.to(memory_format=torch.channels_last)


def _trainable_names(graph: Graph, arrays: Mapping[str, NDArray[Any]], initializers: Iterable[str]) -> list[str]:
    """Gives those of the initializers that are learned weights, and not statistics, scales, shapes or masks."""
    nodes = list(walk(graph.nodes))
    frozen = _frozen_tensors(nodes, graph.data)
    in_layers = _layer_inputs(nodes)
    read = {name for node in nodes for name in node.inputs}
    return [
        name
        for name in initializers
        if name in read and name not in frozen and _looks_learned(arrays[name], name in in_layers)
    ]


def _looks_learned(array: NDArray[Any], in_layer: bool) -> bool:
    """Tells whether an array may be weights. A lone number is only as a layer's bias, and infinities mark a mask."""
    if element_type(array) not in FLOATS or not array.ndim:
        return False
    return (array.size > 1 or in_layer) and bool(np.isfinite(array).all())


def _layer_inputs(nodes: list[Node]) -> set[str]:
    """Gives the tensors that layers, and the sums that add their biases, read."""
    layers = [node for node in nodes if node.op_type in _LAYERS]
    products = {node.outputs[0] for node in layers}
    biases = [node for node in nodes if node.kind == "Add" and not products.isdisjoint(node.inputs)]
    return {name for node in layers + biases for name in node.inputs}


def _frozen_tensors(nodes: list[Node], live: set[str]) -> set[str]:
    """Gives the statistics, scales and shapes, and the constants that they are computed from."""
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

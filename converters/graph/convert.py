"""The way from an ONNX file to a torch module."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError

from dxonnx.converters.graph.lowering import Lowering
from dxonnx.converters.graph.module import Port, TorchGraph
from dxonnx.converters.graph.pipelines import Texts
from dxonnx.converters.graph.program import Tensors
from dxonnx.converters.graph.reader import Reader
from dxonnx.converters.graph.trainable import trainable_names
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.graphs.graph import Graph, walk

_EXPORT_AGAIN = "Check that it is a whole ONNX file with its external data beside it, or export it again."


def to_torch(
    model: str | Path | onnx.ModelProto,
    *,
    trainable: bool = False,
    vocabularies: Mapping[str, Sequence[str]] | None = None,
) -> TorchGraph:
    """Convert a model, which is only ever read.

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
    ports = [_port(declared[name], vocabularies.get(name), texts) for name in reader.graph.inputs]
    initializers = [tensor.name for tensor in proto.graph.initializer]
    weights = trainable_names(reader.graph, reader.arrays, initializers) if trainable else []
    lowering = Lowering(reader, texts, weights)
    graph = lowering.lower(reader.graph)
    blockers = _describe(lowering.blockers) + [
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
    if not reader.graph.outputs:
        raise ModelError("it has no outputs")
    if missing := [name for name in reader.graph.free_names() if name not in reader.arrays]:
        raise ModelError(f"nothing makes its tensor {missing[0]!r}")


def _port(declared: onnx.TypeProto, vocabulary: Sequence[str] | None, texts: Texts) -> Port:
    tensor = declared.tensor_type
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
    shape = sizes if tensor.HasField("shape") else None
    if vocabulary is None or tensor.elem_type != onnx.TensorProto.STRING:
        return Port(tensor.elem_type, shape)
    return Port(tensor.elem_type, shape, torch.tensor(texts.encode(vocabulary), dtype=torch.int64))


def _describe(blockers: Counter[str]) -> list[str]:
    return [f"{reason} ({count} nodes)" if count > 1 else reason for reason, count in blockers.items()]


def _tidy_constants(graph: Graph, tensors: Tensors) -> None:
    """Drop what folding has used up, and lay kernels out channels-last: convolutions follow their kernel."""
    constants = tensors.constants
    for name in constants.keys() - set(graph.free_names()):
        del constants[name]
    for node in walk(graph.nodes):
        if node.op_type in ("Conv", "FusedConv", "ConvTranspose"):
            kernel = constants.get(node.inputs[1])
            if kernel is not None and kernel.ndim == 4:
                constants[node.inputs[1]] = kernel.to(memory_format=torch.channels_last)

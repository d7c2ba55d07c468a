"""Copies of an ONNX file in which one neuron is faulty, after DeepMutation (Ma et al., ISSRE 2018).

A neuron is one output channel of a Conv, Gemm or MatMul: its incoming weights and its bias. Only those change, so a
copy runs on the same kernels as the original.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from onnx import TensorProto, numpy_helper

from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node
from dxonnx.model_files.file import ModelFile

MutationKind = Literal["zero", "flip", "swap", "noise"]

_WEIGHTED = ("Conv", "Gemm", "MatMul")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_MOST_BYTES = 2_000_000_000
"""A copy is one protobuf message, which can't reach 2 GiB."""


@dataclass(frozen=True)
class Mutation:
    """One fault: what is done, and to which neurons of which layer."""

    kind: MutationKind
    layer: int
    """Its index in `Mutator.layers`."""
    neurons: tuple[int, ...]
    """Two for a swap, and else one."""
    rng_seed: int
    """What the noise is drawn from."""


@dataclass(frozen=True)
class _Weights:
    """A stored tensor that has one slice for each neuron of a layer."""

    tensor: TensorProto
    axis: int
    """The axis that runs over the neurons."""

    @property
    def width(self) -> int:
        return int(self.tensor.dims[self.axis])


@dataclass(frozen=True)
class WeightedLayer:
    """A Conv, Gemm or MatMul whose weights can be changed in the file."""

    name: str
    weights: _Weights
    bias: _Weights | None


class Mutator:
    """Makes mutants of one file, whose weights it holds. A file that has none to change raises `ModelError`."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        if file.is_ort:
            raise self._refusal("it is in onnxruntime's own format")
        if not any(kind in file.operators for kind in _WEIGHTED):
            raise self._refusal("it has no Conv, Gemm or MatMul")
        graph = Graph.from_model(file.editable())
        self._proto = graph.model
        self.layers = list(_weighted_layers(graph))
        if not self.layers:
            raise self._refusal("none of its Conv, Gemm and MatMul nodes has float weights of its own")
        self.bytes = sum(tensor.ByteSize() for tensor in graph.stored_tensors())
        if self.bytes > _MOST_BYTES:
            raise self._refusal("a copy in memory can't hold over 2 GB")

    def _refusal(self, cause: str) -> ModelError:
        return ModelError(
            f"{self._file.name} can't be mutated: {'it is quantized' if self._file.quantized else cause}."
        )

    def mutations(self, rng: np.random.Generator) -> Iterator[Mutation]:
        """Yields each kind of fault on each neuron once, in a random order."""
        kinds = get_args(MutationKind)
        widths = [layer.weights.width for layer in self.layers]
        starts = np.cumsum([0, *widths])
        swapped = set()
        for drawn in rng.permutation(len(kinds) * int(starts[-1])):
            index, kind = divmod(int(drawn), len(kinds))
            layer = int(np.searchsorted(starts, index, side="right")) - 1
            neurons = [index - int(starts[layer])]
            if kinds[kind] == "swap":
                if widths[layer] == 1:
                    continue
                neurons = sorted([neurons[0], (neurons[0] + int(rng.integers(1, widths[layer]))) % widths[layer]])
                if (layer, *neurons) in swapped:
                    continue
                swapped.add((layer, *neurons))
            yield Mutation(kinds[kind], layer, tuple(neurons), int(drawn))

    def mutant(self, mutation: Mutation) -> ModelFile | None:
        """Gives a faulty copy in memory, or None where the mutation changes nothing, as on a pruned neuron."""
        layer = self.layers[mutation.layer]
        parts = [layer.weights] if layer.bias is None or mutation.kind == "noise" else [layer.weights, layer.bias]
        before = [numpy_helper.to_array(part.tensor) for part in parts]
        after = [_mutated(values, part.axis, mutation) for values, part in zip(before, parts, strict=True)]
        if all(map(np.array_equal, before, after)):
            return None
        _store(parts, after)
        data = self._proto.SerializeToString()
        _store(parts, before)
        name = f"a mutant of {self._file.name}"
        return replace(self._file, name=name, source=data, sha256=hashlib.sha256(data).hexdigest())


def _store(parts: Sequence[_Weights], arrays: Sequence[np.ndarray]) -> None:
    """Writes the arrays into the protobuf's tensors."""
    for part, values in zip(parts, arrays, strict=True):
        part.tensor.CopyFrom(numpy_helper.from_array(values, part.tensor.name))


def _mutated(values: np.ndarray, axis: int, mutation: Mutation) -> np.ndarray:
    changed = values.copy()
    by_neuron = np.moveaxis(changed, axis, 0)
    chosen = list(mutation.neurons)
    before = by_neuron[chosen].astype(np.float64)
    match mutation.kind:
        case "zero":
            by_neuron[chosen] = 0
        case "flip":
            by_neuron[chosen] = -before
        case "swap":
            by_neuron[chosen] = before[::-1]
        case "noise":
            # As large as the weights themselves, so that it means the same in every layer.
            size = np.sqrt(np.mean(before**2))
            by_neuron[chosen] = before + np.random.default_rng(mutation.rng_seed).normal(0, size, before.shape)
    return changed


def _weighted_layers(graph: Graph) -> Iterator[WeightedLayer]:
    """Yields the layers that have float weights, however an exporter has stored them."""
    for node in graph.nodes:
        if node.kind in _WEIGHTED:
            by_row = node.op_type == "Conv" or node.attributes.get("transB")
            weights = _stored_weights(graph, node.input(1), 0 if by_row else -1)
            if weights and len(weights.tensor.dims) > 1:
                yield WeightedLayer(node.label, weights, _bias(graph, node, weights))


def _stored_weights(graph: Graph, name: str, axis: int) -> _Weights | None:
    """Follows a tensor and its neurons' axis back to the file. Gives None for what is computed, or is not float."""
    name = graph.source(name, ("Identity", "Cast"))
    if (node := graph.producers.get(name)) and node.op_type == "Transpose":
        order = node.attributes.get("perm")
        return _stored_weights(graph, node.input(0), order[axis] if order else -1 - axis)
    tensor = graph.stored(name)
    return _Weights(tensor, axis) if tensor is not None and tensor.data_type in _FLOATS and tensor.dims else None


def _bias(graph: Graph, node: Node, weights: _Weights) -> _Weights | None:
    """Finds a layer's bias in its third input, or in the constant of an Add that follows."""
    added = [name for user in graph.users[node.outputs[0]] if user.op_type == "Add" for name in user.inputs]
    for name in [*node.inputs[2:], *added]:
        bias = _stored_weights(graph, name, -1)
        if bias and np.prod(bias.tensor.dims) == max(bias.tensor.dims) == weights.width:
            return replace(bias, axis=int(np.argmax(bias.tensor.dims)))
    return None

"""What each input is to the graph: a picture, a state that is handed on, or indexes into a table."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from dxonnx.graphs.graph import Graph, Node
from dxonnx.model_files.tensors import TensorSpec

_KEEPS_CHANNELS = frozenset(
    "Identity Cast Add Sub Mul Div Clip Pad BatchNormalization QuantizeLinear DequantizeLinear "
    "DynamicQuantizeLinear".split()
)
"""Operators that leave the channel axis as it is."""
_SAME_VALUES = frozenset("Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose Expand Where".split())
_SOME_VALUES = _SAME_VALUES | {"Slice", "Split", "Gather", "Concat", "Clip", "Pad"}
_CONVERSIONS = ("DequantizeLinear", "Cast", "Identity")
_KERNELS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
"""The index of the weights among each operator's inputs."""
_TABLES = {
    ("Gather", 1): 0,
    ("GatherND", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
}
"""For an operator and the index of its indexes, the index of the table that they pick from."""
_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_INITIAL_STATES = (5, 6)
_BYTE_VALUES = 256
_TO_CHANNELS_FIRST = [0, 3, 1, 2]
_STATE_NAME = re.compile(r"state(?!s)|hidden(?!_states)|memory|cache|past|(^|[^a-z])[hc][xn]?([^a-z]|$)")


def _uses(graph: Graph, name: str, through: Collection[str]) -> Iterator[tuple[Node, int]]:
    """Yields each node that reads the tensor or what the operators `through` make of it, and as which input."""
    waiting = [name]
    seen = {name}
    while waiting:
        name = waiting.pop()
        for node in graph.users[name]:
            for index in (index for index, read in enumerate(node.inputs) if read == name):
                yield node, index
                is_data = index == 0 or node.op_type in ("Add", "Mul", "Concat")
                if node.op_type in through and (index > 0 if node.op_type == "Where" else is_data):
                    waiting += set(node.outputs) - seen
                    seen.update(node.outputs)


def _weight_shape(graph: Graph, name: str) -> Sequence[int]:
    """Gives the shape of a stored tensor, and nothing for one that is computed."""
    tensor = graph.stored(name, _CONVERSIONS)
    return () if tensor is None else tensor.dims


def with_roles(
    graph: Graph, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], channels: int | None
) -> tuple[TensorSpec, ...]:
    """Gives the inputs with all that the graph shows of them. `channels` is what the description says of images."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.model.graph.input}
    found = []
    for spec in inputs:
        spec = _with_channels(graph, spec, channels)
        is_state = len(inputs) > 1 and _is_state(graph, spec, outputs, first=spec.name == inputs[0].name)
        batch_axis = _batch_axis(graph, spec, [size.dim_param for size in shapes[spec.name]])
        found.append(replace(spec, is_state=is_state, index_count=_index_count(graph, spec), batch_axis=batch_axis))
    if all(spec.is_state for spec in found):
        found[0] = replace(found[0], is_state=False)
    return tuple(found)


def _with_channels(graph: Graph, spec: TensorSpec, described: int | None) -> TensorSpec:
    """Fills in a channel axis that the export calls free, though the first convolution takes one size."""
    if spec.shape is None or len(spec.shape) != 4 or spec.layout:
        return spec
    uses = _uses(graph, spec.name, _KEEPS_CHANNELS)
    turned = [node.outputs[0] for node, _ in uses if node.attributes.get("perm") == _TO_CHANNELS_FIRST]
    axis = 3 if turned else 1
    channels = _kernel_channels(graph, turned[0] if turned else spec.name) or described
    if spec.shape[axis] is not None or channels not in (1, 3):
        return spec
    return replace(spec, shape=(*spec.shape[:axis], channels, *spec.shape[axis + 1 :]))


def _kernel_channels(graph: Graph, name: str) -> int | None:
    """Gives the number of channels that the first convolution of a tensor takes."""
    for node, index in _uses(graph, name, _KEEPS_CHANNELS):
        if node.op_type in _KERNELS and index == 0:
            kernel = _weight_shape(graph, node.input(_KERNELS[node.op_type]))
            if len(kernel) == 4:
                return kernel[1] * int(node.attributes.get("group", 1))
    return None


def _index_count(graph: Graph, spec: TensorSpec) -> int | None:
    """Gives the rows of the smallest table that an input of ids picks from, or None for any other input.

    Pixels that go through a look-up table are still quantities, and so is a row of floats with one id in it.
    """
    if spec.layout or spec.dtype in ("str", "bool"):
        return None
    counts = []
    if "int" in spec.dtype and "byte" in spec.name.lower() and (spec.shape or (1,))[-1] != 1:
        return next(_one_hot_depths(graph, spec), _BYTE_VALUES)
    for node, index in _uses(graph, spec.name, _SOME_VALUES if "int" in spec.dtype else _SAME_VALUES):
        if (node.op_type, index) in _TABLES:
            if table := _weight_shape(graph, node.input(_TABLES[node.op_type, index])):
                counts.append(table[node.attributes.get("axis", 0) % len(table)])
        elif (node.op_type, index) == ("OneHot", 0):
            depth = graph.constant(node.input(1), _CONVERSIONS)
            counts += [] if depth is None else depth.astype(int).reshape(-1).tolist()
    return min([*counts, *_one_hot_depths(graph, spec)], default=0) or None


def _one_hot_depths(graph: Graph, spec: TensorSpec) -> Iterator[int]:
    """Yields the length of each range 0, 1, 2, ... that the input is compared with, as JAX and Keras encode ids."""
    for node, index in _uses(graph, spec.name, _SAME_VALUES):
        other = graph.constant(node.input(1 - index), _SAME_VALUES) if node.op_type == "Equal" else None
        if other is not None and other.size > 2 and other.reshape(-1).tolist() == list(range(other.size)):
            yield other.size


def _is_state(graph: Graph, spec: TensorSpec, outputs: Sequence[TensorSpec], first: bool) -> bool:
    """Tells whether an input starts a recurrent operator, or comes back as an output for the next step."""
    if "float" not in spec.dtype or spec.shape is None:
        return False
    uses = _uses(graph, spec.name, _SOME_VALUES)
    if any(node.op_type in _RECURRENT and index in _INITIAL_STATES for node, index in uses):
        return True
    one_column = None not in spec.shape[1:] and math.prod(size or 1 for size in spec.shape) == 1
    if one_column or not any(_may_match(spec, output) for output in outputs):
        return False
    return bool(_STATE_NAME.search(spec.name.lower())) or (len(outputs) > 1 and not first and not spec.layout)


def _may_match(spec: TensorSpec, output: TensorSpec) -> bool:
    """Tells whether an output's type and shape let it be fed to the input."""
    if spec.dtype != output.dtype or spec.shape is None or output.shape is None:
        return spec.dtype == output.dtype
    pairs = zip(spec.shape, output.shape, strict=False)
    return len(spec.shape) == len(output.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _batch_axis(graph: Graph, spec: TensorSpec, symbols: Sequence[str]) -> int:
    """Finds an input's batch axis by its name, or by a recurrent operator that reads it.

    Those take `(steps, batch, features)`, and states of `(layers, batch, hidden)`.
    """
    named = [axis for axis, symbol in enumerate(symbols) if symbol.lower() in ("batch", "batch_size")]
    if named or len(symbols) != 3:
        return named[0] if named else 0
    for node, index in _uses(graph, spec.name, {"Identity", "Cast", "Slice", "Split"}):
        if node.op_type in _RECURRENT and index in (0, *_INITIAL_STATES) and not node.attributes.get("layout"):
            return 1
    return 0

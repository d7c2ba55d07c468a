"""What each input is to the graph: a picture, a state that is handed on, or indexes into a table."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import onnx
from onnx import helper, numpy_helper

from dxonnx.model_files.tensors import TensorSpec

_SAME_PLACES = frozenset(
    "Identity Cast Add Sub Mul Div Clip Pad BatchNormalization QuantizeLinear DequantizeLinear "
    "DynamicQuantizeLinear".split()
)
"""Operators that leave the channel axis as it is."""
_SAME_VALUES = frozenset("Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose Expand Where".split())
_SOME_VALUES = _SAME_VALUES | {"Slice", "Split", "Gather", "Concat", "Clip", "Pad"}
_KERNELS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
"""The place of the weights among each operator's inputs."""
_TABLES = {
    ("Gather", 1): 0,
    ("GatherND", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
}
"""For an operator and the place of its indexes, the place of the table that they pick from."""
_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_INITIAL_STATES = (5, 6)
_TO_CHANNELS_FIRST = [0, 3, 1, 2]
_STATE_NAME = re.compile(r"state(?!s)|hidden(?!_states)|memory|cache|past|(^|[^a-z])[hc][xn]?([^a-z]|$)")


class _Wiring:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for place, name in enumerate(node.input):
                self._readers[name].append((node, place))
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in self.constants:
                # Only their shapes are read.
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def uses(self, name: str, through: Collection[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Each node that reads the tensor or what the operators `through` make of it, and as which input."""
        waiting = [name]
        seen = {name}
        while waiting:
            for node, place in self._readers[waiting.pop()]:
                yield node, place
                is_data = place == 0 or node.op_type in ("Add", "Mul", "Concat")
                if node.op_type in through and (place > 0 if node.op_type == "Where" else is_data):
                    waiting += set(node.output) - seen
                    seen.update(node.output)

    def shape(self, node: onnx.NodeProto, place: int) -> Sequence[int]:
        """Of the node's input, if that is a constant."""
        name = node.input[place] if place < len(node.input) else ""
        return self.constants[name].dims if name in self.constants else ()


def _attribute(node: onnx.NodeProto, name: str, default: int) -> object:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def with_roles(
    graph: onnx.GraphProto, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], channels: int | None
) -> tuple[TensorSpec, ...]:
    """The inputs with all that the graph shows of them. `channels` is what the model's description says of images."""
    wiring = _Wiring(graph)
    symbols = {value.name: [size.dim_param for size in value.type.tensor_type.shape.dim] for value in graph.input}
    found = []
    for spec in inputs:
        spec = _with_channels(wiring, spec, channels)
        is_state = len(inputs) > 1 and _is_state(wiring, spec, outputs, first=spec.name == inputs[0].name)
        batch_axis = _batch_axis(wiring, spec, symbols[spec.name])
        found.append(replace(spec, is_state=is_state, index_count=_index_count(wiring, spec), batch_axis=batch_axis))
    if all(spec.is_state for spec in found):
        found[0] = replace(found[0], is_state=False)
    return tuple(found)


def _with_channels(wiring: _Wiring, spec: TensorSpec, described: int | None) -> TensorSpec:
    """An export may call the channel axis free, though the first convolution takes one size."""
    if spec.shape is None or len(spec.shape) != 4 or spec.layout:
        return spec
    uses = wiring.uses(spec.name, _SAME_PLACES)
    turned = [node.output[0] for node, _ in uses if _attribute(node, "perm", 0) == _TO_CHANNELS_FIRST]
    axis = 3 if turned else 1
    channels = _kernel_channels(wiring, turned[0] if turned else spec.name) or described
    if spec.shape[axis] is not None or channels not in (1, 3):
        return spec
    return replace(spec, shape=(*spec.shape[:axis], channels, *spec.shape[axis + 1 :]))


def _kernel_channels(wiring: _Wiring, name: str) -> int | None:
    for node, place in wiring.uses(name, _SAME_PLACES):
        if node.op_type in _KERNELS and place == 0 and len(kernel := wiring.shape(node, _KERNELS[node.op_type])) == 4:
            return kernel[1] * int(str(_attribute(node, "group", 1)))
    return None


def _index_count(wiring: _Wiring, spec: TensorSpec) -> int | None:
    """Pixels that go through a look-up table are still quantities, and so is a row of floats with one id in it."""
    if spec.layout or spec.dtype in ("str", "bool"):
        return None
    counts = []
    for node, place in wiring.uses(spec.name, _SOME_VALUES if "int" in spec.dtype else _SAME_VALUES):
        if (node.op_type, place) in _TABLES and (table := wiring.shape(node, _TABLES[node.op_type, place])):
            counts.append(table[int(str(_attribute(node, "axis", 0))) % len(table)])
        elif (node.op_type, place) == ("OneHot", 0) and (depth := wiring.constants.get(node.input[1])):
            counts += [] if depth.external_data else numpy_helper.to_array(depth).astype(int).reshape(-1).tolist()
    return min(counts, default=0) or None


def _is_state(wiring: _Wiring, spec: TensorSpec, outputs: Sequence[TensorSpec], first: bool) -> bool:
    """Whether it starts a recurrent operator, or comes back as an output to be fed in at the next step."""
    if "float" not in spec.dtype or spec.shape is None:
        return False
    uses = wiring.uses(spec.name, _SOME_VALUES)
    if any(node.op_type in _RECURRENT and place in _INITIAL_STATES for node, place in uses):
        return True
    one_column = None not in spec.shape[1:] and math.prod(size or 1 for size in spec.shape) == 1
    if one_column or not any(_may_match(spec, output) for output in outputs):
        return False
    return bool(_STATE_NAME.search(spec.name.lower())) or (len(outputs) > 1 and not first and not spec.layout)


def _may_match(spec: TensorSpec, output: TensorSpec) -> bool:
    if spec.dtype != output.dtype or spec.shape is None or output.shape is None:
        return spec.dtype == output.dtype
    pairs = zip(spec.shape, output.shape, strict=False)
    return len(spec.shape) == len(output.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _batch_axis(wiring: _Wiring, spec: TensorSpec, symbols: Sequence[str]) -> int:
    """ONNX's recurrent operators take `(steps, batch, features)`, and states of `(layers, batch, hidden)`."""
    named = [axis for axis, symbol in enumerate(symbols) if symbol.lower() in ("batch", "batch_size")]
    if named or len(symbols) != 3:
        return named[0] if named else 0
    for node, place in wiring.uses(spec.name, {"Identity", "Cast", "Slice", "Split"}):
        if node.op_type in _RECURRENT and place in (0, *_INITIAL_STATES) and not _attribute(node, "layout", 0):
            return 1
    return 0

"""The scales and zero points of a copy's activations, and the nodes that name them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxonnx.causes.activations import DEQUANTIZE, QUANTIZE, CopyGraph
from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array

_OUTPUT_SCALE_INPUTS = {
    QUANTIZE: 1,
    "QLinearConcat": 0,
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearReduceMean"), 3),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 3),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QGemm", "QLinearWhere"), 7),
}


@dataclass(frozen=True)
class Steps:
    """One way to quantize a tensor: its integers stand for `scale * (integer - zero_point)`."""

    scale: Array
    zero_point: Array

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value that it can hold."""
        limits = np.iinfo(self.zero_point.dtype)
        low, high = (self.scale.item() * (limit - self.zero_point.item()) for limit in (limits.min, limits.max))
        return low, high

    @property
    def is_symmetric(self) -> bool:
        """Whether zero lies in the middle of the range."""
        limits = np.iinfo(self.zero_point.dtype)
        return bool(abs(self.zero_point.item() - (limits.min + limits.max) / 2) < 1)

    def rounded(self, values: Array) -> Array:
        """Gives the values as they come out of quantizing and dequantizing."""
        scale = self.scale.item()
        return (np.rint(values / scale) * scale).clip(*self.span) if scale > 0 else np.zeros_like(values)

    def quantized(self, values: Array) -> Array:
        """Gives the integers that stand for the values."""
        steps = np.rint(self.rounded(values) / (self.scale.item() or 1))
        return np.asarray(np.nan_to_num(steps) + self.zero_point.item()).astype(self.zero_point.dtype)

    def dequantized(self, integers: Array) -> Array:
        return np.asarray((integers.astype(np.float32) - self.zero_point.item()) * self.scale.item())

    def fitted(self, low: float, high: float, symmetric: bool) -> "Steps":
        """Gives steps of the same types that span `low` to `high`, and zero."""
        limits = np.iinfo(self.zero_point.dtype)
        low, high = min(low, 0), max(high, 0)
        if symmetric:
            zero_point = self.zero_point.item()
            scale = max(-low, high) / min(limits.max - zero_point, zero_point - limits.min)
        else:
            scale = (high - low) / (limits.max - limits.min)
            zero_point = round(limits.min - low / scale)
        return Steps(np.full_like(self.scale, scale), np.full_like(self.zero_point, zero_point))


@dataclass(frozen=True)
class Slot:
    """Where a node names the scale of one of its integer tensors. The zero point comes next."""

    node: Node
    index: int
    tensor: str


@dataclass(eq=False)
class Quantizer:
    """Integer tensors that have to keep one scale, such as a MaxPool's input and output."""

    slots: list[Slot] = field(default_factory=list)
    tensors: set[str] = field(default_factory=set)
    steps: Steps | None = None
    """None where it can't be changed: for each channel, not stored in the file, or taken over from weights."""


def find_quantizers(copy: CopyGraph) -> dict[str, Quantizer]:
    """Gives the quantizer of each integer tensor of a copy."""
    found: dict[object, Quantizer] = {}
    for node in filter(copy.graph.computes_data, copy.graph.nodes):
        slots = list(_slots(copy, node))
        for slot in slots:
            quantizer = _join(found, [slot.tensor, (node.input(slot.index), node.input(slot.index + 1))])
            quantizer.slots.append(slot)
        if not slots and (moved := [name for name in node.reads if name in found]):
            _join(found, moved + [name for name in node.outputs if _holds_steps(copy, name)])
    quantizers = {key: quantizer for key, quantizer in found.items() if isinstance(key, str)}
    for quantizer in set(quantizers.values()):
        quantizer.steps = _steps_of(copy, quantizer)
    return quantizers


def _slots(copy: CopyGraph, node: Node) -> Iterator[Slot]:
    """Yields each input of a node that is the scale of an activation."""
    if node.op_type in (DEQUANTIZE, *_OUTPUT_SCALE_INPUTS) and node.op_type != QUANTIZE:
        first = int(node.op_type == "QLinearWhere")
        indexes = [at for at in range(first, len(node.inputs)) if node.input(at) in copy.activations]
        yield from (Slot(node, at + 1, node.input(at)) for at in indexes)
    if (position := _OUTPUT_SCALE_INPUTS.get(node.op_type)) is not None and node.input(position):
        yield Slot(node, position, node.outputs[0])


def _holds_steps(copy: CopyGraph, name: str) -> bool:
    """Tells whether a tensor holds integers of at most 16 bits."""
    return name in copy.types and copy.types[name].dtype.kind in "iu" and copy.types[name].dtype.itemsize <= 2


def _join(found: dict[object, Quantizer], keys: Sequence[object]) -> Quantizer:
    """Merges the quantizers of `keys`, which are tensors' names or pairs of a scale and a zero point."""
    first, *others = dict.fromkeys(found.setdefault(key, Quantizer()) for key in keys)
    for other in others:
        first.slots += other.slots
        first.tensors |= other.tensors
    found.update({key: first for key, quantizer in found.items() if quantizer in others})
    first.tensors.update(key for key in keys if isinstance(key, str))
    return first


def _steps_of(copy: CopyGraph, quantizer: Quantizer) -> Steps | None:
    """Reads a quantizer's scale and zero point. Gives None where they can't be changed."""
    made = [slot for slot in quantizer.slots if slot.tensor in slot.node.outputs]
    if not made or not quantizer.tensors.isdisjoint([*copy.graph.inputs, *copy.graph.outputs]):
        return None
    node, index = made[0].node, made[0].index
    scale = copy.graph.constant(node.input(index))
    zero_point = copy.graph.constant(node.input(index + 1))
    if scale is None or zero_point is None or scale.size != 1 or zero_point.dtype.kind not in "iu":
        return None
    return Steps(scale, zero_point)

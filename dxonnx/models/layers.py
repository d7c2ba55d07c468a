"""Finds a graph's layers and neurons, in a way that doesn't depend on the exporter.

A layer is a convolution or dense operator after its bias, normalisation and activation, a pool, or the final
softmax. A residual sum that an activation follows belongs to the first layer that reaches it. A neuron is one channel.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters import TorchGraph
from dxonnx.converters.operators.dtypes import INTEGERS, integer_range
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node

# The index of the weights among each operator's inputs.
_CONVOLUTIONS = {"Conv": 1, "ConvTranspose": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_DENSE = {"Gemm": 1, "MatMul": 1, "FusedGemm": 1, "FusedMatMul": 1, "MatMulInteger": 1, "QGemm": 3}
_DENSE |= {"QLinearMatMul": 3, "DynamicQuantizeMatMul": 1, "MatMulIntegerToFloat": 1}
_SCORERS = ("LinearClassifier", "LinearRegressor")
_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_ACTIVATIONS = frozenset(
    "Relu LeakyRelu PRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Tanh Softplus Softsign Gelu Erf Mish Swish "
    "Clip Max Min ThresholdedRelu BiasGelu FastGelu QuickGelu QLinearSigmoid QLinearLeakyRelu".split()
)
_AFFINE = frozenset(
    "Add Sub Mul Div Pow Neg Sum Identity Cast Dropout QuantizeLinear DequantizeLinear QLinearAdd QLinearMul "
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization LRN Transpose".split()
)
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_SUMS = ("Add", "QLinearAdd")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_ROUNDING = 1e-3
_ROUNDING_OF_LARGEST = 1e-4
"""Equal rows of one batch differ by their sums' rounding: by this share of each value, and of the largest."""


@dataclass(frozen=True)
class Layer:
    """One layer of a graph: the tensors that hold its neurons' values, their layout, and what it costs."""

    name: str
    tensor: str
    before: str
    """The tensor just before the activation; `tensor` where there is none."""
    neurons: int
    inner: tuple[int, int]
    """For `tensor` and `before`: how many values lie after the channel axis."""
    outer: int
    """How many values' worth of axes lie before the batch axis: 1, except in time-major and batch-last layers."""
    weights: Tensor | None
    """Each neuron's sum of absolute incoming weights."""
    weighted: bool
    """False for a pool or the softmax."""
    values: int
    operations: int
    """These two count for one input."""
    summed: bool = False
    """Whether it ends after a residual sum."""
    alternative: "Layer | None" = None
    """For a layer that meets a residual sum: the same layer, ended on the other side of that sum."""
    axes: tuple[int, int] = (-1, -1)
    """For `tensor` and `before`: a channel axis after which the values grow with the input's size, or -1."""

    @property
    def node_name(self) -> str:
        return self.name.partition(":")[2]

    def view(self, values: Tensor, rows: int, before: bool = False) -> Tensor:
        """Lays a tensor out as `(rows, positions, neurons, more positions)`, without a copy where the memory allows."""
        if self.outer > 1:
            values = values.reshape(self.outer, rows, -1).transpose(0, 1)
        axis = self.axes[before]
        inner = self.inner[before] if axis == -1 else math.prod(values.shape[axis + 1 :])
        return values.reshape(rows, -1, self.neurons, inner)


class _Point(NamedTuple):
    """A tensor, and where its channels lie."""

    tensor: str
    axis: int
    """The channel axis, counted from the end."""


@dataclass(frozen=True)
class _Span:
    """A layer's tensors before and after its activation, and all that were reached on the way."""

    before: _Point
    end: _Point
    summed: bool = False
    reached: Collection[str] = ()


def find_layers(graph: TorchGraph, equal_rows: Sequence[Tensor], output: str) -> list[Layer]:
    """Finds a graph's layers by running it on `equal_rows`, its inputs for a batch of two equal rows."""
    live = graph.index.data
    # Scales that dynamic quantization computes follow from the data, but act as constants.
    scales = {name for node in graph.nodes if node.op_type == "DynamicQuantizeLinear" for name in node.outputs[1:]}
    for node in graph.nodes:
        if node.op_type == "Mul" and all(name in scales or name not in live for name in node.inputs):
            scales.update(node.outputs)
    names = [name for node in graph.nodes for name in node.outputs if name and name in live and name not in scales]
    with torch.no_grad():
        values = dict(zip(names, graph.run(equal_rows, names), strict=True))
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    for name in _without_channels(graph, tensors):
        tensors[name] = tensors[name].unsqueeze(-1)
    return _LayerFinder(graph, tensors, live - scales).layers(output)


def _without_channels(graph: TorchGraph, tensors: Mapping[str, Tensor]) -> set[str]:
    """Gives the tensors that are one neuron and have no axis for it.

    Those are a product with a vector of weights, and what follows from it value by value.
    """
    found: set[str] = set()
    for node in graph.nodes:
        result = node.outputs[0]
        if result not in tensors:
            continue
        if node.op_type in _DENSE:
            weights = graph.constant(node.inputs[_DENSE[node.op_type]])
            lacks_axis = tensors[result].ndim == 1 or (weights is not None and weights.ndim == 1)
        else:
            follows = any(name in found and tensors[name].shape == tensors[result].shape for name in node.inputs)
            lacks_axis = follows and not node.op_type.endswith("Softmax")
        if lacks_axis:
            found.add(result)
    return found


def _branch_by_branch(graph: Graph) -> Graph:
    """Orders the nodes that the outputs need, with all that makes a node's first input ahead of its second's."""
    producers = graph.producers
    ordered: dict[Node, None] = {}
    stack = [producers[name] for name in reversed(graph.outputs) if name in producers]
    while stack:
        needed = (producers[name] for name in stack[-1].reads if name in producers)
        if earlier := next((node for node in needed if node not in ordered), None):
            stack.append(earlier)
        else:
            ordered[stack.pop()] = None
    return replace(graph, nodes=tuple(ordered))


class _LayerFinder:
    """Walks a graph from each weighted node to the end of its layer. `live` tensors depend on the input."""

    def __init__(self, graph: TorchGraph, values: Mapping[str, Tensor], live: set[str]) -> None:
        self._graph = graph
        self._values = values
        self._live = live
        # Quantization tools sort the nodes anew, and a shortcut overtakes its block. Exporters go branch by branch.
        self._index = _branch_by_branch(graph.index) if graph.quantized else graph.index
        self._order = {node: index for index, node in enumerate(self._index.nodes)}
        self._taken: set[str] = set()

    def layers(self, output: str) -> list[Layer]:
        found: list[Layer] = []
        for node in self._index.nodes:
            start = node.outputs[-1] if node.op_type in _SCORERS else next(filter(None, node.outputs))
            if start not in self._values or (axis := self._channel_axis(node, start, output)) is None:
                continue
            point = _Point(start, axis)
            if node.op_type in (*_CONVOLUTIONS, *_DENSE, *_SCORERS):
                found.append(self._weighted_layer(node, point, len(found)))
            else:
                found.append(self._layer(node, _Span(point, point), len(found), weighted=False))
        return found

    def _channel_axis(self, node: Node, start: str, output: str) -> int | None:
        """Gives the channel axis of a node that starts a layer, and None for any other.

        It counts from the end, since a file with a fixed batch may come with an extra axis in front.
        """
        kind = node.op_type
        rank = self._values[start].ndim
        if kind in _DENSE:
            return -1 if node.inputs[_DENSE[kind]] not in self._live else self._weights_first(node, start)
        if kind in (*_SCORERS, *_RECURRENT):
            return -1
        if kind in _CONVOLUTIONS or "Pool" in kind:
            return -1 if node.attributes.get("channels_last") else 1 - rank
        if kind in ("ReduceMean", "ReduceMax") and node.inputs[0] in self._values:
            return self._global_pool_axis(self._values[node.inputs[0]].shape, self._values[start].shape)
        return -1 if kind.endswith("Softmax") and self._ends_in(start, output) else None

    def _weights_first(self, node: Node, start: str) -> int | None:
        """Gives the channel axis of `weights @ x`, as MATLAB and some converters write a dense layer."""
        if node.inputs[0] in self._live or self._values[start].ndim < 2:
            return None
        weights = self._graph.constant(node.inputs[0])
        return -2 if weights is not None and self._values[start].shape[-2] in weights.shape else -1

    @staticmethod
    def _global_pool_axis(before: Sequence[int], after: Sequence[int]) -> int | None:
        """Gives the channel axis of a mean over both image axes, as some exporters write a global pool."""
        if len(before) != 4 or math.prod(after) not in (before[0] * before[1], before[0] * before[3]):
            return None
        return -3 if tuple(after[2:]) == (1, 1) else -1

    def _ends_in(self, name: str, output: str) -> bool:
        """Tells whether a tensor becomes the output through nodes that keep its size and have no weights."""
        size = self._values[name].numel()
        onward = (n.outputs[0] for n in self._users(name) if n.op_type not in _DENSE)
        same_size = (later for later in onward if later in self._values and self._values[later].numel() == size)
        return name == output or any(self._ends_in(later, output) for later in same_size)

    def _weighted_layer(self, node: Node, start: _Point, index: int) -> Layer:
        span = self._follow(start, lambda total: total not in self._taken and self._activated(total))
        other = self._follow(start, lambda _: not span.summed)
        self._taken.update(span.reached)
        alternative = self._layer(node, other, index, weighted=True) if other.summed != span.summed else None
        return replace(self._layer(node, span, index, weighted=True), alternative=alternative)

    def _follow(self, start: _Point, takes_sum: Callable[[str], bool]) -> _Span:
        """Finds where the layer from `start` ends. `takes_sum` says whether it runs on through a residual sum.

        It grows a region of channel-wise nodes that read nothing else, and ends where that last narrowed to
        one tensor, so an activation written as several nodes counts whole.
        """
        axes = {start.tensor: start.axis}
        waiting = self._users(start.tensor)
        before: str | None = None
        end = start.tensor
        activated = False
        met_sum = False
        summed = False
        while waiting and end not in self._graph.output_names:
            node = min(waiting, key=self._order.__getitem__)
            waiting = [other for other in waiting if other is not node]
            result = node.outputs[0]
            if (moved := self._axis_after(node, axes, activated)) is None:
                break
            if self._joins(node, axes):
                if met_sum or not takes_sum(result):
                    break
                met_sum = True
            if before is None and self._activates(node):
                before = end
            axes[result] = moved
            if not waiting:
                end = result
                activated = before is not None
                summed = met_sum
            waiting += self._users(result)
        before = before if before and activated else end
        # A quantizer may already have cut off the negative values, and its whole steps have no sign.
        before = self._index.source(before, _QUANTIZERS)
        return _Span(_Point(before, axes[before]), _Point(end, axes[end]), summed, tuple(axes))

    def _joins(self, node: Node, region: Collection[str]) -> bool:
        """Tells whether the node also reads data from outside the region."""
        return any(name in self._live and name not in region for name in node.inputs)

    def _axis_after(self, node: Node, axes: Mapping[str, int], activated: bool) -> int | None:
        """Gives the channel axis of the node's output, or None where no layer can run on through it."""
        kind = node.op_type
        result = node.outputs[0]
        source = next(name for name in node.reads if name in axes)
        if result not in self._values:
            return None
        old = self._values[source]
        new = self._values[result]
        axis = axes[source]
        if old.numel() != new.numel():
            return None
        if self._joins(node, axes):
            return axis if kind in _SUMS and not activated else None
        if kind in _RESHAPES:
            return -1 if axis == -1 and new.shape[-1] == old.shape[-1] and not activated else None
        if kind == "Transpose" and not activated:
            order = list(node.attributes.get("perm") or range(old.ndim - 1, -1, -1))
            return order.index(axis + len(order)) - len(order) if len(order) >= -axis else None
        if activated:
            return axis if kind in ("Min", "Clip", *_QUANTIZERS) else None
        return axis if kind in _AFFINE or kind in _ACTIVATIONS else None

    def _activated(self, name: str) -> bool:
        """Tells whether an activation follows a tensor, as it does the sum at the end of a residual block."""
        node = self._only_user(name)
        if node is None:
            return False
        passes_on = node.op_type in ("Transpose", *_QUANTIZERS)
        return self._activates(node) or (passes_on and self._activated(node.outputs[0]))

    def _activates(self, node: Node) -> bool:
        """Tells whether a node is an activation, or a quantizer that stands for one.

        Quantization tools drop a ReLU or ReLU6, and leave its work to a quantizer whose range starts at 0. A range also
        starts there where the values just happen to be positive. Then the layer's own activation or bias is still to
        come.
        """
        if not self._clips_at_zero(node):
            return node.op_type in _ACTIVATIONS
        later: Node | None = node
        while later is not None and later.op_type in _QUANTIZERS:
            later = self._only_user(later.outputs[0])
        if later is None:
            return True
        is_bias = later.op_type in _SUMS and sum(name in self._live for name in later.inputs) == 1
        return not is_bias and later.op_type not in _ACTIVATIONS

    def _clips_at_zero(self, node: Node) -> bool:
        """Tells whether a node is a quantizer whose range starts at 0."""
        if node.op_type != "QuantizeLinear":
            return False
        zero_name = node.input(2)
        held_as = self._graph.element_type(zero_name) or node.attributes.get("output_dtype") or TensorProto.UINT8
        zero = self._graph.constant(zero_name) if zero_name else torch.zeros(1)
        return zero is not None and held_as in INTEGERS and bool((zero == integer_range(held_as)[0]).all())

    def _users(self, name: str) -> list[Node]:
        """Gives the nodes that read a tensor's values."""
        users = [node for node in self._index.users[name] if node.op_type not in SHAPE_READERS]
        # Some tools give each user of a tensor a quantizer of its own. One stands for all.
        return users[:1] if all(map(self._clips_at_zero, users)) else users

    def _only_user(self, name: str) -> Node | None:
        users = self._users(name)
        return users[0] if len(users) == 1 else None

    def _layer(self, node: Node, span: _Span, index: int, weighted: bool) -> Layer:
        value = self._values[span.end.tensor]
        neurons = value.shape[span.end.axis]
        inner = [math.prod(self._values[name].shape[axis:]) // neurons for name, axis in (span.end, span.before)]
        position = _CONVOLUTIONS.get(node.op_type) or _DENSE.get(node.op_type)
        kernel = self._graph.constant(node.inputs[position]) if position else None
        weights = None
        if kernel is not None and kernel.ndim > 1:
            by_row = node.op_type in _CONVOLUTIONS or node.attributes.get("transB")
            sums = torch.linalg.vector_norm((kernel if by_row else kernel.mT).float().flatten(1), 1, dim=1)
            weights = sums.detach() if len(sums) == neurons else None
        operations = value.numel() // 2 * (kernel.numel() // neurons if kernel is not None else 1)
        name = f"{index + 1}:{node.name}"
        outer = _outer(value, value.shape[-1] if span.end.axis == -1 else 1)
        if outer > 1 and span.end.axis != -1:
            inner = [max(size // 2, 1) for size in inner]
        return Layer(
            name,
            span.end.tensor,
            span.before.tensor,
            neurons,
            (inner[0], inner[1]),
            outer,
            weights,
            weighted,
            value.numel() // 2,
            operations,
            span.summed,
            axes=(span.end.axis, span.before.axis) if outer == 1 else (-1, -1),
        )


def _outer(value: Tensor, last: int) -> int:
    """Gives `Layer.outer` from where the two equal rows lie: first, or before the `last` values."""
    positions = max(value.numel() // (2 * last), 1)
    for outer in (1, positions):
        if value.numel() % (2 * outer) == 0:
            pair = value.reshape(outer, 2, -1).float()
            if torch.allclose(
                pair[:, 0], pair[:, 1], rtol=_ROUNDING, atol=_ROUNDING_OF_LARGEST * float(pair.abs().max())
            ):
                return outer
    return 1

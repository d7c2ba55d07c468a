"""The affine operators, each as a function from a node's call to its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from dxonnx.converters.operators.windows import window
from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.networks.affine import Affine, matrix_of, require_room

_BATCH_NORM_ROUNDINGS = 6
"""For its factor and its product, also where a runtime folds it into the weights before it."""


@dataclass(frozen=True)
class NodeOutput:
    """One output of a node, with all that is known of the graph's tensors so far."""

    node: Node
    output: int
    known: Mapping[str, Affine]
    """The tensors that depend on the input."""
    samples: Mapping[str, Tensor]
    """Every tensor's value for one input."""
    run: Callable[[Mapping[str, Tensor]], Sequence[Tensor]]
    """Runs the node in torch, with some of the samples replaced."""

    @property
    def result(self) -> Tensor:
        return self.samples[self.node.outputs[self.output]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.result.shape)

    @property
    def operands(self) -> list[Affine]:
        return [self.data(index) for index in range(len(self.node.inputs))]

    def is_data(self, index: int) -> bool:
        return self.node.input(index) in self.known

    def data(self, index: int) -> Affine:
        """Gives an input, which may be a constant."""
        return self.known[self.node.inputs[index]] if self.is_data(index) else Affine.constant(self.constant(index))

    def constant(self, index: int) -> Array:
        """Gives an input that must not depend on the graph's, in float64."""
        if self.is_data(index):
            raise NotCovered(f"has a {self.node.kind} that isn't linear in the input")
        return self.samples[self.node.inputs[index]].detach().double().numpy()

    def only_data(self) -> Affine:
        """Gives the first input, and requires the others to be constants."""
        for index in filter(self.is_data, range(1, len(self.node.inputs))):
            self.constant(index)
        return self.data(0)

    def numbers(self, key: str, default: float) -> Array:
        return np.asarray(self.node.attributes.get(key, default), np.float64)


def _same_values(call: NodeOutput) -> Affine:
    x = call.only_data()
    return x if x.shape == call.shape else x.reshaped(call.shape)


def _cast(call: NodeOutput) -> Affine:
    return call.data(0).scaled(1.0, roundings=1)


def _moved(call: NodeOutput) -> Affine:
    """Handles an operator that only moves values, by running it on their numbers. Padding with zeros gives number 0."""
    node = call.node
    if node.kind == "Pad" and (call.constant(2).any() if node.input(2) else node.attributes.get("value")):
        raise NotCovered("has a Pad with a value other than 0")
    parts = call.operands if node.kind == "Concat" else [call.only_data()]
    starts = np.cumsum([1, *(part.size for part in parts)])
    numbers = {
        name: torch.from_numpy(np.asarray(part.indexes + start, np.float64))
        for name, part, start in zip(node.inputs, parts, starts, strict=False)
    }
    return Affine.joined(parts).picked(call.run(numbers)[call.output].long().numpy() - 1)


def _reduced(call: NodeOutput) -> Affine:
    """Handles a sum or a mean along axes. Its gradients tell which result each value goes to, and with what weight."""
    x = call.only_data()
    with torch.enable_grad():
        probe = torch.ones(x.shape, dtype=torch.float64, requires_grad=True)
        result = call.run({call.node.inputs[0]: probe})[0].reshape(-1)
        (weights,) = torch.autograd.grad(result.sum(), probe, retain_graph=True)
        (numbered,) = torch.autograd.grad((result * torch.arange(len(result))).sum(), probe)
    rows = (numbered / weights).round().long().numpy()
    return x.mapped(matrix_of(rows, x.indexes, weights.numpy(), (len(result), x.size)), call.shape)


def _product(call: NodeOutput) -> Affine:
    first = 0 if call.is_data(0) else 1
    return call.data(first).scaled(call.constant(1 - first))


def _quotient(call: NodeOutput) -> Affine:
    with np.errstate(divide="ignore"):
        return call.data(0).scaled(1 / call.constant(1))


def _matrix_product(call: NodeOutput) -> Affine:
    """Handles MatMul and Gemm, with the data on either side."""
    side = 0 if call.is_data(0) else 1
    x = call.data(side)
    left, right = (x.indexes, call.constant(1)) if side == 0 else (call.constant(0), x.indexes)
    left = left.T if call.node.attributes.get("transA") else np.atleast_2d(left)
    right = right.T if call.node.attributes.get("transB") else right[:, None] if right.ndim == 1 else right
    size = math.prod(call.shape)
    rows = np.arange(size).reshape(*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), -1, 1, right.shape[-1])
    pair = left[..., None], right[..., None, :, :]
    columns, weights = pair if side == 0 else pair[::-1]
    result = x.mapped(matrix_of(rows, columns, weights * call.numbers("alpha", 1), (size, x.size)), call.shape)
    return result + call.data(2).scaled(call.numbers("beta", 1)) if call.node.input(2) else result


def _linear_model(call: NodeOutput) -> Affine:
    x = call.data(0)
    width = call.shape[-1]
    weights = call.numbers("coefficients", 0).reshape(-1, x.shape[-1])[:width]
    rows = np.arange(math.prod(call.shape)).reshape(-1, width, 1)
    matrix = matrix_of(rows, x.indexes.reshape(len(rows), 1, -1), weights, (rows.size, x.size))
    return x.mapped(matrix, call.shape) + Affine.constant(call.numbers("intercepts", 0))


def _scaler(call: NodeOutput) -> Affine:
    return (call.data(0) + Affine.constant(-call.numbers("offset", 0))).scaled(call.numbers("scale", 1))


def _per_channel(values: Array, shape: Sequence[int]) -> Array:
    return values.reshape(-1, *[1] * (len(shape) - 2))


def _batch_norm(call: NodeOutput) -> Affine:
    scale, bias, mean, variance = (_per_channel(call.constant(index), call.shape) for index in range(1, 5))
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + call.numbers("epsilon", 1e-5))
    return (call.data(0) + Affine.constant(-mean)).scaled(factor, _BATCH_NORM_ROUNDINGS) + Affine.constant(bias)


def _windows(call: NodeOutput, kernel: Sequence[int]) -> Array:
    """Gives `(batch, channels, places, cells)`: the flat indexes that each window covers, and -1 for padding."""
    indexes = call.data(0).indexes
    given = {
        key: call.node.attributes[key]
        for key in ("auto_pad", "pads", "strides", "dilations")
        if key in call.node.attributes
    }
    found = window(indexes.shape[2:], kernel, **given)
    if given.get("auto_pad", "").startswith("SAME"):
        axes = zip(indexes.shape[2:], found.strides, found.spans, strict=True)
        unreached = max((size - 1) % stride + 1 - span for size, stride, span in axes)
        # onnxruntime centres windows that leave cells over, and pads a pool as if it had no dilations.
        if unreached > 1 or max(found.dilations) > 1:
            raise NotCovered(f"has a {call.node.kind} with automatic padding that runtimes work out differently")
    require_room(math.prod(indexes.shape[:2]) * math.prod(call.shape[2:]) * math.prod(kernel))
    # The extra stride is for a last window that reaches past the padding. The result's shape says how many there are.
    padding = [
        (before, after + stride) for before, after, stride in zip(found.before, found.after, found.strides, strict=True)
    ]
    padded = np.pad(indexes, [(0, 0), (0, 0), *padding], constant_values=-1)
    every = sliding_window_view(padded, found.spans, axis=tuple(range(2, padded.ndim)))  # type: ignore[call-overload]
    places = [slice(0, count * stride, stride) for count, stride in zip(call.shape[2:], found.strides, strict=True)]
    cells = [slice(None, None, gap) for gap in found.dilations]
    windows: Array = every[:, :, *places, *cells].reshape(*indexes.shape[:2], -1, math.prod(kernel))
    return windows


def pool_windows(call: NodeOutput) -> Array:
    """Gives a pool's `_windows`. A global pool has one."""
    return _windows(call, call.node.attributes.get("kernel_shape", call.data(0).shape[2:]))


def _average_pool(call: NodeOutput) -> Affine:
    x = call.data(0)
    windows = pool_windows(call)
    # On ones, the pool gives the share of its divisor that the window's real cells make up.
    shares = call.run({call.node.inputs[0]: torch.ones(x.shape, dtype=torch.float64)})[0].numpy()
    rows = np.arange(shares.size).reshape(*windows.shape[:-1], 1)
    weights = shares.reshape(rows.shape) / np.maximum((windows >= 0).sum(-1, keepdims=True), 1)
    return x.mapped(matrix_of(rows, windows, weights, (shares.size, x.size)), call.shape)


def _convolution(call: NodeOutput) -> Affine:
    x, kernels = call.data(0), call.constant(1)
    windows = _windows(call, kernels.shape[2:])
    batch, _, places, cells = windows.shape
    groups, depth = call.node.attributes.get("group", 1), kernels.shape[1]
    size = math.prod(call.shape)
    # The axes are batch, group, output channel, input channel, place and cell.
    rows = np.arange(size).reshape(batch, groups, -1, 1, places, 1)
    columns = windows.reshape(batch, groups, 1, depth, places, cells)
    weights = kernels.reshape(1, groups, -1, depth, 1, cells)
    result = x.mapped(matrix_of(rows, columns, weights, (size, x.size)), call.shape)
    if call.node.input(2):
        result += Affine.constant(_per_channel(call.constant(2), call.shape))
    return result + call.data(3) if call.node.input(3) else result


def _total(call: NodeOutput) -> Affine:
    return reduce(Affine.__add__, call.operands)


MOVERS: dict[str, Callable[[NodeOutput], Affine]] = {
    **dict.fromkeys("Identity Dropout Reshape Flatten Squeeze Unsqueeze".split(), _same_values),
    **dict.fromkeys("Transpose Concat Slice Split Gather Pad Expand Tile DepthToSpace SpaceToDepth".split(), _moved),
    "ai.onnx.ml.ArrayFeatureExtractor": _moved,
}
"""The operators that change no value, and so may work on whole numbers too."""
AFFINE_OPERATORS: dict[str, Callable[[NodeOutput], Affine]] = {
    **MOVERS,
    **dict.fromkeys(("ReduceMean", "ReduceSum", "GlobalAveragePool"), _reduced),
    **dict.fromkeys(("MatMul", "Gemm", "com.microsoft.FusedGemm"), _matrix_product),
    **dict.fromkeys(("Conv", "com.microsoft.FusedConv"), _convolution),
    **dict.fromkeys(("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"), _linear_model),
    **dict.fromkeys(("Add", "Sum"), _total),
    "Sub": lambda call: call.data(0) + -call.data(1),
    "Neg": lambda call: -call.data(0),
    "Mul": _product,
    "Div": _quotient,
    "Cast": _cast,
    "BatchNormalization": _batch_norm,
    "AveragePool": _average_pool,
    "ai.onnx.ml.Scaler": _scaler,
}

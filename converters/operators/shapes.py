"""Operators that make, measure or rearrange tensors without arithmetic."""

import math
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.dtypes import to_tensor
from dxonnx.converters.operators.table import Ints, operator


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return torch.tensor(x.numel())


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.permute(tuple(perm or reversed(range(x.ndim))))


@operator("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


@operator("Split")
def split_up(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Tensor, ...]:
    if not split:
        parts = num_outputs or outputs
        length = x.shape[axis]
        size = -(-length // parts)
        split = [max(0, min(size, length - part * size)) for part in range(parts)]
    return tuple(x.split_with_sizes(list(split), axis))


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    own = (1,) * (len(shape) - x.ndim) + tuple(x.shape)
    wanted = (1,) * (x.ndim - len(shape)) + tuple(shape)
    return x.expand([have if want == 1 else want for have, want in zip(own, wanted, strict=True)])


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(tuple(repeats))


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: NDArray[Any] | None = None) -> Tensor:
    # The value is kept off the device, since the result is as often a shape as it is data.
    fill = torch.zeros(()) if value is None else to_tensor(value)
    return fill.reshape(()).expand(tuple(shape))


@operator("Range")
def arange(start: Tensor, limit: float, delta: float, *, stash_type: int = 1) -> Tensor:
    count = max(math.ceil((limit - start.item()) / delta), 0)
    return start.reshape(()) + torch.arange(count, dtype=start.dtype, device=start.device) * delta


@operator("Trilu", "com.microsoft.Trilu")
def trilu(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k) if upper else x.tril(k)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


def pad_constant(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    """Pads the last `len(before)` axes. Negative amounts crop."""
    amounts = [amount for pair in zip(reversed(before), reversed(after), strict=True) for amount in pair]
    if min(amounts, default=0) < 0 < max(amounts):
        # A crop may reach past the data, into the other side's padding.
        x = functional.pad(x, [max(n, 0) for n in amounts], value=value)
        amounts = [min(n, 0) for n in amounts]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    before = [0] * x.ndim
    after = [0] * x.ndim
    for index, axis in enumerate(range(x.ndim) if axes is None else axes):
        before[axis] = pads[index]
        after[axis] = pads[index + len(pads) // 2]
    if mode == "constant":
        return pad_constant(x, before, after, value or 0)
    x = pad_constant(x, [min(amount, 0) for amount in before], [min(amount, 0) for amount in after])
    for axis, length in enumerate(x.shape):
        if before[axis] > 0 or after[axis] > 0:
            positions = torch.arange(-max(before[axis], 0), length + max(after[axis], 0), device=x.device)
            x = x.index_select(axis, _fold_inside(positions, length, mode))
    return x


def _fold_inside(positions: Tensor, length: int, mode: str) -> Tensor:
    """Maps indexes beyond an axis's ends to those that the padding mode copies from."""
    if mode == "wrap":
        return positions % length
    if mode == "edge" or length == 1:
        return positions.clamp(0, length - 1)
    return length - 1 - (positions % (2 * length - 2) - (length - 1)).abs()


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Ints, *, axes: Ints | None = None) -> Tensor:
    before = [0] * x.ndim
    after = [0] * x.ndim
    for axis, size in zip(axes or range(x.ndim), shape, strict=True):
        change = size - x.shape[axis]
        before[axis] = int(change / 2)
        after[axis] = change - before[axis]
    return pad_constant(x, before, after)

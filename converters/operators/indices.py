"""Slices, gathers and scatters. Indices may be negative, and may be held as whole floats."""

import math
from typing import Literal

import torch
from torch import Tensor

from dxonnx.converters.operators.table import Ints, operator

Reduction = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _non_negative_indices(indices: Tensor, length: int) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + length, indices)


@operator("Slice")
def take_slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    cuts = [slice(None)] * x.ndim
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = axes[index] if axes else index
        step = steps[index] if steps else 1
        length = x.shape[axis]
        if step < 0:
            # torch has no negative steps: count from the other end of the flipped axis.
            start, end, step = slice(max(start, -length), end, step).indices(length)
            x = x.flip(axis)
            start = length - 1 - start
            end = length - 1 - end
            step = -step
        cuts[axis] = slice(*slice(start, end, min(step, length + 1)).indices(length))
    return x[tuple(cuts)]


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x[(slice(None),) * axis + (indices.long().reshape(-1),)]
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _non_negative_indices(indices, x.shape[axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(size, device=x.device).reshape(size, *[1] * (indices.ndim - axis - 2))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    if not indices.shape[-1]:
        inner = x.shape[batch_dims:]
        spread = x.reshape(*x.shape[:batch_dims], *[1] * (indices.ndim - 1 - batch_dims), *inner)
        return spread.expand(*indices.shape[:-1], *inner)
    return x[(*batches, *indices.long().unbind(-1))]


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = _non_negative_indices(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates.to(x.dtype))
    return x.scatter_reduce(axis, indices, updates.to(x.dtype), _REDUCTIONS[reduction])


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth = indices.shape[-1]
    rows = torch.zeros(indices.shape[:-1], dtype=torch.int64, device=x.device)
    for axis in range(depth):
        rows = rows * x.shape[axis] + _non_negative_indices(indices[..., axis], x.shape[axis])
    table = x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))
    updates = updates.reshape(rows.numel(), table.shape[1])
    indexes = rows.reshape(-1, 1).expand(updates.shape)
    return scatter_elements(table, indexes, updates, reduction=reduction).reshape(x.shape)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = condition.nonzero()[:, 0]
    return x.reshape(-1)[kept] if axis is None else x.index_select(axis, kept)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero().T


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    hot = _non_negative_indices(indices, depth).unsqueeze(-1) == torch.arange(depth, device=indices.device)
    return torch.where(hot, values[1], values[0]).movedim(-1, axis)


@operator("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    # Among equals the lower index comes first, which torch.topk doesn't promise.
    values, indices = x.sort(dim=axis, descending=bool(largest), stable=True)
    return values.narrow(axis, 0, k), indices.narrow(axis, 0, k)


def reverse_within(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverses the first `lengths[row]` steps of each row of `x`, which is `(time, batch, ...)`."""
    time = torch.arange(len(x), device=x.device).unsqueeze(1)
    source = torch.where(time < lengths, lengths.long() - 1 - time, time)
    return x[source, torch.arange(x.shape[1], device=x.device)]


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return reverse_within(x.transpose(0, time_axis), lengths).transpose(0, time_axis)

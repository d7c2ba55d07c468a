"""Pools."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.shapes import pad_constant
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.converters.operators.windows import AutoPad, Window, window
from dxonnx.graphs.graph import Node

_MAX_POOLS = {1: functional.max_pool1d, 2: functional.max_pool2d, 3: functional.max_pool3d}
_AVERAGE_POOLS = {1: functional.avg_pool1d, 2: functional.avg_pool2d, 3: functional.avg_pool3d}


def _torch_can_pad(found: Window) -> bool:
    halves = zip(found.before, found.kernel, strict=True)
    return found.before == found.after and all(2 * amount <= size for amount, size in halves)


def _reach(sizes: Ints, found: Window, ceil_mode: int) -> list[int]:
    """Gives the padding at the end that the last window needs. In ceil mode no window starts in the padding."""
    if not ceil_mode:
        return found.after
    needed = []
    for size, span, stride, before, after in zip(sizes, found.spans, found.strides, *found[3:], strict=True):
        last = -(-(size + before + after - span) // stride) * stride
        last -= stride if last >= size + before else 0
        needed.append(last + span - size - before)
    return needed


def _patches(x: Tensor, found: Window) -> Tensor:
    """Cuts padded `(batch, channels, *sizes)` into `(batch, channels, *output sizes, window elements)`."""
    for axis, (span, stride, gap) in enumerate(zip(found.spans, found.strides, found.dilations, strict=True)):
        x = x.unfold(2 + axis, span, stride)[..., ::gap]
    return x.flatten(-len(found.kernel))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints | None = None,
    outputs: int = 1,
) -> Tensor | tuple[Tensor, Tensor]:
    found = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    real = x if x.is_floating_point() else x.float()
    pool = _MAX_POOLS[x.ndim - 2]
    if outputs == 1 and _torch_can_pad(found):
        pooled: Tensor = pool(real, found.kernel, found.strides, found.before, found.dilations, bool(ceil_mode))
        return pooled.to(x.dtype)
    after = _reach(x.shape[2:], found, ceil_mode)
    padded = pad_constant(real, found.before, after, -math.inf)
    if outputs == 1:
        pooled = pool(padded, found.kernel, found.strides, 0, found.dilations)
        return pooled.to(x.dtype)
    pooled, chosen = _patches(padded, found).max(-1, keepdim=True)
    positions = _patches(pad_constant(_flat_indices(x, storage_order), found.before, after), found)
    return pooled.squeeze(-1).to(x.dtype), positions.gather(-1, chosen).squeeze(-1)


def _flat_indices(x: Tensor, column_major: int) -> Tensor:
    """Gives each element's index in the flattened tensor, as MaxPool reports it."""
    positions = torch.arange(x.numel(), device=x.device)
    if not column_major:
        return positions.reshape(x.shape)
    return positions.reshape(*x.shape[:2], *x.shape[:1:-1]).permute(0, 1, *range(x.ndim - 1, 1, -1))


def _window_means(padded: Tensor, found: Window) -> Tensor:
    if max(found.dilations) > 1:
        return _patches(padded, found).mean(-1)
    means: Tensor = _AVERAGE_POOLS[padded.ndim - 2](padded, found.kernel, found.strides)
    return means


def _check_well_defined(node: Node, types: Ints) -> str | None:
    """Refuses a window in which onnxruntime and ONNX's reference count different cells."""
    given = node.attributes
    unclear = given.get("ceil_mode") and given.get("count_include_pad") and max(given.get("dilations", [1])) > 1
    return "dilations with ceil_mode and count_include_pad are not handled" if unclear else None


@operator("AveragePool", check=_check_well_defined)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    found = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    if _torch_can_pad(found) and max(found.dilations) == 1 and x.ndim < 5:
        settings = (found.kernel, found.strides, found.before, bool(ceil_mode), bool(count_include_pad))
        pooled: Tensor = _AVERAGE_POOLS[x.ndim - 2](x, *settings)
        return pooled
    after = _reach(x.shape[2:], found, ceil_mode)
    counted = torch.ones((1, 1, *x.shape[2:]), dtype=x.dtype, device=x.device)
    counted = pad_constant(counted, found.before, found.after, count_include_pad)
    beyond = [reach - amount for reach, amount in zip(after, found.after, strict=True)]
    counted = pad_constant(counted, [0] * len(beyond), beyond)
    return _window_means(pad_constant(x, found.before, after), found) / _window_means(counted, found)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    found = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    padded = pad_constant(x, found.before, _reach(x.shape[2:], found, ceil_mode))
    norms: Tensor = torch.linalg.vector_norm(_patches(padded, found), p, dim=-1)
    return norms


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(tuple(range(2, x.ndim)), keepdim=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(x, p, dim=tuple(range(2, x.ndim)), keepdim=True)
    return norms

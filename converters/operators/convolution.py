"""Convolutions."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dxonnx.converters.operators.shapes import pad_constant
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.converters.operators.windows import AutoPad, Window, share_padding, window

_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
"""By the number of spatial axes. Unlike `torch.convolution`, they heed `torch.autocast`."""
_VECTOR = 8
"""A CPU convolves this many output channels, or twice as many, in the time of one."""
_FEW_CHANNELS = 4


class _BlockAxis(NamedTuple):
    """One axis of the convolution that gives another's input gradient, a block of pixels at each of its positions."""

    block: int
    stride: int
    padding: int
    skipped: int
    """How many positions at the start lie before the input."""
    taps: NDArray[np.int64]
    """`(block, kernel size)`: the original kernel's index for each weight, or -1 for a zero."""

    @classmethod
    def of(cls, size: int, kernel: int, stride: int, padding: int, widening: int) -> "_BlockAxis":
        """Takes the original's sizes along the axis. A block is `widening` of its strides long."""
        block = stride * widening
        first = -((kernel - 1 - padding) // stride)
        last = (block - 1 + padding) // stride
        taps = np.arange(block)[:, None] + padding - stride * np.arange(first, last + 1)
        outputs = (size + 2 * padding - kernel) // stride + 1
        beyond = (math.ceil(size / block) - 1) * widening + last - (outputs - 1)
        # torch pads both ends alike, so what only the end needs gives spare positions at the start.
        skipped = math.ceil(max(beyond + first, 0) / widening)
        return cls(block, widening, skipped * widening - first, skipped, np.where(taps < kernel, taps.clip(-1), -1))


@lru_cache(maxsize=64)
def _block_plan(
    sizes: tuple[int, ...], kernel: tuple[int, ...], strides: tuple[int, ...], padding: tuple[int, ...]
) -> tuple[_BlockAxis, _BlockAxis, NDArray[np.int64]]:
    """Gives the two axes, and each new weight's index among the `kernel`'s, both channels last, or -1 for a zero."""
    filters, channels, height, width = kernel
    spare = max(_VECTOR // (channels * math.prod(strides)), 1)
    widenings = (2, spare // 2) if spare > 2 else (1, spare)
    rows, columns = map(_BlockAxis.of, sizes, kernel[2:], strides, padding, widenings)
    row = rows.taps[:, None, None, :, None, None]
    column = columns.taps[None, :, None, None, :, None]
    index = ((np.arange(filters) * height + row) * width + column) * channels + np.arange(channels).reshape(-1, 1, 1, 1)
    return rows, columns, np.where((row < 0) | (column < 0), -1, index).reshape(-1, *index.shape[3:])


class _FewChannels(torch.autograd.Function):
    """Convolves few input channels, whose gradient it takes in a quarter to a half of torch's time on a CPU.

    torch pads those channels to a whole vector. Here the pixels of a small block fill it, as channels of their own.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None, strides: Ints, padding: Ints) -> Tensor:
        return torch.conv2d(x, weight, bias, strides, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, _, strides, padding = inputs
        ctx.save_for_backward(weight)
        ctx.geometry = tuple(x.shape[2:]), tuple(weight.shape), tuple(strides), tuple(padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        rows, columns, index = _block_plan(*ctx.geometry)
        weights = torch.cat([weight.permute(0, 2, 3, 1).reshape(-1), weight.new_zeros(1)])
        kernel = weights[torch.from_numpy(index)].permute(0, 3, 1, 2)
        blocks = torch.conv2d(gradient, kernel, None, (rows.stride, columns.stride), (rows.padding, columns.padding))
        blocks = blocks.permute(0, 2, 3, 1)[:, rows.skipped :, columns.skipped :]
        pixels = blocks.unflatten(3, (rows.block, columns.block, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        height, width = ctx.geometry[0]
        return pixels[:, :height, :width].permute(0, 3, 1, 2), None, None, None, None


def _gains_from_blocks(x: Tensor, weight: Tensor, found: Window) -> bool:
    """Tells whether `_FewChannels` can do this convolution, and has channels to fill a vector with."""
    if x.ndim != 4 or not (x.is_cpu and x.requires_grad) or torch.is_autocast_enabled("cpu"):
        return False
    channels = x.shape[1]
    fills = channels <= _FEW_CHANNELS and (_VECTOR % channels == 0 or max(found.strides) > 1)
    plain = channels == weight.shape[1] and max(found.dilations) == 1
    return fills and plain and max(found.before) < min(weight.shape[2:])


def _need_no_gradient(*tensors: Tensor | None) -> bool:
    return not any(tensor is not None and tensor.requires_grad for tensor in tensors)


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    found = window(x.shape[2:], weight.shape[2:], auto_pad, pads, strides, dilations)
    padding = found.before
    if found.before != found.after:
        x = pad_constant(x, found.before, found.after)
        padding = [0] * len(padding)
    if _gains_from_blocks(x, weight, found) and _need_no_gradient(weight, bias):
        result: Tensor = _FewChannels.apply(x, weight, bias, found.strides, padding)
        return result
    return _CONVOLUTIONS[x.ndim - 2](x, weight, bias, found.strides, padding, found.dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    rank = x.ndim - 2
    found = window(x.shape[2:], weight.shape[2:], "NOTSET", pads, strides, dilations)
    zeros = [0] * rank
    full = torch.convolution(x, weight, None, found.strides, zeros, found.dilations, True, zeros, group)
    extra = output_padding or zeros
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [size * stride for size, stride in zip(x.shape[2:], found.strides, strict=True)]
    if output_shape:
        sizes = zip(full.shape[2:], extra, output_shape[-rank:], strict=True)
        totals = [have + more - want for have, more, want in sizes]
        found = share_padding(found, [max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
    after = [more - amount for more, amount in zip(extra, found.after, strict=True)]
    result = pad_constant(full, [-amount for amount in found.before], after)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)

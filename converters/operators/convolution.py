"""Convolutions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dxonnx.converters.operators.shapes import pad_constant
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.converters.operators.windows import AutoPad, share_padding, window

_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
"""By the number of spatial axes. Unlike `torch.convolution`, they heed `torch.autocast`."""


class _OneChannel(torch.autograd.Function):
    """Convolves one input channel, with a depthwise backward pass. On a CPU that takes a third of torch's time.

    torch's own pads the channel to a whole vector.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None, padding: list[int]) -> Tensor:
        return torch.conv2d(x, weight, bias, 1, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.padding = [size - 1 - amount for size, amount in zip(inputs[1].shape[2:], inputs[3], strict=True)]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        spread = torch.conv2d(gradient, weight.flip(2, 3), None, 1, ctx.padding, 1, len(weight))
        return (spread.permute(0, 2, 3, 1) @ weight.new_ones(len(weight)))[:, None], None, None, None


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
    plain = x.ndim == 4 and set(found.strides + found.dilations) == {1} and max(padding) < min(weight.shape[2:])
    if (
        plain
        and x.shape[1] == 1
        and x.is_cpu
        and x.requires_grad
        and _need_no_gradient(weight, bias)
        and not torch.is_autocast_enabled("cpu")
    ):
        result: Tensor = _OneChannel.apply(x, weight, bias, padding)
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

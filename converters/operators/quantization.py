"""Quantized operators. A quantized activation is held as whole floats, and its gradient passes straight
through the rounding, but not through saturation."""

import torch
from onnx import TensorProto as Type
from torch import Tensor

from dxonnx.converters.operators.arithmetic import clip
from dxonnx.converters.operators.casts import NARROW_FLOATS, round_to_float
from dxonnx.converters.operators.dtypes import INTEGERS, integer_range
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.graphs.graph import Node

UNROUNDED = torch.float64
"""No zero point is of this type, even one that is computed, so it marks a quantizer that is not to round."""
_HELD_TYPES = {torch.uint8: Type.UINT8, torch.int8: Type.INT8}


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, element_type: int) -> Tensor:
    """Rounds `x` to a quantized type's steps, held as floats.

    `scale` and `zero` broadcast against `x`. An `element_type` of 0 is read off `zero`. A `zero` held as
    `UNROUNDED` only shifts the steps.
    """
    if zero is not None and zero.dtype == UNROUNDED:
        return x / scale + zero
    element_type = element_type or (Type.UINT8 if zero is None else _HELD_TYPES[zero.dtype])
    steps = x / scale
    if element_type in NARROW_FLOATS:
        return round_to_float(steps if zero is None else steps + zero, element_type)
    if scale.requires_grad:
        steps = steps.clone()
    # Rounding through a detached alias is hidden from autograd, which makes it straight-through.
    steps.detach().round_()
    return clip(steps if zero is None else steps.add_(zero), *integer_range(element_type))


def centre(x: Tensor, zero: Tensor | None) -> Tensor:
    """Gives quantized values as floats, less their zero point."""
    return x.float() if zero is None else x.float() - zero


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """Gives the real values that quantized ones stand for."""
    return centre(x, zero) * scale


def along(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shapes the scales or zero points of a whole tensor, an axis or blocks to broadcast against `x`."""
    if values.numel() == 1:
        return values.reshape(())
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _check_target(node: Node, types: Ints) -> str | None:
    target = node.attributes.get("output_dtype") or (types[2] if len(types) > 2 else 0)
    if target and target not in INTEGERS and (target not in NARROW_FLOATS or not node.attributes.get("saturate", 1)):
        return f"quantizing to {Type.DataType.Name(target)} is not handled"
    return None


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear", check=_check_target, quantized=True)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    types: Ints,
) -> Tensor:
    target = output_dtype or (0 if zero is None else types[2])
    zero = None if zero is None else along(zero, x, axis, block_size)
    return quantize(x, along(scale, x, axis, block_size), zero, target)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear", quantized=True)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zero = None if zero is None else along(zero, x, axis, block_size)
    return dequantize(x, along(scale, x, axis, block_size), zero)

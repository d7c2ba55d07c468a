"""Operators that compute on quantized values: each dequantizes, computes in floats, and quantizes again.

Those that a layer is made of stop at the floats: `split_quantizer` has moved their last step to a node of its own.
The softmax and the sigmoid also give their logits, for the second output that it has added.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from onnx import TensorProto as Type
from torch import Tensor

from dxonnx.converters.operators.activations import leaky_relu, softmax
from dxonnx.converters.operators.convolution import conv
from dxonnx.converters.operators.linear import gemm, matmul
from dxonnx.converters.operators.pools import average_pool, global_average_pool
from dxonnx.converters.operators.quantization import along, centre, dequantize, quantize
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.converters.operators.windows import AutoPad

Zero = Tensor | None


def _rows(values: Zero) -> Zero:
    """Shapes a matrix's scales or zero points as a column, where there is one for each row."""
    return values if values is None or values.ndim != 1 or len(values) == 1 else values[:, None]


@operator("DynamicQuantizeLinear", quantized=True)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = x.detach().amin().clamp(max=0)
    high = x.detach().amax().clamp(min=0)
    scale = torch.where(high == low, 1.0, (high - low) / 255)
    zero = (-low / scale).clamp(0, 255).round()
    return quantize(x, scale, zero, Type.UINT8), scale, zero


@operator("MatMulInteger", quantized=True)
def matmul_integer(a: Tensor, b: Tensor, a_zero: Zero = None, b_zero: Zero = None) -> Tensor:
    return matmul(centre(a, _rows(a_zero)), centre(b, b_zero))


@operator("com.microsoft.MatMulIntegerToFloat", quantized=True)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Zero = None,
    b_zero: Zero = None,
    bias: Zero = None,
) -> Tensor:
    product = matmul_integer(a, b, a_zero, b_zero) * (a_scale * b_scale)
    return product if bias is None else product + bias


@operator("com.microsoft.DynamicQuantizeMatMul", quantized=True)
def dynamic_quantize_matmul(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Zero = None, bias: Zero = None) -> Tensor:
    steps, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@operator("QLinearMatMul", quantized=True)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    _scale: None,
    _zero: None,
) -> Tensor:
    return matmul_integer(a, b, a_zero, b_zero) * (_rows(a_scale) * b_scale)  # type: ignore[operator]


@operator("com.microsoft.QGemm", quantized=True)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Zero = None,
    _scale: None = None,
    _zero: None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    weights = centre(b.T if transB else b, b_zero)
    return gemm(centre(a, a_zero), weights, None if c is None else c.float(), transA=transA) * (
        alpha * a_scale * b_scale
    )


@operator("ConvInteger", quantized=True, extends=conv)
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Zero = None,
    weight_zero: Zero = None,
    **attributes: Any,
) -> Tensor:
    kernel = centre(weight, None if weight_zero is None else along(weight_zero, weight, 0))
    return conv(centre(x, x_zero), kernel, **attributes)


@operator("QLinearConv", quantized=True, extends=conv)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    _scale: None,
    _zero: None,
    bias: Zero = None,
    **attributes: Any,
) -> Tensor:
    sums = conv_integer(x, weight, x_zero, weight_zero, **attributes)
    sums = sums if bias is None else sums + along(bias, sums, 1)
    return sums * along(x_scale * weight_scale, sums, 1)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """Wraps a binary function so that it dequantizes its two inputs first."""

    def run(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Zero,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Zero,
        _scale: None,
        _zero: None,
    ) -> Tensor:
        return function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))

    return run


operator("com.microsoft.QLinearAdd", quantized=True)(_binary(torch.add))
operator("com.microsoft.QLinearMul", quantized=True)(_binary(torch.mul))


@operator("com.microsoft.QLinearConcat", quantized=True)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return quantize(torch.cat(parts, axis), scale, zero, 0)


@operator("com.microsoft.QLinearSigmoid", quantized=True)
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None
) -> tuple[Tensor, Tensor]:
    logits = dequantize(x, x_scale, x_zero)
    return quantize(logits.sigmoid(), scale, zero, 0), logits


@operator("com.microsoft.QLinearLeakyRelu", quantized=True)
def qlinear_leaky_relu(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, *, alpha: float = 0.01
) -> Tensor:
    return quantize(leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), scale, zero, 0)


@operator("com.microsoft.QLinearSoftmax", quantized=True)
def qlinear_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, *, axis: int = -1, opset: int
) -> tuple[Tensor, Tensor]:
    """Here `opset` is the node's own attribute, which names the version of Softmax."""
    logits = dequantize(x, x_scale, x_zero)
    return quantize(softmax(logits, axis=axis, opset=opset), scale, zero, 0), logits


@operator("com.microsoft.QLinearGlobalAveragePool", quantized=True)
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
    *,
    channels_last: Literal[0] = 0,
) -> Tensor:
    return quantize(global_average_pool(dequantize(x, x_scale, x_zero)), scale, zero, 0)


@operator("com.microsoft.QLinearAveragePool", quantized=True)
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    pooled = average_pool(
        dequantize(x, x_scale, x_zero),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return quantize(pooled, scale, zero, 0)

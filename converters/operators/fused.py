"""What onnxruntime's optimisers fuse several nodes into."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.activations import ACTIVATIONS, gelu, swish
from dxonnx.converters.operators.convolution import conv
from dxonnx.converters.operators.linear import gemm, matmul
from dxonnx.converters.operators.normalization import layer_norm
from dxonnx.converters.operators.table import Floats, Ints, at_most_outputs, operator
from dxonnx.graphs.graph import Node


def _check_activation(node: Node, types: Ints) -> str | None:
    name = node.attributes.get("activation") or "Identity"
    return None if name in ACTIVATIONS else f"the activation {name} is not handled"


def _add_if_given(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@operator("com.microsoft.FusedConv", check=_check_activation, extends=conv)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **attributes: Any,
) -> Tensor:
    function, names = ACTIVATIONS[activation or "Identity"]
    result = conv(x, weight, bias, **attributes)
    return function(_add_if_given(result, residual), **dict(zip(names, activation_params, strict=False)))


@operator("com.microsoft.FusedGemm", check=_check_activation)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    function, names = ACTIVATIONS[activation or "Identity"]
    given = {key: x for key, x in zip(names, (activation_alpha, activation_beta), strict=False) if x is not None}
    return function(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), **given)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a = a.movedim(0, -2) if transBatchA else a
    b = b.movedim(0, -2) if transBatchB else b
    return matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b) * alpha


@operator("com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(x + bias)


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_add_if_given(x, bias), approximate="tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _add_if_given(x + skip, bias)
    return *layer_norm(total, scale, shift, epsilon=epsilon, outputs=3), total


def _attend(
    parts: list[Tensor],
    heads: int,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    causal: int,
    filler: float,
) -> Tensor:
    """Computes multi-head attention from `parts`, the query, key and value.

    Query, key and value are `(batch, time, heads * size)`. `mask` has each row's length, or 1 for a key in use.
    """
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    times = torch.arange(key.shape[2], device=key.device)
    if mask is not None:
        if mask.ndim > 3 or len(mask) != len(query):
            raise NotImplementedError(f"a mask of shape {tuple(mask.shape)}")
        used = times < mask[:, None] if mask.ndim == 1 else mask > 0
        bias = _add_if_given(~used.reshape(len(used), 1, -1, len(times)) * filler, bias)
    if causal:
        bias = _add_if_given(torch.where(times > times[-query.shape[2] :, None], -torch.inf, 0), bias)
    mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale or None)
    return mixed.transpose(1, 2).flatten(2)


def _check_no_past(node: Node, types: Ints) -> str | None:
    return "past states are not handled" if any(node.inputs[4:5]) or node.outputs[1:] else None


@operator("com.microsoft.Attention", check=_check_no_past)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    parts = _add_if_given(x @ weights, bias).split(list(qkv_hidden_sizes) or weights.shape[1] // 3, dim=2)
    return _attend(list(parts), num_heads, mask, attention_bias, scale, unidirectional, mask_filter_value)


@operator("com.microsoft.MultiHeadAttention", check=at_most_outputs(1))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    if key is None or value is None or key.ndim != 3:
        raise NotImplementedError("packed keys and values")
    parts = [query, key, value]
    if bias is not None:
        parts = [part + own for part, own in zip(parts, bias.split([part.shape[2] for part in parts]), strict=True)]
    return _attend(parts, num_heads, mask, attention_bias, scale, unidirectional, mask_filter_value)

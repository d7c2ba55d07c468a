"""Normalisation layers, as they behave at inference."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.table import at_most_outputs, operator


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    """Shapes one value for each channel so that it broadcasts against `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


@operator("BatchNormalization", check=at_most_outputs(1))
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
    is_test: Literal[1] = 1,
) -> Tensor:
    # Two element-wise steps have a much cheaper backward pass than torch's batch_norm.
    factor = scale * torch.rsqrt(variance + epsilon)
    return torch.addcmul(_per_channel(bias - mean * factor, x), x, _per_channel(factor, x)).to(x.dtype)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return torch.group_norm(x.contiguous(), x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    # Opset 18 gives a scale for each group, later ones for each channel.
    repeats = x.shape[1] // len(scale)
    scale = scale.repeat_interleave(repeats)
    bias = bias.repeat_interleave(repeats)
    return torch.group_norm(x.contiguous(), num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> tuple[Tensor, ...]:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        results = torch.native_layer_norm(x, shape, scale, bias, epsilon)
        return results[:outputs]
    normal, mean, inverse_deviation = torch.native_layer_norm(x, shape, None, None, epsilon)
    return normal * scale if bias is None else normal * scale + bias, mean, inverse_deviation


@operator("RMSNormalization", "SimplifiedLayerNormalization", check=at_most_outputs(1))
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return functional.rms_norm(x, list(x.shape[axis:]), eps=epsilon) * scale


def divide_or_keep(x: Tensor, norm: Tensor) -> Tensor:
    """Gives `x / norm`, and `x` itself where the norm is zero."""
    return x / torch.where(norm == 0, 1, norm)


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    return divide_or_keep(x, torch.linalg.vector_norm(x, p, dim=axis, keepdim=True))

"""Activation functions."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.arithmetic import clip, unary
from dxonnx.converters.operators.table import operator

PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "Mish": functional.mish,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Tanh": torch.tanh,
}
for _kind, _function in PLAIN.items():
    operator(_kind)(unary(_function))


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * functional.elu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return functional.hardtanh(x * alpha + beta, 0.0, 1.0)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.threshold(x, alpha, 0.0)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


def _along(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int | None, opset: int) -> Tensor:
    """Applies a softmax or its kin along an axis. Before opset 13, that is all the axes from `axis` on, as one."""
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = 1 if axis is None else axis
    return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), -1).reshape(x.shape)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along(torch.softmax, x, axis, opset)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along(torch.log_softmax, x, axis, opset)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along(lambda y, dim: torch.zeros_like(y).scatter(dim, y.argmax(dim, True), 1.0), x, axis, opset)


@operator("Dropout")
def dropout(
    x: Tensor, ratio: float | None = None, training_mode: int | None = 0, *, seed: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    if training_mode and ratio != 0:
        raise NotImplementedError("training mode is random")
    return (x,) if outputs == 1 else (x, torch.ones_like(x, dtype=torch.bool))


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * torch.tanh(beta * x)


ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    **{kind: (function, ()) for kind, function in PLAIN.items()},
    "Affine": (_affine, ("alpha", "beta")),
    "Clip": (clip, ("min", "max")),
    "Elu": (elu, ("alpha",)),
    "HardSigmoid": (hard_sigmoid, ("alpha", "beta")),
    "LeakyRelu": (leaky_relu, ("alpha",)),
    "ScaledTanh": (_scaled_tanh, ("alpha", "beta")),
    "ThresholdedRelu": (thresholded_relu, ("alpha",)),
}
"""The activations that other operators name in an attribute, each with the names of its parameters."""

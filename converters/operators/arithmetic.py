"""Element-wise arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal

import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters.operators.dtypes import INTEGERS, straight_through, wrap
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.graphs.graph import Node


def _cut_off(x: Tensor, kept: Tensor) -> Tensor:
    """Gives `x`, with a gradient only where `kept`.

    Outside its domain, a root or a logarithm turns any gradient into NaN, even the 0 of a branch that is not taken.
    That would wipe out the gradient of every input that the value was made from.
    """
    return torch.where(kept, x, x.detach()) if torch.is_grad_enabled() else x


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": torch.abs,
    "Acosh": torch.acosh,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "IsNaN": torch.isnan,
    "Log": lambda x: _cut_off(x, x > 0).log(),
    "Log1p": lambda x: _cut_off(x, x > -1).log1p(),
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Sqrt": lambda x: _cut_off(x, x > 0).sqrt(),
    # Exporters spell a cast to an integer, or quantisation, with these.
    "Ceil": lambda x: straight_through(x, x.ceil()),
    "Floor": lambda x: straight_through(x, x.floor()),
    "Round": lambda x: straight_through(x, x.round()),
}

BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add,
    "And": torch.logical_and,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "Sub": torch.sub,
    "BitwiseAnd": lambda a, b: _as_integers(a) & _as_integers(b),
    "BitwiseOr": lambda a, b: _as_integers(a) | _as_integers(b),
    "BitwiseXor": lambda a, b: _as_integers(a) ^ _as_integers(b),
}

VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Sum": torch.add,
}


def unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Gives one of torch's built-in functions a signature that the table can read."""
    return lambda x: function(x)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: function(a, b)


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: reduce(function, inputs)


for _kind, _one in UNARY.items():
    operator(_kind)(unary(_one))
for _kind, _two in BINARY.items():
    operator(_kind)(_binary(_two))
for _kind, _two in VARIADIC.items():
    operator(_kind)(_variadic(_two))


def _as_integers(x: Tensor) -> Tensor:
    return x.long() if x.is_floating_point() else x


@operator("Div")
def div(a: Tensor, b: Tensor, *, types: Ints) -> Tensor:
    if not (a.is_floating_point() or b.is_floating_point()):
        return torch.div(a, b, rounding_mode="trunc")
    quotient = a / b
    if types[0] in INTEGERS or not (a.is_floating_point() and b.is_floating_point()):
        return straight_through(quotient, quotient.trunc())
    return quotient


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    plain = x.is_floating_point() and not exponent.ndim and exponent.is_cpu and not exponent.requires_grad
    if not (plain and exponent.item() in (2, 3)):
        x = _cut_off(x, (x > 0) | ((exponent % 1 == 0) & ((x < 0) | (exponent > 0))))
    # torch multiplies for a plain 2 or 3, many times faster than its general power.
    return x.pow(exponent.item()) if plain else x.pow(exponent).to(x.dtype)


@operator("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return reduce(torch.add, inputs) / len(inputs)


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition.bool(), x, y)


@operator("Clip")
def clip(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """Holds `x` within bounds. A value on a bound keeps its gradient: black and white pixels lie exactly there."""
    if min is None and max is None:
        return x
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if not (torch.is_grad_enabled() and x.is_floating_point() and low < high):
        return x.clamp(min, max)
    # hardtanh has no gradient on its bounds, nor has `clamp` in every torch. So they lie just outside for autograd,
    # which takes no note of a write through a detached alias.
    limits = torch.finfo(x.dtype)
    wider = (bound + side * 2 * limits.eps * (abs(bound) + 1) for side, bound in ((-1, low), (1, high)))
    below, above = (own if abs(own) <= limits.max else own * math.inf for own in wider)
    result = torch.nn.functional.hardtanh(x, below, above)
    result.detach().clamp_(min, max)
    return result


def _check_integer_type(node: Node, types: Ints) -> str | None:
    if types[0] not in INTEGERS:
        return "the integer type of the input can't be told"
    return "uint64 is not handled" if types[0] == TensorProto.UINT64 else None


@operator("BitwiseNot", check=_check_integer_type)
def bitwise_not(x: Tensor, *, types: Ints) -> Tensor:
    return wrap(~x.long(), types[0])


@operator("BitShift", check=_check_integer_type)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"], types: Ints) -> Tensor:
    return wrap(x.long() << y.long() if direction == "LEFT" else x.long() >> y.long(), types[0])

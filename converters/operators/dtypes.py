"""How each ONNX element type is held in torch, and gradients that pass through rounding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto as Type
from torch import Tensor

FLOATS = frozenset({Type.FLOAT, Type.DOUBLE, Type.FLOAT16, Type.BFLOAT16})

# (bits, signed) of each integer type.
INTEGERS: dict[int, tuple[int, bool]] = {
    number: (int(name.removeprefix("U").removeprefix("INT")), name.startswith("INT"))
    for name, number in Type.DataType.items()
    if name.startswith(("INT", "UINT"))
}

# torch has few kernels for wide unsigned types, and slow ones for half precision on a CPU: those are widened.
_HELD_AS: dict[int, torch.dtype] = {
    Type.DOUBLE: torch.float64,
    Type.BOOL: torch.bool,
    Type.UINT8: torch.uint8,
    Type.INT16: torch.int16,
    Type.UINT16: torch.int32,
    Type.INT32: torch.int32,
    Type.UINT32: torch.int64,
    Type.INT64: torch.int64,
    Type.UINT64: torch.int64,
    Type.STRING: torch.int64,
}
_WIDENED = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}


def torch_dtype(element_type: int) -> torch.dtype:
    """Gives the torch type in which an ONNX element type is held."""
    return _HELD_AS.get(element_type, torch.int8 if element_type in INTEGERS else torch.float32)


def to_tensor(array: NDArray[Any]) -> Tensor:
    """Gives a tensor that shares the array's memory, unless it is read-only or its type has to be widened."""
    name = array.dtype.name
    if name in _WIDENED:
        array = array.astype(_WIDENED[name])
    elif "float" in name and name not in ("float32", "float64"):
        array = array.astype(np.float32)
    elif name in ("int4", "uint4", "int2", "uint2"):
        array = array.astype(np.int8)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def integer_range(element_type: int) -> tuple[int, int]:
    """Gives the lowest and the highest value of an ONNX integer type."""
    bits, signed = INTEGERS[element_type]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def wrap(x: Tensor, element_type: int) -> Tensor:
    """Casts integers to `element_type`, overflowing as that does."""
    if INTEGERS[element_type][0] < 64:
        low, high = integer_range(element_type)
        x = ((x.long() - low) & (high - low)) + low
    return x.to(torch_dtype(element_type))


def straight_through(x: Tensor, value: Tensor) -> Tensor:
    """Gives exactly `value`, with the gradient that `x` would get."""
    if not torch.is_grad_enabled():
        return value
    result = x.clone()
    # Autograd takes no note of a write through a detached alias, and the clone has saved nothing.
    result.detach().copy_(value.detach())
    return result

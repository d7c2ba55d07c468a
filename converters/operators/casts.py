"""Casts. Gradients pass straight through those that round."""

from typing import Literal

import torch
from onnx import TensorProto as Type
from torch import Tensor

from dxonnx.converters.operators.dtypes import FLOATS, INTEGERS, straight_through, torch_dtype, wrap
from dxonnx.converters.operators.table import Ints, operator
from dxonnx.graphs.graph import Node

NARROW_FLOATS: dict[int, torch.dtype] = {
    Type.FLOAT16: torch.float16,
    Type.BFLOAT16: torch.bfloat16,
    Type.FLOAT8E4M3FN: torch.float8_e4m3fn,
    Type.FLOAT8E4M3FNUZ: torch.float8_e4m3fnuz,
    Type.FLOAT8E5M2: torch.float8_e5m2,
    Type.FLOAT8E5M2FNUZ: torch.float8_e5m2fnuz,
}
RoundMode = Literal["up", "down", "nearest"]  # Only for float8e8m0, which is refused.


def round_to_float(x: Tensor, to: int, saturate: bool = True) -> Tensor:
    """Gives the float32 values that the narrower float type `to` would hold."""
    x = x.float()
    dtype = NARROW_FLOATS[to]
    if saturate and to not in FLOATS:
        x = x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return straight_through(x, x.detach().to(dtype).float())


def _check_target(node: Node, types: Ints) -> str | None:
    to = node.attributes.get("to", types[-1])
    if to == types[0] and to:
        return None
    if Type.STRING in (to, types[0]):
        return "casts to or from text are not handled"
    if to in INTEGERS and INTEGERS[to][0] < 8 and types[0] not in INTEGERS:
        return "a cast from floats to integers of fewer than 8 bits is not handled"
    if to in NARROW_FLOATS and to not in FLOATS and not node.attributes.get("saturate", 1):
        return "saturate=0 is not handled"
    if to in (*FLOATS, *NARROW_FLOATS, *INTEGERS, Type.BOOL) or (not to and node.op_type == "CastLike"):
        return None
    return f"a cast to {Type.DataType.Name(to) if to in Type.DataType.values() else to} is not handled"


@operator("Cast", check=_check_target)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: RoundMode = "up", live: bool) -> Tensor:
    if to in NARROW_FLOATS:
        return round_to_float(x, to)
    if to not in INTEGERS:
        return x.to(torch_dtype(to))
    if live and x.is_floating_point():
        return straight_through(x, wrap(x.detach(), to).to(x.dtype))
    return wrap(x, to)


@operator("CastLike", check=_check_target)
def cast_like(
    x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: RoundMode = "up", types: Ints, live: bool
) -> Tensor:
    return cast(x, to=types[1], live=live) if types[1] else x.to(like.dtype)

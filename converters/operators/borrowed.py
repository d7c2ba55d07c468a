"""Operators that onnx2torch has right. Each node goes to it as a model of its own, at an opset that it knows."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import torch
from onnx import TensorProto, helper
from torch import Tensor

from dxonnx.converters.operators.table import Ints, operator
from dxonnx.graphs.graph import Node

SOURCE = "onnx2torch"


@cache
def _module(kind: str, opset: int, count: int, **attributes: Any) -> Callable[..., Tensor]:
    """Converts one operator with `count` inputs through onnx2torch."""
    # It takes seconds to import, and most models need none of it.
    with warnings.catch_warnings(action="ignore"):
        from onnx2torch import convert

    ports = [helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, None) for index in range(count + 1)]
    node = helper.make_node(kind, [port.name for port in ports[1:]], [ports[0].name], **attributes)
    graph = helper.make_graph([node], kind, ports[1:], ports[:1])
    module: torch.nn.Module = convert(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))
    return module.eval()


def _without_attributes(kind: str) -> Callable[..., Tensor]:
    return lambda *inputs: _module(kind, 7, len(inputs))(*inputs)


for _kind in ("Acos", "Asin", "Tan", "Xor"):
    operator(_kind, source=SOURCE)(_without_attributes(_kind))


@operator("Celu", source=SOURCE)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _module("Celu", 12, 1, alpha=alpha)(x)


@operator("IsInf", source=SOURCE)
def is_infinite(x: Tensor, *, detect_negative: Literal[1] = 1, detect_positive: Literal[1] = 1) -> Tensor:
    return _module("IsInf", 10, 1)(x)


def _check_odd_size(node: Node, types: Ints) -> str | None:
    """Refuses an even window, whose spare channel torch puts on the other side."""
    return None if node.attributes.get("size", 0) % 2 else "an even size is not handled"


@operator("LRN", check=_check_odd_size, source=SOURCE)
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    return _module("LRN", 13, 1, size=size, alpha=alpha, beta=beta, bias=bias)(x.contiguous())

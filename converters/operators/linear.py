"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from dxonnx.converters.operators.table import operator

_WIDE = 50_000
"""From this many columns, reading all the weights costs more than finding the columns in use."""


class _WideProduct(torch.autograd.Function):
    """Multiplies rows of flags by `b`, and reads only the weights of the columns in use. The gradient is for all."""

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        used = a.amax(dim=0).bool().logical_or_(a.amin(dim=0)).nonzero()[:, 0]
        return a[:, used] @ b[used] if len(used) * 20 < len(b) else a @ b

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ ctx.saved_tensors[0].T, None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], a: Tensor, b: Tensor) -> tuple[Tensor, int]:
        return torch.vmap(torch.matmul, in_dims)(a, b), 0


def _wide(a: Tensor, b: Tensor) -> bool:
    """Tells whether `_WideProduct` pays. On a GPU, finding the columns would stall the queue."""
    return a.ndim == b.ndim == 2 and a.shape[1] >= _WIDE and len(a) > 0 and a.is_cpu and not b.requires_grad


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        common = torch.promote_types(a.dtype, b.dtype)
        a = a.to(common)
        b = b.to(common)
    product: Tensor = _WideProduct.apply(a, b) if _wide(a, b) else a @ b
    return product


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = a.mT if transA and a.ndim > 1 else a
    b = b.T if transB else b
    if c is not None and a.ndim == 2 and a.is_floating_point() and not _wide(a, b):
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)
    product = matmul(a, b)
    product = product if alpha == 1 else product * alpha
    return (product if c is None or not beta else product + beta * c).to(a.dtype)


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation.replace(" ", ""), *inputs)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    return x.det()

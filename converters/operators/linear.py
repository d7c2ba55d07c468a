"""Matrix products."""

import torch
from torch import Tensor

from dxonnx.converters.operators.table import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        common = torch.promote_types(a.dtype, b.dtype)
        a, b = a.to(common), b.to(common)
    return a @ b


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
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if c is not None and a.ndim == 2 and a.is_floating_point():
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

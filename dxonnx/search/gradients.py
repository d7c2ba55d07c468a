"""Gradients with one row an input, and how to bring them to one scale."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.constraints.base import per_row


def gradient_of(value: Tensor, x: Tensor, keep_graph: bool = False) -> Tensor | None:
    """Of `value` `(batch,)`, with 0 for what is not finite. None where it doesn't depend on `x`."""
    if not value.requires_grad:
        return None
    with torch.enable_grad():
        # Weights for the rows, in place of a sum, would have torch import SymPy.
        total = value.sum()
    (gradient,) = torch.autograd.grad(total, x, retain_graph=keep_graph, allow_unused=True)
    return None if gradient is None else gradient.nan_to_num(0, 0, 0)


def length(gradient: Tensor) -> Tensor:
    """Each row's Euclidean length, shaped to broadcast against it. In float64, where tiny squares don't vanish."""
    lengths = torch.linalg.vector_norm(gradient.flatten(1), dim=1, dtype=torch.float64)
    return per_row(lengths.to(gradient.dtype), gradient)


def unit(gradient: Tensor) -> Tensor:
    """Each row at a length of 1, or of 0."""
    return gradient / length(gradient).clamp(min=torch.finfo(gradient.dtype).tiny)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """`(batch,)`, in which missing values count as 0."""
    return (first * second).flatten(1).nansum(dim=1)


def with_unit_slope(value: Tensor, scores: Sequence[Tensor]) -> Tensor:
    """`value` `(batch,)`, times a constant a row that makes its steepest slope along the float64 `scores` 1.

    A sure model's probabilities have slopes that float64 holds, and that would vanish in the float32 of its graph.
    """
    slopes = [own.abs().flatten(1) for each in scores if (own := gradient_of(value, each, keep_graph=True)) is not None]
    if not slopes:
        return value
    return value / torch.cat(slopes, dim=1).amax(dim=1).clamp(min=torch.finfo(torch.float64).tiny)

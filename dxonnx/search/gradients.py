"""Gradients with one row an input, and how to bring them to one scale."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.constraints.base import per_row


def gradient_of(value: Tensor, x: Tensor, keep_graph: bool = False) -> Tensor | None:
    """Gives the gradient of `value` `(batch,)` at `x`, with 0 for what is not finite, or None where it has none."""
    if not value.requires_grad:
        return None
    with torch.enable_grad():
        # Weights for the rows, in place of a sum, would have torch import SymPy.
        total = value.sum()
    (gradient,) = torch.autograd.grad(total, x, retain_graph=keep_graph, allow_unused=True)
    return None if gradient is None else gradient.nan_to_num(0, 0, 0)


def length(gradient: Tensor) -> Tensor:
    """Gives each row's Euclidean length, shaped to broadcast. It sums in float64, where tiny squares don't vanish."""
    lengths = torch.linalg.vector_norm(gradient.flatten(1), dim=1, dtype=torch.float64)
    return per_row(lengths.to(gradient.dtype), gradient)


def unit(gradient: Tensor) -> Tensor:
    """Scales each row to a length of 1. A row of zeros stays as it is."""
    return gradient / length(gradient).clamp(min=torch.finfo(gradient.dtype).tiny)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Gives the dot product of each pair of rows, `(batch,)`, in which missing values count as 0."""
    return (first * second).flatten(1).nansum(dim=1)


def with_unit_slope(value: Tensor, scores: Sequence[Tensor]) -> Tensor:
    """Scales each row's `value` so that its steepest slope along the float64 `scores` is 1.

    A sure model's probabilities have slopes that float64 holds, and that would vanish in the float32 of its graph.
    """
    slopes = [
        slope.abs().flatten(1)
        for model_scores in scores
        if (slope := gradient_of(value, model_scores, keep_graph=True)) is not None
    ]
    if not slopes:
        return value
    return value / torch.cat(slopes, dim=1).amax(dim=1).clamp(min=torch.finfo(torch.float64).tiny)

"""Weights of a few bits, packed into bytes and scaled block by block, as `MatMulNBits` holds them."""

from typing import Literal

import torch
from torch import Tensor

from dxonnx.converters.operators.table import operator

_BYTE = 8


def _unpack(packed: Tensor, bits: int) -> Tensor:
    """Unpacks bytes into `(rows, values)`. A byte's lowest bits come first."""
    shifts = torch.arange(0, _BYTE, bits, dtype=torch.uint8, device=packed.device)
    values: Tensor = (packed[..., None] >> shifts) & (2**bits - 1)
    return values.flatten(1).float()


@operator("com.microsoft.MatMulNBits", quantized=True)
def matmul_nbits_weights(
    _x: None,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Gives the `(K, N)` weights alone. `split_packed` has moved the product to its own node, so they unpack once."""
    blocks = torch.arange(K, device=packed.device) // block_size if groups is None else groups[:K].long()
    steps = _unpack(packed.reshape(N, -1), bits)[:, :K]
    if zeros is None:
        steps = steps - 2 ** (bits - 1)
    else:
        zeros = zeros.reshape(N, -1)
        steps = steps - (zeros if zeros.is_floating_point() else _unpack(zeros, bits))[:, blocks]
    weights: Tensor = steps * scales.reshape(N, -1)[:, blocks]
    return weights.T

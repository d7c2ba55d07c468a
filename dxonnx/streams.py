"""Random numbers for a batch, in which a row's numbers don't depend on what else is in the batch."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

# SplitMix64's constants, as the signed integers that torch has.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


def _scramble(keys: Any) -> Any:
    """Applies SplitMix64's output function in place, to each key of an int64 tensor or array."""
    for shift, factor in ((30, _FIRST), (27, _SECOND), (31, None)):
        high_bits = keys >> shift
        high_bits &= 2 ** (64 - shift) - 1
        keys ^= high_bits
        if factor:
            keys *= factor
    return keys


def mix(keys: Tensor, *parts: Tensor | int) -> Tensor:
    """Gives new int64 keys, one a row, that depend on the old ones and on each part in order."""
    # On so few numbers, an operation of NumPy's takes a fifth of the time of torch's.
    in_numpy = keys.is_cpu and keys.ndim > 0
    mixed = keys.numpy() if in_numpy else keys
    for part in parts:
        added = part.numpy() if in_numpy and isinstance(part, Tensor) else part
        mixed = _scramble(_scramble(mixed + _GOLDEN) + added)
    return torch.as_tensor(mixed)


class Streams:
    """One stream a row, named by an int64 key. Each call gives fresh numbers, `(rows, *shape)`."""

    def __init__(self, keys: Tensor | Callable[[], Tensor]) -> None:
        self._keys = keys
        self._draws = 0

    @cached_property
    def keys(self) -> Tensor:
        """Gives the rows' keys. Most steps draw nothing, so they are made on first use."""
        return self._keys if isinstance(self._keys, Tensor) else self._keys()

    def uniform(self, *shape: int) -> Tensor:
        """Draws float32 in [0, 1)."""
        self._draws += 1
        count = math.prod(shape)
        counters = torch.arange((count + 1) // 2, device=self.keys.device) * _GOLDEN
        bits: Tensor = _scramble(mix(self.keys, self._draws)[:, None] + counters).view(torch.int32)
        return bits.bitwise_and_(2**24 - 1)[:, :count].float().mul_(2**-24).reshape(len(self.keys), *shape)

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """Draws int64 in [0, high). A tensor `high` must broadcast against the result."""
        return (self.uniform(*shape).double() * high).long()

    def signs(self, *shape: int) -> Tensor:
        """Draws -1 or 1, as float32."""
        return self.uniform(*shape).lt_(0.5).mul_(2).sub_(1)

    def normal(self, *shape: int) -> Tensor:
        """Draws float32 from the standard normal distribution."""
        return torch.erfinv((self.uniform(*shape) * 2 - 1).clamp(min=-1 + 2**-24)) * math.sqrt(2)

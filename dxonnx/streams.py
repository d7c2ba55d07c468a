"""Random numbers for a batch, in which a row's numbers don't depend on what else is in the batch."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

# SplitMix64's constants, as the signed integers that torch has.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


def _scramble(keys: Tensor) -> Tensor:
    """Applies SplitMix64's output function to each key."""
    keys = (keys ^ ((keys >> 30) & (2**34 - 1))) * _FIRST
    keys = (keys ^ ((keys >> 27) & (2**37 - 1))) * _SECOND
    return keys ^ ((keys >> 31) & (2**33 - 1))


def mix(keys: Tensor, *parts: Tensor | int) -> Tensor:
    """Gives new int64 keys, one a row, that depend on the old ones and on each part in order."""
    for part in parts:
        keys = _scramble(_scramble(keys + _GOLDEN) + part)
    return keys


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
        bits = _scramble(mix(self.keys, self._draws)[:, None] + counters).view(torch.int32)
        return ((bits[:, :count] & (2**24 - 1)).float() / 2**24).reshape(len(self.keys), *shape)

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """Draws int64 in [0, high). A tensor `high` must broadcast against the result."""
        return (self.uniform(*shape).double() * high).long()

    def signs(self, *shape: int) -> Tensor:
        """Draws -1 or 1, as float32."""
        return (self.uniform(*shape) < 0.5).float() * 2 - 1

    def normal(self, *shape: int) -> Tensor:
        """Draws float32 from the standard normal distribution."""
        return torch.erfinv((self.uniform(*shape) * 2 - 1).clamp(min=-1 + 2**-24)) * math.sqrt(2)

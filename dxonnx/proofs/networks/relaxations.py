"""The activations, each with the lines that hold it in while its arguments stay within their bounds.

Arguments are `(parts, candidates, neurons)`: only a maximum has more than one candidate. Every activation is monotone,
and no line slopes down.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

_TINY = 1e-300
"""Stands for a width of zero in a divisor."""


class Lines(NamedTuple):
    """An activation lies above `sum(low_slope * z) + low_offset`, and below the same of `high`."""

    low_slope: Tensor
    low_offset: Tensor | None
    high_slope: Tensor
    high_offset: Tensor


class Relaxation(ABC):
    """One layer's activation, on arguments from `low` to `high`."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low = low
        self.high = high

    @staticmethod
    @abstractmethod
    def apply(arguments: Tensor) -> Tensor:
        """Gives the activations, `(parts, neurons)`."""

    @staticmethod
    @abstractmethod
    def unsettled(low: Tensor, high: Tensor) -> Tensor:
        """Marks the arguments for which tighter bounds would give tighter lines."""

    def ends(self) -> tuple[Tensor, Tensor]:
        """Gives the least and the greatest of each activation."""
        return self.apply(self.low), self.apply(self.high)

    @abstractmethod
    def first_choice(self) -> Tensor:
        """Gives the usual choice among the valid lines, as `(parts, any, neurons)` numbers from 0 to 1."""

    @abstractmethod
    def lines(self, choice: Tensor) -> Lines:
        """Gives lines that hold for any choice from 0 to 1, and that torch can differentiate by it."""

    @abstractmethod
    def splits(self) -> tuple[Tensor, Tensor]:
        """Gives for each argument how far the upper line is off because of it, and where to split its range."""


class Relu(Relaxation):
    """Lies under its chord, and over any line through zero with a slope from 0 to 1."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__(low, high)
        below, above = low.clamp(max=0), high.clamp(min=0)
        self._slope = above / (above - below).clamp(min=_TINY)
        self._offset = -below * self._slope
        self._unstable = self.unsettled(low, high)

    @staticmethod
    def apply(arguments: Tensor) -> Tensor:
        return arguments[:, 0].relu()

    @staticmethod
    def unsettled(low: Tensor, high: Tensor) -> Tensor:
        return (low < 0) & (high > 0)

    def first_choice(self) -> Tensor:
        return self._slope.round()

    def lines(self, choice: Tensor) -> Lines:
        return Lines(torch.where(self._unstable, choice, self._slope), None, self._slope, self._offset[:, 0])

    def splits(self) -> tuple[Tensor, Tensor]:
        return self._offset, torch.zeros_like(self._offset)


class Maximum(Relaxation):
    """The largest of its candidates: a pool's window, with a constant zero among them where a Relu adjoins it.

    It lies over any average of them. For any level, it lies under the level plus each candidate's excess over that,
    and each excess is a Relu that lies under its chord. The last choice sets the level.
    """

    _NEAR_TIE = 0.03
    """Candidates whose middles are within about this share of their range start with like shares of the lower line."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__(low, high)
        self._floor = low.amax(1, keepdim=True)
        self._room = (high.topk(2, dim=1).values[:, 1:] - self._floor).clamp(min=0)
        self._inverse_width = 1 / (high - low).clamp(min=_TINY)

    @staticmethod
    def apply(arguments: Tensor) -> Tensor:
        return arguments.amax(1)

    @staticmethod
    def unsettled(low: Tensor, high: Tensor) -> Tensor:
        may_win = high >= low.amax(1, keepdim=True)
        return may_win & (may_win.sum(1, keepdim=True) > 1) & (low < high)

    def first_choice(self) -> Tensor:
        middles = (self.low + self.high) / 2
        near = self._NEAR_TIE * (self.high - self.low).amax(1, keepdim=True) + _TINY
        shares = ((middles - middles.amax(1, keepdim=True)) / near).exp() * (self.high >= self._floor)
        return torch.cat([shares, torch.ones_like(self._floor)], dim=1)

    def lines(self, choice: Tensor) -> Lines:
        # The least share keeps their sum from being zero.
        shares = choice[:, :-1] + 1e-12
        level = self._floor + choice[:, -1:] * self._room
        slope = (self.high - level).relu() * self._inverse_width
        return Lines(shares / shares.sum(1, keepdim=True), None, slope, level[:, 0] - (slope * self.low).sum(1))

    def splits(self) -> tuple[Tensor, Tensor]:
        level = self._floor + self._room / 2
        gaps = (self.high - level).relu() * (level - self.low) * self._inverse_width
        return gaps * (self._room > 0), level.expand_as(gaps)


class Tanh(Relaxation):
    """Lies between two lines of its chord's slope. A sigmoid is a scaled one."""

    _KERNEL_ERROR = 2e-6
    """Runtimes approximate it by a fraction of polynomials. onnxruntime's is off by under a third of this."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__(low, high)
        slope = ((high.tanh() - low.tanh()) / (high - low).clamp(min=_TINY)).clamp(0, 1)
        # The distance to a line is greatest at an end, or where the curve has the line's slope.
        tangent = (1 - slope).sqrt().atanh()
        points = torch.cat([low, high, tangent.clamp(low, high), (-tangent).clamp(low, high)], dim=1)
        below, above = (points.tanh() - slope * points).aminmax(dim=1)
        self._lines = Lines(slope, below - self._KERNEL_ERROR, slope, above + self._KERNEL_ERROR)
        self._gap = (above - below)[:, None]

    @staticmethod
    def apply(arguments: Tensor) -> Tensor:
        return arguments[:, 0].tanh()

    @staticmethod
    def unsettled(low: Tensor, high: Tensor) -> Tensor:
        return low < high

    def ends(self) -> tuple[Tensor, Tensor]:
        low, high = super().ends()
        return low - self._KERNEL_ERROR, high + self._KERNEL_ERROR

    def first_choice(self) -> Tensor:
        return self.low[:, :0]

    def lines(self, choice: Tensor) -> Lines:
        return self._lines

    def splits(self) -> tuple[Tensor, Tensor]:
        return self._gap * (self._gap > self._KERNEL_ERROR), (self.low + self.high) / 2

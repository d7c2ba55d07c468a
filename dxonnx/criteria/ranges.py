"""DeepGauge's criteria on each neuron's profiled range."""

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, column_indexes, layer_scales, per_neuron
from dxonnx.models.activations import Activations

_ROUNDING = 1e-5
"""As a share of a bound. Another batch size moves a value by this much, which must not count as leaving the range."""


class _Ranged(Criterion):
    """A criterion with a fixed number of cells for each neuron's profiled range."""

    needs = "ranges"

    def __init__(self, subject: Subject, cells: int) -> None:
        super().__init__(subject, per_neuron(subject, cells))
        assert subject.profile is not None
        self._cells_a_neuron = cells
        self.low = torch.tensor(subject.profile.low, device=subject.device)
        self.high = torch.tensor(subject.profile.high, device=subject.device)
        self.span = self.high - self.low
        self.slack = _ROUNDING * torch.maximum(self.high.abs(), self.low.abs())
        # A neuron whose range is one point is measured in its layer's widest range.
        widest = layer_scales(subject, self.span[None])[0]
        self.unit = torch.where(self.span > 0, self.span, widest)

    def readings(self, activations: Activations) -> Tensor:
        """Gives the neurons' values. One that is off reads as its input, which is below 0 and has a gradient."""
        return torch.where(activations.off & (self.low >= 0), activations.before, activations.raw)

    def neurons(self, cells: Tensor) -> Tensor:
        return cells // self._cells_a_neuron

    def effort(self, readings: Tensor, cells: Tensor) -> Tensor:
        """Makes a neuron that never moved in the profile harder: it lies at its bound, yet is unlikely to pass it."""
        return super().effort(readings, cells) + (self.span == 0)[self.neurons(cells)]

    def _short_of_high(self, readings: Tensor, neurons: Tensor) -> Tensor:
        return ((self.high + self.slack)[neurons] - readings.gather(1, neurons)) / self.unit[neurons]


class Multisection(_Ranged):
    """Covers the k equal sections of each neuron's range. A neuron whose range is one point has none."""

    name = "kmnc"
    two_sided = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, subject.settings.sections)
        self._sections = subject.settings.sections
        self.depth = 0.5 / self._sections

    def cells(self, activations: Activations) -> Tensor:
        raw = activations.raw
        inside = (raw >= self.low - self.slack) & (raw <= self.high + self.slack) & (self.span > 0)
        section = ((raw - self.low) / self.span * self._sections).nan_to_num().clamp(0, self._sections - 1).long()
        return torch.where(inside, column_indexes(raw) * self._sections + section, -1)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        neurons = self.neurons(cells)
        share = (readings.gather(1, neurons) - self.low[neurons]) / self.unit[neurons]
        centre = (cells % self._sections + 0.5) / self._sections
        return (share - centre).abs() - self.depth

    def possible(self) -> Tensor:
        return (self.span > 0).repeat_interleave(self._sections)


class StrongActivation(_Ranged):
    """Covers each neuron that has been above its range."""

    name = "snac"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, 1)

    def cells(self, activations: Activations) -> Tensor:
        return torch.where(activations.raw > self.high + self.slack, column_indexes(activations.raw), -1)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        return self._short_of_high(readings, cells)


class NeuronBoundary(_Ranged):
    """Covers two cells for each neuron: one below its range, and one above.

    A ReLU can't go below a `low` of 0. That cell stays in the total, as DeepGauge has it, and is no target.
    """

    name = "nbc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, 2)

    def cells(self, activations: Activations) -> Tensor:
        raw = activations.raw
        outside = torch.stack([raw < self.low - self.slack, raw > self.high + self.slack], dim=2).flatten(1)
        return torch.where(outside, column_indexes(outside), -1)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        neurons = self.neurons(cells)
        short_of_low = (readings.gather(1, neurons) - (self.low - self.slack)[neurons]) / self.unit[neurons]
        return torch.where(cells % 2 == 0, short_of_low, self._short_of_high(readings, neurons))

    def possible(self) -> Tensor:
        may_fall = self.low != 0
        return torch.stack([may_fall, torch.ones_like(may_fall)], dim=1).flatten()

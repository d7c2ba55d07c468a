"""DeepGauge's criteria on each neuron's profiled range."""

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, aim, every, per_neuron
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams

_SECTIONS_WEIGHED = 256


class _Ranged(Criterion):
    needs = "ranges"

    def __init__(self, subject: Subject, cells: int) -> None:
        super().__init__(subject, per_neuron(subject, cells))
        assert subject.profile is not None
        self.low, self.high = (
            torch.tensor(x, device=subject.device) for x in (subject.profile.low, subject.profile.high)
        )
        self.span = self.high - self.low
        # Another batch size moves a value by a rounding error, which must not count as leaving the range.
        self.slack = 1e-5 * torch.maximum(self.high.abs(), self.low.abs())


class Multisection(_Ranged):
    """Of k equal sections of each range, those hit. A neuron whose range is one point has none to hit."""

    name = "kmnc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, subject.settings.sections)
        self._sections = subject.settings.sections

    def cells(self, activations: Activations) -> Tensor:
        raw = activations.raw
        inside = (raw >= self.low - self.slack) & (raw <= self.high + self.slack) & (self.span > 0)
        section = ((raw - self.low) / self.span * self._sections).nan_to_num().clamp(0, self._sections - 1).long()
        return torch.where(inside, every(raw) * self._sections + section, -1)

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        cells = streams.integers(len(self.covered), _SECTIONS_WEIGHED)
        neurons = cells // self._sections
        span = self.span[neurons]
        centres = self.low[neurons] + (cells % self._sections + 0.5) / self._sections * span
        place, live = self.pick(cells, (activations.raw.gather(1, neurons) - centres).abs() / span, streams)
        return aim(neurons.gather(1, place), centres.gather(1, place), 0, live)


class StrongActivation(_Ranged):
    """Neurons seen above their range."""

    name = "snac"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, 1)

    def cells(self, activations: Activations) -> Tensor:
        return torch.where(activations.raw > self.high + self.slack, every(activations.raw), -1)

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        neurons, live = self.pick(every(activations.raw), (self.high - activations.raw).abs() / self.span, streams)
        return aim(neurons, (self.high + self.span / 2)[neurons], 1, live)


class Boundary(_Ranged):
    """Neurons seen below their range, plus those seen above it.

    A ReLU can't go below a `low` of 0. That cell stays in the total, as DeepGauge has it, and is no target.
    """

    name = "nbc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, 2)

    def cells(self, activations: Activations) -> Tensor:
        raw = activations.raw
        outside = torch.stack([raw < self.low - self.slack, raw > self.high + self.slack], dim=2).flatten(1)
        return torch.where(outside, every(outside), -1)

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        raw = activations.raw
        below = torch.where(self.low == 0, torch.inf, (raw - self.low).abs())
        effort = (torch.stack([below, (self.high - raw).abs()], dim=2) / self.span[:, None]).flatten(1)
        cells, live = self.pick(every(effort), effort, streams)
        goals = torch.stack([self.low - self.span / 2, self.high + self.span / 2], dim=1).flatten()
        return aim(cells // 2, goals[cells], cells % 2 * 2 - 1, live)

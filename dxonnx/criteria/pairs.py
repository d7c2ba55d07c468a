"""Sign and value coverage: pairs of neurons in adjacent weighted layers, from a seed to its mutant."""

import itertools
from typing import ClassVar

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, layer_scales
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams

_BLEND = 0.05
"""Conditions whose shortfalls are about this near to each other share the gradient, so that steps don't zigzag."""


class _Pairs(Criterion):
    """A criterion on pairs of neurons.

    A cell is a neuron a and a neuron b one layer later, both taken before their activation.
    """

    pairwise = True
    by_sign: ClassVar[tuple[bool, bool]]
    """For a and for b: whether its sign is to change, or else its value."""

    def __init__(self, subject: Subject) -> None:
        starts = [0, *itertools.accumulate(subject.sizes)]
        weighted = [(x, slice(at, at + x.neurons)) for x, at in zip(subject.layers, starts, strict=False) if x.weighted]
        adjacent = list(itertools.pairwise(weighted))
        parts = [(f"{a.name} > {b.name}", a.neurons * b.neurons) for (a, _), (b, _) in adjacent]
        super().__init__(subject, parts or [("no two layers", 0)])
        self._slices = [(first, second) for (_, first), (_, second) in adjacent]
        ends = list(itertools.accumulate(size for _, size in parts))
        rows = [
            (end, end - size, a.start, b.start, b.stop - b.start)
            for end, (_, size), (a, b) in zip(ends, parts, self._slices, strict=True)
        ]
        self._table = torch.tensor(rows, device=subject.device).reshape(-1, 5).T.contiguous()

    def cells(self, activations: Activations) -> Tensor:
        """Gives no cell, since an input reaches a pair only against its seed."""
        return torch.full((len(activations.scores), 1), -1, device=self.subject.device)

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        new = torch.zeros(len(activations.scores), dtype=torch.bool, device=self.subject.device)
        if seeds is None or not self._slices:
            return new
        now = activations.before
        then = seeds.before
        settings = self.subject.settings
        flipped = (now > 0) != (then > 0)
        larger = torch.maximum(now.abs(), then.abs())
        smaller = torch.minimum(now.abs(), then.abs())
        moved = ~flipped & (larger >= settings.value_ratio * smaller) & (larger > 0)
        grids = self.covered.split([size for _, size in self.parts])
        for (first, second), cells in zip(self._slices, grids, strict=True):
            causes = (flipped if self.by_sign[0] else moved)[:, first]
            if not settings.relaxed_pairs:
                causes = causes & (flipped[:, first].sum(dim=1, keepdim=True) == int(self.by_sign[0]))
            effects = (flipped if self.by_sign[1] else moved)[:, second].float()
            grid = cells.view(causes.shape[1], -1)
            new |= ((causes.float() @ (~grid).float()) * effects).any(dim=1)
            grid |= causes.float().T @ effects > 0
        return new

    def readings(self, activations: Activations) -> Tensor:
        return activations.before

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        """Gives the shortfall of the pair's condition that is furthest from being met."""
        if not self._slices:
            return readings[:, :1].expand_as(cells) * 0
        _, start, first, second, width = self._table[:, torch.bucketize(cells.contiguous(), self._table[0], right=True)]
        causes = first + (cells - start) // width
        effects = second + (cells - start) % width
        scales = layer_scales(self.subject, of_seeds)
        # Each value on its seed's side of zero, so that it is below 0 once its sign has changed.
        now = torch.where(of_seeds > 0, readings, -readings) / scales
        then = of_seeds.abs() / scales
        conditions = [
            now.gather(1, neurons) if by_sign else self._short_of_ratio(now.gather(1, neurons), then.gather(1, neurons))
            for neurons, by_sign in zip((causes, effects), self.by_sign, strict=True)
        ]
        if not self.subject.settings.relaxed_pairs:
            conditions.append(self._other_flips(now).gather(1, causes))
        by_condition = torch.stack(conditions, dim=2)
        blended = _BLEND * (by_condition / _BLEND).logsumexp(dim=2)
        return by_condition.amax(dim=2).detach() + (blended - blended.detach())

    def _short_of_ratio(self, now: Tensor, then: Tensor) -> Tensor:
        """Gives how far a value is from having grown by the ratio, or shrunk by it with the same sign."""
        ratio = self.subject.settings.value_ratio
        return torch.minimum(ratio * then - now, torch.maximum(now - then / ratio, -now))

    def _other_flips(self, now: Tensor) -> Tensor:
        """Gives for each neuron how far the others of its layer have gone past zero, at most."""
        furthest = []
        for past in (-now).split(self.subject.sizes, dim=1):
            padded = torch.nn.functional.pad(past, (0, 1), value=-1)
            most, next_most = padded.topk(2, dim=1).values.split(1, dim=1)
            furthest.append(torch.where(past >= most, next_most, most))
        return torch.cat(furthest, dim=1)

    def choose(self, readings: Tensor, streams: Streams) -> Tensor:
        if not self._slices:
            return torch.full((len(readings), 1), -1, device=readings.device)
        return super().choose(readings, streams)


class SignSign(_Pairs):
    """Covers a pair when both neurons change their signs."""

    name = "ssc"
    by_sign = (True, True)


class SignValue(_Pairs):
    """Covers a pair when the first neuron changes its sign, and the second its value by the ratio."""

    name = "svc"
    by_sign = (True, False)


class ValueSign(_Pairs):
    """Covers a pair when the first neuron changes its value by the ratio, and the second its sign."""

    name = "vsc"
    by_sign = (False, True)


class ValueValue(_Pairs):
    """Covers a pair when both neurons change their values by the ratio."""

    name = "vvc"
    by_sign = (False, False)

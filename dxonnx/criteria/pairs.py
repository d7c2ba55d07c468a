"""Sign and value coverage: pairs of neurons in adjacent weighted layers, from a seed to its mutant."""

import itertools
from typing import ClassVar

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, aim
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams

_PAIRS_WEIGHED = 256


class _Pairs(Criterion):
    """A cell is a neuron a and a neuron b one layer later, both taken before their activation."""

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
        """An input by itself reaches no pair."""
        return torch.full((len(activations.scores), 1), -1, device=self.subject.device)

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        new = torch.zeros(len(activations.scores), dtype=torch.bool, device=self.subject.device)
        if seeds is None or not self._slices:
            return new
        now, then, settings = activations.before, seeds.before, self.subject.settings
        flipped = (now > 0) != (then > 0)
        larger, smaller = torch.maximum(now.abs(), then.abs()), torch.minimum(now.abs(), then.abs())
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

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        before = activations.before
        if not self._slices:
            return aim(torch.zeros_like(before[:, :2]), 0, 0, False)
        # Two draws, since one has only 24 bits.
        cells = (streams.integers(2**24, _PAIRS_WEIGHED) * 2**24 + streams.integers(2**24, _PAIRS_WEIGHED)) % len(
            self.covered
        )
        _, start, first, second, width = self._table[:, torch.bucketize(cells, self._table[0], right=True)]
        neurons = torch.stack([first + (cells - start) // width, second + (cells - start) % width], dim=2)
        typical = torch.cat(
            [x.abs().mean(1, keepdim=True).expand_as(x) for x in before.split(self.subject.sizes, 1)], 1
        )
        effort = (before.abs() / typical).gather(1, neurons.flatten(1)).view_as(neurons).sum(dim=2)
        place, live = self.pick(cells, effort, streams)
        chosen = neurons.gather(1, place[..., None].expand(-1, 1, 2))[:, 0]
        values, by_sign = before.gather(1, chosen), torch.tensor(self.by_sign, device=before.device)
        away = torch.where(values > 0, 1.0, -1.0)
        goals = torch.where(
            by_sign, -away * typical.gather(1, chosen) / 2, values * self.subject.settings.value_ratio * 1.5
        )
        return aim(chosen, goals, torch.where(by_sign, -away, away), live)


class SignSign(_Pairs):
    name = "ssc"
    by_sign = (True, True)


class SignValue(_Pairs):
    name = "svc"
    by_sign = (True, False)


class ValueSign(_Pairs):
    name = "vsc"
    by_sign = (False, True)


class ValueValue(_Pairs):
    name = "vvc"
    by_sign = (False, False)

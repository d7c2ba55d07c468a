"""The sets of inputs that are bounded over, and the ways to split them.

A part of a space is a row of a tensor, whose layout only the space knows. Coefficients are `(..., rows, inputs)`, with
a part for each row or one for all.
"""

import numpy as np
import torch
from torch import Tensor

from dxonnx.proofs.regions import SeedRegion

_MOST_INPUTS_TO_SPLIT = 10
"""Halving a box along each input doubles the parts, so with more inputs it is better to split neurons."""


class Box:
    """Each input lies between two ends. A part is `(2, inputs)`."""

    def __init__(self, region: SeedRegion) -> None:
        self.seed, low, high = (torch.from_numpy(each) for each in (region.seed, region.low, region.high))
        self.whole = torch.from_numpy((region.step == 1) & (region.seed == np.rint(region.seed)))
        self.whole[list(region.choices)] = False
        self.root = torch.stack(
            [torch.where(self.whole, low.floor(), low), torch.where(self.whole, high.ceil(), high)]
        )[None]
        self.splits_inputs = len(region.free) <= _MOST_INPUTS_TO_SPLIT

    def ends(self, parts: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the box round each part."""
        return parts[:, 0], parts[:, 1]

    def least(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        """Gives a lower bound of each linear function over its part."""
        low, high = self.ends(parts)
        if len(parts) == 1:
            return coefficients @ low[0] + coefficients.clamp(max=0) @ (high - low)[0]
        return torch.addcmul(coefficients * low, coefficients.clamp(max=0), high - low).sum(-1)

    def witnesses(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        """Gives an input of each part at which its linear function is low."""
        low, high = self.ends(parts)
        return torch.where(coefficients < 0, high, low)

    def cut(self, parts: Tensor, coefficients: Tensor, offsets: Tensor) -> Tensor:
        """Shrinks each part round the inputs at which its linear function is at most zero. It has to have some."""
        low, high = self.ends(parts)
        reach = (-(self.least(parts, coefficients) + offsets)).clamp(min=0)[:, None] / coefficients.abs()
        # A comparison with NaN is false, so what can't be computed cuts nothing.
        reach = torch.where(reach < high - low, torch.where(self.whole, reach.ceil(), reach), torch.inf)
        new_low = torch.where(coefficients < 0, torch.maximum(low, high - reach), low)
        return torch.stack([new_low, torch.where(coefficients > 0, torch.minimum(high, low + reach), high)], dim=1)

    def can_split(self, parts: Tensor) -> Tensor:
        """Marks the parts that are wider than float32 can tell apart."""
        return self._is_wide(parts).any(1)

    def split(self, parts: Tensor, coefficients: Tensor, blame: Tensor) -> Tensor:
        """Gives all first halves, then all second ones. `blame` is each input's share in the looseness of the bound."""
        low, high = self.ends(parts)
        return self._halves(parts, self._chosen(parts, torch.where(blame.any(1, keepdim=True), blame, high - low)))

    def _is_wide(self, parts: Tensor) -> Tensor:
        low, high = self.ends(parts)
        finest = torch.finfo(torch.float32).eps * torch.maximum(low.abs(), high.abs())
        return high - low > torch.where(self.whole, 0, finest + torch.finfo(torch.float32).tiny)

    def _chosen(self, parts: Tensor, scores: Tensor) -> Tensor:
        """Marks the best input of each part, among those that can be split."""
        best = torch.where(self._is_wide(parts), scores.nan_to_num(), -1).argmax(1, keepdim=True)
        return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, best, True)

    def _halves(self, parts: Tensor, chosen: Tensor) -> Tensor:
        low, high = self.ends(parts)
        middle = torch.where(self.whole, ((low + high) / 2).floor(), (low + high) / 2)
        first, second = parts.clone(), parts.clone()
        first[:, 1] = torch.where(chosen, middle, high)
        second[:, 0] = torch.where(chosen, middle + self.whole, low)
        return torch.cat([first, second])


class Ball(Box):
    """The inputs of the box that are within a Euclidean distance of the seed."""

    def __init__(self, region: SeedRegion, radius: float) -> None:
        super().__init__(region)
        self._radius = radius
        self._is_free = torch.from_numpy(region.low < region.high)
        self.splits_inputs = False

    def least(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        in_ball = coefficients @ self.seed - self._radius * (coefficients * self._is_free).norm(dim=-1)
        return torch.maximum(super().least(parts, coefficients), in_ball)

    def witnesses(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        direction = torch.nn.functional.normalize(coefficients * self._is_free, dim=-1)
        return (self.seed - self._radius * direction).clamp(*self.ends(parts))


class FewChanges(Box):
    """The inputs of the box that differ from the seed in few values. A part's third row marks those it has changed."""

    def __init__(self, region: SeedRegion, most: int) -> None:
        super().__init__(region)
        self._most = most
        self.root = torch.cat([self.root, torch.zeros_like(self.root[:, :1])], dim=1)
        self.splits_inputs = True

    def _falls(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        """Gives what each input alone can add to the function's value at the seed, at the least."""
        low, high = self.ends(parts)
        return torch.minimum(coefficients * (low - self.seed), coefficients * (high - self.seed))

    def _moved(self, parts: Tensor, falls: Tensor) -> Tensor:
        """Marks the inputs that the part has changed, and the best ones for the changes that it has left."""
        changed = parts[:, 2]
        best = (falls * (1 - changed)).topk(self._most, largest=False).indices
        is_left = torch.arange(self._most) < self._most - changed.sum(1, keepdim=True)
        return torch.zeros_like(falls, dtype=torch.bool).scatter_(-1, best, is_left.expand_as(best)) | (changed > 0)

    def least(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        falls = self._falls(parts, coefficients)
        return coefficients @ self.seed + (falls * self._moved(parts, falls.detach())).sum(-1)

    def witnesses(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        moved = self._moved(parts, self._falls(parts, coefficients))
        return torch.where(moved, super().witnesses(parts, coefficients), self.seed)

    def cut(self, parts: Tensor, coefficients: Tensor, offsets: Tensor) -> Tensor:
        return parts

    def split(self, parts: Tensor, coefficients: Tensor, blame: Tensor) -> Tensor:
        """Decides whether an input changes. One that has changed already has its range halved."""
        low, high = self.ends(parts)
        changed = parts[:, 2] > 0
        scores = torch.where(changed, coefficients.abs() * (high - low) / 2, -self._falls(parts, coefficients))
        chosen = self._chosen(parts, scores)
        is_new = chosen & ~changed
        first, second = self._halves(parts, chosen & changed).chunk(2)
        first[:, :2] = torch.where(is_new[:, None], self.seed, first[:, :2])
        second[:, 0] += is_new & self.whole & (low == self.seed)
        second[:, 1] -= (is_new & self.whole & (high == self.seed)).double()
        second[:, 2] += is_new
        is_frozen = (second[:, 2] == 0) & (second[:, 2].sum(1, keepdim=True) == self._most)
        second[:, :2] = torch.where(is_frozen[:, None], self.seed, second[:, :2])
        return torch.cat([first, second])


class Shifts(Box):
    """The seed with one amount added to all its values, which stop at the box. A part is two amounts."""

    def __init__(self, region: SeedRegion, most: float) -> None:
        super().__init__(region)
        self._limits = self.root[0].unbind()
        self._finest = most * torch.finfo(torch.float32).eps
        self.root = torch.tensor([[-most, most]], dtype=torch.float64)
        self.splits_inputs = True

    def ends(self, parts: Tensor) -> tuple[Tensor, Tensor]:
        return (self.seed + parts[:, :1]).clamp(*self._limits), (self.seed + parts[:, 1:]).clamp(*self._limits)

    def least(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        low, high = self.ends(parts)
        # The values that reach no limit move as one. The others are taken to move freely.
        together = (low == self.seed + parts[:, :1]) & (high == self.seed + parts[:, 1:])
        rises = coefficients * (high - low)
        alone = (rises * ~together).clamp(max=0).sum(-1)
        return (coefficients * low).sum(-1) + (rises * together).sum(-1).clamp(max=0) + alone

    def witnesses(self, parts: Tensor, coefficients: Tensor) -> Tensor:
        low, high = self.ends(parts)
        return torch.where((coefficients * (high - low)).sum(-1, keepdim=True) < 0, high, low)

    def cut(self, parts: Tensor, coefficients: Tensor, offsets: Tensor) -> Tensor:
        return parts

    def can_split(self, parts: Tensor) -> Tensor:
        return parts[:, 1] - parts[:, 0] > self._finest

    def split(self, parts: Tensor, coefficients: Tensor, blame: Tensor) -> Tensor:
        middle = parts.mean(1)
        return torch.cat([torch.stack([parts[:, 0], middle], dim=1), torch.stack([middle, parts[:, 1]], dim=1)])


def space_of(region: SeedRegion) -> Box:
    """Gives the space that holds a region most closely."""
    # Where values are rounded to steps, they don't all move by the same amount.
    if region.shift is not None and not region.step.any():
        return Shifts(region, region.shift)
    if region.max_changed is not None and 0 < region.max_changed < len(region.free):
        return FewChanges(region, region.max_changed)
    return Box(region) if region.l2 is None else Ball(region, region.l2)

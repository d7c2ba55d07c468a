"""Features that are all 0 or 1. A move lists the flipped ones, or -1, so it stays small however wide the table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.constraints.base import GradientStep, Witness, at_least_one
from dxonnx.constraints.features.base import LEAST_EXPLORING_WEIGHT, FeaturesConstraint
from dxonnx.constraints.features.rules import Rules
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, Features, InputSpec

_MOST_FLIPS = 1024
"""Without `max_changed`: keeps a move small, however wide the table."""
_FEW = 10
"""Up to this many flips are chosen one a step. With more allowed, a step takes as many as look needed."""
_SHORTLIST = 16
"""The most features that one step weighs: past the best few, the gradient says little."""
_SPARE_STEPS = 3
"""Steps past those that fill the move, in which poor flips are swapped for better."""
_MUTATED_SHARE = 0.5
"""A mutation of full size keeps half of the flips, so that it is still a neighbour."""


class FlagFlips(FeaturesConstraint):
    """The `features` constraint where every feature that may change is 0 or 1, and none is related to another."""

    smooth = False

    def __init__(self, form: InputSpec, settings: FeaturesSpec, rules: Rules) -> None:
        super().__init__(form, settings, rules)
        free = rules.movable & (rules.reach >= 1) & np.isnan(rules.share)
        self._may_set = (free & rules.up & (rules.high >= 1)).astype(np.float32)
        self._may_clear = (free & rules.down & (rules.low <= 0)).astype(np.float32)
        self.free = np.flatnonzero(rules.movable)
        """The features that may change."""
        self._slots = min(rules.max_changed or _MOST_FLIPS, len(self.free))
        self.greedy_steps = min(self._slots, _FEW) + _SPARE_STEPS

    def narrowed(self, flags: Array, width: int) -> "FlagFlips":
        """Gives the same rules for a table of `width` columns, which begins with `flags` and has no other free one."""

        def of_flags(values: Array) -> Array:
            return np.pad(values[flags], (0, width - len(flags)))

        wide = self.features
        features = Features(list(map(str, range(width))), of_flags(wide.types), of_flags(wide.low), of_flags(wide.high))
        form = replace(self.form, shape=(width,), features=features, sparse=False)
        arrays: dict[str, Any] = {
            name: of_flags(values) for name, values in vars(self.rules).items() if isinstance(values, np.ndarray)
        }
        return FlagFlips(form, self.settings, Rules(**arrays, max_changed=self.rules.max_changed))

    def moves_of(self, flipped: Sequence[Array]) -> Array:
        """Gives the moves that flip these features, one list for each row."""
        return np.array([np.pad(own, (0, self._slots - len(own)), constant_values=-1) for own in flipped])

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_full((len(seeds), self._slots), -1)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        # Unused slots repeat the row's last flip, or rewrite feature 0 as it is where there is none.
        features = torch.where(moves < 0, moves.amax(dim=1, keepdim=True), moves).long()
        values = seeds.gather(1, features.clamp(min=0))
        return seeds.scatter(1, features.clamp(min=0), torch.where(features < 0, values, 1 - values))

    def moves_for(self, seeds: Tensor, rows: Tensor) -> Tensor:
        changes, features = (rows - seeds).nan_to_num_().abs_().topk(self._slots, dim=1)
        return torch.where(changes > 0, features, -1).to(seeds)

    def _directions(self, values: Tensor, may_set: Tensor, may_clear: Tensor) -> Tensor:
        """Gives 1 where a value may be set, -1 where it may be cleared, and else 0."""
        return torch.where(values == 0, may_set, torch.where(values == 1, -may_clear, 0))

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Flips the most promising features, as many as look needed, in place of the least useful."""
        gains = self._directions(seeds, self.on(seeds, self._may_set), self.on(seeds, self._may_clear))
        gains *= pull.gradient
        held = moves.clamp(min=0).long()
        worth = gains.gather(1, held).masked_fill(moves < 0, -torch.inf)
        gains.scatter_add_(1, held, torch.where(moves < 0, 0, -torch.inf).to(gains))
        best, features = gains.topk(min(_SHORTLIST, gains.shape[1]), dim=1)
        if pull.explore:
            best, order = (best * (LEAST_EXPLORING_WEIGHT + streams.uniform(best.shape[1]))).sort(
                dim=1, descending=True
            )
            features = features.gather(1, order)
        wanted = torch.arange(best.shape[1], device=best.device) == 0
        if pull.gap is not None and self._slots > _FEW:
            wanted = wanted | (best.cumsum(dim=1) - best < pull.gap[:, None])
        rank = torch.cat([torch.where(wanted & (best > 0), torch.inf, -torch.inf).to(worth), worth], dim=1)
        rank, kept = rank.topk(self._slots, dim=1)
        return torch.cat([features.to(moves), moves], dim=1).gather(1, kept).masked_fill(rank.isneginf(), -1)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        features = self.on(seeds, self.free)[streams.integers(len(self.free), self._slots)]
        allowed = (self.on(seeds, self._may_set)[features], self.on(seeds, self._may_clear)[features])
        return torch.where(self._directions(seeds.gather(1, features), *allowed) != 0, features, -1).to(seeds)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        redrawn = at_least_one(streams.uniform(self._slots), size[:, None] * _MUTATED_SHARE)
        return torch.where(redrawn, self.sample(seeds, streams), moves)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.where(streams.uniform(self._slots) < share[:, None], far, near)

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        yield self.moves_for(seed, found)

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """Counts the flips from the moves alone, however wide the table. One feature may be listed twice."""
        ordered = moves.sort(dim=1).values
        fresh = ordered.diff(dim=1, prepend=ordered.new_full((len(moves), 1), -1)) > 0
        return fresh.sum(dim=1, keepdim=True).to(seeds).expand(-1, 2)

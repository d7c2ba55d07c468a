"""Features of any type, with one-hot groups and relations. A move is the changed row itself."""

import numpy as np

from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.constraints.base import TINY, GradientStep, at_least_one, over_rms, ramp
from dxonnx.constraints.features.base import LEAST_EXPLORING_WEIGHT, Bounds, FeaturesConstraint
from dxonnx.constraints.features.rules import Rules, add_seen_categories
from dxonnx.constraints.features.solver import RelationSolver
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.events import Listener
from dxonnx.inputs.form import Array, FeatureType, InputSpec
from dxonnx.inputs.seeds import Seeds

_MOST_GREEDY_STEPS = 30
"""A greedy step changes one unit. Past this many, a fresh try is the better use of steps."""
_SPARE_STEPS = 4
"""Steps past those that use up `max_changed`, in which poor changes are swapped for better."""
_REDRAWN_CATEGORIES = 0.5
"""The chance that an exploring try starts a category at random, since no gradient leads to one."""
_RAMP_WIDTH = 0.25
"""Wider than an image's: a row has few units, so each has to come in gradually."""


class MixedChanges(FeaturesConstraint):
    """The `features` constraint in general.

    A *unit* changes as a whole: a feature, or a one-hot group, which goes by its first column.
    """

    def __init__(self, form: InputSpec, settings: FeaturesSpec, rules: Rules) -> None:
        super().__init__(form, settings, rules)
        self._units = np.arange(len(rules.types))
        self._numeric = rules.movable & (rules.types != FeatureType.CATEGORICAL)
        self._movable = rules.movable
        for group in rules.groups:
            self._units[group] = group[0]
            self._numeric[group] = False
        self._categorical = np.flatnonzero(rules.movable & (rules.types == FeatureType.CATEGORICAL)).tolist()
        related = {feature for relation in rules.relations for feature in relation.condition.features()}
        self._solvable = {feature: bool(self.whole[feature]) for feature in related if self._numeric[feature]}
        self._limit = rules.max_changed if (rules.max_changed or np.inf) < rules.movable.sum() else None
        self.smooth = self._limit is None
        self.greedy_steps = min(self._limit or 0, _MOST_GREEDY_STEPS) + _SPARE_STEPS
        # Mending a relation moves a row in ways that the gradient knows nothing of.
        self.blind = bool(self._categorical or rules.relations)

    def review(self, seeds: Seeds, on_event: Listener) -> Array | None:
        add_seen_categories(self.rules, {feature: seeds.column(feature) for feature in self._categorical})
        return super().review(seeds, on_event)

    def _snap(self, seeds: Tensor, current: Tensor, wish: Tensor, bounds: Bounds) -> Tensor:
        """Gives `current` with its plain numeric features as near to `wish` as their types and bounds allow."""
        value = torch.where(self.on(seeds, self.whole), wish.round(), wish).clamp(*bounds)
        value = torch.where(wish == seeds, seeds, value)
        return torch.where(self.on(seeds, self._numeric) & (bounds[0] <= bounds[1]) & wish.isfinite(), value, current)

    def _pick_members(self, seeds: Tensor, rows: Tensor, merit: Tensor, bounds: Bounds) -> Tensor:
        """Sets each one-hot group to its allowed member of most `merit`."""
        for group in self.rules.groups:
            columns = self.on(seeds, group)
            seed_values = seeds[:, columns] == 1
            may_leave = (seed_values & (bounds[0][:, columns] <= 0)).any(dim=1, keepdim=True)
            allowed = seed_values | (may_leave & (bounds[1][:, columns] >= 1))
            best = merit[:, columns].masked_fill(~allowed, -torch.inf).argmax(dim=1, keepdim=True)
            rows = rows.index_copy(1, columns, torch.zeros_like(seed_values, dtype=rows.dtype).scatter(1, best, 1))
        return rows

    def _sum_by_unit(self, values: Tensor) -> Tensor:
        """Sums each unit's values into its first column."""
        return torch.zeros_like(values).index_add(1, self.on(values, self._units), values.nan_to_num())

    def _broadcast_units(self, values: Tensor) -> Tensor:
        """Copies each unit's value from its first column to all of them."""
        return values[:, self.on(values, self._units)]

    def _enforce_rules(
        self,
        seeds: Tensor,
        valid: Tensor,
        rows: Tensor,
        worth: Tensor,
        bounds: Bounds,
        backwards: bool = False,
    ) -> Tensor:
        """Brings `rows` within `max_changed` and the relations.

        It keeps the units of most `worth`, and falls back on `valid`.
        """
        if self._limit is not None:
            costs = self._sum_by_unit(((rows - seeds).abs() > 0).to(rows))
            order = worth.argsort(dim=1, descending=True, stable=True)
            kept = torch.zeros_like(costs, dtype=torch.bool).scatter(
                1, order, costs.gather(1, order).cumsum(1) <= self._limit
            )
            rows = torch.where(self._broadcast_units(kept), rows, seeds)
        if not self.rules.relations:
            return rows
        solver = RelationSolver(self.rules.relations, *bounds, self._solvable, backwards)
        rows = solver(rows, valid)
        fine = solver.holds(rows) & (self.distance(seeds, rows) <= (self._limit or rows.shape[1]))
        for group in self.rules.groups:
            fine &= rows[:, self.on(seeds, group)].sum(dim=1) == 1
        return torch.where(fine[:, None], rows, valid)

    def moves_for(self, seeds: Tensor, rows: Tensor) -> Tensor:
        return rows

    def mended(self, seeds: Tensor, valid: Tensor, rows: Tensor) -> Tensor:
        if not self.rules.relations:
            return rows
        return self._enforce_rules(seeds, valid, rows, self._sum_by_unit((rows - valid).abs()), self.bounds(seeds))

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.clone()

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        return moves.clone()

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        gradient = pull.gradient.nan_to_num()
        bounds = self.bounds(seeds)
        if pull.stride is not None:
            length = (pull.stride * over_rms(gradient * self.on(seeds, self._movable))).abs()
        else:
            room = torch.maximum(bounds[1] - seeds, seeds - bounds[0])
            length = room * pull.size[:, None] if self.smooth else 2 * room
        length = torch.where(self.on(seeds, self.whole), (length + streams.uniform(moves.shape[1])).floor(), length)
        rows = self._snap(seeds, moves, moves + gradient.sign() * length, bounds)
        rows = self._pick_members(seeds, rows, gradient + TINY * moves, bounds)
        worth = self._sum_by_unit(gradient * (rows - seeds))
        if not self.smooth:
            gains = self._sum_by_unit(gradient * (rows - moves))
            gains = gains * (LEAST_EXPLORING_WEIGHT + streams.uniform(moves.shape[1])) if pull.explore else gains
            best = torch.zeros_like(gains, dtype=torch.bool).scatter(1, gains.argmax(dim=1, keepdim=True), True)
            rows = torch.where(self._broadcast_units(best), rows, moves)
            worth = self._sum_by_unit(gradient * (rows - seeds)).masked_fill(best, torch.inf)
        if pull.explore and self._categorical:
            redrawn = self._with_categories(seeds, rows, streams)
            rows = torch.where(
                pull.first[:, None] & (streams.uniform(moves.shape[1]) < _REDRAWN_CATEGORIES), redrawn, rows
            )
        for feature in self._categorical:
            worth[:, feature] = torch.finfo(worth.dtype).max
        return self._enforce_rules(seeds, moves, rows, worth, bounds, pull.explore)

    def _with_categories(self, seeds: Tensor, rows: Tensor, streams: Streams) -> Tensor:
        """Draws each categorical feature at random from its allowed values."""
        rows = rows.clone()
        for feature in self._categorical:
            if not len(choices := self.rules.choices.get(feature, ())):
                continue
            seed_values = seeds[:, feature]
            drawn = self.on(seeds, self.rules.choices[feature])[streams.integers(len(choices))]
            allowed = ((drawn > seed_values) & bool(self.rules.up[feature])) | (
                (drawn < seed_values) & bool(self.rules.down[feature])
            )
            rows[:, feature] = torch.where(allowed, drawn, seed_values)
        return rows

    def _draw(self, seeds: Tensor, bounds: Bounds, streams: Streams) -> Tensor:
        """Draws every unit at random. Half of the numbers lie on a bound, where the change is largest."""
        where = (streams.uniform(seeds.shape[1]) * 2 - 0.5).clamp(0, 1).to(seeds)
        rows = self._snap(seeds, seeds, torch.lerp(*bounds, where), bounds)
        rows = self._pick_members(seeds, rows, streams.uniform(seeds.shape[1]), bounds)
        return self._with_categories(seeds, rows, streams)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        bounds = self.bounds(seeds)
        return self._enforce_rules(
            seeds, seeds, self._draw(seeds, bounds, streams), streams.uniform(seeds.shape[1]), bounds
        )

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        bounds = self.bounds(seeds)
        drawn = self._draw(seeds, bounds, streams)
        draws = streams.uniform(seeds.shape[1]).masked_fill(self._sum_by_unit((drawn - moves).abs()) == 0, 2)
        share = size[:, None] * min((self._limit or np.inf) / self._movable.sum(), 1)
        chosen = at_least_one(draws, share)
        worth = streams.uniform(seeds.shape[1]) + chosen
        return self._enforce_rules(
            seeds, moves, torch.where(self._broadcast_units(chosen), drawn, moves), worth, bounds
        )

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        bounds = self.bounds(seeds)
        come = self._broadcast_units(ramp(share, streams.uniform(seeds.shape[1]), width=_RAMP_WIDTH)).to(near)
        rows = self._snap(seeds, torch.where(come > 0.5, far, near), torch.lerp(near, far, come), bounds)
        return self._enforce_rules(seeds, near, rows, come, bounds)

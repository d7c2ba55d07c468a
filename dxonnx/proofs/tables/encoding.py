"""Writes a region and some models' terms as one program, after Kantchelian, Tygar and Joseph (ICML 2016).

A whole variable for each *cut* between two pieces says that the feature lies below it, and all the models share those.
One unit flows down each tree, and may leave a fork only the way that the cuts allow.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from dxonnx.constraints.features.relations import Term
from dxonnx.inputs.form import Array
from dxonnx.proofs.tables.pieces import Pieces
from dxonnx.proofs.tables.program import ONE, Expressions, IntegerProgram
from dxonnx.proofs.tables.terms import ColumnTerms, ForestTerms, ReluTerms, Terms

_SIDES = {"<": (-1,), "<=": (-1,), ">": (1,), ">=": (1,), "==": (1, -1)}
"""For each comparison, the signs with which its left side less its right is at least 0."""
_RELATION_ROUNDING = 1e-8
"""As a share of the size of its sides: more than the rule check allows a relation to be off by."""


class Encoding:
    """The program of one region and some models. `terms` has each model's terms, in its variables."""

    def __init__(self, pieces: Pieces, models: Mapping[int, Terms]) -> None:
        self.program = IntegerProgram()
        self._pieces = pieces
        slots, count = pieces.low.shape
        self._cuts = self.program.variables(slots * (count - 1), whole=True).reshape(slots, count - 1)
        self._positions = self.program.variables(slots)
        """Where in its whole range each feature lies, from 0 to 1."""
        self._spans = pieces.high[:, -1] - pieces.low[:, 0]
        self._is_ranged = (pieces.low < pieces.high).any(axis=1)
        self._is_summed = np.zeros(slots, bool)
        self._leaves = [np.zeros(0, np.intp)]
        self.terms = {index: self._encode(terms) for index, terms in models.items()}
        self._require_rules()
        self._tie_positions()
        used = np.concatenate([each.variables for each in (*self.program.required, *self.terms.values())])
        self._is_used = np.isin(self._cuts, used)
        self._order_cuts()

    def _stepwise(self, values: Array, slots: Array) -> Expressions:
        """Gives the functions that have `values` `(functions, pieces)` on the pieces of their slots."""
        values = values.astype(np.float64)
        steps = -np.diff(values, axis=1)
        rows, cuts = np.nonzero(steps)
        changing = Expressions(len(values), rows, self._cuts[slots[rows], cuts], steps[rows, cuts])
        return changing + Expressions.constants(values[:, -1])

    def _following(self, low: Array, high: Array, slots: Array) -> Expressions:
        """Gives the functions that are affine in their features, from their values at the pieces' ends."""
        self._is_summed[slots[slots >= 0]] = True
        ranged = np.append(self._is_ranged, False)[slots]
        rows = np.flatnonzero(ranged)
        along = Expressions(len(low), rows, self._positions[slots[rows]], high[rows, -1] - low[rows, 0])
        return along + self._stepwise(np.where(ranged[:, None], low[:, :1], low), slots)

    def _encode(self, terms: Terms) -> Expressions:
        parts = [Expressions.constants(np.ones(1))]
        for block in terms.blocks:
            if isinstance(block, ColumnTerms):
                parts.append(self._following(block.low, block.high, block.slots))
            elif isinstance(block, ForestTerms):
                parts.append(self._forest(block))
            else:
                parts.append(self._relus(block, Expressions.stacked(parts).combined(block.weights)))
        return Expressions.stacked(parts)

    def _forest(self, block: ForestTerms) -> Expressions:
        pruned = block.pruned
        # The last is for the way into a tree.
        ways = np.append(self.program.variables(2 * len(pruned.fork_tests)), ONE)
        if_true, if_false = Expressions.of(ways[:-1:2]), Expressions.of(ways[1:-1:2])
        holds = self._stepwise(block.holds[pruned.fork_tests], block.slots[pruned.fork_tests])
        self.program.require_equal(if_true + if_false, Expressions.of(ways[pruned.fork_ways]))
        self.program.required += [holds - if_true, Expressions.constants(np.ones(holds.count)) - holds - if_false]
        self._leaves.append(ways[pruned.leaf_ways])
        return Expressions.of(ways[pruned.leaf_ways]).combined(block.votes.T)

    def _relus(self, block: ReluTerms, sums: Expressions) -> Expressions:
        count = sums.count
        low, high = block.low.clip(max=0), block.high.clip(0)
        values = Expressions.of(self.program.variables(count, 0, high))
        is_on = Expressions.of(self.program.variables(count, block.low >= 0, block.high > 0, whole=True))
        is_off = Expressions.constants(np.ones(count)) - is_on
        self.program.required += [values - sums, is_on.times(high) - values, sums - is_off.times(low) - values]
        return values

    def _require_rules(self) -> None:
        """Adds the one-hot groups, and those comparisons of the relations that are linear and always have to hold."""
        region = self._pieces.region
        rules: list[tuple[dict[int | None, float], tuple[int, ...]]] = [
            (dict.fromkeys(group.tolist(), 1.0) | {None: -1.0}, _SIDES["=="]) for group in region.groups
        ]
        for comparison in (each for relation in region.relations for each in _always_true(relation.condition)):
            left, right = comparison.parts
            if (weights := _linear(Term("sum", (left, Term("neg", (right,)))))) is not None:
                rules.append((weights, _SIDES[comparison.kind]))
        for weights, sides in rules:
            constant = weights.pop(None, 0.0)
            features, factors = np.array(list(weights), np.intp), np.array(list(weights.values()))
            slots = self._pieces.slots_of(features)
            at_seed = factors * region.seed[features]
            if (slots < 0).all() or not np.isfinite(at_seed).all():
                continue
            slots, factors, seed = slots[slots >= 0], factors[slots >= 0], region.seed[features[slots >= 0], None]
            changes = self._following(self._pieces.low[slots] - seed, self._pieces.high[slots] - seed, slots)
            reach = np.abs(factors) @ self._spans[slots] or 1.0
            allowed = _RELATION_ROUNDING * (1 + reach + np.abs(at_seed).sum())
            for side in sides:
                rest = Expressions.constants(np.array([side * (constant + at_seed.sum()) + allowed]) / reach)
                self.program.required.append(changes.combined(side * factors[None] / reach) + rest)

    def _tie_positions(self) -> None:
        """Keeps each position that is used within the piece that the cuts choose."""
        pieces = self._pieces
        slots = np.flatnonzero(self._is_summed & self._is_ranged)
        positions = Expressions.of(self._positions[slots])
        low, high = (
            (ends[slots] - pieces.low[slots, :1]) / self._spans[slots, None] for ends in (pieces.low, pieces.high)
        )
        self.program.required += [positions - self._stepwise(low, slots), self._stepwise(high, slots) - positions]

    def _order_cuts(self) -> None:
        """Says that a feature below one cut is below the next, and limits the features that leave the seed's piece."""
        slots, cuts = np.nonzero(self._is_used)
        variables = self._cuts[slots, cuts]
        has_next = np.flatnonzero(slots[:-1] == slots[1:])
        self.program.required.append(Expressions.of(variables[has_next + 1]) - Expressions.of(variables[has_next]))
        if (most := self._pieces.region.max_changed) is None:
            return
        is_below = cuts < self._pieces.at_seed[slots]
        side = 2 * slots + ~is_below
        # Only the nearest cut on each side of the seed counts.
        is_nearest = np.where(is_below, side != np.append(side[1:], -1), side != np.append(-1, side[:-1]))
        leaving = np.where(is_below, -1.0, 1.0) * is_nearest
        spare = Expressions.constants(np.array([most - (is_nearest & ~is_below).sum()]))
        self.program.required.append(Expressions.of(variables).combined(leaving[None]) + spare)

    def _chosen(self, solution: Array) -> Array:
        """Gives each slot's piece. Where the cuts leave a choice, it is the nearest to the seed's."""
        is_below = solution[self._cuts] > 0.5
        numbers = np.arange(self._cuts.shape[1])
        first = np.where(self._is_used & ~is_below, numbers + 1, 0).max(axis=1, initial=0)
        last = np.where(self._is_used & is_below, numbers, len(numbers)).min(axis=1, initial=len(numbers))
        return np.asarray(self._pieces.at_seed.clip(first, last))

    def input_of(self, solution: Array) -> Array:
        """Gives the flat input that a solution stands for."""
        pieces = self._pieces
        chosen = np.arange(len(pieces.features)), self._chosen(solution)
        exact = (pieces.low[:, 0] + solution[self._positions] * self._spans).clip(
            pieces.low[chosen], pieces.high[chosen]
        )
        values = np.where(self._is_summed & self._is_ranged, exact, pieces.examples[chosen])
        return np.asarray(pieces.rows(values[:, None])[0])

    def other_than(self, solution: Array) -> Expressions | None:
        """Rules out the inputs that have this solution's leaves and summed columns, and so exactly its scores.

        Gives None if its pieces leave a summed column free.
        """
        chosen = np.arange(len(self._is_summed)), self._chosen(solution)
        if (self._is_summed & (self._pieces.low[chosen] < self._pieces.high[chosen])).any():
            return None
        leaves = np.concatenate(self._leaves)
        cuts = self._cuts[self._is_used & self._is_summed[:, None]]
        variables = np.append(leaves[solution[leaves] > 0.5], cuts)
        is_set = solution[variables] > 0.5
        differences = Expressions.of(variables).combined(np.where(is_set, -1.0, 1.0)[None])
        return differences + Expressions.constants(np.array([is_set.sum() - 1.0]))


def _always_true(condition: Term) -> Iterator[Term]:
    if condition.kind == "and":
        yield from (each for part in condition.parts for each in _always_true(part))
    elif condition.kind in _SIDES:
        yield condition


def _linear(term: Term) -> dict[int | None, float] | None:
    """Gives a term's weight for each feature, with its constant under None. Gives None if it isn't linear."""
    if term.kind in ("number", "feature"):
        return {None: term.value} if term.kind == "number" else {int(term.value): 1.0}
    parts = [part for part in map(_linear, term.parts) if part is not None]
    if len(parts) < len(term.parts):
        return None
    if term.kind in ("sum", "neg"):
        sign = 1 if term.kind == "sum" else -1
        return {key: sign * sum(part.get(key, 0.0) for part in parts) for own in parts for key in own}
    varying = [part for part in parts if set(part) != {None}]
    factor = float(np.prod([part[None] for part in parts if set(part) == {None}]))
    if term.kind == "inverse" and not varying and factor:
        return {None: 1 / factor}
    if term.kind == "product" and len(varying) <= 1:
        return {key: factor * weight for key, weight in (varying[0] if varying else {None: 1.0}).items()}
    return None

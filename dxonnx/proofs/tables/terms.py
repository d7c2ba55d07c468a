"""One model's terms over the pieces of a region: how large their sums can get, and how far rounding can move them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.tables.pieces import Pieces
from dxonnx.proofs.tables.reading import TableModel
from dxonnx.proofs.tables.tensors import Sums
from dxonnx.proofs.tables.trees import Forest, Pruned

ROUNDING = 2.0**-24
"""The most that one float32 operation is off by, as a share of its result."""
_FRONT_ROUNDINGS = 8
"""How many of those a column of a front is taken to have had, between the values at which it was run."""


@dataclass(frozen=True, eq=False)
class ColumnTerms:
    """Columns of the front. `low` and `high` are `(terms, pieces)`: their values at each piece's ends."""

    slots: Array
    low: Array
    high: Array

    def most(self, weights: Array) -> Array:
        """Gives the most that each row of `(sums, terms)` can add up to."""
        ends = np.hstack([self.low, self.high])
        own = (self.slots == slot for slot in np.unique(self.slots))
        return np.asarray(sum((weights[:, each] @ ends[each]).max(axis=1) for each in own))


@dataclass(frozen=True, eq=False)
class ForestTerms:
    """The sums of a forest's votes. `holds` is `(tests, pieces)`, and `votes` those of the pruned trees' leaves."""

    pruned: Pruned
    slots: Array
    holds: Array
    votes: Array

    def most(self, weights: Array) -> Array:
        """Gives the most that each row of `(sums, terms)` can add up to, if each tree could choose its leaf."""
        return np.asarray(np.maximum.reduceat(self.votes @ weights.T, self.pruned.starts).sum(axis=0))


@dataclass(frozen=True, eq=False)
class ReluTerms:
    """The ReLUs of `weights` `(terms, earlier terms)`, whose sums lie from `low` to `high`."""

    weights: Array
    low: Array
    high: Array

    def most(self, weights: Array) -> Array:
        return np.asarray(np.maximum(weights * self.low.clip(0), weights * self.high.clip(0)).sum(axis=1))


Block = ColumnTerms | ForestTerms | ReluTerms


class Terms:
    """All of one model's terms, block by block. Term 0 is 1."""

    def __init__(self, model: TableModel, pieces: Pieces, extras: Extras) -> None:
        self.blocks: list[Block] = []
        self._ends = [1]
        self._sizes = np.ones(1)
        self._errors = np.zeros(1)
        self._pieces = pieces
        self._slots = pieces.slots_of(model.owner)
        self._at_low = model.run_front(pieces.rows(pieces.low), extras)
        has_ranges = model.summed_columns.size and (pieces.low < pieces.high).any()
        self._at_high = model.run_front(pieces.rows(pieces.high), extras) if has_ranges else self._at_low
        for block in model.blocks:
            if isinstance(block, Forest):
                self._add_forest(block)
            elif isinstance(block, Sums):
                self._add_relus(block.over(len(self._sizes)))
            else:
                self._add_columns(block)

    def spans(self) -> Iterator[tuple[Block, slice]]:
        """Yields each block with the numbers of its terms."""
        return zip(self.blocks, map(slice, self._ends, self._ends[1:]), strict=True)

    def most(self, weights: Array) -> Array:
        """Gives an upper bound on each sum of `(sums, terms)`, in exact arithmetic."""
        return np.asarray(weights[:, 0] + sum(block.most(weights[:, span]) for block, span in self.spans()))

    def error(self, sums: Sums) -> Array:
        """Gives how far the runtime's value of each of these flat sums may be from the exact one."""
        return np.asarray(ROUNDING * sums.roundings @ self._sizes + np.abs(sums.weights) @ self._errors)

    def _add(self, block: Block, sizes: Array, errors: Array) -> None:
        self.blocks.append(block)
        self._sizes = np.append(self._sizes, sizes)
        self._errors = np.append(self._errors, errors)
        self._ends.append(len(self._sizes))

    def _add_columns(self, columns: Array) -> None:
        block = ColumnTerms(self._slots[columns], self._at_low.T[columns], self._at_high.T[columns])
        sizes = np.abs(np.hstack([block.low, block.high])).max(axis=1)
        if not np.isfinite(sizes).all():
            raise NotCovered("a column that is summed is missing or infinite")
        errors = np.zeros(len(columns))
        pieces = self._pieces
        ranged = np.flatnonzero(np.append((pieces.low < pieces.high).any(axis=1), False)[block.slots])
        first, last = pieces.low[block.slots[ranged], 0], pieces.high[block.slots[ranged], -1]
        slopes = (block.high[ranged, -1] - block.low[ranged, 0]) / (last - first)
        errors[ranged] = _FRONT_ROUNDINGS * ROUNDING * (sizes[ranged] + np.abs(slopes) * np.maximum(-first, last))
        self._add(block, sizes, errors)

    def _add_forest(self, forest: Forest) -> None:
        slots = self._slots[forest.test_columns]
        holds = forest.holds(self._at_low)
        at_seed = holds[np.arange(len(holds)), np.append(self._pieces.at_seed, 0)[slots]]
        pruned = forest.prune(holds, at_seed, slots, self._pieces.region.max_changed)
        votes = forest.votes.leaves[pruned.leaves]
        sizes = np.maximum.reduceat(np.abs(votes), pruned.starts).sum(axis=0)
        self._add(ForestTerms(pruned, slots, holds, votes), sizes, len(pruned.starts) * ROUNDING * sizes)

    def _add_relus(self, sums: Sums) -> None:
        block = ReluTerms(sums.weights, -self.most(-sums.weights), self.most(sums.weights))
        errors = self.error(sums)
        self._add(block, block.high.clip(0), np.where(block.high + errors > 0, errors, 0))

"""Makes each finding's change smaller, for as long as it stays a finding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Settled, Work
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tables.simplifier import Simplifier, Trials
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

_HALVINGS = 8
"""They find one level in 256."""
_UNEVEN_STEPS = 24
"""Where parts are dropped at random, a share that failed once may hold the next time, so more tries pay."""
_FEWEST_STEPS = 4
_SHARE_OF_BUDGET = 8
"""Shrinking gets at most one step for this many of the search's."""
_FRESH_FLOOR = 0.3
"""Where the next try would drop less than one part, the bisection starts again from this share."""
_TRIES_A_PART = 2
_KEPT_OF_A_GAP = 0.9
"""Where the gap's size is the finding, shrinking keeps this share of it."""
_KEPT_OF_AN_EXCESS = 0.1
"""A smaller amount has to break a property by this share, or it would end on a trifle. Fewer features need not."""
_UNTIL_DONE = 2**62
"""A row is simplified until no changed feature is needless, whatever the budget."""


def shrink(tools: SearchTools, progress: ConstraintProgress, indexes: Array) -> Iterator[Work]:
    """Yields the work that shrinks one constraint's findings: by feature for a table's rules, and else by bisection."""
    indexes = indexes[[not progress.found[index].shrunk for index in indexes.tolist()]]
    allowed = max(tools.context.steps // _SHARE_OF_BUDGET, _FEWEST_STEPS)
    if isinstance(progress.constraint, FeaturesConstraint):
        yield Work(SimplifyAttack(tools, progress, progress.constraint, allowed), indexes, _UNTIL_DONE)
        return
    wanted = _UNEVEN_STEPS if progress.constraint.shrinks_unevenly else _HALVINGS
    yield Work(ShrinkAttack(tools, progress), indexes, min(wanted, allowed))


def _is_smaller(size: Tensor, best: Tensor) -> Tensor:
    """Tells which sizes, as `Constraint.measure` gives them, are below `best`. The seed itself doesn't count."""
    distance, total = size.unbind(dim=1)
    best_distance, best_total = best.unbind(dim=1)
    return ((distance < best_distance) | ((distance == best_distance) & (total < best_total))) & (total > 0)


class ShrinkState(BatchState):
    """What shrinking keeps for each row."""

    size: Tensor
    """`Constraint.measure` of `moves`, the smallest that is known to be a finding."""
    floor: Tensor
    """The share of the way from the seed to `moves` that is known to fail."""
    tried_share: Tensor
    tried_size: Tensor


class ShrinkAttack(Attack[ShrinkState]):
    """Bisects between the seed and the smallest finding so far."""

    state = ShrinkState
    budgeted = False

    def __init__(self, tools: SearchTools, progress: ConstraintProgress) -> None:
        super().__init__(tools, progress)
        self._smallest: dict[int, Candidates] = {}

    def prepare(self, batch: ShrinkState, work_rows: Array) -> None:
        batch.moves = self.tools.recorder.moves.read(self.progress.id, batch.index, batch.moves)
        batch.size = batch.tried_size = self.constraint.measure(batch.seeds, batch.moves)
        batch.floor = batch.tried_share = batch.full(0.0)

    def advance(self, batch: ShrinkState) -> None:
        constraint = self.constraint
        share = (1 + batch.floor) / 2
        start = constraint.start(batch.seeds)
        batch.candidates = constraint.between(batch.seeds, start, batch.moves, share, batch.streams())
        batch.tried_share = share
        batch.tried_size = constraint.measure(batch.seeds, batch.candidates)
        batch.ready = _is_smaller(batch.tried_size, batch.size)
        batch.floor = share
        if constraint.shrinks_unevenly:
            best_distance = batch.size[:, 0]
            batch.floor = torch.where((1 - share) * best_distance < 1, _FRESH_FLOOR, share)
            batch.hopeless = batch.age >= _TRIES_A_PART * (best_distance + 1)

    def _keep(self, batch: ShrinkState, rows: Array, candidates: Candidates) -> Tensor:
        """Keeps the candidates that are still findings, and tells which rows of the batch have one."""
        holds = candidates.verdicts.found & ~candidates.verdicts.non_finite
        peaks = np.array([self.progress.found[index].peak_margin for index in candidates.index.tolist()])
        if self.context.seeks_largest_gap:
            holds &= candidates.verdicts.margin >= _KEPT_OF_A_GAP * peaks
        elif self.context.properties:
            nearer = (batch.tried_size[:, 0] < batch.size[:, 0]).cpu().numpy()[rows]
            holds &= nearer | (candidates.verdicts.margin >= _KEPT_OF_AN_EXCESS * peaks)
        for row in np.flatnonzero(holds).tolist():
            self._smallest[int(candidates.index[row])] = candidates.one(row)
        better = self.context.on_device(np.isin(np.arange(len(batch)), rows[holds]))
        batch.moves = choose(better, batch.candidates, batch.moves)
        batch.size = choose(better, batch.tried_size, batch.size)
        return better

    def settle(self, batch: ShrinkState, rows: Array, candidates: Candidates) -> Settled:
        better = self._keep(batch, rows, candidates)
        # The old floor, as a share of the shorter way.
        batch.floor = torch.where(better, (2 * batch.tried_share - 1) / batch.tried_share, batch.floor)
        return Settled.staying(len(rows))

    def retire(self, batch: ShrinkState, rows: Array) -> None:
        """Verifies each leaving row's smallest input, and puts it in the finding's place."""
        leaving = batch.index[rows].tolist()
        replaced = set()
        if parts := [self._smallest.pop(index) for index in leaving if index in self._smallest]:
            smallest = Candidates.joined(parts)
            for verified in self.tools.verifier.verify(self.progress, smallest, np.arange(len(parts))):
                finding = verified.finding
                first = self.progress.found[finding.seed_index]
                kept = {
                    "peak_margin": max(first.peak_margin or 0, finding.margin or 0),
                    "seconds": first.seconds,
                    "steps": first.steps,
                    "shrunk": True,
                }
                value = smallest.inputs[verified.row]
                self.tools.recorder.revise(self.progress, finding.model_copy(update=kept), value)
                replaced.add(finding.seed_index)
        for index in leaving:
            if index not in replaced:
                unchanged = self.progress.found[index].model_copy(update={"shrunk": True})
                self.tools.recorder.revise(self.progress, unchanged)


class SimplifyAttack(ShrinkAttack):
    """Shrinks a table's row by having the trials of its `Simplifier` judged, one a step."""

    def __init__(
        self, tools: SearchTools, progress: ConstraintProgress, constraint: FeaturesConstraint, budget: int
    ) -> None:
        super().__init__(tools, progress)
        self._features = constraint
        self._budget = budget
        self._trials: dict[int, Trials] = {}
        self._held: dict[int, Array] = {}
        """By seed, the last trial if it was a finding."""

    def prepare(self, batch: ShrinkState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        seeds = self.context.stored(batch.seeds)
        found = self.context.stored(self.constraint.apply(batch.seeds, batch.moves))
        for index, seed, row in zip(batch.index.tolist(), seeds, found, strict=True):
            self._trials[index] = Simplifier(self._features, seed, row, self._budget).trials()
            self._held.pop(index, None)

    def _next_trial(self, index: int) -> Array | None:
        """Tells a seed's simplifier how its last trial went, and gives the next, or None at the end."""
        try:
            return self._trials[index].send(self._held.pop(index, None))
        except StopIteration:
            del self._trials[index]
            return None

    def advance(self, batch: ShrinkState) -> None:
        trials = list(map(self._next_trial, batch.index.tolist()))
        smallest = self.constraint.apply(batch.seeds, batch.moves)
        pairs = zip(self.context.stored(smallest), trials, strict=True)
        rows = self.context.tensor(np.stack([current if trial is None else trial for current, trial in pairs]))
        batch.candidates = self._features.moves_for(batch.seeds, self._features.mended(batch.seeds, smallest, rows))
        batch.tried_size = self.constraint.measure(batch.seeds, batch.candidates)
        batch.ready = _is_smaller(batch.tried_size, batch.size)
        batch.hopeless = self.context.on_device(np.array([trial is None for trial in trials]))

    def settle(self, batch: ShrinkState, rows: Array, candidates: Candidates) -> Settled:
        for index in batch.index[self._keep(batch, rows, candidates).cpu().numpy()].tolist():
            self._held[index] = self._smallest[index].inputs[0]
        return Settled.staying(len(rows))

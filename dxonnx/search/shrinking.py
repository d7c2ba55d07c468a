"""Makes each finding's change smaller, for as long as it stays a finding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Settled, Work
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.progress import ConstraintProgress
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


def shrink(tools: SearchTools, progress: ConstraintProgress) -> Iterator[Work]:
    wanted = _UNEVEN_STEPS if progress.constraint.shrinks_unevenly else _HALVINGS
    allowed = max(tools.context.steps // _SHARE_OF_BUDGET, _FEWEST_STEPS)
    yield Work(Shrinking(tools, progress), progress.disagreements(), min(wanted, allowed))


class ShrinkingState(BatchState):
    size: Tensor
    """`Constraint.measure` of `moves`, the smallest that is known to be a finding."""
    floor: Tensor
    """The share of the way from the seed to `moves` that is known to fail."""
    tried_share: Tensor
    tried_size: Tensor


class Shrinking(Attack[ShrinkingState]):
    """Bisects between the seed and the smallest finding so far."""

    state = ShrinkingState
    budgeted = False

    def __init__(self, tools: SearchTools, progress: ConstraintProgress) -> None:
        super().__init__(tools, progress)
        self._smallest: dict[int, Candidates] = {}

    def prepare(self, batch: ShrinkingState, places: Array) -> None:
        batch.moves = self.tools.recorder.moves.read(self.progress.id, batch.index, batch.moves)
        batch.size = batch.tried_size = self.constraint.measure(batch.seeds, batch.moves)
        batch.floor = batch.tried_share = batch.full(0.0)

    def advance(self, batch: ShrinkingState) -> None:
        constraint = self.constraint
        share = (1 + batch.floor) / 2
        start = constraint.start(batch.seeds)
        batch.candidates = constraint.between(batch.seeds, start, batch.moves, share, batch.streams())
        batch.tried_share = share
        batch.tried_size = constraint.measure(batch.seeds, batch.candidates)
        distance, total = batch.tried_size.unbind(dim=1)
        best_distance, best_total = batch.size.unbind(dim=1)
        smaller = (distance < best_distance) | ((distance == best_distance) & (total < best_total))
        batch.ready = smaller & (total > 0)
        batch.floor = share
        if constraint.shrinks_unevenly:
            batch.floor = torch.where((1 - share) * best_distance < 1, _FRESH_FLOOR, share)
            batch.hopeless = batch.age >= _TRIES_A_PART * (best_distance + 1)

    def settle(self, batch: ShrinkingState, rows: Array, candidates: Candidates) -> Settled:
        holds = candidates.verdicts.found & ~candidates.verdicts.non_finite
        if self.context.seeks_largest_gap:
            peaks = np.array([self.progress.found[index].peak_margin for index in candidates.index.tolist()])
            holds &= candidates.verdicts.margin >= _KEPT_OF_A_GAP * peaks
        for row in np.flatnonzero(holds).tolist():
            self._smallest[int(candidates.index[row])] = candidates.one(row)
        better = self.context.on_device(np.isin(np.arange(len(batch)), rows[holds]))
        batch.moves = choose(better, batch.candidates, batch.moves)
        batch.size = choose(better, batch.tried_size, batch.size)
        # The old floor, as a share of the shorter way.
        batch.floor = torch.where(better, (2 * batch.tried_share - 1) / batch.tried_share, batch.floor)
        return Settled.staying(len(rows))

    def retire(self, batch: ShrinkingState, rows: Array) -> None:
        for index in batch.index[rows].tolist():
            first = self.progress.found[index]
            smallest = self._smallest.pop(index, None)
            verified = self.tools.verifier.verify(self.progress, smallest, np.array([0])) if smallest else []
            if not (smallest and verified):
                self.tools.recorder.revise(self.progress, first.model_copy(update={"shrunk": True}))
                continue
            finding = verified[0].finding
            kept = {
                "peak_margin": max(first.peak_margin or 0, finding.margin or 0),
                "seconds": first.seconds,
                "steps": first.steps,
                "shrunk": True,
            }
            self.tools.recorder.revise(self.progress, finding.model_copy(update=kept), smallest.inputs[0])

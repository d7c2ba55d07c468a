"""Climbs on from each finding, to learn how deep the disagreement goes."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.search.ascent import AscentState, Schedule
from dxonnx.search.attack import Settled, Work
from dxonnx.search.attacks.margin import MarginAttack
from dxonnx.search.batch import choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

_CAUTIOUS = Schedule(first_size=0.3, last_size=0.05)
"""It starts at a finding, which a bold step would leave."""
_MOST_STEPS = 12
_FEWEST_STEPS = 3
"""The first step only measures, and the last only has the best point judged."""
_SHARE_OF_BUDGET = 40
"""Each step goes through every model, so the climb gets one for this many of the search's."""


def maximise_margin(tools: SearchTools, progress: ConstraintProgress) -> Iterator[Work]:
    context = tools.context
    attack = DepthClimb(tools, progress, _CAUTIOUS, guided=False)
    steps = min(context.steps // _SHARE_OF_BUDGET, _MOST_STEPS)
    # A step through every model of a wide, sparse table costs more than the finding did.
    affordable = steps >= _FEWEST_STEPS and not input_type(context.seeds.form).is_wide
    differentiable = len(context.with_gradients) == len(context.torch_models)
    if attack.directions and differentiable and affordable and progress.constraint.listing() is None:
        yield Work(attack, progress.disagreements(), steps)


class DepthClimb(MarginAttack):
    """Has the deepest point that it reaches verified, as the finding's `peak_margin`. The saved input stays."""

    budgeted = False

    def prepare(self, batch: AscentState, places: Array) -> None:
        super().prepare(batch, places)
        batch.moves = self.tools.recorder.moves.read(self.progress.id, batch.index, batch.moves)

    def watch(self, batch: AscentState, gap: Tensor) -> None:
        batch.candidates = choose(gap < batch.best_gap, batch.moves, batch.candidates)
        batch.best_gap = batch.best_gap.minimum(gap)
        batch.ready = batch.age >= batch.steps - 1

    def settle(self, batch: AscentState, rows: Array, candidates: Candidates) -> Settled:
        found = self.progress.found
        known = np.array([found[index].peak_margin for index in candidates.index.tolist()])
        deeper = np.flatnonzero(candidates.verdicts.found & (candidates.verdicts.margin > known))
        for each in self.tools.verifier.verify(self.progress, candidates, deeper):
            first = found[each.finding.seed_index]
            self.tools.recorder.revise(self.progress, first.model_copy(update={"peak_margin": each.finding.margin}))
        return Settled(over=np.ones(len(rows), bool), handed_on=np.zeros(len(rows), bool))

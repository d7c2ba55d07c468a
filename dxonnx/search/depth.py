"""Climbs on from each finding, to learn how deep the disagreement goes."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.constraints.noise import Noise
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.search.ascent import AscentState, StepSchedule
from dxonnx.search.attack import Settled, Work
from dxonnx.search.attacks.margin import MarginAttack
from dxonnx.search.batch import choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

_CAUTIOUS = StepSchedule(first_size=0.3, last_size=0.05)
"""It starts at a finding, which a bold step would leave."""
_MOST_STEPS = 12
_BOLD = StepSchedule(first_size=1.0, last_size=0.12)
_MOST_BOLD_STEPS = 7
"""Where every value moves a little, the models are nearly linear, and these get as deep to within a twentieth."""
_FEWEST_STEPS = 3
"""The first step only measures, and the last only has the best point judged."""
_SHARE_OF_BUDGET = 40
"""Each step goes through every model, so the climb gets one for this many of the search's."""
_FAR = StepSchedule(first_size=1.0, last_size=0.05)
_MOST_STEPS_FOR_A_GAP = 40
_SHARE_FOR_A_GAP = 8
"""Where the gap's size is what the user asked for, the climb is most of the search."""


def maximise_margin(tools: SearchTools, progress: ConstraintProgress, indexes: Array) -> Iterator[Work]:
    """Yields a short climb from each finding, to measure its `peak_margin`, where that is affordable."""
    context = tools.context
    constraint = progress.constraint
    bold = constraint.smooth and isinstance(constraint, Noise | FeaturesConstraint)
    attack = DepthClimb(tools, progress, _BOLD if bold else _CAUTIOUS, guided=False)
    most = _MOST_BOLD_STEPS if bold else _MOST_STEPS
    steps = min(context.steps // _SHARE_OF_BUDGET, most, most if constraint.smooth else constraint.greedy_steps)
    # A step through every model of a wide, sparse table costs more than the finding did.
    affordable = steps >= _FEWEST_STEPS and not input_type(context.seeds.form).is_wide
    if attack.can_climb and affordable and constraint.listing() is None:
        yield Work(attack, indexes, steps)


def maximise_gap(tools: SearchTools, progress: ConstraintProgress, indexes: Array) -> Iterator[Work]:
    """Yields a long climb from each finding, whose deepest input replaces it."""
    attack = GapClimb(tools, progress, _FAR, guided=False)
    steps = min(max(tools.context.steps // _SHARE_FOR_A_GAP, _FEWEST_STEPS), _MOST_STEPS_FOR_A_GAP)
    if attack.can_climb:
        yield Work(attack, indexes, steps)


class DepthClimb(MarginAttack):
    """Has the deepest point that it reaches verified, as the finding's `peak_margin`. The saved input stays."""

    budgeted = False

    @property
    def can_climb(self) -> bool:
        """Tells whether every model has gradients to push them apart by, and no property's columns are searched."""
        if self.context.properties and self.context.properties[self.progress.id].columns.size:
            return False
        return bool(self.directions) and len(self.context.with_gradients) == len(self.context.torch_models)

    def prepare(self, batch: AscentState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        batch.moves = self.tools.recorder.moves.read(self.progress.id, batch.index, batch.moves)

    def offer_candidates(self, batch: AscentState, gap: Tensor) -> None:
        batch.candidates = choose(gap < batch.best_gap, batch.moves, batch.candidates)
        batch.best_gap = batch.best_gap.minimum(gap)
        batch.ready = batch.age >= batch.steps - 1

    def settle(self, batch: AscentState, rows: Array, candidates: Candidates) -> Settled:
        found = self.progress.found
        known = np.array([found[index].peak_margin for index in candidates.index.tolist()])
        deeper = np.flatnonzero(candidates.verdicts.found & (candidates.verdicts.margin > known))
        self.keep(candidates, deeper)
        return Settled(over=np.ones(len(rows), bool), handed_on=np.zeros(len(rows), bool))

    def keep(self, candidates: Candidates, deeper: Array) -> None:
        """Records the margins of the `deeper` rows on their seeds' findings."""
        for checked in self.tools.verifier.sound_rows(self.progress, candidates, deeper):
            first = self.progress.found[int(candidates.index[checked.row])]
            margin = float(candidates.verdicts.margin[checked.row])
            self.tools.recorder.revise(self.progress, first.model_copy(update={"peak_margin": margin}))


class GapClimb(DepthClimb):
    """Replaces each finding with the deepest input that it reaches."""

    def keep(self, candidates: Candidates, deeper: Array) -> None:
        for verified in self.tools.verifier.verify(self.progress, candidates, deeper):
            first = self.progress.found[verified.finding.seed_index]
            finding = verified.finding.model_copy(update={"seconds": first.seconds, "steps": first.steps})
            self.tools.recorder.revise(self.progress, finding, candidates.inputs[verified.row])
            self.tools.recorder.moves.keep(self.progress.id, finding.seed_index, verified.move)

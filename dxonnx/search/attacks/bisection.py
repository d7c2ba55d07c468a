"""From a move on which all the models have changed their answer, back to where only some have."""

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.ascent import StepSchedule
from dxonnx.search.attack import Attack, FollowUp, Settled
from dxonnx.search.attacks.margin import MarginAttack, directions_of
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates
from dxonnx.streams import Streams

_HALVINGS_OF_PARTS = 3
"""A greedy move has few parts to drop."""
_HALVINGS_FOR_A_WIDE_MARGIN = 5
"""The push apart does the work then, and needs only a rough start."""
_HALVINGS = 11
"""A model and its close copy part only in a band of about a thousandth of the way."""
_NUDGE = StepSchedule(first_size=0.08, last_size=0.02)
_NUDGE_STEPS = 10
"""On the boundary, a small step in the right direction is enough."""
_PUSH = StepSchedule(first_size=0.3, last_size=0.03)
_PUSH_STEPS = 40


def after_overshoot(tools: SearchTools, progress: ConstraintProgress) -> FollowUp:
    """Gives the follow-up for a move that changed every model's answer.

    It bisects towards the seed, and then pushes the models apart from their common boundary.
    """
    wide = tools.context.oracle.objective.needs_wide_margin
    push = None
    if directions_of(tools.context):
        attack = MarginAttack(tools, progress, _PUSH if wide else _NUDGE)
        push = FollowUp(attack, _PUSH_STEPS if wide else _NUDGE_STEPS)
    halvings = _HALVINGS_FOR_A_WIDE_MARGIN if wide else _HALVINGS
    return FollowUp(Bisection(tools, progress, push), halvings if progress.constraint.smooth else _HALVINGS_OF_PARTS)


class BisectionState(BatchState):
    """What a bisection keeps for each row."""

    near: Tensor
    far: Tensor
    """The shares of the way from the seed between which the models part."""


class Bisection(Attack[BisectionState]):
    """Halves the way between the seed and a move, to find where only some models have changed their answer."""

    state = BisectionState

    def prepare(self, batch: BisectionState, work_rows: Array) -> None:
        batch.near = batch.full(0.0)
        batch.far = batch.full(1.0)

    def advance(self, batch: BisectionState) -> None:
        share = (batch.near + batch.far) / 2
        start = self.constraint.start(batch.seeds)
        # The same random numbers at every step, so that all the tries lie on one way.
        batch.candidates = self.constraint.between(batch.seeds, start, batch.moves, share, Streams(batch.key))
        batch.ready = batch.full(True)

    def settle(self, batch: BisectionState, rows: Array, candidates: Candidates) -> Settled:
        over = self.tools.recorder.record(self.progress, candidates)
        reference = self.tools.predictions.reference[batch.index]
        past = self.context.on_device(self.oracle.objective.past_disagreement(candidates.verdicts.scores, reference))
        share = (batch.near + batch.far) / 2
        batch.near = torch.where(past, batch.near, share)
        batch.far = torch.where(past, share, batch.far)
        return Settled(over, ~over & (batch.steps_left <= 0) & (self.follow_up is not None))

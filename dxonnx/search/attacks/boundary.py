"""Takes one model across its decision boundary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.ascent import Ascent, AscentState, StepSchedule
from dxonnx.search.attack import DeferredStep, FollowUp
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.objective import ObjectiveValue

_STEPS_BEFORE_GIVING_UP = 2
"""Progress shows only from the second step on."""


@dataclass(frozen=True)
class CrossingGoal:
    """Which model is to cross to which answer. Arrays have an entry for each row of the work."""

    model: int
    rivals: Array
    """The answer to cross to, or -1 for whichever is nearest at each step."""
    restarts: Array | None = None
    """Which rows start from a random move."""
    patience: float = 0.0
    """A row is dropped once its gap is more than this many times its recent progress. 0 never drops one."""


class BoundaryState(AscentState):
    """What a boundary attack keeps for each row."""

    work_row: Array
    """Where each row lies in its work."""
    rival: Tensor
    recent_gain: Tensor
    """The most that one step has taken off the gap, halved at each step since."""


class BoundaryAttack(Ascent[BoundaryState]):
    """Climbs one model's gradient until its answer changes.

    The other models are left out of the graph: most stay where they are, and the follow-up deals with the rest.
    """

    state = BoundaryState

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        goal: CrossingGoal,
        schedule: StepSchedule,
        follow_up: FollowUp | None,
        report: Callable[[Array, Array], None],
    ) -> None:
        """`report` is told the indexes in the work of the rows that leave, with the least gap that each had."""
        super().__init__(tools, progress, [goal.model], schedule, follow_up)
        self._goal = goal
        self._report = report

    def prepare(self, batch: BoundaryState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        batch.work_row = work_rows
        batch.rival = self.context.on_device(self._goal.rivals[work_rows]).long()
        batch.recent_gain = batch.full(0.0)
        if self._goal.restarts is not None:
            self.restart(batch, self.context.on_device(self._goal.restarts[work_rows]))

    def advance(self, batch: BoundaryState) -> DeferredStep:
        """Leaves the backward pass until after the verdicts, since a small batch's rows often all cross at once."""
        return self.forward_step(batch)

    def scores(self, batch: BoundaryState, model: int, x: Tensor) -> Tensor:
        return self.context.torch_model(model).rough_scores(x, self.context.extras(batch.index))

    def objective(self, batch: BoundaryState, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        return self.oracle.objective.crossing(scores[self._goal.model], batch.reference, batch.rival)

    def offer_candidates(self, batch: BoundaryState, gap: Tensor) -> None:
        """Also gives up the rows whose gap is large beside their recent progress."""
        if self._goal.patience:
            gained = (batch.best_gap - gap).nan_to_num(0, 0).clamp(min=0)
            batch.recent_gain = torch.maximum(batch.recent_gain / 2, gained)
            batch.hopeless = (batch.age >= _STEPS_BEFORE_GIVING_UP) & (gap > self._goal.patience * batch.recent_gain)
        super().offer_candidates(batch, gap)

    def retire(self, batch: BoundaryState, rows: Array) -> None:
        super().retire(batch, rows)
        self._report(batch.work_row[rows], batch.best_gap.cpu().numpy()[rows])

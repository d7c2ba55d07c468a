"""Pushes two models apart, through the gradients of both."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.ascent import Ascent, AscentState, StepSchedule
from dxonnx.search.context import SearchContext
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue


def directions_of(context: SearchContext) -> list[Direction]:
    """Lists the ways to push apart the models that have gradients."""
    if not context.with_gradients:
        return []
    return context.oracle.objective.directions(context.with_gradients, len(context.torch_models))


def push_apart(
    objective: Objective, scores: Mapping[int, Tensor], directions: Sequence[Direction], reference: Tensor
) -> ObjectiveValue:
    """Gives the objective of pushing the models apart in every direction. Each field is `(batch, directions)`."""
    pushes = [objective.push_apart(scores, direction, reference) for direction in directions]
    return ObjectiveValue(torch.stack([x.value for x in pushes], dim=1), torch.stack([x.gap for x in pushes], dim=1))


def push_nearest(
    context: SearchContext, objective: Objective, scores: Mapping[int, Tensor], reference: Tensor
) -> ObjectiveValue:
    """Gives each row's objective in whichever direction is nearest a finding."""
    pushes = push_apart(objective, scores, directions_of(context), reference)
    gap, nearest = pushes.gap.detach().min(dim=1, keepdim=True)
    return ObjectiveValue(pushes.value.gather(1, nearest)[:, 0], gap[:, 0])


class MarginAttack(Ascent[AscentState]):
    """Climbs the difference between the models' scores."""

    state = AscentState

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        schedule: StepSchedule,
        direction: int | None = None,
        restarts: bool = False,
        guided: bool = True,
    ) -> None:
        """Follows one of `directions_of` by its index.

        Without one, each step follows that which is nearest a finding.
        """
        super().__init__(tools, progress, tools.context.with_gradients, schedule, guided=guided)
        self.directions = directions_of(tools.context)
        self._direction = direction
        self._restarts = restarts

    def prepare(self, batch: AscentState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        if self._restarts:
            self.restart(batch, batch.full(True))

    def objective(self, batch: AscentState, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        if self._direction is None:
            return push_nearest(self.context, self.oracle.objective, scores, batch.reference)
        pushes = push_apart(self.oracle.objective, scores, self.directions, batch.reference)
        return ObjectiveValue(pushes.value[:, self._direction], pushes.gap.amin(dim=1))

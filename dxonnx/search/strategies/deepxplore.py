"""DeepXplore (Pei, Cao, Yang and Jana, SOSP 2017), on valid inputs."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.types import input_type
from dxonnx.search.ascent import BOLD, Ascent, AscentState
from dxonnx.search.attack import Pass, one_pass
from dxonnx.search.attacks.margin import directions_of, push_apart
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.base import ObjectiveValue

_LAMBDA2 = 0.1
_STEP_IN_LEVELS = 10
_STEP_FOR_TABLES = 0.1
"""All three are the paper's."""


class DeepXplore(Strategy):
    name = "deepxplore"
    steps = 50

    def defaults(self, form: InputSpec, guided: bool) -> dict[str, float]:
        step = _STEP_FOR_TABLES
        if input_type(form).shares_one_scale:
            step = _STEP_IN_LEVELS / 255 * (form.high - form.low)
        return {"lambda2": _LAMBDA2, "step_size": step}

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        yield one_pass(DeepXploreAttack(tools, progress), tools.context.steps)


class DeepXploreState(AscentState):
    mover: Tensor
    """The model that each row is to move."""
    signs: Tensor


class DeepXploreAttack(Ascent[DeepXploreState]):
    """Algorithm 1: lower one model's score for the seed's answer, raise the others', and raise a new neuron."""

    state = DeepXploreState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress) -> None:
        context = tools.context
        schedule = replace(BOLD, momentum=0.0, stride=context.settings.step_size)
        super().__init__(tools, progress, context.with_gradients, schedule)
        self._directions = directions_of(context)

    def prepare(self, batch: DeepXploreState, places: Array) -> None:
        super().prepare(batch, places)
        movers = torch.tensor(self.context.movers, device=self.context.device)
        # A row's first number gives its sign, so the model is drawn by its second.
        batch.mover = movers[batch.streams().integers(len(movers), 2)[:, 1]]
        batch.signs = batch.streams().signs()

    def objective(self, batch: DeepXploreState, x: Tensor) -> ObjectiveValue:
        scores, term = self.scores(batch, x)
        lambda1 = self.context.settings.lambda1 or 0.0
        supports = [
            self.task.support(own, batch.reference, batch.signs) * torch.where(batch.mover == model, -lambda1, 1.0)
            for model, own in scores.items()
        ]
        with torch.no_grad():
            gap = push_apart(self.task, scores, self._directions, batch.reference).gap.amin(dim=1)
        return ObjectiveValue(torch.stack(supports, dim=1).sum(dim=1) + term, gap)

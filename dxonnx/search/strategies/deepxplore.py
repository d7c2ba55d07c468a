"""DeepXplore (Pei, Cao, Yang and Jana, SOSP 2017), on valid inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from dxonnx.inputs.form import Array, FeatureType, InputSpec
from dxonnx.inputs.types import input_type
from dxonnx.search.ascent import BOLD, Ascent, AscentState
from dxonnx.search.attack import Pass, one_pass
from dxonnx.search.attacks.margin import directions_of, push_apart
from dxonnx.search.gradients import with_unit_slope
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools
from dxonnx.streams import Streams, mix
from dxonnx.tasks.objective import ObjectiveValue

_IMAGES = {"lambda1": 1.0, "lambda2": 0.1}
_STEP_IN_LEVELS = 10
_TABLES = {"lambda1": 2.0, "lambda2": 0.1, "step_size": 0.1}
_FLAGS = {"lambda1": 1.0, "lambda2": 0.5}
"""The paper's settings for images, for PDF files and for Drebin's apps, where a step sets one flag."""
_PATIENCE = 4
_PROGRESS = 0.01
"""A climb has stopped after so many steps of which none took this share off the gap."""


class DeepXplore(Strategy):
    """Climbs the paper's joint objective of disagreement and neuron coverage, with the paper's settings."""

    steps = 50

    def defaults(self, form: InputSpec) -> dict[str, float]:
        if input_type(form).shares_one_scale:
            return {**_IMAGES, "step_size": _STEP_IN_LEVELS / 255 * (form.high - form.low)}
        return _FLAGS if form.features and (form.features.types == FeatureType.BINARY).all() else _TABLES

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        """Yields one pass for each model. The paper draws a model anew each time that it comes round to a seed."""
        for turn in range(len(tools.context.followed_models)):
            yield one_pass(DeepXploreAttack(tools, progress, turn), tools.context.steps)


class DeepXploreState(AscentState):
    """What a DeepXplore climb keeps for each row."""

    moved_model: Tensor
    """The model that each row is to move."""
    signs: Tensor
    idle: Tensor
    """The steps since the gap last fell."""


class DeepXploreAttack(Ascent[DeepXploreState]):
    """Algorithm 1: lower one model's probability of the seed's answer, raise the others', and raise a new neuron."""

    state = DeepXploreState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, turn: int = 0) -> None:
        context = tools.context
        schedule = replace(BOLD, momentum=0.0, stride=context.settings.step_size)
        super().__init__(tools, progress, context.with_gradients, schedule)
        self._directions = directions_of(context)
        self._turn = turn

    def prepare(self, batch: DeepXploreState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        followed_models = torch.tensor(self.context.followed_models, device=self.context.device)
        # The same draw at every turn, so that a seed's turns go through the models.
        key = mix(
            self.context.on_device(batch.index), self.context.settings.rng_seed, self.progress.id, self.progress.cycle
        )
        batch.moved_model = followed_models[
            (Streams(key).integers(len(followed_models)) + self._turn) % len(followed_models)
        ]
        batch.signs = batch.streams().signs()
        batch.idle = torch.zeros_like(batch.age)

    def offer_candidates(self, batch: DeepXploreState, gap: Tensor) -> None:
        """Also ends a climb that has stalled, which leaves its steps to the next model's turn."""
        batch.idle = torch.where(gap < batch.best_gap - _PROGRESS * gap.abs(), 0, batch.idle + 1)
        if self._turn < len(self.context.followed_models) - 1:
            batch.hopeless = batch.idle >= _PATIENCE
        super().offer_candidates(batch, gap)

    def objective(self, batch: DeepXploreState, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        settings = self.context.settings
        precise = {model: model_scores.double() for model, model_scores in scores.items()}
        supports = [
            self.oracle.objective.support(model_scores, batch.reference, batch.signs)
            * torch.where(batch.moved_model == model, -(settings.lambda1 or 0.0), 1.0)
            for model, model_scores in precise.items()
        ]
        value = torch.stack(supports, dim=1).sum(dim=1)
        with torch.no_grad():
            gap = push_apart(self.oracle.objective, scores, self._directions, batch.reference).gap.amin(dim=1)
        return ObjectiveValue(with_unit_slope(value, list(precise.values())), gap)


STRATEGY = DeepXplore()

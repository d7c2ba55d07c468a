"""Gradient ascent under a constraint: what every attack that uses gradients shares."""

import time
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, FollowUp
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.base import ObjectiveValue


@dataclass(frozen=True)
class Schedule:
    """How an ascent steps. A size is a share of what the constraint allows, and falls geometrically."""

    first_size: float
    last_size: float
    momentum: float = 0.5
    explore: bool = False
    """Whether the constraint makes its one-off choices at random among the good ones."""
    stride: float | None = None
    """In place of the sizes: this many stored units times the gradient over its root mean square."""


BOLD = Schedule(first_size=1.2, last_size=0.15)
"""For a short try. Most findings lie on the bound, so the first step goes all the way there."""


class AscentState(BatchState):
    best_gap: Tensor
    velocity: Tensor | None
    targets: dict[int, Tensor]
    """By model, the uncovered cells that each row aims at."""


State = TypeVar("State", bound=AscentState)


class Ascent(Attack[State]):
    """Climbs an objective through some of the models, with their coverage terms where coverage guides."""

    stays_on_device = True

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        models: Sequence[int],
        schedule: Schedule,
        follow_up: FollowUp | None = None,
        guided: bool = True,
    ) -> None:
        super().__init__(tools, progress, follow_up)
        self.models = models
        self.schedule = schedule
        self.guide = tools.guide if guided and tools.guide and tools.guide.weight else None

    @property
    def kind(self) -> Hashable:
        return tuple(self.models)

    @abstractmethod
    def objective(self, batch: State, x: Tensor) -> ObjectiveValue:
        """At the inputs `x`, which the batch's moves give."""

    def prepare(self, batch: State, places: Array) -> None:
        batch.best_gap = batch.full(torch.inf)
        batch.velocity = torch.zeros_like(batch.seeds) if self.schedule.momentum and self.constraint.smooth else None
        batch.targets = {}
        if self.guide:
            extras = self.context.extras(batch.index)
            for model in self.models:
                targets = self.guide.targets(self.context.torch_model(model), batch.seeds, extras, batch.streams())
                if targets is not None:
                    batch.targets[model] = targets

    def restart(self, batch: State, chosen: Tensor) -> None:
        """Moves the `chosen` rows a random part of the way to a random move."""
        streams = batch.streams()
        drawn = self.constraint.sample(batch.seeds, streams)
        moves = self.constraint.between(batch.seeds, batch.moves, drawn, streams.uniform(), streams)
        batch.moves = choose(chosen, moves, batch.moves)

    def scores(self, batch: State, x: Tensor) -> tuple[dict[int, Tensor], Tensor | float]:
        """The scores by model, and the sum of the models' coverage terms."""
        extras = self.context.extras(batch.index)
        scores = {}
        total: Tensor | float = 0.0
        for model in self.models:
            torch_model = self.context.torch_model(model)
            if self.guide and model in batch.targets:
                scores[model], term = self.guide.scores_and_term(torch_model, x, extras, batch.targets[model])
                total = total + term
            else:
                scores[model] = torch_model.scores(x, extras)
        return scores, total

    def size(self, batch: State) -> Tensor:
        # The last step's gradient is never followed, so the last size is that of the one before.
        progress = batch.age / (batch.steps - 2).clamp(min=1)
        return self.schedule.first_size * (self.schedule.last_size / self.schedule.first_size) ** progress

    def advance(self, batch: State) -> None:
        x = self.constraint.apply(batch.seeds, batch.moves).requires_grad_()
        started = time.perf_counter()
        with torch.enable_grad():
            objective = self.objective(batch, x)
            total = objective.value.sum()
        # Scores that are not finite are a finding too.
        gap = objective.gap.detach().nan_to_num(-1.0)
        self.watch(batch, gap)
        last = x.is_cpu and bool((batch.steps_left <= 1).all())
        gradient = torch.autograd.grad(total, x, allow_unused=True)[0] if total.requires_grad and not last else None
        self.tools.usage.torch_seconds += time.perf_counter() - started
        if gradient is None:
            batch.hopeless = batch.full(True)
        else:
            self._step(batch, gradient.nan_to_num_(0, 0, 0), gap)

    def _step(self, batch: State, gradient: Tensor, gap: Tensor) -> None:
        schedule = self.schedule
        if batch.velocity is not None:
            scale = torch.linalg.vector_norm(gradient.flatten(1), 1, dim=1).clamp(min=1e-30)
            batch.velocity = torch.addcdiv(schedule.momentum * batch.velocity, gradient, per_row(scale, gradient))
            gradient = batch.velocity
        explore = schedule.explore or self.progress.cycle > 0
        step = GradientStep(gradient, self.size(batch), batch.age == 0, explore, gap, schedule.stride)
        batch.moves = self.constraint.step(batch.seeds, batch.moves, step, batch.streams())

    def watch(self, batch: State, gap: Tensor) -> None:
        """Offers the present moves where they look like findings, unless an earlier offer is waiting."""
        batch.candidates = choose(batch.ready, batch.candidates, batch.moves)
        batch.ready = batch.ready | (gap <= 0)
        batch.best_gap = batch.best_gap.minimum(gap)

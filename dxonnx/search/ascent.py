"""Gradient ascent under a constraint: what every attack that uses gradients shares."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.models.activations import Activations
from dxonnx.search.attack import Attack, DeferredStep, FollowUp
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.gradients import gradient_of, length, unit
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.objective import ObjectiveValue


@dataclass(frozen=True)
class StepSchedule:
    """How an ascent steps. A size is a share of what the constraint allows, and falls geometrically."""

    first_size: float
    last_size: float
    momentum: float = 0.5
    explore: bool = False
    """Whether the constraint makes its one-off choices at random among the good ones."""
    stride: float | None = None
    """In place of the sizes: this many stored units times the gradient over its root mean square."""

    def size(self, batch: BatchState) -> Tensor:
        """Gives each row's step size at its present age."""
        # The last step's gradient is never followed, so the last size is that of the one before.
        progress = batch.age / (batch.steps - 2).clamp(min=1)
        return self.first_size * (self.last_size / self.first_size) ** progress


BOLD = StepSchedule(first_size=1.2, last_size=0.15)
"""For a short try. Most findings lie on the bound, so the first step goes all the way there."""


class AscentState(BatchState):
    """What a gradient ascent keeps for each row."""

    first_gap: Tensor
    best_gap: Tensor
    velocity: Tensor | None
    targets: dict[int, Tensor]
    """By model, the uncovered cells that each row aims at."""
    seed_readings: dict[int, Tensor]
    """By model, the guiding criterion's readings of each row's seed."""


@dataclass(frozen=True)
class Outputs:
    """What one pass through the models gave."""

    scores: dict[int, Tensor]
    terms: list[Tensor]
    """The coverage term of each model that has one, `(batch,)`."""


State = TypeVar("State", bound=AscentState)


class Ascent(Attack[State]):
    """Climbs an objective through some of the models, with their coverage terms where coverage guides.

    Each term's gradient is brought to the length of the objective's before `lambda2` weighs it, so that the weight
    doesn't depend on the scale of a model's neurons or on how sure it is.
    """

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        models: Sequence[int],
        schedule: StepSchedule,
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
    def objective(self, batch: State, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        """Gives the value to climb and the gap to a finding, from the scores, by model, of the batch's inputs."""

    def prepare(self, batch: State, work_rows: Array) -> None:
        batch.first_gap = batch.best_gap = batch.full(torch.inf)
        batch.velocity = torch.zeros_like(batch.seeds) if self.schedule.momentum and self.constraint.smooth else None
        batch.targets = {}
        batch.seed_readings = {}
        for model in self.models:
            if criterion := self.criterion(model):
                readings = criterion.readings(self.activations(batch, model, batch.seeds))
                batch.seed_readings[model] = readings
                batch.targets[model] = self.choose_targets(criterion, readings, batch)

    def criterion(self, model: int) -> Criterion | None:
        """Gives the criterion that guides in one model. It is None where coverage doesn't guide, or without neurons."""
        return self.guide.criterion(self.context.torch_model(model)) if self.guide else None

    def choose_targets(self, criterion: Criterion, readings: Tensor, batch: State) -> Tensor:
        """Draws the uncovered cells that each new row aims at."""
        return criterion.choose(readings, batch.streams())

    def activations(self, batch: State, model: int, x: Tensor) -> Activations:
        """Runs one model on `x`, and gives its neurons before and after their activations."""
        return self.context.torch_model(model).activations(x, self.context.extras(batch.index), before=True)

    def restart(self, batch: State, chosen: Tensor) -> None:
        """Moves the `chosen` rows a random part of the way to a random move."""
        streams = batch.streams()
        drawn = self.constraint.sample(batch.seeds, streams)
        moves = self.constraint.between(batch.seeds, batch.moves, drawn, streams.uniform(), streams)
        batch.moves = choose(chosen, moves, batch.moves)

    def forward(self, batch: State, x: Tensor) -> Outputs:
        """Runs the attack's models on `x`, and gives their scores and coverage terms."""
        outputs = Outputs({}, [])
        for model in self.models:
            if criterion := self.criterion(model):
                activations = self.activations(batch, model, x)
                readings = criterion.readings(activations)
                outputs.scores[model] = activations.scores
                outputs.terms.append(criterion.term(readings, batch.targets[model], batch.seed_readings[model]))
                self.observe(batch, activations, readings, x)
            else:
                outputs.scores[model] = self.scores(batch, model, x)
        return outputs

    def scores(self, batch: State, model: int, x: Tensor) -> Tensor:
        """Runs one model on `x`, where its neurons aren't needed."""
        return self.context.torch_model(model).scores(x, self.context.extras(batch.index))

    def observe(self, batch: State, activations: Activations, readings: Tensor, x: Tensor) -> None:
        """Lets a subclass see each step's neurons, where coverage guides."""

    def size(self, batch: State) -> Tensor:
        """Gives each row's step size, as a share of what the constraint allows."""
        return self.schedule.size(batch)

    def advance(self, batch: State) -> DeferredStep | None:
        self.forward_step(batch)()
        return None

    def forward_step(self, batch: State) -> DeferredStep:
        """Makes the forward pass, which offers the candidates, and gives the backward pass and move for later."""
        x = self.constraint.apply(batch.seeds, batch.moves).requires_grad_()
        if self.context.follows(self.constraint):
            followed = self.tools.verifier.reference(self.constraint, batch.index, batch.moves)
            batch.reference = self.context.on_device(followed)
        last = bool((batch.steps_left <= 1).all())
        with self.tools.usage.in_torch(), torch.enable_grad():
            outputs = self.forward(batch, x)
            objective = self.objective(batch, outputs.scores)
        # Scores that are not finite are a finding too.
        gap = objective.gap.detach().nan_to_num(-1.0)
        batch.first_gap = torch.where(batch.age == 0, gap, batch.first_gap)
        self.offer_candidates(batch, gap)

        def rest() -> None:
            with self.tools.usage.in_torch():
                gradient = None if last else self._gradient(objective.value, outputs.terms, x)
            if gradient is None:
                batch.hopeless = batch.full(True)
            else:
                self._step(batch, gradient, gap)

        return rest

    def _gradient(self, value: Tensor, terms: Sequence[Tensor], x: Tensor) -> Tensor | None:
        """Adds the coverage terms' gradients to the objective's, in the units in which the gap is measured."""
        gradient = gradient_of(value, x, keep_graph=bool(terms))
        coverage_gradients = [
            unit(term_gradient)
            for term in terms
            if (term_gradient := gradient_of(term, x, keep_graph=True)) is not None
        ]
        if gradient is None or not coverage_gradients or self.guide is None:
            return gradient
        size = length(gradient)
        return gradient + self.guide.weight * size.masked_fill(size == 0, 1) * torch.stack(coverage_gradients).sum(
            dim=0
        )

    def _step(self, batch: State, gradient: Tensor, gap: Tensor) -> None:
        """Moves the rows along the gradient, with momentum where the constraint is smooth."""
        schedule = self.schedule
        if batch.velocity is not None:
            scale = torch.linalg.vector_norm(gradient.flatten(1), 1, dim=1).clamp(min=1e-30)
            batch.velocity = torch.addcdiv(schedule.momentum * batch.velocity, gradient, per_row(scale, gradient))
            gradient = batch.velocity
        explore = schedule.explore or self.progress.cycle > 0
        step = GradientStep(gradient, self.size(batch), batch.age == 0, explore, gap, schedule.stride)
        batch.moves = self.constraint.step(batch.seeds, batch.moves, step, batch.streams())

    def offer_candidates(self, batch: State, gap: Tensor) -> None:
        """Offers the present moves where they look like findings."""
        batch.candidates = batch.moves
        batch.ready = gap <= 0
        batch.best_gap = batch.best_gap.minimum(gap)

    def retire(self, batch: State, rows: Array) -> None:
        gained = self.progress.gained
        gains = (batch.first_gap - batch.best_gap).nan_to_num(0, 0, 0).cpu().numpy()[rows]
        for index, gain in zip(batch.index[rows].tolist(), gains.tolist(), strict=True):
            if self.progress.open[index]:
                gained[index] = max(gain, gained.get(index, 0.0))

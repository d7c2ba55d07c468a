"""What the two attacks on a target share. A row is one cell of one model, and several rows may have one seed."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.models.activations import Activations
from dxonnx.search.ascent import StepSchedule
from dxonnx.search.attack import Attack
from dxonnx.search.batch import BatchState
from dxonnx.search.gradients import dot, gradient_of, unit
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.streams import mix

SURE = -1e-4
"""A shortfall below this stays below 0 in any other batch."""


@dataclass(frozen=True)
class Targets:
    """The cells of one model that are being searched for. Arrays and tensors have an entry for each."""

    model: int
    criterion: Criterion
    cells: Array
    seeds: Array
    seed_readings: Tensor
    tries: Array
    """Which of its cell's tries under this constraint each is, from 0."""
    steps: Array
    """The steps that each has had in this search. The attacks add to it."""


class TargetState(BatchState):
    """What an attack on targets keeps for each row."""

    target: Array
    """Each row's index among the targets."""
    cell: Tensor
    seed_readings: Tensor
    least: Tensor
    """The shortfall of `candidates`."""
    velocity: Tensor


State = TypeVar("State", bound=TargetState)


@dataclass(frozen=True)
class Position:
    """Where the rows stand, with the graph that leads there from `x`."""

    x: Tensor
    activations: Activations
    shortfall: Tensor

    def towards_target(self) -> Tensor:
        """Gives the direction in which each row's shortfall falls fastest."""
        gradient = gradient_of(self.shortfall, self.x, keep_graph=True)
        return torch.zeros_like(self.x) if gradient is None else -gradient


class TargetAttack(Attack[State]):
    """Steps each row towards one uncovered cell. A subclass gives `climb`."""

    budgeted = False

    def __init__(
        self, tools: SearchTools, progress: ConstraintProgress, targets: Targets, chosen: Array, schedule: StepSchedule
    ) -> None:
        """`chosen` has the target of each row of the work."""
        super().__init__(tools, progress)
        self.targets = targets
        self.criterion = targets.criterion
        self.schedule = schedule
        self._chosen = chosen

    @property
    def kind(self) -> Hashable:
        return type(self), self.targets.model

    def prepare(self, batch: State, work_rows: Array) -> None:
        on_device = self.context.on_device
        batch.target = self._chosen[work_rows]
        batch.cell = on_device(self.targets.cells[batch.target])
        batch.seed_readings = self.targets.seed_readings[on_device(batch.target)]
        batch.key = mix(batch.key, batch.cell, on_device(self.targets.tries[batch.target]))
        batch.candidates = batch.moves
        batch.least = batch.full(torch.inf)
        batch.velocity = torch.zeros_like(batch.seeds)

    @abstractmethod
    def climb(self, batch: State, position: Position) -> None:
        """Takes one step from `position`, and sets the batch's moves and candidates."""

    def advance(self, batch: State) -> None:
        self.targets.steps[batch.target] += 1
        x = self.constraint.apply(batch.seeds, batch.moves).requires_grad_()
        torch_model = self.context.torch_model(self.targets.model)
        with self.tools.usage.in_torch(), torch.enable_grad():
            activations = torch_model.activations(x, self.context.extras(batch.index), before=True)
            readings = self.criterion.readings(activations)
            shortfall = self.criterion.shortfall(readings, batch.cell[:, None], batch.seed_readings)[:, 0]
            self.climb(batch, Position(x, activations, shortfall))
        # Another row's finding may have covered it meanwhile.
        batch.hopeless = batch.hopeless | self.criterion.covered[batch.cell]

    def with_momentum(self, batch: State, gradient: Tensor) -> Tensor:
        """Gives the step's direction at a length of 1. A gradient that points back starts the momentum anew."""
        if not self.constraint.smooth:
            return unit(gradient)
        kept = self.schedule.momentum * (dot(batch.velocity, gradient) > 0)
        batch.velocity = per_row(kept, gradient) * batch.velocity + unit(gradient)
        return unit(batch.velocity)

    def moved(self, batch: State, direction: Tensor, size: Tensor) -> Tensor:
        """Gives the moves that a step would lead to, without calling a model."""
        step = GradientStep(direction, size, batch.age == 0, self.schedule.explore)
        return self.constraint.step(batch.seeds, batch.moves, step, batch.streams())

    def gain(self, batch: State, moves: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """Estimates what `moves` would take off the shortfall, if its `gradient` at `x` held all the way."""
        return dot(self.constraint.apply(batch.seeds, moves) - x, gradient).float()

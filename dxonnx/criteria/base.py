"""What every criterion does: measure a batch, and say how far an input is from a cell that is not covered yet."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from dxonnx.config.settings import CoverageSettings
from dxonnx.criteria.profile import Profile
from dxonnx.criteria.state import State
from dxonnx.models.activations import Activations
from dxonnx.models.layers import Layer
from dxonnx.streams import Streams
from dxonnx.tasks.base import Task

_ALL_WEIGHED = 4096
_SOME_WEIGHED = 256
"""`choose` weighs every cell of a criterion that has up to the first number, and else a sample of the second."""
_LEAST_EFFORT = 1e-3
_LEAST_LUCK = 0.02
"""`choose` takes the least effort times luck. With these floors, near cells are likely and none is certain."""
_DRAW_RANGE = 2**24
"""One random number has this many values."""


@dataclass(frozen=True)
class Subject:
    """The model that a criterion measures."""

    name: str
    layers: Sequence[Layer]
    task: Task
    settings: CoverageSettings
    profile: Profile | None = None
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @property
    def sizes(self) -> list[int]:
        """Gives each layer's number of neurons."""
        return [layer.neurons for layer in self.layers]


class Criterion(ABC):
    """Measures one model's coverage.

    Coverage is a set of *cells*, such as neurons or sections of their ranges. A cell is known by its number.

    An implementation has to keep to this, and `tests/criteria/test_criteria.py` checks it for each criterion:

    - Coverage only grows. It doesn't depend on the inputs' order or batches, and the states of parts merge into the
      state of the whole.
    - `readings` and `shortfall` treat each row by itself, and change nothing.
    - Where `shortfall` is below 0 for a `possible` cell, `update` covers that cell with that input.
    - Following `shortfall`'s gradient down reaches cells that random moves don't, also where a ReLU is off.
    - No input covers a cell that is not `possible`.

    A criterion that only counts has no `parts`, and so no list of what is uncovered. It gets no search for targets.
    """

    name: ClassVar[str]
    needs: ClassVar[Literal["ranges", "traces"] | None] = None
    """What it takes from a profile."""
    pairwise: ClassVar[bool] = False
    """Whether it measures an input against its seed."""
    two_sided: ClassVar[bool] = False
    """Whether a cell is a narrow band, which an input can overshoot."""
    depth: float = 0.02
    """How far below 0 a search aims to bring `shortfall`, so that a step's error leaves it there."""

    def __init__(self, subject: Subject, parts: Sequence[tuple[str, int]]) -> None:
        self.subject = subject
        self.parts = tuple(parts)
        self.covered = torch.zeros(sum(size for _, size in parts), dtype=torch.bool, device=subject.device)

    # Measuring

    @abstractmethod
    def cells(self, activations: Activations) -> Tensor:
        """Gives the cells that each input reaches, as `(batch, any)`, padded with -1."""

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        """Adds a batch, and tells which rows reach something that earlier batches didn't."""
        cells = self.cells(activations)
        new = (cells >= 0) & ~self.covered[cells.clamp(min=0)]
        self.covered[cells[new]] = True
        return new.any(dim=1)

    def state(self) -> State:
        """Gives a snapshot of what is covered, which can be saved and merged."""
        return State(self.subject.name, self.name, self.parts, self.covered.cpu().numpy().copy())

    def restore(self, state: State) -> None:
        """Adds what a saved or another criterion's state has covered."""
        self.covered = torch.from_numpy(self.state().merge(state).covered).to(self.subject.device)

    def count(self) -> int:
        return int(self.covered.sum())

    def fork(self) -> Self:
        """Gives a copy whose coverage grows apart from this one's."""
        forked = copy.copy(self)
        forked.covered = self.covered.clone()
        return forked

    # Guiding

    @abstractmethod
    def readings(self, activations: Activations) -> Tensor:
        """Gives all that `shortfall` has to know of each input, as `(batch, any)`. It is differentiable."""

    @abstractmethod
    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        """Gives how far each row is from each of its `cells`, `(batch, count)`. 1 is about a neuron's whole range.

        `of_seeds` are the readings of each row's seed.
        """

    def possible(self) -> Tensor:
        """Tells for each cell whether it can be covered, as far as the criterion's definition goes."""
        return torch.ones((), dtype=torch.bool, device=self.covered.device).expand_as(self.covered)

    def impossible_by_layer(self) -> list[int]:
        """Counts the uncovered cells of each of `parts` that are not `possible`."""
        ruled_out = ~(self.possible() | self.covered)
        return [int(cells.sum()) for cells in ruled_out.split([size for _, size in self.parts])]

    def neurons(self, cells: Tensor) -> Tensor | None:
        """Gives the neuron that has to be active for each cell, or None where cells have none."""
        return None

    def choose(self, readings: Tensor, streams: Streams) -> Tensor:
        """Draws uncovered cells for each seed's search to aim at, `(batch, count)`, or -1. Near ones are likelier."""
        count = len(self.covered)
        if count <= _ALL_WEIGHED:
            cells = torch.arange(count, device=readings.device).expand(len(readings), -1)
        else:
            high = streams.integers(_DRAW_RANGE, _SOME_WEIGHED)
            cells = (high * _DRAW_RANGE + streams.integers(_DRAW_RANGE, _SOME_WEIGHED)) % count
        closed = self.covered[cells] | ~self.possible()[cells]
        return pick(cells, self.effort(readings, cells).masked_fill(closed, torch.inf), streams)

    def effort(self, readings: Tensor, cells: Tensor) -> Tensor:
        """Estimates how hard each cell is to reach. `choose` favours the easy ones."""
        return self.shortfall(readings, cells, readings).clamp(min=0)

    def term(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        """Gives the objective's coverage term, `(batch,)`, which rises as the inputs near the cells of `choose`."""
        return -(self.shortfall(readings, cells.clamp(min=0), of_seeds).nan_to_num() * (cells >= 0)).sum(dim=1)


def pick(cells: Tensor, effort: Tensor, streams: Streams) -> Tensor:
    """Draws one of each row's `cells` that takes little `effort`, `(batch, 1)`, or -1 where none is finite."""
    rating = (effort + _LEAST_EFFORT) * (_LEAST_LUCK + streams.uniform(cells.shape[1]))
    least, columns = rating.nan_to_num(torch.inf, torch.inf).min(dim=1, keepdim=True)
    return cells.gather(1, columns).masked_fill(least.isinf(), -1)


def column_indexes(values: Tensor) -> Tensor:
    """Gives each element's column index, in the shape of `values`."""
    return torch.arange(values.shape[1], device=values.device).expand_as(values)


def per_neuron(subject: Subject, cells: int = 1) -> list[tuple[str, int]]:
    """Gives the `parts` of a criterion that has so many cells for each neuron."""
    return [(layer.name, layer.neurons * cells) for layer in subject.layers]


def layer_scales(subject: Subject, values: Tensor) -> Tensor:
    """Gives for each neuron of each row the largest magnitude in its layer, and never 0. It has no gradient."""
    layers = values.detach().abs().split(subject.sizes, dim=1)
    scales = torch.cat([layer.amax(dim=1, keepdim=True).expand_as(layer) for layer in layers], dim=1)
    return scales.masked_fill(scales == 0, 1)

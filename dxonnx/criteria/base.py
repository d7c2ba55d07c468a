"""What every criterion does: measure a batch, and pull an input towards something not covered yet."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from dxonnx.config.settings import CoverageSettings
from dxonnx.criteria.profile import Profile
from dxonnx.criteria.state import State
from dxonnx.models.activations import Activations
from dxonnx.models.layers import Layer
from dxonnx.streams import Streams
from dxonnx.tasks.base import Task

PATIENCE = 8
"""A target is given up after this many inputs were aimed at it."""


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
        return [layer.neurons for layer in self.layers]


def aim(neurons: Tensor, goals: Tensor | float, sides: Tensor | float, live: Tensor | bool = True) -> Tensor:
    """Targets, `(batch, count, 4)`: each neuron is to pass its goal upwards (side 1) or downwards (-1), or to
    settle on it (0). One that is not `live` pulls nowhere."""
    parts = (torch.as_tensor(part, device=neurons.device).float() for part in (neurons, goals, sides, live))
    return torch.stack(torch.broadcast_tensors(*parts), dim=-1)


class Criterion(ABC):
    """Coverage is a set of *cells*, such as neurons or sections of their ranges, that only ever grows."""

    name: ClassVar[str]
    needs: ClassVar[Literal["ranges", "traces"] | None] = None
    """What it takes from a profile."""
    pairwise: ClassVar[bool] = False
    """Whether it measures an input against its seed."""

    def __init__(self, subject: Subject, parts: Sequence[tuple[str, int]]) -> None:
        self.subject, self.parts = subject, tuple(parts)
        self.covered = torch.zeros(sum(size for _, size in parts), dtype=torch.bool, device=subject.device)
        self._tries: Tensor | None = None

    @abstractmethod
    def cells(self, activations: Activations) -> Tensor:
        """`(batch, any)`: the cells that each input reaches, padded with -1."""

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        """Adds a batch, and tells which rows reach something that earlier batches didn't."""
        cells = self.cells(activations)
        new = (cells >= 0) & ~self.covered[cells.clamp(min=0)]
        self.covered[cells[new]] = True
        return new.any(dim=1)

    def state(self) -> State:
        return State(self.subject.name, self.name, self.parts, self.covered.cpu().numpy().copy())

    def restore(self, state: State) -> None:
        """Adds what a saved or another criterion's state has covered."""
        self.covered = torch.from_numpy(self.state().merge(state).covered).to(self.subject.device)

    def count(self) -> int:
        return int(self.covered.sum())

    @abstractmethod
    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        """For each input, targets that `term` understands."""

    def term(self, activations: Activations, targets: Tensor) -> Tensor:
        """`(batch,)`, differentiable: it rises as the inputs near their targets."""
        neurons, goals, sides, live = targets.unbind(dim=-1)
        values = activations.before.gather(1, neurons.long())
        if not self.pairwise:
            # The value is the neuron's, and the slope that of its input, so that a ReLU that is off can be woken.
            values = activations.raw.gather(1, neurons.long()).detach() + values - values.detach()
        short = torch.where(sides == 0, (goals - values).abs(), (sides * (goals - values)).clamp(min=0))
        return -(short * live).sum(dim=1)

    @property
    def tries(self) -> Tensor:
        if self._tries is None:
            self._tries = torch.zeros_like(self.covered, dtype=torch.uint8)
        return self._tries

    def pick(self, cells: Tensor, effort: Tensor, streams: Streams) -> tuple[Tensor, Tensor]:
        """Of each row's `cells`, an open one that takes little `effort`: its place, and whether there is one."""
        closed = self.covered[cells] | (self.tries[cells] >= PATIENCE)
        effort = ((effort + 1e-3) * (0.02 + streams.uniform(cells.shape[1]))).masked_fill(closed, torch.inf)
        least, places = effort.nan_to_num(torch.inf, torch.inf).min(dim=1, keepdim=True)
        chosen = cells.gather(1, places)[:, 0]
        # A batch counts once for each target, however many of its rows chose it.
        self.tries[chosen] = (self.tries[chosen] + least[:, 0].isfinite()).clamp(max=PATIENCE)
        return places, least.isfinite()


def every(values: Tensor) -> Tensor:
    """Each element's column."""
    return torch.arange(values.shape[1], device=values.device).expand_as(values)


def per_neuron(subject: Subject, cells: int = 1) -> list[tuple[str, int]]:
    return [(layer.name, layer.neurons * cells) for layer in subject.layers]

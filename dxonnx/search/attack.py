"""An attempt is one way of stepping a batch. A strategy is a plan of attempts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.inputs.form import Array
from dxonnx.oracle import Verdicts
from dxonnx.search.batch import Slots, choose
from dxonnx.search.ledger import Ledger, Task


@dataclass(frozen=True)
class Work:
    """Seeds for an attempt, with at most `steps` for each. `given` goes into their slots' state."""

    attempt: "Attempt"
    index: Array
    steps: int
    given: Mapping[str, Array | Tensor] = field(default_factory=dict)


Pass = Callable[[Array], Iterable[Work]]
"""From the seeds that are still open, the work to do on them."""
Strategy = Callable[[Ledger, Task], Iterator[Pass]]


class Attempt(ABC):
    """The loop gives each row `seeds`, `moves`, `reference`, `key`, `age` and `steps`.

    It then judges the `candidates` of the rows that are `ready`, and drops those that are `hopeless`.
    """

    budgeted = True
    """Whether its steps count against a seed's `steps`."""
    stays_on_device = False
    """Whether it can take several steps between two verdicts."""
    onward: "Attempt | None" = None
    """Takes over the rows that `settle` hands on, from their candidates."""
    handed_steps = 0
    """The most steps that it gives a row which was handed to it."""

    def __init__(self, ledger: Ledger, task: Task) -> None:
        self.ledger, self.task, self.context, self.constraint = ledger, task, ledger.context, task.constraint

    @property
    def kind(self) -> Hashable:
        """Attempts of one kind take equally long for a row."""
        return type(self)

    def prepare(self, slots: Slots) -> None:  # noqa: B027
        """Fills in the state of new rows."""

    @abstractmethod
    def advance(self, slots: Slots) -> None:
        """One step. Sets `candidates` and `ready`."""

    def settle(
        self, slots: Slots, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> tuple[Array, Array]:
        """Takes the verdicts on `rows`. Tells which of those are over, and which are handed on."""
        indexes = slots.index[rows]
        over = self.ledger.record(self.task, indexes, moves, inputs, verdicts)
        overshot = self.context.oracle.overshot(verdicts.scores, self.ledger.baseline.reference[indexes])
        return over, overshot & ~over & (self.onward is not None)

    def retire(self, slots: Slots, rows: Array) -> None:  # noqa: B027
        """Sees the rows that leave."""


@dataclass(frozen=True)
class Slope:
    """An objective at the present inputs, each `(batch,)`."""

    objective: Tensor
    gap: Tensor
    """How far the row is from a finding by torch's scores. At or below 0, it is a candidate."""


class Ascent(Attempt):
    """Climbs an objective along its gradient, with momentum and a falling step where the constraint is smooth."""

    stays_on_device = True
    momentum = 0.5
    first_size, last_size = 1.2, 0.15
    explore = False
    stride: float | None = None

    @abstractmethod
    def slope(self, slots: Slots, x: Tensor) -> Slope: ...

    def prepare(self, slots: Slots) -> None:
        slots["best gap"] = slots.full(torch.inf)
        if self.momentum and self.constraint.smooth:
            slots["velocity"] = torch.zeros_like(slots["seeds"])

    def size(self, slots: Slots) -> Tensor:
        progress = slots["age"] / (slots["steps"] - 2).clamp(min=1)
        return self.first_size * (self.last_size / self.first_size) ** progress

    def advance(self, slots: Slots) -> None:
        x = self.constraint.apply(slots["seeds"], slots["moves"]).requires_grad_()
        started = time.perf_counter()
        with torch.enable_grad():
            slope = self.slope(slots, x)
            total = slope.objective.sum()
        gap = slope.gap.detach().nan_to_num(-1.0)
        self.watch(slots, gap)
        last = x.is_cpu and bool((slots.steps_left <= 1).all())
        gradient = torch.autograd.grad(total, x, allow_unused=True)[0] if total.requires_grad and not last else None
        self.ledger.torch_seconds += time.perf_counter() - started
        if gradient is None:
            slots["hopeless"] = slots.full(True)
            return
        gradient = gradient.nan_to_num_(0, 0, 0)
        if "velocity" in slots.state:
            scale = torch.linalg.vector_norm(gradient.flatten(1), 1, dim=1).clamp(min=1e-30)
            gradient = slots["velocity"] = torch.addcdiv(self.momentum * slots["velocity"], gradient, per_row(scale, x))
        pull = GradientStep(gradient, self.size(slots), slots["age"] == 0, self.explore, gap, self.stride)
        slots["moves"] = self.constraint.step(slots["seeds"], slots["moves"], pull, slots.streams())

    def watch(self, slots: Slots, gap: Tensor) -> None:
        """Offers the present moves where they look like findings, unless an earlier offer is waiting."""
        slots["candidates"] = choose(slots["ready"], slots["candidates"], slots["moves"])
        slots["ready"] = slots["ready"] | (gap <= 0)
        slots["best gap"] = slots["best gap"].minimum(gap)


def lead(scores: Tensor, own: Tensor, rival: Tensor | None = None) -> Tensor:
    """How far class `own` is ahead of `rival`, or of the next best where that is None or -1."""
    best = scores.scatter(1, own[:, None], -torch.inf).amax(dim=1)
    if rival is not None:
        best = torch.where(rival < 0, best, scores.gather(1, rival.clamp(min=0)[:, None])[:, 0])
    return scores.gather(1, own[:, None])[:, 0] - best


def one_pass(attempt: Attempt, steps: int, **given: int) -> Pass:
    """The same work for every open seed."""
    return lambda index: [Work(attempt, index, steps, {name: np.full(len(index), x) for name, x in given.items()})]

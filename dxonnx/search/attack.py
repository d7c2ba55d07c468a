"""An attack is one way of stepping a batch towards findings. A strategy is a plan of attacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

State = TypeVar("State", bound=BatchState)


@dataclass(frozen=True)
class Work:
    """Seeds for an attack, with at most `steps` for each.

    For a `budgeted` attack, a seed that comes several times in a row has that many tries side by side. The first to be
    settled ends them all.
    """

    attack: "Attack[Any]"
    index: Array
    steps: int
    moves: Tensor | None = None
    """Where the rows start, if not at their seeds."""

    @cached_property
    def turns(self) -> Array:
        """Counts for each row how many tries of its seed come before it."""
        positions = np.arange(len(self.index))
        firsts = np.maximum.accumulate(np.where(np.diff(self.index, prepend=-1), positions, 0))
        return np.asarray((positions - firsts) * self.attack.budgeted)


DeferredStep = Callable[[], None]
"""A part of a step that waits for the verdicts, and is spared where every row leaves."""

Pass = Callable[[Array], Iterable[Work]]
"""From the seeds that are still open, the work to do on them."""


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The attack that takes over the rows which another hands on, from their candidates."""

    attack: "Attack[Any]"
    steps: int


@dataclass(frozen=True)
class Settled:
    """Which of the judged rows leave the batch: those that are `over`, and those `handed_on` to the follow-up."""

    over: Array
    handed_on: Array

    @classmethod
    def staying(cls, count: int) -> "Settled":
        """Gives the outcome in which none of `count` rows leaves."""
        return cls(np.zeros(count, bool), np.zeros(count, bool))


class Attack(ABC, Generic[State]):
    """One way of stepping a batch towards findings.

    The loop calls `prepare` on new rows, and then `advance` once a step.

    After a step it has the runtimes judge the `candidates` of the rows that are `ready`, and passes the verdicts to
    `settle`. Rows leave when they are settled, `hopeless` or out of steps. An attack only proposes.
    """

    state: type[State]
    budgeted: ClassVar[bool] = True
    """Whether its steps count against a seed's `steps`."""
    spends_the_reserve: ClassVar[bool] = False
    """Whether it may go past a seed's `steps`, by `ConstraintProgress.reserve`."""

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, follow_up: FollowUp | None = None) -> None:
        self.tools = tools
        self.progress = progress
        self.follow_up = follow_up
        self.context = tools.context
        self.oracle = tools.context.oracle_of(progress.constraint)
        self.constraint = progress.constraint

    @property
    def kind(self) -> Hashable:
        """Names the attack for the clock. Attacks of one kind take equally long for a row."""
        return type(self)

    def prepare(self, batch: State, work_rows: Array) -> None:
        """Fills in the state of new rows. `work_rows` says where each lies in its `Work`."""

    @abstractmethod
    def advance(self, batch: State) -> DeferredStep | None:
        """Takes one step, and sets `candidates` and `ready`. It may give a remainder to run after the verdicts."""

    def settle(self, batch: State, rows: Array, candidates: Candidates) -> Settled:
        """Records the findings among the judged `rows`, and tells which rows leave."""
        over = self.tools.recorder.record(self.progress, candidates)
        overshot = self.oracle.objective.overshot(
            candidates.verdicts.scores, self.tools.predictions.reference[candidates.index]
        )
        return Settled(over, overshot & ~over & (self.follow_up is not None))

    def retire(self, batch: State, rows: Array) -> None:
        """Lets a subclass see the rows that leave the batch."""


def one_pass(attack: Attack[Any], steps: int) -> Pass:
    """Makes a pass that gives every open seed `steps` steps of one attack."""
    return lambda index: [Work(attack, index, steps)]

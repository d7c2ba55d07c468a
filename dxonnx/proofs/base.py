"""The interface of a solver: it is given a region and a claim, and proves the claim, breaks it, or leaves it open."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample
from dxonnx.models.model import Model
from dxonnx.proofs.claims import SeedClaim
from dxonnx.proofs.regions import SeedRegion

WITHIN_SLACK = "an input comes within the slack for rounding of being a finding"


class Deadline:
    """The moment by which a solver has to answer."""

    def __init__(self, seconds: float = math.inf, working_seconds: float = math.inf) -> None:
        """`working_seconds` pass only while this thread computes, so that a busy machine proves as much."""
        self._end = time.perf_counter() + seconds
        self._end_of_work = time.thread_time() + working_seconds

    @property
    def left(self) -> float:
        """Gives the seconds that are left, which may be infinite."""
        return max(min(self._end - time.perf_counter(), self._end_of_work - time.thread_time()), 0.0)

    @property
    def passed(self) -> bool:
        return self.left <= 0

    def on_the_clock(self, slowdown: float) -> float:
        """Gives the seconds that are left by the clock, if the thread works for only one in `slowdown` of them."""
        return max(min(self._end - time.perf_counter(), (self._end_of_work - time.thread_time()) * slowdown), 0.0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps what is done in the block out of the working seconds."""
        started = time.thread_time()
        yield
        self._end_of_work += time.thread_time() - started

    def part(self, parts: int) -> "Deadline":
        """Gives the deadline of the first of so many equal parts of the time that is left."""
        return Deadline((self._end - time.perf_counter()) / parts, (self._end_of_work - time.thread_time()) / parts)


@dataclass(frozen=True)
class Problem:
    """Asks whether any input in `region` meets a case of `claim`."""

    region: SeedRegion
    claim: SeedClaim
    first_finding: Callable[[Array], Array | None]
    """Rounds flat `(batch, values)` inputs into the region, runs the models' own runtimes on them, and gives the first
    that is a finding, or None. A solver may ask as often as it likes."""
    deadline: Deadline = field(default_factory=Deadline)
    extras: Extras = field(default_factory=dict)
    """The seed's other inputs, as a batch of one."""
    quick: bool = False
    """Whether to answer from the first bounds, without branching, as when many radii are tried."""


@dataclass(frozen=True)
class Proved:
    """No input of the region meets any case, even if each limit is lowered by `slack`."""

    slack: float
    """In the units of the scores: how far the runtimes' rounding may move one before the proof fails."""


@dataclass(frozen=True)
class Candidate:
    """An input that `Problem.first_finding` gave. Only the verifier makes a finding of it."""

    values: Array


@dataclass(frozen=True)
class Open:
    """Neither a proof nor a finding."""

    reason: str
    """It follows "because", and names no seed, so that seeds can be counted by it."""


Outcome = Proved | Candidate | Open


class Solver(ABC):
    """Decides problems on some models. It is built once for a run, and asked about one seed at a time.

    An implementation has to keep to this:

    - It gives `Proved` only if the models, computed in exact arithmetic from their files, miss every case by the slack
      that it states, and that slack covers their runtimes' rounding.
    - It may work on any larger region, and so may leave out whole numbers, groups, relations or `l2`.
    - It raises `NotCovered` for a model or a region that it can't take, and gives `Open` once the deadline has passed.
    """

    name: ClassVar[str]
    """How a report names the method, such as `linear bounds`."""

    @abstractmethod
    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        """Reads the models, and checks its reading of them against their runtimes on the few seeds of `sample`."""

    @abstractmethod
    def solve(self, problem: Problem) -> Outcome:
        """Decides one problem, whose claim is about this solver's models, in their order."""

    def deciding_values(self, region: SeedRegion, extras: Extras) -> dict[int, Array] | None:
        """Gives, by index, the changed values whose combinations give every output that the models have in the region.

        It gives None for models whose outputs don't change in steps.
        """
        return None

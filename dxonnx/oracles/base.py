"""The interface of an oracle, through which the search, `replay` and `sweep` get every verdict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Task, Verdicts
from dxonnx.tasks.objective import Objective

Motions = Callable[[], Sequence[Array | None]]
"""Gives each row's `Constraint.motion`. It is a function, since few oracles need what it costs to work out."""
SeedsAndInputs = Callable[[], tuple[Array, Array]]
"""Gives each row's seed and input in their stored form, and is a function for the same reason."""


@dataclass(frozen=True)
class Expectation:
    """What some inputs are held to, given their seeds. Each field has one entry a row."""

    reference: Array
    """What the oracle remembers of the seed, moved along with the pixels."""
    trend: Array | None = None
    """1 where a score may not fall from the seed's, and -1 where it may not rise."""


class Oracle(ABC):
    """Decides which inputs are findings, from the models' `(batch, models, width)` scores on them.

    Call `remember` on the seeds' scores, `expect` with how the inputs were made from the seeds, and then `judge`.
    """

    has_own_constraint: ClassVar[bool] = False
    """Whether it judges one constraint only. A seed that fails it is then still searched under the others."""
    compares_seed_scores: ClassVar[bool] = False
    """Whether a verdict rests on the exact scores of the seed, so that a thin one needs those taken alone too."""

    def __init__(self, task: Task, objective: Objective) -> None:
        self.task = task
        self.objective = objective
        """What the search climbs to get to a finding."""

    @property
    def needs_seeds(self) -> bool:
        """Tells whether a verdict on an input depends on the models' answers on its seed."""
        return True

    @property
    def follows_pixels(self) -> bool:
        """Tells whether what is expected has to move when the seed's pixels do."""
        return self.needs_seeds and self.task.geometry is not None

    def remember(self, seed_scores: Array) -> Array:
        """Gives the reference of seeds with these scores: all that later verdicts need of them, batch first."""
        return self.task.reference(seed_scores)

    def expect(
        self, reference: Array, motions: Motions | None = None, values: SeedsAndInputs | None = None
    ) -> Expectation:
        """Gives what inputs are held to. Leave out `motions` where no pixels move, and `values` for untouched seeds."""
        if motions and self.needs_seeds and (geometry := self.task.geometry):
            return Expectation(geometry.move(reference, motions()))
        return Expectation(reference)

    @abstractmethod
    def judge(self, scores: Array, expected: Expectation | None = None) -> Verdicts:
        """Tells which rows are findings. `expected` is left out for seeds, and may be unless it `needs_seeds`."""

    def gap(self, scores: Array, expected: Expectation) -> Array:
        """Gives how far each row still is from a finding, to rank candidates by."""
        return self.objective.threshold - self.objective.closeness(scores, expected.reference)

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Tells which findings another batch could undo, if it moves a score by `jitter`."""
        return self.task.thin(verdicts, jitter)

    def fails_at_all(self, verdicts: Verdicts) -> Array:
        """Tells which rows are findings, or would be but for a margin that is only there to allow for rounding."""
        return verdicts.found

    def describe(self, verdicts: Verdicts, expected: Expectation | None) -> dict[str, Any]:
        """Gives the fields of a `Finding` that say what went wrong, from the verdicts on a batch of one."""
        scores = verdicts.scores[0]
        margin = None if verdicts.non_finite[0] else float(verdicts.margin[0])
        return {
            "kind": "non_finite" if margin is None else "disagreement",
            "output": self.task.parts[int(verdicts.part[0])].choice.output,
            "predictions": self.task.predictions(scores),
            "margin": margin,
            "peak_margin": margin,
            "odd_model": self.task.odd_one(scores),
        }

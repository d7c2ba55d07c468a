"""The interface of a task: what one output of a model means."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import ClassVar, Literal, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.geometry import Geometry
from dxonnx.tasks.head import Answer, Head, OutputSample
from dxonnx.tasks.labels import LabelRules
from dxonnx.tasks.objective import Objective

_ROUNDING = 1e-4
"""As a share of the threshold: how far a margin may move with the order of a sum."""


@dataclass(frozen=True)
class Verdicts:
    """Which inputs are findings. Each field has one entry a row."""

    scores: Array
    margin: Array
    """How deep the disagreement is."""
    found: Array
    non_finite: Array
    """These rows are findings of their own kind, and count among `found`."""
    part: Array
    """The index of the output that the margin is of."""

    @classmethod
    def of(cls, scores: Array, margin: Array, deep_enough: Array, part: int = 0) -> Verdicts:
        """Gives the verdicts on one output. A row with a NaN score is a finding, whatever its margin."""
        non_finite = np.asarray(np.isnan(scores).any(axis=(1, 2)))
        margin = np.where(non_finite, 0, margin)
        return cls(scores, margin, deep_enough | non_finite, non_finite, np.full(len(scores), part))

    def take(self, rows: slice) -> Verdicts:
        """Gives the verdicts on some rows, with a copy of their scores."""
        scores = self.scores[rows].copy()
        return Verdicts(scores, self.margin[rows], self.found[rows], self.non_finite[rows], self.part[rows])


@dataclass(frozen=True)
class Fit:
    """A task that was fitted to one output of some models, with each model's head."""

    task: Task
    heads: Sequence[Head]


class Weight(IntEnum):
    """How much a clue to an output's task counts."""

    LAST_RESORT = 0
    SHAPE = 1
    VALUES = 2
    NAME = 3
    LABELS = 4
    GRAPH = 5


@dataclass(frozen=True)
class Clue:
    """A sign that an output has some task."""

    weight: Weight
    reason: str
    """It follows "because"."""
    certain: bool = False


@dataclass(frozen=True)
class Choice:
    """Which output a task is for, and why it was chosen."""

    output: str = ""
    reason: str = ""
    guessed: bool = False
    stated: bool = False
    """Whether the user chose it."""


@dataclass(frozen=True)
class Calibration:
    """The sample of seeds from which a task fills in what the config leaves open."""

    scores: Array
    """`(seeds, models, width)`."""
    seed_names: Sequence[str]
    earlier: Task | None
    """A baseline's task. Its settings go before those that the seeds suggest, so that the two runs compare."""
    on_event: Listener


@dataclass(frozen=True)
class Wording:
    """How messages and reports speak of a task."""

    margin_name: str
    """What the depth of a disagreement is called."""
    depths: Sequence[float]
    """The margins at which reports give the finding rate."""
    loosen: str | None = "the tolerance"
    """What a user might lower when nothing is found."""
    hint: str = "If that is wrong, pass --task."
    """How to correct a wrong guess at the task."""


def multiples(threshold: float) -> list[float]:
    """Gives the usual `Wording.depths`, for a margin that has no natural unit."""
    return [threshold * times for times in (1, 1.5, 2, 3, 5)]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Says what an output means: how to recognise it, when two answers disagree, and how to show one.

    It works on *scores*, which each model's `Head` decodes from its output, as `(batch, models, width)`. A *reference*
    is what the task remembers of each row's seed. What only some commands need is in the parts at the end.

    An implementation has to keep to this, and `tests/tasks/test_tasks.py` checks that it does:

    - Equal scores never disagree, and a row's verdict doesn't depend on the other rows or on the models' order.
    - Climbing its objective leads to a finding, and the objective's gap is at or below 0 where `judge` finds one.
    - `stored` gives the same task again from `settings` and the task's public fields.
    - Its module imports without torch: it calls only the methods of the tensors that it is given.
    """

    name: ClassVar[str]
    scores_are: ClassVar[Literal["probabilities", "values"] | None] = None
    """What each score stands for, if it is something that a property can bound or follow."""

    threshold: float
    """The margin from which a disagreement is a finding."""
    width: int
    """How many scores each model gives for an input."""
    target: int | None = None
    """The model that has to be the one that moves."""
    choice: Choice = field(default=Choice(), compare=False)

    # Recognising an output and setting up

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        """Gives what speaks for this task in one model's output, if anything does."""
        return None

    @classmethod
    @abstractmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        """Makes the task, and a head for each model, from the same output of each."""

    @classmethod
    @abstractmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        """Makes the task from what a run recorded, without the models."""

    @abstractmethod
    def settings(self) -> OracleSettings:
        """Gives the config's section for this task, with nothing left to infer."""

    def calibrated(self, sample: Calibration) -> Self:
        """Gives the task with the settings filled in that depend on the seeds."""
        return self

    def spelled_by(self, fitted: Task) -> Self:
        """Gives a `stored` task what it needs of one that was fitted to the models, to put new answers in words."""
        return self

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        """Gives the task with what the labels tell of it, and the labels as numbers, NaN where a seed has none."""
        return self, None

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        """Gives the task that counts disagreements in one direction only. The classes are as a user writes them."""
        for flag, value in (("--from-class", from_class), ("--to-class", to_class)):
            if value is not None:
                raise ConfigError(f"{flag} needs classifiers, and the task is {self.name}.", "Leave it out.")
        return replace(self, target=target)

    @property
    def parts(self) -> Sequence[Task]:
        """Gives the task of each output that is compared. Their scores lie side by side."""
        return [self]

    @property
    def keeps_seeds(self) -> bool:
        """Tells whether verdicts rest on the seeds that it was calibrated on, so that a run has to keep those."""
        return False

    @property
    def keeps_first_text(self) -> bool:
        """Tells whether a pair's first text says what its answer is compared with, so that it may not be edited."""
        return False

    # Comparing answers

    def reference(self, scores: Array) -> Array:
        """Gives what to remember of seeds with these scores, batch first."""
        return scores

    @abstractmethod
    def margin(self, scores: Array, reference: Array | None) -> Array:
        """Gives the `(batch,)` depth of each row's disagreement. A lone model disagrees with its `reference`."""

    def deep_enough(self, margin: Array) -> Array:
        """Tells which margins make a finding."""
        return margin > self.threshold

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        """Tells which rows are findings. Without a `reference`, the rows are seeds."""
        margin = self.margin(np.nan_to_num(scores), reference)
        return Verdicts.of(scores, margin, self.deep_enough(margin))

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Tells which findings another batch could undo, if it moves a score by `jitter`."""
        return np.asarray(verdicts.found & (verdicts.margin < self.threshold + jitter + _ROUNDING * self.threshold))

    def odd_one(self, scores: Array) -> int | None:
        """Gives the one model of three or more that differs from the rest, from one row's `(models, width)`."""
        if len(scores) < 3 or np.isnan(scores).any():
            return None
        return int(np.abs(scores - np.median(scores, axis=0)).max(axis=1).argmax())

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        """Describes, by the model's index, any answers on the seeds that look as if the model were fed wrongly."""
        return {}

    # Saved answers

    @abstractmethod
    def predictions(self, scores: Array) -> list[Answer]:
        """Gives each model's answer, from one row's `(models, width)`."""

    @abstractmethod
    def show(self, answer: Answer) -> str:
        """Puts an answer that is not None in a few words."""

    def differ(self, first: Answer, second: Answer) -> bool:
        """Tells whether two saved answers disagree."""
        return bool(first != second)

    @property
    def class_count(self) -> int:
        """Gives how many classes an input can be put in, which is 0 where the answers are no classes."""
        return 0

    @property
    def class_names(self) -> Sequence[str] | None:
        """Gives the names that the indexes in an answer stand for, where they are known."""
        return None

    # The parts

    @property
    @abstractmethod
    def objective(self) -> Objective:
        """Gives what the search climbs."""

    @property
    def labels(self) -> LabelRules:
        """Gives the rules by which answers are compared with labels."""
        return LabelRules(self.width)

    @property
    def fidelity(self) -> Fidelity:
        """Gives the rules by which a copy's numbers are compared with its original's."""
        return Fidelity()

    @property
    def geometry(self) -> Geometry | None:
        """Gives the rules by which answers move and are drawn, if they have a position in the image."""
        return None

    @property
    def wording(self) -> Wording:
        """Gives the words that messages and reports use for this task."""
        return Wording("gap", multiples(self.threshold))

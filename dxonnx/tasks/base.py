"""What the rest of dxonnx asks of a task. It knows nothing of classes or values itself."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dxonnx.config.task_settings import NeighbourhoodSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.tasks.head import Head, OutputSample
from dxonnx.tasks.overlay import Overlay

if TYPE_CHECKING:
    from torch import Tensor

Answer = Any
"""One model's answer on one input, as plain JSON. None stands for an output that was not finite."""
Label = int | float

_ROUNDING = 1e-4
"""As a share of the threshold: how far a margin may move with the order of a sum."""


@dataclass(frozen=True)
class Verdicts:
    """One entry a row."""

    scores: Array
    margin: Array
    """How deep the disagreement is."""
    found: Array
    non_finite: Array
    """These rows are findings of their own kind, and count among `found`."""

    def take(self, rows: slice) -> Verdicts:
        return Verdicts(self.scores[rows].copy(), self.margin[rows], self.found[rows], self.non_finite[rows])


@dataclass(frozen=True)
class ObjectiveValue:
    """An objective at the present inputs, each `(batch,)`."""

    value: Tensor
    """What to climb."""
    gap: Tensor
    """How far the row is from a finding by torch's scores. At or below 0, it is a candidate."""


@dataclass(frozen=True)
class Direction:
    """One way to push two models apart. A lone model's answer on the seed stands in as the model at place 1."""

    mover: int
    other: int
    part: int = 0
    """Which output, where several are compared."""


@dataclass(frozen=True)
class Rivals:
    """The answers next to each seed's, nearest first. Both are `(seeds, models, rivals)`."""

    answers: Array
    leads: Array
    """How far the seed's answer is ahead of each."""


@dataclass(frozen=True)
class LabelScores:
    """How well each model does on the seeds that have labels."""

    accuracy: list[float] | None = None
    mean_squared_error: list[float] | None = None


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


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """What an output means: when two answers disagree, how to push them apart, and how to show one.

    It works on *scores*, which each model's `Head` makes: `(batch, models, width)` in NumPy for verdicts, and
    `(batch, width)` for each model in torch for gradients. A *reference* is what the task remembers of each row's seed.

    An implementation has to keep to this, and `tests/tasks/test_tasks.py` checks that it does:

    - Equal scores never disagree, and a row's verdict doesn't depend on the other rows or on the models' order.
    - Raising `push_apart`'s value leads to a finding, and its gap is at or below 0 where `judge` finds one.
    - `stored` gives the same task again from `settings` and the task's public fields.
    - Its module imports without torch: it calls only the methods of the tensors that it is given.
    """

    name: ClassVar[str]
    margin_name: ClassVar[str] = "gap"
    """What reports call the depth of a disagreement."""
    seeks_largest_gap: ClassVar[bool] = False
    """Whether a search goes on past the first disagreement, and keeps the deepest."""
    gives_amounts: ClassVar[bool] = True
    """Whether two models that agree give like numbers, so that an error between those means something."""
    metric: ClassVar[str] = "mean squared error"
    """What `evaluate` measures."""
    has_scores: ClassVar[bool] = False
    """Whether each score stands for a probability or a value, which a property can bound or follow."""
    answers_are_amounts: ClassVar[bool] = False
    """Whether the scores are the answer, so that any change of theirs is one of the answer."""
    is_spatial: ClassVar[bool] = False
    """Whether an answer says where things are in an image, and so has to move when its pixels do."""
    pieces: ClassVar[str | None] = None
    """What one answer is made of, where it has so many parts that one of them nearly always hangs on rounding."""

    threshold: float
    """The margin from which a disagreement is a finding."""
    width: int
    """How many scores each model gives for an input."""
    target: int | None = None
    """The model that has to be the one that moves."""
    choice: Choice = field(default=Choice(), compare=False)

    # Setting up

    @classmethod
    @abstractmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        """What speaks for this task in one model's output."""

    @classmethod
    @abstractmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        """From one output of each model."""

    @property
    def parts(self) -> Sequence[Task]:
        """The task of each output that is compared. Their scores lie side by side."""
        return [self]

    @property
    def hint(self) -> str:
        """How to correct a wrong guess at this task."""
        return "If that is wrong, pass --task."

    @classmethod
    @abstractmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        """From what a run recorded, without the models."""

    @abstractmethod
    def settings(self) -> OracleSettings:
        """With nothing left to infer."""

    def among(self, seeds: Sequence[str]) -> Self:
        """Takes the names of the seeds that the heads have learnt."""
        return self

    @property
    def keeps_seeds(self) -> bool:
        """Whether its verdicts rest on those seeds, so that a run has to keep them."""
        return False

    def calibrated(self, scores: Array, on_event: Listener) -> Self:
        """Fills in what depends on the scores of some seeds."""
        return self

    def calibrated_like(self, earlier: Task) -> Self:
        """Takes what `calibrated` would infer from a baseline's task instead, so that the two runs compare."""
        return self

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        """For a search in one direction. The classes are as a user writes them."""
        for flag, value in (("--from-class", from_class), ("--to-class", to_class)):
            if value is not None:
                raise ConfigError(f"{flag} needs classifiers, and the task is {self.name}.", "Leave it out.")
        return replace(self, target=target)

    def toward(self, target: int | None, from_class: int | None, to_class: int | None) -> Self:
        """The same, with the classes by their places."""
        return self.aimed(target, from_class, to_class)

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        """By model, what its answers on some seeds show if it is fed wrongly."""
        return {}

    # Verdicts

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        """Without a `reference`, the rows are seeds. With one, a lone model is held to it."""
        non_finite = np.asarray(np.isnan(scores).any(axis=(1, 2)))
        margin = np.where(non_finite, 0, self.margin(np.nan_to_num(scores), reference))
        return Verdicts(scores, margin, self.deep_enough(margin) | non_finite, non_finite)

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """The findings that another batch could undo, if it moves a score by `jitter`."""
        return np.asarray(verdicts.found & (verdicts.margin < self.threshold + jitter + _ROUNDING * self.threshold))

    def disagreeing_output(self, scores: Array, reference: Array | None) -> str:
        """For one row that is a finding, with its batch axis."""
        return self.choice.output

    @abstractmethod
    def margin(self, scores: Array, reference: Array | None) -> Array:
        """`(batch,)`: how deep each row's disagreement is."""

    def answer_change(self, scores: Array, of_seeds: Array) -> Array:
        """From one model's `(batch, width)` on inputs and on their seeds: above 0 where the answer is another."""
        return self.margin(scores[:, None], self.reference(of_seeds[:, None])) - self.threshold

    def deep_enough(self, margin: Array) -> Array:
        return margin > self.threshold

    def reference(self, scores: Array) -> Array:
        """What to remember of seeds, batch first."""
        return scores

    def followed(self, reference: Array, motions: Sequence[Array | None]) -> Array:
        """What the seeds' answers become where their pixels move, each by its `Constraint.motion`."""
        return reference

    def searchable(self, scores: Array, reference: Array) -> Array:
        """Which seeds a search may start from, if the models agree on them."""
        return np.ones(len(scores), bool)

    @abstractmethod
    def predictions(self, scores: Array) -> list[Answer]:
        """For one row's `(models, width)`, each model's answer."""

    def odd_one(self, scores: Array) -> int | None:
        """For one row, the one model of three or more that differs from the rest."""
        if len(scores) < 3 or np.isnan(scores).any():
            return None
        return int(np.abs(scores - np.median(scores, axis=0)).max(axis=1).argmax())

    # Comparing a copy with its original

    @property
    def neighbourhood(self) -> NeighbourhoodSettings | None:
        """How the seeds' nearest neighbours are compared, where the answers are vectors."""
        return None

    def channels(self, count: int) -> Array:
        """For each of the `count` numbers that `Head.values` gives, the channel whose error it counts towards."""
        return np.arange(count)

    def shares_a_scale(self, head: Head) -> Array | bool:
        """Which channels hold like amounts, so that one which hardly varies is measured by the others' spread."""
        return False

    def noise(self, scores: Array) -> Array:
        """From `(batch, 2, width)`, how far apart each row's scores lie, in the units of the margin."""
        return np.zeros(len(scores))

    @property
    def has_own_rule(self) -> bool:
        """Whether the user has said what makes two models alike, so that their numbers need not be."""
        return self.choice.stated and not self.gives_amounts

    def thresholded(self, scores: Array) -> Array:
        """Of one model's `(batch, width)`, the probabilities that a user will hold to a threshold of their own."""
        return np.zeros(0)

    def clearly_differ(self, margin: Array, noise: float) -> Array:
        """Which disagreements are too deep to put down to rounding, given the typical seed's `noise`."""
        return self.deep_enough(margin)

    # The search without gradients

    def closeness(self, scores: Array, reference: Array) -> Array:
        """Rises as rows get nearer to a finding."""
        return self.margin(np.nan_to_num(scores), reference)

    def gap(self, scores: Array, reference: Array) -> Array:
        """How much `closeness` has yet to rise."""
        return self.threshold - self.closeness(scores, reference)

    def overshot(self, scores: Array, reference: Array) -> Array:
        """Rows on which every model has left the seed's answer: a disagreement may lie on the way."""
        return np.zeros(len(scores), bool)

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        """On the way to an input that has `overshot`, the rows that lie beyond where the models part."""
        return np.zeros(len(scores), bool)

    # The search with gradients. `scores` are by the model's place, for the models that have gradients.

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        """The ways to push `models` apart, in a run of `count` models."""
        if count == 1:
            return [Direction(0, 1), Direction(1, 0)]
        forward = [each for each in self.pairs(count) if each.mover in models and each.other in models]
        return list(dict.fromkeys(forward + [Direction(each.other, each.mover) for each in forward]))

    def pairs(self, count: int) -> list[Direction]:
        """Each model that may move, with each that may stay."""
        return [Direction(*pair) for pair in itertools.permutations(range(count), 2) if self.target in (None, pair[0])]

    @abstractmethod
    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        """Towards a disagreement between two models."""

    @abstractmethod
    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """`(batch,)`: one model's score for the seed's answer, which DeepXplore raises or lowers.

        Where an answer can move either way, `signs` says which way counts as support.
        """

    @abstractmethod
    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        """DLFuzz's objective: away from one model's own answer on the seed."""

    def on_logits(self) -> Self:
        """The task whose `support` and `departure` take logits, where they would otherwise take probabilities."""
        return self

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        """A task whose answers are choices has boundaries to cross. Any other has no rivals."""
        shape = (*scores.shape[:2], 0)
        return Rivals(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        """Across one model's boundary to one of its `rivals` or, for -1, to the nearest."""
        raise NotImplementedError(f"{self.name} gives rivals, and so has to give a crossing")

    @property
    def needs_wide_margin(self) -> bool:
        """Whether a finding takes more than one model just crossing a boundary."""
        return True

    # Labels

    @property
    def class_count(self) -> int:
        """How many classes an input can be put in. 0 where the answers are no classes."""
        return 0

    @property
    def class_names(self) -> Sequence[str] | None:
        return None

    def classify(self, scores: Tensor) -> Tensor:
        """`(batch,)`: the class that an input is measured within. Without classes, all are in one."""
        return scores.new_zeros(len(scores)).long()

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        """The labels as numbers, NaN where a seed has none, and the task with whatever they tell of it."""
        return self, None

    def label(self, value: float) -> Label:
        """One of `read_labels`' numbers, as it is saved."""
        return float(value)

    def check_trainable(self, model: str) -> None:
        """Refuses a model whose answer one label can't hold."""
        problem = f"{model} is read as {self.name} with {self.width} outputs, and a label holds one."
        raise ConfigError(problem, "Check that the findings are of this model, or train its source.")

    def top_answers(self, scores: Array) -> Array:
        """From one model's `(batch, width)`, what labels are compared with."""
        return scores[:, 0]

    def evaluate(self, answers: Array, labels: Array) -> float:
        """The `metric` of `top_answers`."""
        return float(np.mean((answers - labels) ** 2))

    def label_fit(self, answers: Array, labels: Array) -> float:
        """Up to 1, to compare ways of feeding a model: here, the share of the labels' variance that is explained."""
        return float(1 - self.evaluate(answers, labels) / labels.var())

    def main_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """Of saved answers, the part that labels are for."""
        return list(answers)

    def score_labels(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        """`answers` has each model's, for each label."""
        return LabelScores()

    def is_wrong(self, answer: Answer, label: Label | None) -> bool | None:
        """None where that can't be said."""
        return None

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        """The label that the models give together, if they give one."""
        return None

    # Reports

    @abstractmethod
    def show(self, answer: Answer) -> str:
        """An answer that is not None, in a few words."""

    @abstractmethod
    def differ(self, first: Answer, second: Answer) -> bool:
        """Whether two saved answers disagree."""

    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay | None:
        """From the models' saved answers on one input, what to draw over it for one of them."""
        return None

    def overlays_of_change(self, before: Answer, after: Answer, moved: bool) -> list[Overlay | None]:
        """For one model's answers on a seed and on a changed input. Where pixels `moved`, places don't compare."""
        if moved:
            return [self.overlay([before], 0), self.overlay([after], 0)]
        return [self.overlay([before, after], 0), self.overlay([before, after], 1)]

    def change(self, before: Sequence[Answer], after: Sequence[Answer]) -> tuple[Answer, Answer] | None:
        """The seed's answer and the one that differs from it, where findings can be grouped by those."""
        return None

    def part_for(self, output: str | None) -> Task:
        """The task of the output that a finding names."""
        return next((part for part in self.parts if part.choice.output == output), self.parts[0])

    def depths(self) -> list[float]:
        """The margins at which reports give the finding rate."""
        return [self.threshold * times for times in (1, 1.5, 2, 3, 5)]

    def loosen(self) -> str | None:
        """What a user might lower when nothing is found."""
        return "the tolerance"

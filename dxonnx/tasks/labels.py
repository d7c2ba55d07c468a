"""The optional part of a task that compares its answers with the seeds' labels."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.tasks.head import Answer

if TYPE_CHECKING:
    from torch import Tensor

Label = int | float


@dataclass(frozen=True)
class LabelScores:
    """How well each model does on the seeds that have labels."""

    accuracy: list[float] | None = None
    mean_squared_error: list[float] | None = None


@dataclass(frozen=True)
class LabelRules:
    """Relates the main output's answers to labels. This base is for a task whose answers no label can judge."""

    metric: ClassVar[str] = "mean squared error"
    """What `evaluate` measures."""

    width: int
    """The main output's count of scores. They come first among all the outputs'."""
    output: str | None = None
    """The main output's name, where there are several, and so a saved answer is a dict by output."""

    @property
    def hold_an_answer(self) -> bool:
        """Tells whether one label holds a model's whole answer, so that the model can be trained on labels."""
        return False

    def saved(self, value: float) -> Label:
        """Gives one of the numbers from `Task.read_labels` as a run saves it."""
        return float(value)

    def main_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """Picks the main output's part from each saved answer."""
        if self.output is None:
            return list(answers)
        return [answer.get(self.output) if isinstance(answer, dict) else None for answer in answers]

    def top_answers(self, scores: Array) -> Array:
        """Gives the `(batch,)` answers to compare with labels, from one model's `(batch, width)` scores."""
        return scores[:, 0]

    def classify(self, scores: Tensor) -> Tensor:
        """Gives the `(batch,)` class that each input's coverage is measured within. Without classes, that is 0."""
        return scores.new_zeros(len(scores)).long()

    def evaluate(self, answers: Array, labels: Array) -> float:
        """Gives the `metric` of `top_answers`."""
        return float(np.mean((answers - labels) ** 2))

    def fit(self, answers: Array, labels: Array) -> float:
        """Rates `top_answers` up to 1, to compare ways of feeding a model: here, by the variance explained."""
        return float(1 - self.evaluate(answers, labels) / labels.var())

    def score(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        """Scores each model. `answers` has a list for each model, with its saved answer for each label."""
        return LabelScores()

    def is_wrong(self, answer: Answer, label: Label | None) -> bool | None:
        """Tells whether a saved answer contradicts the label, or gives None where that can't be said."""
        return None

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        """Gives the label that the models' saved answers give together, if they give one."""
        return None

    def change(self, before: Sequence[Answer], after: Sequence[Answer]) -> tuple[Answer, Answer] | None:
        """Gives the seed's answer and the one that differs from it, where findings can be grouped by those."""
        return None


class ClassLabelRules(LabelRules):
    """A label is the index of a class."""

    metric = "accuracy"

    @property
    def hold_an_answer(self) -> bool:
        return self.output is None

    def saved(self, value: float) -> Label:
        return int(value)

    def top_answers(self, scores: Array) -> Array:
        return np.asarray(scores[:, : self.width].argmax(axis=1))

    def classify(self, scores: Tensor) -> Tensor:
        return scores[:, : self.width].argmax(dim=1)

    def evaluate(self, answers: Array, labels: Array) -> float:
        return float(np.mean(answers == labels))

    def fit(self, answers: Array, labels: Array) -> float:
        return self.evaluate(answers, labels)

    def score(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        by_model = (zip(labels, self.main_answers(given), strict=True) for given in answers)
        return LabelScores(accuracy=[statistics.fmean(label == said for label, said in pairs) for pairs in by_model])

    def is_wrong(self, answer: Answer, label: Label | None) -> bool | None:
        return None if label is None else bool(self.main_answers([answer])[0] != label)

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        counts = Counter(said for said in self.main_answers(answers) if isinstance(said, int | float)).most_common(2)
        tied = len(counts) == 2 and counts[0][1] == counts[1][1]
        return counts[0][0] if counts and not tied else None

    def change(self, before: Sequence[Answer], after: Sequence[Answer]) -> tuple[Answer, Answer] | None:
        was = [answer for answer in before if isinstance(answer, int)]
        now = [answer for answer in after if isinstance(answer, int)]
        if not (was and now):
            return None
        usual = Counter(was).most_common(1)[0][0]
        return usual, next((answer for answer in now if answer != usual), usual)


class AmountLabelRules(LabelRules):
    """A label is the value that a regressor should give."""

    @property
    def hold_an_answer(self) -> bool:
        return self.output is None and self.width == 1

    def score(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        by_model = [self.main_answers(given) for given in answers]
        if not all(isinstance(said, int | float) for given in by_model for said in given):
            return LabelScores()
        errors = [[float(label) - said for label, said in zip(labels, given, strict=True)] for given in by_model]
        return LabelScores(mean_squared_error=[sum(error * error for error in row) / len(row) for row in errors])

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        """Gives the median. Of two models, neither outvotes the other."""
        votes = [said for said in self.main_answers(answers) if isinstance(said, int | float)]
        return statistics.median(votes) if len(votes) not in (0, 2) else None

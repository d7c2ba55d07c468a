"""Several outputs at once, each under its own task. The models disagree when they do on any of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Answer, Clue, Direction, Fit, Label, LabelScores, ObjectiveValue, Rivals, Task, Verdicts
from dxonnx.tasks.head import OutputSample
from dxonnx.tasks.overlay import Overlay

if TYPE_CHECKING:
    from torch import Tensor


def combine(tasks: Sequence[Task], models: int) -> Task:
    """`tasks` start with that of the main output, which labels and class names are for."""
    if len(tasks) == 1:
        return tasks[0]
    width = sum(task.width for task in tasks)
    return Combined(
        threshold=tasks[0].threshold, width=width, target=tasks[0].target, tasks=tuple(tasks), models=models
    )


@dataclass(frozen=True, kw_only=True)
class Combined(Task):
    """Scores and references are the parts', side by side. An answer is a dict by output.

    A margin is that of the output which disagrees, in that output's own units.
    """

    name = "several"
    margin_name = "margin"

    tasks: tuple[Task, ...]
    models: int

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        raise TypeError("`combine` makes it from fitted tasks")

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        raise TypeError("`combine` makes it from stored tasks")

    @property
    def parts(self) -> Sequence[Task]:
        return self.tasks

    @property
    def main(self) -> Task:
        return self.tasks[0]

    @cached_property
    def _slices(self) -> list[slice]:
        ends = itertools.accumulate(task.width for task in self.tasks)
        return [slice(end - task.width, end) for task, end in zip(self.tasks, ends, strict=True)]

    @cached_property
    def _references(self) -> list[tuple[slice, Array]]:
        """Where each part's reference lies, and one row of its shape and type."""
        rows = [task.reference(np.zeros((1, self.models, task.width))) for task in self.tasks]
        ends = itertools.accumulate(row.size for row in rows)
        return [(slice(end - row.size, end), row) for row, end in zip(rows, ends, strict=True)]

    def _reference(self, part: int, reference: Array) -> Array:
        columns, row = self._references[part]
        return reference[:, columns].reshape(len(reference), *row.shape[1:]).astype(row.dtype)

    def _tensor_reference(self, part: int, reference: Tensor) -> Tensor:
        columns, row = self._references[part]
        own = reference[:, columns].reshape(len(reference), *row.shape[1:])
        return own if row.dtype.kind == "f" else own.long()

    def _each(self, scores: Array) -> Iterator[tuple[Task, Array]]:
        return ((task, scores[..., columns]) for task, columns in zip(self.tasks, self._slices, strict=True))

    def _main(self, scores: Array, reference: Array) -> tuple[Array, Array]:
        return scores[..., self._slices[0]], self._reference(0, reference)

    def _with(self, tasks: Sequence[Task]) -> Self:
        return replace(self, tasks=tuple(tasks), threshold=tasks[0].threshold, target=tasks[0].target)

    def settings(self) -> OracleSettings:
        """Each output's are saved with that output."""
        return OracleSettings()

    def among(self, seeds: Sequence[str]) -> Self:
        return self._with([task.among(seeds) for task in self.tasks])

    @property
    def keeps_seeds(self) -> bool:
        return any(task.keeps_seeds for task in self.tasks)

    def calibrated(self, scores: Array, on_event: Listener) -> Self:
        return self._with([task.calibrated(own, on_event) for task, own in self._each(scores)])

    def calibrated_like(self, earlier: Task) -> Self:
        theirs = {part.choice.output: part for part in earlier.parts}
        return self._with([task.calibrated_like(theirs.get(task.choice.output, task)) for task in self.tasks])

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        if to_class is not None:
            raise ConfigError("--to-class needs one output.", "Name it with `output_name` in the config.")
        others = [task.aimed(target, None, None) for task in self.tasks[1:]]
        return self._with([self.main.aimed(target, from_class, None), *others])

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        return self.main.symptoms(scores[..., self._slices[0]], labels)

    def _verdicts(self, scores: Array, reference: Array | None) -> list[Verdicts]:
        return [
            task.judge(own, None if reference is None else self._reference(part, reference))
            for part, (task, own) in enumerate(self._each(scores))
        ]

    @staticmethod
    def _worst(verdicts: Sequence[Verdicts]) -> Array:
        """For each row, the first output that is not finite, else the first that disagrees."""
        return np.asarray(np.argmax([2 * each.non_finite + each.found for each in verdicts], axis=0))

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        each = self._verdicts(scores, reference)
        margin = np.stack([x.margin for x in each])[self._worst(each), np.arange(len(scores))]
        found = np.asarray(np.any([x.found for x in each], axis=0))
        return Verdicts(scores, margin, found, np.asarray(np.any([x.non_finite for x in each], axis=0)))

    def margin(self, scores: Array, reference: Array | None) -> Array:
        return self.judge(scores, reference).margin

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """A margin doesn't say whose it is, so it has to be thick for every output."""
        return np.asarray(np.any([task.thin(verdicts, jitter) for task in self.tasks], axis=0))

    def disagreeing_output(self, scores: Array, reference: Array | None) -> str:
        return self.tasks[int(self._worst(self._verdicts(scores, reference))[0])].choice.output

    def reference(self, scores: Array) -> Array:
        return np.hstack([task.reference(own).reshape(len(own), -1) for task, own in self._each(scores)], dtype=float)

    def followed(self, reference: Array, motions: Sequence[Array | None]) -> Array:
        each = (task.followed(self._reference(part, reference), motions) for part, task in enumerate(self.tasks))
        return np.hstack([own.reshape(len(own), -1) for own in each], dtype=reference.dtype)

    def searchable(self, scores: Array, reference: Array) -> Array:
        return self.main.searchable(*self._main(scores, reference))

    def predictions(self, scores: Array) -> list[Answer]:
        answers = {task.choice.output: task.predictions(own) for task, own in self._each(scores)}
        return [{name: own[model] for name, own in answers.items()} for model in range(len(scores))]

    def odd_one(self, scores: Array) -> int | None:
        odd = {task.odd_one(own) for task, own in self._each(scores) if task.judge(own[None]).found[0]}
        return odd.pop() if len(odd) == 1 else None

    def closeness(self, scores: Array, reference: Array) -> Array:
        parts = enumerate(self._each(scores))
        each = [task.closeness(own, self._reference(part, reference)) - task.threshold for part, (task, own) in parts]
        return np.asarray(np.max(each, axis=0))

    def gap(self, scores: Array, reference: Array) -> Array:
        return -self.closeness(scores, reference)

    def overshot(self, scores: Array, reference: Array) -> Array:
        return self.main.overshot(*self._main(scores, reference))

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        return self.main.past_disagreement(*self._main(scores, reference))

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        return self.main.rivals(*self._main(scores, reference))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        return self.main.crossing(scores[:, self._slices[0]], self._tensor_reference(0, reference), rival)

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        parts = enumerate(self.tasks)
        return [replace(each, part=part) for part, task in parts for each in task.directions(models, count)]

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        part = direction.part
        own = {model: each[:, self._slices[part]] for model, each in scores.items()}
        return self.tasks[part].push_apart(own, direction, self._tensor_reference(part, reference))

    def on_logits(self) -> Self:
        return replace(self, tasks=tuple(task.on_logits() for task in self.tasks))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        first, *others = (
            task.support(scores[:, self._slices[part]], self._tensor_reference(part, reference), signs)
            for part, task in enumerate(self.tasks)
        )
        return sum(others, first)

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        """Only the main output has rivals, so the others only lose support. Every step is judged."""
        main = self.main.departure(
            scores[:, self._slices[0]], model, self._tensor_reference(0, reference), rivals, signs
        )
        return ObjectiveValue(main.value - self.support(scores, reference, signs), main.gap.clamp(max=0))

    @property
    def class_count(self) -> int:
        return self.main.class_count

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.main.class_names

    def classify(self, scores: Tensor) -> Tensor:
        return self.main.classify(scores[:, self._slices[0]])

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        main, numbers = self.main.read_labels(labels, on_event)
        return self._with([main, *self.tasks[1:]]), numbers

    def label(self, value: float) -> Label:
        return self.main.label(value)

    def top_answers(self, scores: Array) -> Array:
        return self.main.top_answers(scores[:, self._slices[0]])

    def label_fit(self, answers: Array, labels: Array) -> float:
        return self.main.label_fit(answers, labels)

    def main_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        return [each.get(self.main.choice.output) if isinstance(each, dict) else None for each in answers]

    def score_labels(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        return self.main.score_labels(labels, [self.main_answers(own) for own in answers])

    def is_wrong(self, answer: Answer, label: Label | None) -> bool | None:
        return self.main.is_wrong(self.main_answers([answer])[0], label)

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        return self.main.vote(self.main_answers(answers))

    def show(self, answer: Answer) -> str:
        if not isinstance(answer, dict):
            return self.main.show(answer)
        shown = ((task, answer.get(task.choice.output)) for task in self.tasks)
        return "; ".join(f"{t.choice.output}: {'not finite' if own is None else t.show(own)}" for t, own in shown)

    def differ(self, first: Answer, second: Answer) -> bool:
        if not (isinstance(first, dict) and isinstance(second, dict)):
            return bool(first != second)
        return any(task.differ(first.get(task.choice.output), second.get(task.choice.output)) for task in self.tasks)

    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay | None:
        """Of the first output that has one."""
        each = (task.overlay([own[task.choice.output] for own in answers], model) for task in self.tasks)
        return next(filter(None, each), None)

    def overlays_of_change(self, before: Answer, after: Answer, moved: bool) -> list[Overlay | None]:
        each = (t.overlays_of_change(before[t.choice.output], after[t.choice.output], moved) for t in self.tasks)
        return next(filter(any, each), [None, None])

    def depths(self) -> list[float]:
        """The outputs' margins share no scale."""
        return []

    def loosen(self) -> str | None:
        return None

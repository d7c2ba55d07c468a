"""Several outputs at once, each under its own task. The models disagree when they do on any of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Fit, Task, Verdicts, Wording
from dxonnx.tasks.geometry import Geometry, Overlay
from dxonnx.tasks.head import Answer, OutputSample
from dxonnx.tasks.labels import LabelRules
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue, Rivals

if TYPE_CHECKING:
    from torch import Tensor


def combine(tasks: Sequence[Task], models: int) -> Task:
    """Makes one task of several outputs' tasks. The first is the main output's, which labels and classes are for."""
    if len(tasks) == 1:
        return tasks[0]
    width = sum(task.width for task in tasks)
    return Combined(
        threshold=tasks[0].threshold, width=width, target=tasks[0].target, tasks=tuple(tasks), models=models
    )


def output_columns(task: Task) -> list[slice]:
    """Gives the columns that each of the task's outputs has among the scores."""
    return _side_by_side([part.width for part in task.parts])


def _side_by_side(widths: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, itertools.accumulate(widths), strict=True)]


@dataclass(frozen=True, kw_only=True)
class Combined(Task):
    """The task of several outputs. Scores and references are theirs side by side, and an answer is a dict by output.

    A margin is that of the output which disagrees, in that output's own units.
    """

    name = "several"

    tasks: tuple[Task, ...]
    models: int

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        raise TypeError("`combine` makes it from fitted tasks")

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        raise TypeError("`combine` makes it from stored tasks")

    @property
    def parts(self) -> Sequence[Task]:
        return self.tasks

    @cached_property
    def columns(self) -> list[slice]:
        """Gives the columns that each output has among the scores."""
        return output_columns(self)

    @cached_property
    def reference_layout(self) -> list[tuple[slice, Array]]:
        """Gives the columns that each output has in a reference, and one row of its own shape and type."""
        rows = [task.reference(np.zeros((1, self.models, task.width))) for task in self.tasks]
        return list(zip(_side_by_side([row.size for row in rows]), rows, strict=True))

    def reference_of(self, part: int, reference: Array) -> Array:
        """Picks one output's reference from that of all."""
        columns, row = self.reference_layout[part]
        return reference[:, columns].reshape(len(reference), *row.shape[1:]).astype(row.dtype)

    def _by_output(self, scores: Array) -> Iterator[tuple[Task, Array]]:
        return ((task, scores[..., columns]) for task, columns in zip(self.tasks, self.columns, strict=True))

    def _with_tasks(self, main: Task, *others: Task) -> Self:
        return replace(self, tasks=(main, *others), threshold=main.threshold, target=main.target)

    def settings(self) -> OracleSettings:
        """Gives no section, since each output's is saved with that output."""
        return OracleSettings()

    @property
    def keeps_seeds(self) -> bool:
        return any(task.keeps_seeds for task in self.tasks)

    def calibrated(self, sample: Calibration) -> Self:
        earlier = {part.choice.output: part for part in sample.earlier.parts} if sample.earlier else {}
        tasks = (
            task.calibrated(replace(sample, scores=scores, earlier=earlier.get(task.choice.output)))
            for task, scores in self._by_output(sample.scores)
        )
        return self._with_tasks(*tasks)

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        main, numbers = self.tasks[0].read_labels(labels, on_event)
        return self._with_tasks(main, *self.tasks[1:]), numbers

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        if to_class is not None:
            raise ConfigError("--to-class needs one output.", "Name it with `output_name` in the config.")
        others = [task.aimed(target, None, None) for task in self.tasks[1:]]
        return self._with_tasks(self.tasks[0].aimed(target, from_class, None), *others)

    def reference(self, scores: Array) -> Array:
        references = [task.reference(own).reshape(len(own), -1) for task, own in self._by_output(scores)]
        return np.hstack(references, dtype=float)

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        """Gives each row the verdict of its first output that is not finite, or else of its first that disagrees."""
        verdicts = [
            task.judge(own, None if reference is None else self.reference_of(part, reference))
            for part, (task, own) in enumerate(self._by_output(scores))
        ]
        found = np.stack([output.found for output in verdicts])
        non_finite = np.stack([output.non_finite for output in verdicts])
        worst = np.argmax(2 * non_finite + found, axis=0)
        at = (worst, np.arange(len(scores)))
        return Verdicts(scores, np.stack([output.margin for output in verdicts])[at], found[at], non_finite[at], worst)

    def margin(self, scores: Array, reference: Array | None) -> Array:
        return self.judge(scores, reference).margin

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Calls a finding thin if any output's task would."""
        return np.asarray(np.any([task.thin(verdicts, jitter) for task in self.tasks], axis=0))

    def odd_one(self, scores: Array) -> int | None:
        odd = {task.odd_one(own) for task, own in self._by_output(scores) if task.judge(own[None]).found[0]}
        return odd.pop() if len(odd) == 1 else None

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        return self.tasks[0].symptoms(scores[..., self.columns[0]], labels)

    def predictions(self, scores: Array) -> list[Answer]:
        answers = {task.choice.output: task.predictions(own) for task, own in self._by_output(scores)}
        return [{name: own[model] for name, own in answers.items()} for model in range(len(scores))]

    def show(self, answer: Answer) -> str:
        if not isinstance(answer, dict):
            return self.tasks[0].show(answer)
        shown = ((task, answer.get(task.choice.output)) for task in self.tasks)
        return "; ".join(f"{t.choice.output}: {'not finite' if own is None else t.show(own)}" for t, own in shown)

    def differ(self, first: Answer, second: Answer) -> bool:
        if not (isinstance(first, dict) and isinstance(second, dict)):
            return bool(first != second)
        return any(task.differ(first.get(task.choice.output), second.get(task.choice.output)) for task in self.tasks)

    @property
    def class_count(self) -> int:
        return self.tasks[0].class_count

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.tasks[0].class_names

    @property
    def objective(self) -> Objective:
        return CombinedObjective(self, (task.objective for task in self.tasks))

    @property
    def labels(self) -> LabelRules:
        return replace(self.tasks[0].labels, output=self.tasks[0].choice.output)

    @property
    def geometry(self) -> Geometry | None:
        return CombinedGeometry(self) if any(task.geometry for task in self.tasks) else None

    @property
    def wording(self) -> Wording:
        """Gives no depths, since the outputs' margins share no scale."""
        return Wording("margin", depths=[], loosen=None)


class CombinedObjective(Objective):
    """Pushes the models apart on any output. Only the main output's boundaries are crossed."""

    task: Combined

    def __init__(self, task: Combined, parts: Iterable[Objective]) -> None:
        super().__init__(task)
        self._parts = list(parts)
        self.threshold = 0.0
        self.seeks_largest_gap = all(part.seeks_largest_gap for part in self._parts)
        self.levels_off = self._parts[0].levels_off

    def _arrays(self, part: int, scores: Array, reference: Array) -> tuple[Array, Array]:
        """Picks one output's scores and reference."""
        return scores[..., self.task.columns[part]], self.task.reference_of(part, reference)

    def _tensor_reference(self, part: int, reference: Tensor) -> Tensor:
        columns, row = self.task.reference_layout[part]
        own = reference[:, columns].reshape(len(reference), *row.shape[1:])
        return own if row.dtype.kind == "f" else own.long()

    def _tensors(self, part: int, scores: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Picks one output's scores and reference."""
        return scores[:, self.task.columns[part]], self._tensor_reference(part, reference)

    def searchable(self, scores: Array, reference: Array) -> Array:
        return self._parts[0].searchable(*self._arrays(0, scores, reference))

    def closeness(self, scores: Array, reference: Array) -> Array:
        parts = enumerate(self._parts)
        excesses = [part.closeness(*self._arrays(index, scores, reference)) - part.threshold for index, part in parts]
        return np.asarray(np.max(excesses, axis=0))

    def conditions(self, scores: Array, reference: Array) -> Array:
        """Aims at the main output's bands, if it has any, since `closeness` doesn't tell their two sides apart."""
        main = self._parts[0].conditions(*self._arrays(0, scores, reference))
        return main if main.shape[2] > 1 else super().conditions(scores, reference)

    def doubts(self, reference: Array, text: str) -> Array | None:
        parts = enumerate(self._parts)
        each = (part.doubts(self.task.reference_of(index, reference[None])[0], text) for index, part in parts)
        return next((own for own in each if own is not None), None)

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        parts = enumerate(self._parts)
        return [replace(way, part=index) for index, part in parts for way in part.directions(models, count)]

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        part = direction.part
        of_output = {model: own[:, self.task.columns[part]] for model, own in scores.items()}
        return self._parts[part].push_apart(of_output, direction, self._tensor_reference(part, reference))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        parts = enumerate(self._parts)
        first, *others = (part.support(*self._tensors(index, scores, reference), signs) for index, part in parts)
        return sum(others, first)

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        """Raises the main output's rivals, and lowers every output's support. Every step is a candidate."""
        main_scores, main_reference = self._tensors(0, scores, reference)
        main = self._parts[0].departure(main_scores, model, main_reference, rivals, signs)
        return ObjectiveValue(main.value - self.support(scores, reference, signs), main.gap.clamp(max=0))

    def on_logits(self) -> Objective:
        return CombinedObjective(self.task, (part.on_logits() for part in self._parts))

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        return self._parts[0].rivals(*self._arrays(0, scores, reference))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        return self._parts[0].crossing(*self._tensors(0, scores, reference), rival)

    def overshot(self, scores: Array, reference: Array) -> Array:
        return self._parts[0].overshot(*self._arrays(0, scores, reference))

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        return self._parts[0].past_disagreement(*self._arrays(0, scores, reference))


class CombinedGeometry(Geometry):
    """Moves the answers of every output that has positions, and draws those of the first."""

    def __init__(self, task: Combined) -> None:
        self._task = task
        self._output, self._first = next((part.choice.output, part.geometry) for part in task.parts if part.geometry)

    def move_one(self, reference: Array, motion: Array) -> Array:
        moved = reference.copy()
        for index, part in enumerate(self._task.parts):
            if part.geometry:
                columns, _ = self._task.reference_layout[index]
                own = self._task.reference_of(index, reference[None])
                moved[columns] = part.geometry.move(own, [motion]).ravel()
        return moved

    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay:
        return self._first.overlay([answer[self._output] for answer in answers], model)

    def overlays_of_change(self, before: Answer, after: Answer, moved: bool) -> list[Overlay]:
        return self._first.overlays_of_change(before[self._output], after[self._output], moved)

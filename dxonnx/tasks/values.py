"""Values: two outputs are not numerically close. It is the task of any output that isn't understood."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings, ValuesSettings
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Clue, Fit, Weight, Wording
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.head import Answer, OutputSample, PlainHead
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.outputs import common_width, per_column
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask

if TYPE_CHECKING:
    from torch import Tensor


_STATE = re.compile(r"state|hidden|cell|memory|cache|present|^[hc]_?(n|out|new|next|\d)", re.IGNORECASE)
_CLOSE = 1e-3
"""The default tolerance where the task is asked for. It is well above float32's rounding in a deep network."""
_ROUGHLY_EQUAL = 0.05
"""The default for an output that isn't understood, where a rounded weight should not count as a fault."""
_CLEAR = 0.5
_CLEAR_OF_NOISE = 10
"""A gap is no rounding where it is this many times the typical seed's, or half of the values' size."""
_MOST_COLUMNS = 64
"""Up to this many values may each be a quantity of its own. More are taken to be of one kind."""


@dataclass(frozen=True, kw_only=True)
class Values(PairwiseTask):
    """The task of an output that is compared number by number.

    The margin is the largest difference, as a share of `scale`. A threshold of 0 is not calibrated yet.
    """

    name = "values"
    scores_are = "values"

    scale: float | tuple[float, ...] | None
    channel_count: int = field(default=0, compare=False)
    """The size of the output's first axis."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        others = [math.prod(size or 1 for size in spec.shape or ()) for spec in sample.file.inputs]
        fed_back = len(others) > 1 and sample.raw.shape[1] in others
        if fed_back and len(sample.file.outputs) > 1 and _STATE.search(sample.name):
            return Clue(Weight.GRAPH, "it is a state", certain=True)
        if sample.file.description.boxes or (sample.frame and _looks_like_anchors(sample.shape)):
            return Clue(Weight.LAST_RESORT, "it has no layout of boxes that dxonnx knows")
        return Clue(Weight.LAST_RESORT, "nothing says what it means")

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        width = common_width(samples, [sample.raw.shape[1] for sample in samples], "values") or 0
        task = cls.stored(given, given.section(ValuesSettings).tolerance or 0.0, width, None)
        if not any(sample.floats for sample in samples):
            # Whole numbers and texts are equal or they aren't.
            task = replace(task, scale=task.scale or 1.0)
        shape = samples[0].shape
        return Fit(replace(task, channel_count=shape[0] if shape else 1), [PlainHead() for _ in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        scale = given.section(ValuesSettings).scale
        if isinstance(scale, tuple):
            per_column(scale, width, "oracle.values.scale")
        return cls(threshold=threshold, width=width, scale=scale)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(ValuesSettings(tolerance=self.threshold, scale=self.scale))

    def calibrated(self, sample: Calibration) -> Self:
        earlier = sample.earlier if isinstance(sample.earlier, Values) and sample.earlier.width == self.width else self
        threshold = self.threshold or earlier.threshold or (_CLOSE if self.choice.stated else _ROUGHLY_EQUAL)
        scale = self.scale or earlier.scale or _size_of(np.nan_to_num(sample.scores[:, 0]))
        return replace(self, threshold=threshold, scale=scale)

    def sizes(self) -> Array:
        """Gives what differences are divided by: one size for all the columns, or one for each."""
        return np.array(self.scale or 1.0)

    def distance(self, first: Array, second: Array) -> Array:
        return np.asarray((np.abs(first - second) / self.sizes()).max(axis=1))

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives the model's value at the index where the models differ most."""
        index = int((np.ptp(summaries, axis=0) / self.sizes()).argmax())
        return {"at": index, "value": float(summaries[model, index])}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        return f"{answer['value']:.6g} at {answer['at']}"

    @property
    def wording(self) -> Wording:
        return Wording("gap", [self.threshold * times for times in (1, 3, 10, 30, 100)])

    @property
    def objective(self) -> Objective:
        return ValuesObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return ValuesFidelity(self)


def _looks_like_anchors(shape: tuple[int, ...] | None) -> bool:
    """Tells whether an image model's output is a table with room for a box and a score in each row."""
    return shape is not None and len(shape) == 2 and min(shape) > 4


def _size_of(values: Array) -> float | tuple[float, ...]:
    """Gives the root mean square of `(seeds, width)`, to two digits: by column, where those may be unlike amounts."""
    overall = float(np.sqrt(np.square(values).mean())) or 1.0
    if values.shape[1] > _MOST_COLUMNS or np.abs(values).max() <= 1:
        return float(f"{overall:.2g}")
    return tuple(float(f"{size or overall:.2g}") for size in np.sqrt(np.square(values).mean(axis=0)))


class ValuesObjective(PairwiseObjective):
    """Widens the largest difference between two models' values, for as long as the search goes on."""

    task: Values
    seeks_largest_gap = True

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        return ((mover - other) / mover.new_tensor(self.task.sizes())).amax(dim=1)

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """Supports the value that is largest on the seed."""
        sizes = scores.new_tensor(self.task.sizes())
        largest = (reference[:, 0].abs() / sizes).argmax(dim=1, keepdim=True)
        return (scores / sizes).gather(1, largest)[:, 0] * signs


@dataclass(frozen=True)
class ValuesFidelity(Fidelity):
    """Takes the output's first axis for its channels."""

    task: Values

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) * (self.task.channel_count or count) // count)

    def noise(self, scores: Array) -> Array:
        return self.task.distance(scores[:, 0], scores[:, 1])

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        return margin > max(_ROUGHLY_EQUAL, min(_CLEAR_OF_NOISE * noise, _CLEAR))

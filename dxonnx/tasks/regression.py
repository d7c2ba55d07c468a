"""Regression: two models disagree when a value differs by more than the tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings, RegressionSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Clue, Fit, Task, Weight, Wording
from dxonnx.tasks.head import Answer, OutputSample, PlainHead
from dxonnx.tasks.labels import AmountLabelRules, LabelRules
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue
from dxonnx.tasks.outputs import are_amounts, as_number, common_width, per_column
from dxonnx.text import amount, some

if TYPE_CHECKING:
    from torch import Tensor

_SPREAD_TOLERATED = 0.1
_FAR_FROM_ZERO = 2
"""In standard deviations. A row of logits lies around zero."""
_SIGNLESS = 1e-4
"""As a share of the tolerance: an output this near to zero has no sign that another machine would be sure to see."""
_SIGN_WEIGHT = 2
"""Under `opposite_signs`, getting the two outputs to either side of zero weighs more than their distance."""
_SIGN_CLEARANCE = 0.02
"""As a share of the tolerance: how far past zero an output is pushed."""
_HOLD_WEIGHT = 0.5
"""How firmly the model that is not the target is held where it was."""


@dataclass(frozen=True, kw_only=True)
class Regression(Task):
    """The task of a regressor. With `opposite_signs`, the models also may not all be of one sign.

    A threshold of 0 is not calibrated yet.
    """

    name = "regression"
    scores_are = "values"

    opposite_signs: bool = False
    tolerances: tuple[float, ...] | None = None
    """One for each column, where they differ. Margins are then in tolerances, and the threshold is 1."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if not (sample.flat and sample.floats):
            return None
        if "Regressor" in sample.ending:
            return Clue(Weight.GRAPH, "it is a regressor's value", certain=True)
        if are_amounts(sample.labels):
            return Clue(Weight.LABELS, "the seeds' labels are amounts", certain=True)
        if sample.raw.shape[1] == 1:
            return Clue(Weight.SHAPE, "it is one value")
        if sample.is_named("forecast", "regress", "price", "amount", "value", "variable", "quantile", "angle"):
            return Clue(Weight.NAME, "of its name")
        values = sample.finite
        # An image classifier that was trained with a sigmoid for each class has its logits far below zero.
        if not values.size or (sample.image_size and values.mean() < 0):
            return None
        if abs(values.mean()) > _FAR_FROM_ZERO * values.std() and np.abs(values).max() > 1:
            return Clue(Weight.VALUES, "its values lie far from zero, unlike scores")
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        width = common_width(samples, [sample.raw.shape[1] for sample in samples], "outputs") or 0
        for sample in samples:
            if sample.settings.cutoff:
                problem = f"{sample.file.name} has a `cutoff`, but no scores for exactly two classes."
                raise ConfigError(problem, "Remove the cutoff.")
        tolerance = given.section(RegressionSettings).tolerance or 0.0
        threshold = 1.0 if isinstance(tolerance, tuple) else tolerance
        return Fit(cls.stored(given, threshold, width, None), [PlainHead() for _ in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(RegressionSettings)
        tolerances = None
        if isinstance(section.tolerance, tuple):
            tolerances = tuple(per_column(section.tolerance, width, "oracle.regression.tolerance").tolist())
        return cls(threshold=threshold, width=width, opposite_signs=section.opposite_signs, tolerances=tolerances)

    def settings(self) -> OracleSettings:
        section = RegressionSettings(tolerance=self.tolerances or self.threshold, opposite_signs=self.opposite_signs)
        return OracleSettings.of(section)

    def calibrated(self, sample: Calibration) -> Self:
        if self.threshold:
            return self
        if isinstance(earlier := sample.earlier, Regression) and earlier.width == self.width and earlier.threshold:
            return replace(self, threshold=earlier.threshold, tolerances=earlier.tolerances)
        tolerances = _default_tolerances(sample.scores)
        listed = some([f"{tolerance:g}" for tolerance in tolerances])
        assumed = f"Outputs disagree past a tolerance of {listed}, a tenth of their spread on the seeds."
        sample.on_event(Note(f"{assumed} Set `oracle.regression.tolerance`."))
        if len(set(tolerances)) == 1:
            return replace(self, threshold=tolerances[0])
        return replace(self, threshold=1.0, tolerances=tolerances)

    def _scaled(self, values: Array) -> Array:
        """Puts values in the units of the margin."""
        return values if self.tolerances is None else np.asarray(values / np.array(self.tolerances))

    def reference(self, scores: Array) -> Array:
        return self._scaled(scores)

    def gaps(self, scores: Array, reference: Array | None) -> tuple[Array, Array]:
        """Gives the widest gap that counts for each row and column, and how far the values straddle zero."""
        scores = self._scaled(scores)
        if scores.shape[1] == 1 and reference is not None:
            scores = np.concatenate([scores, reference], axis=1)
        low = scores.min(axis=1)
        high = scores.max(axis=1)
        straddle = np.minimum(high, -low)
        if self.target is None or reference is None:
            return high - low, straddle
        moved = np.abs(scores[:, : reference.shape[1]] - reference)
        own = scores[:, self.target]
        return np.maximum(high - own, own - low) * (moved[:, self.target] >= moved.max(axis=1)), straddle

    def margin(self, scores: Array, reference: Array | None) -> Array:
        gaps, straddle = self.gaps(scores, reference)
        if self.opposite_signs:
            gaps = gaps * (straddle > _SIGNLESS * self.threshold)
        return np.asarray(gaps.max(axis=1))

    def predictions(self, scores: Array) -> list[Answer]:
        def answer(values: Array) -> Answer:
            if np.isnan(values[0]):
                return None
            return values.tolist() if len(values) > 1 else float(values[0])

        return [answer(values) for values in scores]

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        distinct = sorted(set(labels or ()) - {""})
        if labels is None or not distinct:
            return self, None
        if not all(math.isfinite(as_number(label)) for label in distinct):
            on_event(Caution(f"The labels ({some(distinct)}) don't fit the models, and are left unused."))
            return self, None
        return self, np.array([as_number(label) for label in labels], np.float64)

    def show(self, answer: Answer) -> str:
        return some([amount(value) for value in answer], 4) if isinstance(answer, list) else amount(answer)

    def differ(self, first: Answer, second: Answer) -> bool:
        shapes = {np.shape(first), np.shape(second), *([(self.width,)] if self.tolerances else [])}
        if len(shapes) > 1 or not all(isinstance(each, int | float | list) for each in (first, second)):
            return bool(first != second)
        return bool(self._scaled(np.abs(np.subtract(first, second))).max(initial=0) > self.threshold)

    @property
    def wording(self) -> Wording:
        usual = super().wording
        return replace(usual, hint="If it is a logit, set `output: logit`.") if self.width == 1 else usual

    @property
    def objective(self) -> Objective:
        return RegressionObjective(self)

    @property
    def labels(self) -> LabelRules:
        return AmountLabelRules(self.width)


def _default_tolerances(scores: Array) -> tuple[float, ...]:
    """Gives each column a tenth of its spread on the seeds, to two digits. One that doesn't vary goes by its size."""
    finite = scores[~np.isnan(scores).any(axis=(1, 2))]
    if not len(finite):
        return (_SPREAD_TOLERATED,) * int(scores.shape[2])

    def spread(values: Array) -> Array:
        return np.asarray(np.ptp(np.percentile(values, [2.5, 97.5], axis=0), axis=0))

    # Models that are far apart may cancel each other in their mean.
    spreads = np.maximum(spread(finite.mean(axis=1)), spread(finite).min(axis=0) / 2)
    sizes = np.abs(finite).max(axis=(0, 1))
    spreads = np.where(spreads > _SIGNLESS * sizes, spreads, sizes)
    tolerances = [float(f"{_SPREAD_TOLERATED * (each or spreads.max() or 1):.2g}") for each in spreads]
    return tuple(tolerances)


class RegressionObjective(Objective):
    """Raises one model's value and lowers another's."""

    task: Regression

    def _scaled_tensor(self, values: Tensor) -> Tensor:
        """Puts values in the units of the margin."""
        return values if self.task.tolerances is None else values / values.new_tensor(self.task.tolerances)

    def closeness(self, scores: Array, reference: Array) -> Array:
        gaps, straddle = self.task.gaps(np.nan_to_num(scores), reference)
        return np.asarray((gaps + np.minimum(straddle, 0) * _SIGN_WEIGHT * self.task.opposite_signs).max(axis=1))

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        count = reference.shape[1]
        values = {model: self._scaled_tensor(own) for model, own in scores.items()}
        if count == 1:
            values[1] = reference[:, 0].float()
        high = values[direction.mover]
        low = values[direction.other]
        gaps = objectives = high - low
        if self.task.target is not None and len(scores) == count > 1:
            rises = direction.mover == self.task.target
            held = direction.other if rises else direction.mover
            seed = reference[:, held].float()
            objectives = (high - seed if rises else seed - low) - _HOLD_WEIGHT * (values[held] - seed).abs()
        if self.task.opposite_signs:
            one_sided = high.minimum(-low).clamp(max=_SIGN_CLEARANCE * self.threshold)
            objectives = objectives + _SIGN_WEIGHT * one_sided
            gaps = gaps.where(one_sided > 0, gaps.clamp(max=self.threshold) + one_sided)
        return ObjectiveValue(objectives.amax(dim=1), self.threshold - gaps.amax(dim=1))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return self._scaled_tensor(scores).mean(dim=1) * signs

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        moved = self._scaled_tensor(scores) - reference[:, model].float()
        # Among several models, any move may be a finding, since the others move too.
        reach = self.threshold if reference.shape[1] == 1 else 0.0
        return ObjectiveValue(moved.mean(dim=1) * signs, reach - moved.abs().amax(dim=1))

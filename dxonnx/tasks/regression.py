"""Regression: two models disagree when a value differs by more than the tolerance."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OracleSettings, RegressionSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Answer, Direction, Fit, Label, LabelScores, ObjectiveValue, Task
from dxonnx.tasks.head import OutputSample, PlainHead
from dxonnx.tasks.outputs import as_number, common_width
from dxonnx.text import amount, some

if TYPE_CHECKING:
    from torch import Tensor

_SPREAD_TOLERATED = 0.1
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
    """With `opposite_signs`, the models also may not all be of one sign. A threshold of 0 is not calibrated yet."""

    name = "regression"
    opposite_signs: bool = False

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], kinds: Sequence[str], given: OracleSettings) -> Fit:
        width = common_width(samples, [sample.raw.shape[1] for sample in samples], "outputs") or 0
        for sample in samples:
            if sample.settings.cutoff:
                problem = f"{sample.file.name} has a `cutoff`, but no scores for exactly two classes."
                raise ConfigError(problem, "Remove the cutoff.")
        task = cls.stored(given, (given.regression or RegressionSettings()).tolerance or 0, width, None)
        return Fit(task, [PlainHead() for _ in samples], [sample.settings for sample in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        signs = (given.regression or RegressionSettings()).opposite_signs
        return cls(threshold=threshold, width=width, opposite_signs=signs)

    def settings(self) -> OracleSettings:
        own = RegressionSettings(tolerance=self.threshold, opposite_signs=self.opposite_signs)
        return OracleSettings(regression=own)

    def calibrated(self, scores: Array, on_event: Listener) -> Self:
        if self.threshold:
            return self
        tolerance = _default_tolerance(scores)
        assumed = f"Outputs disagree past a tolerance of {tolerance:g}, a tenth of their spread on the seeds."
        on_event(Note(f"{assumed} Set `oracle.regression.tolerance`."))
        return replace(self, threshold=tolerance)

    def _gaps(self, scores: Array, reference: Array | None) -> tuple[Array, Array]:
        """For each row and output, the widest gap that counts, and how far the outputs straddle zero."""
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
        gaps, straddle = self._gaps(scores, reference)
        if self.opposite_signs:
            gaps = gaps * (straddle > _SIGNLESS * self.threshold)
        return np.asarray(gaps.max(axis=1))

    def predictions(self, scores: Array) -> list[Answer]:
        def answer(values: Array) -> Answer:
            if np.isnan(values[0]):
                return None
            return values.tolist() if len(values) > 1 else float(values[0])

        return [answer(values) for values in scores]

    def closeness(self, scores: Array, reference: Array) -> Array:
        gaps, straddle = self._gaps(np.nan_to_num(scores), reference)
        return np.asarray((gaps + np.minimum(straddle, 0) * _SIGN_WEIGHT * self.opposite_signs).max(axis=1))

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        count = reference.shape[1]
        values = {**scores, 1: reference[:, 0].float()} if count == 1 else scores
        high = values[direction.mover]
        low = values[direction.other]
        gaps = objectives = high - low
        if self.target is not None and len(scores) == count > 1:
            rises = direction.mover == self.target
            held = direction.other if rises else direction.mover
            seed = reference[:, held].float()
            objectives = (high - seed if rises else seed - low) - _HOLD_WEIGHT * (values[held] - seed).abs()
        if self.opposite_signs:
            one_sided = high.minimum(-low).clamp(max=_SIGN_CLEARANCE * self.threshold)
            objectives = objectives + _SIGN_WEIGHT * one_sided
            gaps = gaps.where(one_sided > 0, gaps.clamp(max=self.threshold) + one_sided)
        return ObjectiveValue(objectives.amax(dim=1), self.threshold - gaps.amax(dim=1))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return scores.mean(dim=1) * signs

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        moved = scores - reference[:, model].float()
        # Among several models, any move may be a finding, since the others move too.
        reach = self.threshold if reference.shape[1] == 1 else 0.0
        return ObjectiveValue(moved.mean(dim=1) * signs, reach - moved.abs().amax(dim=1))

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        distinct = sorted(set(labels or ()) - {""})
        if labels is None or not distinct:
            return self, None
        if not all(math.isfinite(as_number(label)) for label in distinct):
            on_event(Caution(f"The labels ({some(distinct)}) don't fit the models, and are left unused."))
            return self, None
        return self, np.array([as_number(label) for label in labels], np.float64)

    def check_trainable(self, model: str) -> None:
        if self.width > 1:
            super().check_trainable(model)

    def score_labels(self, labels: Sequence[Label], answers: Sequence[Sequence[Answer]]) -> LabelScores:
        if not all(isinstance(said, int | float) for own in answers for said in own):
            return LabelScores()
        errors = [[float(label) - said for label, said in zip(labels, own, strict=True)] for own in answers]
        return LabelScores(mean_squared_error=[sum(error * error for error in own) / len(own) for own in errors])

    def vote(self, answers: Sequence[Answer]) -> Label | None:
        """The median. Of two models, neither outvotes the other."""
        votes = [each for each in answers if isinstance(each, int | float)]
        return statistics.median(votes) if len(votes) not in (0, 2) else None

    def show(self, answer: Answer) -> str:
        return some([amount(value) for value in answer], 4) if isinstance(answer, list) else amount(answer)

    def differ(self, first: Answer, second: Answer) -> bool:
        if None in (first, second) or np.shape(first) != np.shape(second):
            return bool(first != second)
        return bool(np.abs(np.subtract(first, second)).max(initial=0) > self.threshold)


def _default_tolerance(scores: Array) -> float:
    """A tenth of the spread of the seeds' outputs, to two digits."""
    values = scores[~np.isnan(scores).any(axis=(1, 2))].mean(axis=1)
    if not len(values):
        return _SPREAD_TOLERATED
    low, high = np.percentile(values, [2.5, 97.5], axis=0)
    return float(f"{_SPREAD_TOLERATED * ((high - low).max() or np.abs(values).max() or 1):.2g}")

"""`invariant`: the answer doesn't depend on some columns."""

from collections.abc import Sequence

import numpy as np

from dxonnx.config.property_specs import PropertySettings
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.oracles.properties.base import Property
from dxonnx.tasks.classification import Classification
from dxonnx.text import some


class Invariant(Property):
    """Holds the answer to that on the seed while some columns change."""

    kind = "invariant"

    @classmethod
    def split(cls, settings: PropertySettings, outputs: Sequence[str]) -> list[PropertySettings]:
        if settings.output or len(outputs) == 1:
            return [settings]
        return [settings.model_copy(update={"output": output}) for output in outputs]

    @property
    def is_of_scores(self) -> bool:
        """Tells whether the scores may not move: a tolerance or a class is named, or the answer is an amount."""
        return (self.settings.tolerance, self.settings.of) != (None, None) or self.task.scores_are == "values"

    def _columns(self, form: InputSpec) -> Array:
        if self.is_of_scores:
            self.require_amounts()
        return self.columns_matching(self.settings.invariant or (), form)

    def _subject(self) -> str:
        return some(self.settings.invariant or ())

    def excesses(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        before = self.amounts(seed_scores)
        return np.asarray(np.abs(self.amounts(scores) - before) - self.allowance(before))

    def excess(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        if self.is_of_scores:
            return super().excess(scores, seed_scores, trend)
        after = scores[:, self.output_columns]
        before = seed_scores[:, self.output_columns]
        if isinstance(self.task, Classification):
            return self.task.class_change(after, before)
        return self.task.margin(after[:, None], self.task.reference(before[:, None])) - self.task.threshold

    def evidence(self, scores: Array, seed_scores: Array, trend: Array) -> tuple[float, float] | None:
        return super().evidence(scores, seed_scores, trend) if self.task.scores_are else None

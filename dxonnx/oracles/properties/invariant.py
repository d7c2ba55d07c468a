"""`invariant`: the answer doesn't depend on some columns."""

from collections.abc import Sequence

import numpy as np

from dxonnx.config.property_specs import PropertySettings
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.oracles.properties.columns import ColumnProperty
from dxonnx.text import some


class Invariant(ColumnProperty):
    """Where a tolerance or a class is named, and where the answer is an amount, the scores may not move."""

    kind = "invariant"

    @classmethod
    def split(cls, settings: PropertySettings, outputs: Sequence[str]) -> list[PropertySettings]:
        if settings.output or len(outputs) == 1:
            return [settings]
        return [settings.model_copy(update={"output": output}) for output in outputs]

    @property
    def _of_scores(self) -> bool:
        return (self.settings.tolerance, self.settings.of) != (None, None) or self.task.answers_are_amounts

    def _columns(self, form: InputSpec) -> Array:
        if self._of_scores:
            self.require_amounts()
        return self.matching(self.settings.invariant or (), form)

    def _subject(self) -> str:
        return some(self.settings.invariant or ())

    def excesses(self, scores: Array, of_seeds: Array, ways: Array) -> Array:
        before = self.amounts(of_seeds)
        return np.asarray(np.abs(self.amounts(scores) - before) - self.allowance(before))

    def excess(self, scores: Array, of_seeds: Array, ways: Array) -> Array:
        if self._of_scores:
            return super().excess(scores, of_seeds, ways)
        return self.task.answer_change(scores[:, self.own], of_seeds[:, self.own])

    def evidence(self, scores: Array, of_seeds: Array, ways: Array) -> tuple[float, float] | None:
        return super().evidence(scores, of_seeds, ways) if self.task.has_scores else None

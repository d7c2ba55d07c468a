"""`monotonic`: as one column rises, a score goes only one way."""

from collections.abc import Sequence

import numpy as np

from dxonnx.config.property_specs import PropertySettings
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.oracles.properties.base import Property
from dxonnx.text import some


class Monotonic(Property):
    """Holds a score to one direction as a column changes. A higher value can break it, and so can a lower one."""

    kind = "monotonic"

    @classmethod
    def split(cls, settings: PropertySettings, outputs: Sequence[str]) -> list[PropertySettings]:
        return [settings.model_copy(update={"monotonic": dict([each])}) for each in (settings.monotonic or {}).items()]

    @property
    def _rule(self) -> tuple[str, str]:
        """Gives the column, and the way that the score may go."""
        (rule,) = (self.settings.monotonic or {}).items()
        return rule

    def _columns(self, form: InputSpec) -> Array:
        self.require_amounts()
        if len(self.counted) > 1:
            known = some(self.task.class_names or range(self.task.width))
            raise self.error(f"{self.model_name} gives {self.task.width} scores.", f"Name one as `of`: {known}.")
        name = self._rule[0]
        columns = self.columns_matching([name], form)
        if len(columns) > 1:
            raise self.error(f"{name!r} matches {len(columns):,} columns.", "Name each one.")
        if form.features and columns[0] in form.features.categories:
            raise self.error(f"{name!r} holds texts, which have no order.", "Name a column of numbers.")
        return columns

    def _subject(self) -> str:
        return " ".join(self._rule)

    def trend(self, seeds: Array, inputs: Array) -> Array:
        """Gives 1 where the score may not fall, and -1 where it may not rise."""
        moved = np.sign(np.nan_to_num(inputs[:, self.columns[0]] - seeds[:, self.columns[0]]))
        return np.asarray(moved if self._rule[1] == "increasing" else -moved)

    def excesses(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        before = self.amounts(seed_scores)
        return np.asarray((before - self.amounts(scores)) * trend[:, None] - self.allowance(before))

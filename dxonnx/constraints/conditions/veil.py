"""Conditions that lie in front of the scene, whatever it shows."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from dxonnx.config.condition_specs import ConditionSpec
from dxonnx.constraints.conditions.base import Condition
from dxonnx.inputs.form import Array, InputSpec

_VALUES_KEPT = 2**21
"""Seeds in a batch share their veils, so the latest are kept, up to about this many values or 32 MB."""


class Veil(Condition):
    """A condition that lets a share of the scene's light through, and adds light of its own."""

    def __init__(self, form: InputSpec, settings: ConditionSpec) -> None:
        super().__init__(form, settings)
        self._kept: dict[tuple[Any, ...], tuple[Array, Array]] = {}

    @abstractmethod
    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        """Gives the share that comes through, and the light that is added. Both broadcast against an image."""

    def tint(self, colour: tuple[float, float, float]) -> Array:
        """Gives the colour for RGB seeds, and its grey for any others."""
        return np.array(colour) if self.form.shape[2] == len(colour) else np.full(1, np.mean(colour))

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        key = (amount, *variant.values())
        if key not in self._kept:
            if len(self._kept) * math.prod(self.form.shape) > _VALUES_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = self.layers(amount, **variant)
        through, added = self._kept[key]
        return np.asarray(image * through + added)

"""The default margin of a task whose answers are choices, scaled to the models' outputs."""

import math
from dataclasses import dataclass

import numpy as np

from dxonnx.events import Note
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration

_ROUNDING = 1e-6
"""As a share of a score: about eight float32 roundings."""
_LENT_UP_TO = 30
"""A margin of this many times the models' own would hide disagreements that their own shows."""


@dataclass(frozen=True)
class DefaultMargin:
    """A margin that the config leaves open, until the seeds' scores settle it."""

    usual: float
    """For models that lead by a logit or more."""

    def scaled(self, leads: Array, sizes: Array, task: str, sample: Calibration) -> float:
        """Gives a power of ten that is small beside every model's typical lead, and clear of its rounding.

        Both arrays are `(seeds, models)`: how far each answer is from changing, and the score that gives it.
        An earlier run of the same `task` lends its margin, unless that would hide disagreements.
        """
        own = min(map(self._of_one_model, leads.T, sizes.T))
        earlier = sample.earlier
        if earlier and earlier.name == task and 0 < earlier.threshold < _LENT_UP_TO * own:
            return earlier.threshold
        if own != self.usual:
            sample.on_event(Note(f"The margin is {own:g}, to suit the size of the models' scores on the seeds."))
        return own

    def _of_one_model(self, leads: Array, sizes: Array) -> float:
        """Gives the margin that suits one model, from its `(seeds,)` leads and scores."""
        decided = leads > 0
        if not decided.any():
            return self.usual
        typical_lead = min(float(np.median(leads[decided])), 1.0)
        rounding = _ROUNDING * float(np.median(np.abs(sizes[decided])))
        return float(f"1e{round(math.log10(max(self.usual * typical_lead, rounding)))}")

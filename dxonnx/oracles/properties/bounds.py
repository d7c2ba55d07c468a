"""`bounds`: the scores stay within a range, on the seeds and under the run's constraints."""

import numpy as np

from dxonnx.config.property_specs import BoundsSettings, PropertySettings
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.models.model_set import ModelSet
from dxonnx.oracles.properties.base import Property


class Bounds(Property):
    """Holds probabilities or values to a `min`, a `max` or both."""

    kind = "bounds"

    def __init__(self, settings: PropertySettings, model_set: ModelSet, form: InputSpec) -> None:
        super().__init__(settings, model_set, form)
        self.require_amounts()
        given: BoundsSettings | None = settings.bounds
        assert given is not None
        self.limits = {side: limit for side, limit in ((-1, given.min), (1, given.max)) if limit is not None}
        """By the way in which a score passes it."""

    def _subject(self) -> str:
        return " and ".join(f"at {'most' if side > 0 else 'least'} {limit:g}" for side, limit in self.limits.items())

    def past(self, scores: Array, side: int) -> Array:
        """Gives the `(batch, counted)` excess over one of `limits`."""
        limit = np.array(self.limits[side])
        return np.asarray(side * (self.amounts(scores) - limit) - self.allowance(limit))

    def excesses(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        return np.asarray(np.max([self.past(scores, side) for side in self.limits], axis=0))

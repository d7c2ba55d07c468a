"""The region that a constraint allows round a seed, in stored units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.constraints.features.relations import Relation
from dxonnx.constraints.noise import Noise
from dxonnx.constraints.occlusion import Occlusion
from dxonnx.constraints.photometric import Lighting
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.proofs.errors import NotCovered

_ON_A_STEP = 1e-3
"""In steps: how far a bound that lies on one may seem to be off it, once it is in float32."""


@dataclass(frozen=True, eq=False)
class SeedRegion:
    """Holds every input that a constraint allows. Arrays are flat float64, with one entry a stored value.

    The box from `low` to `high` always holds all of it, and the seed. Each further field only takes inputs away.
    A missing value stays missing, and is NaN in `seed`, `low` and `high`.
    """

    seed: Array
    low: Array
    high: Array
    step: Array
    """A value that changes is a multiple of this: 1 for a whole number, and 0 for any number."""
    choices: Mapping[int, Array] = field(default_factory=dict)
    """For each category that may change: all its values, sorted, with the seed's."""
    groups: Sequence[Array] = ()
    """Each holds the indexes of flags of which exactly one is set."""
    relations: Sequence[Relation] = ()
    max_changed: int | None = None
    """The most values that may differ from the seed's."""
    l2: float | None = None
    shift: float | None = None
    """Under lighting, an input is `(seed + amount).clip(low, high)`, for one amount from `-shift` to `shift`."""

    @property
    def free(self) -> Array:
        """Gives the indexes of the values that may change."""
        return np.flatnonzero(self.low < self.high)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """Gives the first and the last multiple of its step that each value may change to."""
        size = np.where(self.step > 0, self.step, 1)
        return np.ceil(self.low / size - _ON_A_STEP), np.floor(self.high / size + _ON_A_STEP)

    @cached_property
    def counts(self) -> Array:
        """Counts what each value can be, to within one. It is infinite for a real number that may change."""
        first, last = self._steps
        counts = np.where(self.low < self.high, np.where(self.step > 0, last - first + 1, np.inf), 1)
        counts[list(self.choices)] = [len(values) for values in self.choices.values()]
        return counts

    def values(self, index: int) -> Array:
        """Lists all that one value can be, in rising order, if its count is finite."""
        if index in self.choices:
            return self.choices[index]
        first, last = self._steps
        multiples = np.arange(first[index], last[index] + 1) * self.step[index]
        others = multiples[np.abs(multiples - self.seed[index]) > _ON_A_STEP * self.step[index]]
        return np.sort(np.append(others, self.seed[index]))

    def nearest(self, inputs: Array) -> Array:
        """Rounds `(batch, values)` to the box, the steps and the categories. The other rules are left to the check."""
        steps = np.where(self.step > 0, self.step, 1)
        stepped = np.rint(inputs / steps).clip(*self._steps) * steps
        rounded = np.where(self.step > 0, stepped, inputs.clip(self.low, self.high))
        for index, values in self.choices.items():
            rounded[:, index] = values[np.abs(inputs[:, index, None] - values).argmin(axis=1)]
        return np.where((inputs == self.seed) | ~(self.low < self.high), self.seed, rounded)

    def within(self, low: Array, high: Array) -> "SeedRegion":
        """Gives the part of it that lies in another box, which holds the seed too."""
        low = np.maximum(self.low, low)
        high = np.minimum(self.high, high)
        choices = {index: each[(low[index] <= each) & (each <= high[index])] for index, each in self.choices.items()}
        return replace(self, low=low, high=high, choices=choices)


def region_of(constraint: Constraint, seed: Array) -> SeedRegion:
    """Gives what the constraint's `check` accepts round one seed. Raises `NotCovered` where that is no such region."""
    flat = seed.astype(np.float64).reshape(-1)
    if isinstance(constraint, FeaturesConstraint):
        return _of_features(constraint, flat)
    # By the exact type, since a user's subclass may allow more.
    if type(constraint) is Noise:
        return _of_noise(constraint, flat)
    if type(constraint) is Lighting:
        area = True if constraint.area is None else np.broadcast_to(constraint.area, seed.shape).reshape(-1)
        form = constraint.form
        box = _box(flat, np.where(area, constraint.bound, 0), form.low, form.high, np.full(len(flat), form.quantum))
        return replace(box, shift=constraint.bound)
    if type(constraint) is Occlusion and constraint.settings.at is not None:
        (top, left), (height, width), form = constraint.settings.at, constraint.settings.size, constraint.form
        reach = np.zeros(seed.shape)
        reach[top : top + height, left : left + width] = np.inf
        return _box(flat, reach.reshape(-1), form.low, form.high, np.full(len(flat), form.quantum))
    raise NotCovered(f"no solver covers the constraint {constraint.kind}")


def _box(seed: Array, reach: Array, lowest: Array | float, highest: Array | float, step: Array) -> SeedRegion:
    """Gives the values within `reach` of the seed that are valid, or no further from that than the seed is."""
    low = np.maximum(seed - reach, np.fmin(lowest, seed))
    high = np.minimum(seed + reach, np.fmax(highest, seed))
    return SeedRegion(seed, low, high, step)


def _of_noise(noise: Noise, seed: Array) -> SeedRegion:
    form = noise.form
    radius = min(noise.settings.linf or np.inf, noise.settings.l2 or np.inf)
    step = np.full(len(seed), float(form.quantum))
    if noise.whole is not None:
        step = noise.whole.astype(np.float64)
    # A value moves by whole steps.
    steps = np.where(step > 0, step, 1)
    reach = np.where(step > 0, np.floor(radius / steps + _ON_A_STEP) * steps, radius)
    reach = reach if noise.free is None else np.where(noise.free, reach, 0)
    return replace(_box(seed, reach, noise.low, noise.high, step), l2=noise.settings.l2)


def _of_features(constraint: FeaturesConstraint, seed: Array) -> SeedRegion:
    rules = constraint.rules
    low, high = (side[0].numpy() for side in constraint.bounds(torch.from_numpy(seed)[None]))
    moves = rules.movable & (low <= high) & np.isfinite(seed) & (rules.types != FeatureType.CATEGORICAL)
    low = np.where(moves, np.minimum(low, seed), seed)
    high = np.where(moves, np.maximum(high, seed), seed)
    choices = {}
    for index, values in rules.choices.items():
        allowed = ((values > seed[index]) & rules.up[index]) | ((values < seed[index]) & rules.down[index])
        if allowed.any() and rules.types[index] == FeatureType.CATEGORICAL:
            choices[index] = np.union1d(values[allowed], seed[index])
            low[index], high[index] = choices[index][[0, -1]]
    step = constraint.whole.astype(np.float64)
    return SeedRegion(seed, low, high, step, choices, rules.groups, rules.relations, rules.max_changed)

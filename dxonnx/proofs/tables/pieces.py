"""Cuts each feature's range round a seed into *pieces*, on each of which every tree's test has one outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.regions import SeedRegion
from dxonnx.proofs.tables.reading import TableModel
from dxonnx.proofs.tables.tensors import FIXED, Dependence

_FEW_VALUES = 32
"""Up to this many, each value of a feature is a piece, which is quicker than finding where the trees cut it."""
_MOST_ENCODED_VALUES = 2048
"""A feature that goes through an encoder has to be listed value by value."""
_MOST_CELLS = 2**24
"""Of pieces times features or tests, which are held in full."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """The pieces of the features that matter, which have a *slot* each. The seed's own value is always a piece.

    `low` and `high` are `(slots, pieces)`, in rising order. A feature with fewer pieces repeats its last.
    """

    region: SeedRegion
    features: Array
    low: Array
    high: Array
    at_seed: Array
    """For each slot, the seed's piece."""

    def slots_of(self, features: Array) -> Array:
        """Gives the features' slots, or -1 for those that have none."""
        slots = np.full(len(self.region.seed) + 1, -1)
        slots[self.features] = np.arange(len(self.features))
        return np.asarray(slots[features])

    def rows(self, values: Array) -> Array:
        """Gives inputs `(pieces, values)` that take all the features through `values` `(slots, pieces)` at once."""
        rows = np.tile(self.region.seed, (values.shape[1], 1))
        rows[:, self.features] = values.T
        return rows

    @property
    def examples(self) -> Array:
        """Gives a value in each piece: a real one's middle, and else the nearest to the seed."""
        nearest = self.region.seed[self.features, None].clip(self.low, self.high)
        return np.where(self.region.step[self.features, None] > 0, nearest, self.low + (self.high - self.low) / 2)


def cut(region: SeedRegion, models: Sequence[TableModel], extras: Extras) -> Pieces:
    """Cuts the region for these models. Raises `NotCovered` where a range can't be followed through their fronts."""
    matters, needs_listing = _demands(region, models)
    features = np.flatnonzero(matters & (region.low < region.high))
    if not np.isfinite(region.high[features] - region.low[features]).all():
        raise NotCovered("a feature has no bounds")
    counts = region.counts[features]
    is_listed = counts <= np.where(needs_listing[features], _MOST_ENCODED_VALUES, _FEW_VALUES)
    is_listed |= np.isin(features, list(region.choices))
    if (needs_listing[features] & ~is_listed).any():
        raise NotCovered("a feature with many values goes through an encoder or another step that is not linear")
    ends = {feature: (values := region.values(feature), values) for feature in features[is_listed].tolist()}
    ends |= _cut_ranges(region, features[~is_listed], models, extras)
    longest = max((len(low) for low, _ in ends.values()), default=1)
    widest = max([len(region.seed), *(len(forest.test_columns) for model in models for forest in model.forests)])
    if longest * widest > _MOST_CELLS:
        raise NotCovered("the trees cut the region into too many pieces")
    low, high = np.zeros((2, len(features), longest))
    for slot, feature in enumerate(features.tolist()):
        for table, values in zip((low, high), ends[feature], strict=True):
            table[slot] = values[-1]
            table[slot, : len(values)] = values
    return Pieces(region, features, low, high, (high < region.seed[features, None]).sum(axis=1))


def _demands(region: SeedRegion, models: Sequence[TableModel]) -> tuple[Array, Array]:
    """Tells for each feature whether anything depends on it, and whether its values have to be listed for that."""
    # The last entry is for the columns that no feature owns.
    matters, needs_listing = np.zeros((2, len(region.seed) + 1), bool)
    for model in models:
        uses = [(forest.test_columns, Dependence.MONOTONE) for forest in model.forests]
        for columns, most in (*uses, (model.summed_columns, Dependence.AFFINE)):
            matters[model.owner[columns]] = True
            needs_listing[model.owner[columns[model.dependence[columns] > most]]] = True
    matters[[feature for group in region.groups for feature in group]] = True
    matters[[feature for relation in region.relations for feature in relation.condition.features()]] = True
    return matters[:FIXED], needs_listing[:FIXED]


def _cut_ranges(
    region: SeedRegion, features: Array, models: Sequence[TableModel], extras: Extras
) -> dict[int, tuple[Array, Array]]:
    """Gives each feature's lowest and highest values, piece by piece."""
    if not features.size:
        return {}
    seed = region.seed[features]
    ends = region.nearest(np.stack([region.low, region.high]))
    for model in models:
        is_ranged = np.isin(model.owner, features) & (model.dependence <= Dependence.MONOTONE)
        if not np.isfinite(model.run_front(ends, extras)[:, is_ranged]).all():
            raise NotCovered("a step of the model is not finite all over a feature's range")
    lowest, highest = ends[:, features]
    before, after = (_next(seed, region.step[features], side) for side in (-1, 1))
    # One range on each side of the seed.
    owners, low, high = np.tile(features, 2), np.append(lowest, after), np.append(before, highest)
    owners, low, high = (each[low <= high] for each in (owners, low, high))
    found = [(features, seed, seed), (owners, high, low)]
    found += [_thresholds(_Front(model, region, extras), owners, low, high) for model in models if model.forests]
    owners, lasts, firsts = map(np.concatenate, zip(*found, strict=True))
    return {each: (np.unique(firsts[owners == each]), np.unique(lasts[owners == each])) for each in features.tolist()}


def _next(values: Array, step: Array, side: int) -> Array:
    """Gives the nearest valid values above for the side 1, and below for -1."""
    size = np.where(step > 0, step, 1)
    stepped = side * (np.floor(np.round(side * values / size, 3)) + 1) * size
    return np.where(step > 0, stepped, np.nextafter(values, side * np.inf))


@dataclass(frozen=True)
class _Front:
    """Runs one model's front round a seed."""

    model: TableModel
    region: SeedRegion
    extras: Extras

    def at(self, features: Array, values: Array) -> tuple[Array, Array]:
        """Gives `(rows, columns)`, and the row in which each of the features has its value. They share rows."""
        order = features.argsort(kind="stable")
        rows = np.empty(len(features), np.intp)
        rows[order] = np.arange(len(features)) - features[order].searchsorted(features[order])
        inputs = np.tile(self.region.seed, (rows.max(initial=0) + 1, 1))
        inputs[rows, features] = values
        return self.model.run_front(inputs, self.extras), rows


def _thresholds(front: _Front, features: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Bisects the ranges down to the two neighbouring values between which a test changes, for all tests at once.

    Gives, for each such place, its feature, the value before it and the value after it.
    """
    table, rows = front.at(np.tile(features, 2), np.append(low, high))
    crossings = [np.zeros((4, 0))]
    for forest in front.model.forests:
        for column, turns in forest.turns.items():
            for index in np.flatnonzero(features == front.model.owner[column]).tolist():
                start, end = table[rows[[index, index + len(features)]], column]
                passed = turns[(min(start, end) < turns) & (turns <= max(start, end))]
                crossings.append(np.stack(np.broadcast_arrays(index, column, start < end, passed)))
    ranges, columns, rises, turns = np.hstack(crossings)
    features, low, high = (each[ranges.astype(np.intp)] for each in (features, low, high))
    step = front.region.step[features]
    while ((middle := _between(low, high, step)) > low).any():
        table, rows = front.at(features, middle)
        is_past = (table[rows, columns.astype(np.intp)] >= turns) == (rises > 0)
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return features, low, high


def _between(low: Array, high: Array, step: Array) -> Array:
    """Gives the valid value that halves the count of those from `low` to `high`, or `low` if none lies between."""

    def mirrored(bits: Array) -> Array:
        # The bits of a negative float fall as it rises.
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    first, last = mirrored(low.view(np.int64)), mirrored(high.view(np.int64))
    real = mirrored((first >> 1) + (last >> 1) + (first & last & 1)).view(np.float64)
    size = np.where(step > 0, step, 1)
    stepped = np.floor((np.rint(low / size) + np.rint(high / size)) / 2) * size
    middle = np.where(step > 0, stepped, real)
    return np.where((low < middle) & (middle < high), middle, low)

"""The values that are worth trying for each feature: one for each interval between the trees' thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.models.thresholds import Span, Thresholds, find_thresholds, thinned
from dxonnx.search.context import SearchContext
from dxonnx.search.tables.options import Options, Unit
from dxonnx.search.tables.round_numbers import roundest

_VALUES_AT_ONCE = 2**20
MOST_OPTIONS = 8192
_LEAST_OF_A_FEATURE = 32
"""A seed's numeric features share the first number, which keeps the memory of thousands of open seeds small."""
_REMEMBERED_UNITS = 8192
"""Flags and counts have the same few values in most seeds, so what they may change to is worked out once."""
_INTO_AN_INTERVAL = (0.05, 0.5)
"""A real feature goes this share of the way into an interval: a small change, and clear of any rounding."""
_HAIR = (1e-11, 1e-9)
"""As a share of a threshold: well within a float32's last bit, and well outside a float64's."""


@dataclass(frozen=True)
class _FeatureThresholds:
    """One feature's thresholds in all the models. Arrays are sorted, and have one entry a threshold."""

    last: Array
    """The last value before it."""
    below: Array
    above: Array
    """The values to try on each side."""
    hairs: Array
    """Values a hair to each side, where an original in float64 goes another way than its export."""
    complete: bool
    """Whether the thresholds alone decide every model's answer."""


class FeatureValues:
    """Gives the values to try under one constraint.

    Where a model is not all trees, each feature also gets `levels` evenly spaced values.
    """

    def __init__(self, context: SearchContext, constraint: FeaturesConstraint, levels: int) -> None:
        self._context = context
        self._constraint = constraint
        self._levels = levels
        rules = constraint.rules
        categorical = rules.types == FeatureType.CATEGORICAL
        self._categorical = np.flatnonzero(rules.movable & categorical).tolist()
        numeric = rules.movable & ~categorical
        for group in rules.groups:
            numeric[group] = False
        self._thresholds = self._find(self._spans(np.flatnonzero(numeric)))
        self._numeric_unit = lru_cache(_REMEMBERED_UNITS)(self._make_numeric_unit)

    def _bounds(self, seeds: Array) -> tuple[Array, Array]:
        low, high = self._constraint.bounds(self._context.tensor(seeds))
        return low.cpu().numpy(), high.cpu().numpy()

    def _spans(self, features: Array) -> list[Span]:
        """Gives for each feature the range that any seed can reach."""
        seeds = self._context.seeds
        low = self._constraint.features.low
        high = self._constraint.features.high
        size = max(_VALUES_AT_ONCE // len(low), 1)
        for start in range(0, len(seeds), size):
            batch_low, batch_high = self._bounds(seeds.take(np.arange(start, min(start + size, len(seeds)))))
            low = np.fmin(low, np.fmin.reduce(batch_low))
            high = np.fmax(high, np.fmax.reduce(batch_high))
        whole = self._constraint.whole
        return [
            Span(feature, float(low[feature]), float(high[feature]), bool(whole[feature]))
            for feature in features.tolist()
        ]

    def _find(self, spans: Sequence[Span]) -> dict[int, _FeatureThresholds]:
        """Finds each feature's thresholds within its span, in all the models."""
        context = self._context
        first = np.zeros(1, np.intp)
        row = np.nan_to_num(context.seeds.take(first)[0]).astype(np.float64)
        for span in spans:
            # Not a zero, which would hide a feature that it is multiplied with.
            row[span.feature] = span.high
        unknown = [Thresholds(np.zeros(0), complete=False)] * len(spans)
        by_model = [
            find_thresholds(tree_model, spans, row, context.extras(first)) if tree_model and spans else unknown
            for tree_model in context.tree_models
        ]
        has_original = not all(model.adapter.has_graph for model in context.model_set.models)
        return {
            span.feature: _merged_thresholds(span, found, has_original)
            for span, *found in zip(spans, *by_model, strict=True)
        }

    def options(self, seeds: Array) -> list[Options]:
        """Gives the options of each seed of `(batch, features)`."""
        most = self._constraint.rules.max_changed
        return [
            Options(seed, self._units(seed, low, high), most)
            for seed, low, high in zip(seeds, *self._bounds(seeds), strict=True)
        ]

    def _units(self, seed: Array, low: Array, high: Array) -> list[Unit]:
        """Lists the features and one-hot groups that one seed may change, each with its values."""
        numeric = list(self._thresholds)
        cells = zip(numeric, seed[numeric].tolist(), low[numeric].tolist(), high[numeric].tolist(), strict=True)
        units = [self._numeric_unit(feature, own, least, most) for feature, own, least, most in cells if least <= most]
        units += [Unit(feature, self._categories(feature, seed[feature])) for feature in self._categorical]
        for group in self._constraint.rules.groups if self._constraint.rules.max_changed != 1 else ():
            member = group[seed[group].argmax()]
            others = group[(group != member) & (high[group] >= 1) & (low[member] <= 0)]
            units.append(Unit(others, np.ones(len(others)), cleared=member))
        return [unit for unit in units if len(unit.values)]

    def _make_numeric_unit(self, feature: int, seed_value: float, low: float, high: float) -> Unit:
        """Gives a numeric feature of one seed, with the values to try within its bounds."""
        crossings = self._thresholds[feature]
        start, middle, end = crossings.last.searchsorted([low, seed_value, high])
        values = np.concatenate([crossings.below[start:middle], crossings.above[middle:end]])
        if not crossings.complete:
            even = Span(feature, low, high, bool(self._constraint.whole[feature])).spread(self._levels)
            hairs = crossings.hairs[(low <= crossings.hairs) & (crossings.hairs <= high)]
            values = np.unique(np.concatenate([values, even, hairs]))
        values = values.clip(low, high)
        most = max(MOST_OPTIONS // len(self._thresholds), _LEAST_OF_A_FEATURE)
        return Unit(feature, thinned(values[values != seed_value], most))

    def _categories(self, feature: int, seed_value: float) -> Array:
        """Gives the categories that one seed's feature may change to."""
        rules = self._constraint.rules
        choices = rules.choices.get(feature, np.zeros(0))
        return np.asarray(
            choices[((choices > seed_value) & rules.up[feature]) | ((choices < seed_value) & rules.down[feature])]
        )


def _merged_thresholds(span: Span, by_model: Sequence[Thresholds], has_original: bool) -> _FeatureThresholds:
    """Merges the models' thresholds of one feature, and picks the values to try beside each."""
    last = np.unique(np.concatenate([model.below for model in by_model]))
    complete = all(model.complete for model in by_model)
    if span.whole:
        # A whole number may lie right on a threshold, and only the export has it on the seed's side.
        hairs = [last, last + 1] if has_original else []
        return _FeatureThresholds(last, last, last + 1, np.concatenate([np.zeros(0), *hairs]), complete)
    widths = np.diff([span.low, *last, span.high])
    hairs = [_round_numbers_along(last, side * np.abs(last), _HAIR) for side in (-1, 1) if has_original]
    return _FeatureThresholds(
        last=last,
        below=_round_numbers_along(last, -widths[:-1], _INTO_AN_INTERVAL),
        above=_round_numbers_along(np.nextafter(last, np.inf), widths[1:], _INTO_AN_INTERVAL),
        hairs=np.concatenate([np.zeros(0), *hairs]),
        complete=complete,
    )


def _round_numbers_along(starts: Array, ways: Array, shares: tuple[float, float]) -> Array:
    """Gives for each start a round number between the two `shares` of its way from there."""
    ends = np.sort(starts[:, None] + ways[:, None] * shares, axis=1)
    return np.array([roundest(low, high) for low, high in ends.tolist()])

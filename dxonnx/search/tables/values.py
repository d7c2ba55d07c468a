"""The values that are worth trying for each feature: one for each interval between the trees' thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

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
_INTO_AN_INTERVAL = (0.05, 0.5)
"""A real feature goes this share of the way into an interval: a small change, and clear of any rounding."""
_HAIR = (1e-11, 1e-9)
"""As a share of a threshold: well within a float32's last bit, and well outside a float64's."""


@dataclass(frozen=True)
class _FeatureThresholds:
    """One feature's thresholds, of all the models. Arrays are sorted, and have one entry a threshold."""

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
    """For one constraint. Where a model is not all trees, each feature also gets `levels` evenly spaced values."""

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

    def _bounds(self, seeds: Array) -> tuple[Array, Array]:
        low, high = self._constraint.bounds(self._context.tensor(seeds))
        return low.cpu().numpy(), high.cpu().numpy()

    def _spans(self, features: Array) -> list[Span]:
        """What any seed can reach."""
        seeds = self._context.seeds
        low = self._constraint.features.low
        high = self._constraint.features.high
        size = max(_VALUES_AT_ONCE // len(low), 1)
        for start in range(0, len(seeds), size):
            own_low, own_high = self._bounds(seeds.take(np.arange(start, min(start + size, len(seeds)))))
            low = np.fmin(low, np.fmin.reduce(own_low))
            high = np.fmax(high, np.fmax.reduce(own_high))
        whole = self._constraint.whole
        return [Span(at, float(low[at]), float(high[at]), bool(whole[at])) for at in features.tolist()]

    def _find(self, spans: Sequence[Span]) -> dict[int, _FeatureThresholds]:
        context = self._context
        first = np.zeros(1, np.intp)
        row = np.nan_to_num(context.seeds.take(first)[0]).astype(np.float64)
        for span in spans:
            # Not a zero, which would hide a feature that it is multiplied with.
            row[span.feature] = span.high
        unknown = [Thresholds(np.zeros(0), complete=False)] * len(spans)
        by_model = [
            find_thresholds(each, spans, row, context.extras(first)) if each and spans else unknown
            for each in context.tree_models
        ]
        has_original = not all(model.adapter.has_graph for model in context.model_set.models)
        return {
            span.feature: _merged_thresholds(span, own, has_original)
            for span, *own in zip(spans, *by_model, strict=True)
        }

    def options(self, seeds: Array) -> list[Options]:
        """For each of `(batch, features)`."""
        most = self._constraint.rules.max_changed
        return [
            Options(seed, self._units(seed, low, high), most)
            for seed, low, high in zip(seeds, *self._bounds(seeds), strict=True)
        ]

    def _units(self, seed: Array, low: Array, high: Array) -> list[Unit]:
        units = [
            Unit(at, self._numbers(at, seed[at], low[at], high[at])) for at in self._thresholds if low[at] <= high[at]
        ]
        units += [Unit(at, self._categories(at, seed[at])) for at in self._categorical]
        for group in self._constraint.rules.groups if self._constraint.rules.max_changed != 1 else ():
            own = group[seed[group].argmax()]
            others = group[(group != own) & (high[group] >= 1) & (low[own] <= 0)]
            units.append(Unit(others, np.ones(len(others)), cleared=own))
        return [unit for unit in units if len(unit.values)]

    def _numbers(self, feature: int, own: float, low: float, high: float) -> Array:
        crossings = self._thresholds[feature]
        start, middle, end = crossings.last.searchsorted([low, own, high])
        values = np.concatenate([crossings.below[start:middle], crossings.above[middle:end]])
        if not crossings.complete:
            even = Span(feature, low, high, bool(self._constraint.whole[feature])).spread(self._levels)
            hairs = crossings.hairs[(low <= crossings.hairs) & (crossings.hairs <= high)]
            values = np.unique(np.concatenate([values, even, hairs]))
        values = values.clip(low, high)
        return thinned(values[values != own], max(MOST_OPTIONS // len(self._thresholds), _LEAST_OF_A_FEATURE))

    def _categories(self, feature: int, own: float) -> Array:
        rules = self._constraint.rules
        choices = rules.choices.get(feature, np.zeros(0))
        return np.asarray(choices[((choices > own) & rules.up[feature]) | ((choices < own) & rules.down[feature])])


def _merged_thresholds(span: Span, by_model: Sequence[Thresholds], has_original: bool) -> _FeatureThresholds:
    last = np.unique(np.concatenate([each.below for each in by_model]))
    complete = all(each.complete for each in by_model)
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
    """For each start, a round number between the two `shares` of its way from there."""
    ends = np.sort(starts[:, None] + ways[:, None] * shares, axis=1)
    return np.array([roundest(low, high) for low, high in ends.tolist()])

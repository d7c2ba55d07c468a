"""Finds where along each feature of a table the trees go another way, in the units of the seeds.

The thresholds in a file refer to scaled, binned or encoded columns. Nothing here knows those steps: it runs them, and
bisects on the feature until it has the two neighbouring values between which a column passes a threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.tree_model import TreeModel

_FIRST_VALUES = 256
"""Spread over a feature's range. A column that leaves a value and comes back between two of them is missed."""
_FEWEST_FIRST_VALUES = 5
_FIRST_CELLS = 2**26
"""A wide table gets fewer values, so that all its features' rows hold about this many numbers."""
_MOST_THRESHOLDS = 2**15
_LEAST_OF_A_FEATURE = 256
"""A large forest's are thinned to the first number, shared among the features: no search would get round to more."""
_HALVINGS = 60
"""They narrow a gap to the last bit of a float64 of its size."""


@dataclass(frozen=True)
class Span:
    """Holds the values that one feature can take."""

    feature: int
    low: float
    high: float
    whole: bool

    def spread(self, count: int) -> Array:
        """Gives at most `count` evenly spaced values that the feature can take."""
        values = np.linspace(self.low, self.high, count)
        return np.unique(np.rint(values) if self.whole else values)


@dataclass(frozen=True)
class Thresholds:
    """Holds the values of one feature at which a model's trees go another way."""

    below: Array
    """Sorted: the last value before each threshold."""
    complete: bool
    """Whether the model's answer is the same all the way from one to the next, whatever the other features."""


class _Columns:
    """Gives the columns that one model's trees test, side by side, as functions of one row's features."""

    def __init__(self, tree_model: TreeModel, row: Array, extras: Extras) -> None:
        self._tree_model = tree_model
        self._row = row
        self._extras = extras
        self._tested = [np.unique(ensemble.column) for ensemble in tree_model.ensembles]
        self._turns = [
            ensemble.turning_values(column)
            for ensemble, tested in zip(tree_model.ensembles, self._tested, strict=True)
            for column in tested.tolist()
        ]

    def _along(self, feature: int, values: Array) -> Array:
        rows = np.tile(self._row, (len(values), 1))
        rows[:, feature] = values
        extras = {name: values.repeat(len(rows), axis=0) for name, values in self._extras.items()}
        each = self._tree_model.columns(rows, extras)
        return np.hstack([own[:, tested] for own, tested in zip(each, self._tested, strict=True)])

    def following(self, feature: int, values: Array) -> Array:
        """Marks the columns that move with the feature."""
        found = np.nan_to_num(self._along(feature, values))
        return np.asarray((found != found[0]).any(axis=0))

    def intervals(self, feature: int, values: Array, columns: Array) -> Array:
        """Gives `(values, columns)`: how many of its thresholds each column has passed."""
        found = self._along(feature, values)
        return np.stack([self._turns[at].searchsorted(found[:, at], side="right") for at in columns.tolist()], axis=1)


def find_thresholds(tree_model: TreeModel, spans: Sequence[Span], row: Array, extras: Extras) -> list[Thresholds]:
    """Finds the thresholds within each span. `row` is a valid input with no missing value, and `extras` one seed's."""
    columns = _Columns(tree_model, row, extras)
    count = min(max(_FIRST_CELLS // (len(spans) * len(row)), _FEWEST_FIRST_VALUES), _FIRST_VALUES)
    follows = np.stack([columns.following(span.feature, span.spread(count)) for span in spans])
    # Behind a projection, where a column passes a threshold depends on the other features.
    shared = follows.sum(axis=0) > 1
    most = max(_MOST_THRESHOLDS // len(spans), _LEAST_OF_A_FEATURE)
    found = []
    for span, own in zip(spans, follows, strict=True):
        alone = np.flatnonzero(own & ~shared)
        thresholds = (
            _bisect(columns, span, span.spread(count), alone, most) if alone.size else Thresholds(np.zeros(0), True)
        )
        complete = thresholds.complete and tree_model.is_all_trees and not (own & shared).any()
        found.append(Thresholds(thresholds.below, complete))
    return found


def _bisect(columns: _Columns, span: Span, values: Array, own: Array, most: int) -> Thresholds:
    """Halves every gap whose ends lie in different intervals, until no valid value lies within one."""
    intervals = columns.intervals(span.feature, values, own)
    ends = np.stack([values[:-1], values[1:]], axis=1)
    at_ends = np.stack([intervals[:-1], intervals[1:]], axis=1)
    complete = True
    for _ in range(_HALVINGS):
        kept = _crossing(at_ends)
        if len(kept) > most:
            kept = thinned(kept, most)
            complete = False
        ends = ends[kept]
        at_ends = at_ends[kept]
        middle = np.floor(ends.mean(axis=1)) if span.whole else ends.mean(axis=1)
        if not ((ends[:, 0] < middle) & (middle < ends[:, 1])).any():
            break
        ends = _halves(ends, middle)
        at_ends = _halves(at_ends, columns.intervals(span.feature, middle, own))
    return Thresholds(np.sort(ends[_crossing(at_ends), 0]), complete)


def thinned(values: Array, most: int) -> Array:
    """Takes some of the values, evenly and with both ends."""
    return values if len(values) <= most else values[np.linspace(0, len(values) - 1, most).astype(np.intp)]


def _crossing(at_ends: Array) -> Array:
    return np.flatnonzero((at_ends[:, 0] != at_ends[:, 1]).any(axis=1))


def _halves(ends: Array, middle: Array) -> Array:
    """Gives the ends of each gap's two halves, in order, from `(gaps, 2, ...)`."""
    return np.stack([ends[:, 0], middle, middle, ends[:, 1]], axis=1).reshape(-1, *ends.shape[1:])

"""How far one output of an export is from its source's, row by row."""

import numpy as np

from dxonnx.converters.frameworks.examples import Array

# About ten times what rounding leaves at the end of a deep network, in float32 and in float16.
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 1e-2
# Keeps rounding in an output that is all but zero from counting as a large share of it.
_SMALLEST_SCALE = 1e-3


class Differences:
    """Gathers one output over many batches, and keeps two numbers a row.

    A row's difference is its largest error over its largest value, or over the median row's if that is more. So
    neither an outlier among the rows nor their order hides an error. For labels it is the share that differ.
    """

    def __init__(self, name: str, rows: int, tolerance: float | None) -> None:
        self.name = name
        self.has_value = False
        self.is_label = False
        self._asked = tolerance
        self._default = _TOLERANCE
        self._errors = np.zeros(rows)
        self._scales = np.zeros(rows)

    def add(self, rows: Array, expected: Array, found: Array) -> None:
        """Compare the answers for the examples numbered `rows`. Masked values of `expected` count as equal."""
        # An output without a batch axis is held against every row of the batch.
        shape = (len(rows) if expected.shape[:1] == rows.shape else 1, -1)
        if found.dtype == np.float16:
            self._default = _HALF_TOLERANCE
        if expected.size == 0:
            self.has_value = True
            return
        known = ~np.ma.getmaskarray(expected).reshape(shape)
        expected = np.asarray(expected).reshape(shape)
        found = found.reshape(shape)
        if expected.dtype.kind == "f":
            self.has_value |= bool(np.isfinite(expected).any())
            errors = np.where(known, _errors(expected, found), 0).max(axis=1)
            scales = np.where(np.isfinite(expected), np.abs(expected), 0).max(axis=1)
        else:
            self.has_value = True
            self.is_label = expected.shape == (len(rows), 1)
            errors = (known & (expected != found)).mean(axis=1)
            scales = np.ones(len(errors))
        self._errors[rows] = np.maximum(self._errors[rows], errors)
        self._scales[rows] = np.maximum(self._scales[rows], scales)

    @property
    def tolerance(self) -> float:
        """The largest difference allowed. One wrong label is too many, unless the user allows a share."""
        if self._asked is not None:
            return self._asked
        return 0.0 if self.is_label else self._default

    @property
    def largest(self) -> float:
        """The worst row's difference. Where each row has one label, the share of the rows that differ."""
        return float(self._errors.mean() if self.is_label else self._by_row().max())

    def wrong_rows(self) -> Array:
        """The numbers of the rows that keep this output from passing."""
        if self.largest <= self.tolerance:
            return np.zeros(0, int)
        return np.flatnonzero(self._by_row() > self.tolerance)

    def _by_row(self) -> Array:
        scales: Array = np.maximum(self._scales, max(float(np.median(self._scales)), _SMALLEST_SCALE))
        return self._errors / scales


def _errors(expected: Array, found: Array) -> Array:
    """Absolute errors. A NaN or an infinity is matched only by itself."""
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    with np.errstate(invalid="ignore"):
        errors = np.abs(expected.astype(float) - found)
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))

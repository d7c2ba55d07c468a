"""Measures how far a copy's numbers lie from its original's, by how much the original's vary from seed to seed."""

from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.models.outputs import Output
from dxonnx.tasks.base import Task

_CONSTANT = 1e-5
"""A channel whose spread is below this share of its size doesn't vary, and is measured by its size."""
_FEWEST_SEEDS = 8
"""Fewer say too little of each channel's own spread."""
_HIGH_PERCENTILE = 95


@dataclass(frozen=True)
class Error:
    """Holds root mean square differences, over the original's spread across the seeds."""

    seeds: int
    spread: float
    """Over all the channels, in the output's own units. For an output that doesn't vary, its size."""
    whole: float
    typical: float
    high: float
    """The median seed's, and that of a seed near the worst."""
    worst: float
    worst_channel: int
    """By each channel's own spread."""
    furthest: float
    furthest_channel: int
    """By the whole spread, where a channel's own is smaller."""


class ErrorMeter:
    """Measures the error of one output. It takes the seeds a batch at a time, and keeps one number of each."""

    def __init__(self, task: Task, original: Output, copy: Output, like_scales: bool) -> None:
        """With `like_scales`, logits and probabilities are both brought to probabilities."""
        self._task = task
        self._original = original
        self._copy = copy
        self._like_scales = like_scales
        self._shared = False
        self._count = 0
        self._channels = np.zeros(0, np.intp)
        self._by_seed: list[Array] = []
        self._origin = self._sum = self._squares = self._errors = np.zeros(0)

    def add(self, original: Array, copy: Array) -> Array:
        """Takes raw outputs. Gives each row's error, by the spread so far, and 0 for one that is not finite."""
        first, second = self._values(original, copy)
        finite = np.isfinite(first).all(axis=1) & np.isfinite(second).all(axis=1)
        errors = np.zeros(len(first))
        if not finite.any():
            return errors
        first = first[finite]
        squared = np.square(second[finite] - first)
        if not self._count:
            # Sums are taken from the first row, so that a large mean costs no digits.
            self._origin = first[0]
            self._sum = self._squares = self._errors = np.zeros_like(self._origin)
            self._channels = self._task.fidelity.channels(len(self._origin))
        self._count += len(first)
        self._sum = self._sum + (first - self._origin).sum(axis=0)
        self._squares = self._squares + np.square(first - self._origin).sum(axis=0)
        self._errors = self._errors + squared.sum(axis=0)
        self._by_seed.append(np.sqrt(squared.mean(axis=1)))
        errors[finite] = np.sqrt(squared @ self._scales()[self._channels] ** -2.0 / squared.shape[1])
        return errors

    def _values(self, original: Array, copy: Array) -> tuple[Array, Array]:
        pairs = ((self._original, original), (self._copy, copy))
        first, second = (output.head.values(raw, output.file.name) for output, raw in pairs)
        if first.shape != second.shape or (self._like_scales and self._original.head.kind != self._copy.head.kind):
            self._shared = True
            first, second = (output.head.shared_values(raw, output.file.name) for output, raw in pairs)
        return first, second

    def _by_channel(self, values: Array) -> Array:
        """Gives the root of each channel's mean."""
        return np.sqrt(np.bincount(self._channels, values.clip(0)) / np.bincount(self._channels))

    def _variances(self) -> Array:
        return np.asarray(self._squares / self._count - np.square(self._sum / self._count))

    def _sizes(self) -> Array:
        return self._by_channel(self._variances() + np.square(self._origin + self._sum / self._count))

    def _pooled(self, amounts: Array) -> Array:
        """Channels that hold like amounts all take the largest of theirs."""
        shared = np.broadcast_to(self._shared or self._task.fidelity.shares_a_scale(self._original.head), amounts.shape)
        return np.where(shared, amounts[shared].max(initial=0), amounts)

    def _scales(self) -> Array:
        spreads = self._pooled(self._by_channel(self._variances()))
        sizes = self._pooled(self._sizes())
        if self._count < _FEWEST_SEEDS:
            spreads = np.maximum(spreads, np.sqrt(np.mean(np.square(spreads))))
        scales = np.where(spreads > _CONSTANT * sizes, spreads, sizes)
        return np.where(scales > 0, scales, scales.max() or 1)

    def result(self) -> Error | None:
        """Gives the error so far, or None where no seed had finite outputs in both models."""
        if not self._count:
            return None
        differences = self._by_channel(self._errors / self._count)
        errors = differences / self._scales()
        size = float(self._sizes().max())
        spread = float(np.sqrt(self._variances().clip(0).mean()))
        spread = spread if spread > _CONSTANT * size else size or 1
        on_the_whole = differences / np.maximum(self._scales(), spread)
        typical, high = np.percentile(np.concatenate(self._by_seed), [50, _HIGH_PERCENTILE]) / spread
        return Error(
            seeds=self._count,
            spread=spread,
            whole=float(np.sqrt(self._errors.mean() / self._count)) / spread,
            typical=float(typical),
            high=float(high),
            worst=float(errors.max()),
            worst_channel=int(errors.argmax()),
            furthest=float(on_the_whole.max()),
            furthest_channel=int(on_the_whole.argmax()),
        )

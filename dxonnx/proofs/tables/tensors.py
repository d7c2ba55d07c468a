"""What is known of a tensor while a graph is read: that each value follows one feature, or is a weighted sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dxonnx.inputs.form import Array

FIXED = -1
"""The owner of a value that is the same all over a seed's region."""


class Dependence(IntEnum):
    """How a value follows its feature. Each holds those before it."""

    AFFINE = 0
    MONOTONE = 1
    ANY = 2


@dataclass(frozen=True, eq=False)
class Separable:
    """A tensor of which each value follows at most one feature. Both arrays have the tensor's shape."""

    owner: Array
    dependence: Array

    @classmethod
    def fixed(cls, shape: tuple[int, ...]) -> "Separable":
        return cls(np.full(shape, FIXED), np.zeros(shape, np.intp))

    @classmethod
    def merged(cls, operands: Sequence["Separable"], dependence: Dependence) -> "Separable | None":
        """Gives the result of an operator that works value by value, or None if that mixes two features."""
        owners = np.stack(np.broadcast_arrays(*(each.owner for each in operands)))
        owner = owners.max(axis=0)
        if ((owners != FIXED) & (owners != owner)).any():
            return None
        worst = np.max(np.broadcast_arrays(dependence, *(each.dependence for each in operands)), axis=0)
        worst = np.where((owners != FIXED).sum(axis=0) > 1, Dependence.ANY, worst)
        return cls(owner, np.where(owner == FIXED, Dependence.AFFINE, worst))


@dataclass(frozen=True, eq=False)
class Sums:
    """A tensor whose values are weighted sums of a model's *terms*: 1, columns, the votes of trees, and ReLUs.

    Both arrays are `(*shape, terms)`, and may stop before the terms that came later.
    """

    weights: Array
    roundings: Array
    """In units of float32's rounding, what each term's size adds to the error of the runtime's own sums."""

    @classmethod
    def constant(cls, values: Array) -> "Sums":
        weights = np.asarray(values, np.float64)[..., None]
        return cls(weights, np.zeros_like(weights))

    @classmethod
    def of_terms(cls, first: int, shape: tuple[int, ...]) -> "Sums":
        """Gives the tensor whose values are the terms from `first` on."""
        count = int(np.prod(shape))
        weights = np.eye(count, first + count, first).reshape(*shape, -1)
        return cls(weights, np.zeros_like(weights))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def over(self, terms: int) -> "Sums":
        """Gives the same values as a flat `(values, terms)`."""
        spare = ((0, 0), (0, terms - self.weights.shape[-1]))
        return Sums(*(np.pad(x.reshape(-1, x.shape[-1]), spare) for x in (self.weights, self.roundings)))

    def plus(self, other: "Sums") -> "Sums":
        terms = max(self.weights.shape[-1], other.weights.shape[-1])
        first, second = (each.over(terms).reshaped(each.shape) for each in (self, other))
        weights = first.weights + second.weights
        return Sums(weights, first.roundings + second.roundings + np.abs(weights))

    def times(self, factors: Array | float) -> "Sums":
        """Multiplies value by value."""
        column = np.asarray(factors, np.float64)[..., None]
        return Sums(self.weights * column, (self.roundings + np.abs(self.weights)) * np.abs(column))

    def through(self, matrix: Array) -> "Sums":
        """Multiplies its last axis by `(values, results)`."""
        turned = matrix.astype(np.float64).T
        return Sums(turned @ self.weights, np.abs(turned) @ (self.roundings + len(matrix) * np.abs(self.weights)))

    def with_last_axis(self, axis: int) -> "Sums":
        return Sums(*(np.moveaxis(each, axis % len(self.shape), -2) for each in (self.weights, self.roundings)))

    def reshaped(self, shape: tuple[int, ...]) -> "Sums":
        return Sums(self.weights.reshape(*shape, -1), self.roundings.reshape(*shape, -1))


@dataclass(frozen=True, eq=False)
class Softmax:
    """Probabilities that are in proportion to the exponentials of `logits`."""

    logits: Sums

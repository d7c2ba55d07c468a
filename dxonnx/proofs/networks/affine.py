"""A tensor of a graph as an affine function of the network's input and of earlier activations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dxonnx.inputs.form import Array
from dxonnx.proofs.errors import NotCovered

ONE = -1
"""The source that holds a single 1, so that its weights are the bias. Source 0 is the input, and `k` is layer `k`."""
_LEAST_SIZE = 2.0**-126 / 2.0**-24
"""A result that underflows is off by float32's least normal number, which is one rounding of this size."""
_MOST_WEIGHTS = 30_000_000
"""In all, counting a kernel once for each place. This many take a few gigabytes, and minutes to bound."""


def require_room(weights: int) -> None:
    """Raises `NotCovered` for too many weights, before they are built."""
    if weights > _MOST_WEIGHTS:
        raise NotCovered(f"takes over {_MOST_WEIGHTS:,} multiplications for one input")


def matrix_of(rows: Array, columns: Array, values: Array | float, shape: tuple[int, int]) -> sparse.csr_array:
    """Builds a matrix from arrays that broadcast together. An entry whose column is negative is left out."""
    require_room(math.prod(np.broadcast_shapes(rows.shape, columns.shape, np.shape(values))))
    rows, columns, spread = np.broadcast_arrays(rows, columns, np.asarray(values, np.float64))
    kept = columns >= 0
    return sparse.csr_array((spread[kept], (rows[kept], columns[kept])), shape=shape)


@dataclass(frozen=True, eq=False)
class Affine:
    """The flat values are the sum of `weights[source] @ source`, in exact arithmetic.

    A runtime computes them step by step, in float32. It is off by at most `roundings` roundings of the sum of
    `sizes[source] @ abs(source)`, in whatever order it adds.
    """

    shape: tuple[int, ...]
    weights: Mapping[int, sparse.csr_array]
    sizes: Mapping[int, sparse.csr_array]
    """What `weights` would be if no terms cancelled on the way."""
    roundings: int = 0
    peak: float = 0.0
    """No step on the way gives more than this, times the largest source or 1."""

    @classmethod
    def of(cls, source: int, shape: Sequence[int]) -> "Affine":
        """Gives a source itself."""
        identity = sparse.eye_array(math.prod(shape), format="csr")
        return cls(tuple(shape), {source: identity}, {source: identity})

    @classmethod
    def constant(cls, values: Array) -> "Affine":
        if not np.isfinite(values).all():
            raise NotCovered("has a constant that is not finite")
        column = sparse.csr_array(values.astype(np.float64).reshape(-1, 1))
        return cls(values.shape, {ONE: column}, {ONE: abs(column)})

    @classmethod
    def joined(cls, parts: Sequence["Affine"]) -> "Affine":
        """Lays the parts' flat values end to end."""
        widths = {source: each.shape[1] for part in parts for source, each in part.sizes.items()}

        def stack(tables: Sequence[Mapping[int, sparse.csr_array]], source: int) -> sparse.csr_array:
            blanks = (sparse.csr_array((part.size, widths[source])) for part in parts)
            return sparse.vstack([table.get(source, blank) for table, blank in zip(tables, blanks, strict=True)], "csr")

        weights = {source: stack([part.weights for part in parts], source) for source in widths}
        sizes = {source: stack([part.sizes for part in parts], source) for source in widths}
        roundings, peak = max(part.roundings for part in parts), max(part.peak for part in parts)
        return cls((sum(part.size for part in parts),), weights, sizes, roundings, peak)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def indexes(self) -> Array:
        """Gives each value's flat index, in the tensor's shape."""
        return np.arange(self.size).reshape(self.shape)

    def mapped(self, matrix: sparse.csr_array, shape: Sequence[int], roundings: int | None = None) -> "Affine":
        """Multiplies the flat values by a matrix. By default that rounds once for each term of a row, and twice more.

        The two are for a factor or a divisor that a runtime applies on its own.
        """
        if not np.isfinite(matrix.data).all():
            raise NotCovered("has a weight that is not finite")
        if roundings is None:
            roundings = int(np.diff(matrix.indptr).max(initial=0)) + 2
        for each in self.sizes.values():
            require_room(min(int(np.diff(each.indptr)[matrix.indices].sum()), matrix.shape[0] * each.shape[1]))
        magnitude = abs(matrix)
        weights = {source: matrix @ each for source, each in self.weights.items()}
        sizes = {source: magnitude @ each for source, each in self.sizes.items()}
        if roundings:
            sizes = _summed(sizes, {ONE: sparse.csr_array(np.full((matrix.shape[0], 1), _LEAST_SIZE))})
        return Affine(tuple(shape), weights, sizes, self.roundings + roundings, max(self.peak, _peak(sizes)))

    def picked(self, indexes: Array) -> "Affine":
        """Gives the values at these flat indexes, in their shape. A negative index gives 0."""
        matrix = matrix_of(np.arange(indexes.size), indexes.reshape(-1), 1.0, (indexes.size, self.size))
        return self.mapped(matrix, indexes.shape, 0)

    def reshaped(self, shape: Sequence[int]) -> "Affine":
        return replace(self, shape=tuple(shape))

    def broadcast(self, shape: Sequence[int]) -> "Affine":
        if math.prod(shape) == self.size:
            return self.reshaped(shape)
        return self.picked(np.broadcast_to(self.indexes, shape))

    def scaled(self, factors: Array | float, roundings: int = 2) -> "Affine":
        """Multiplies each value by a constant. A division may be done as two steps, through the reciprocal."""
        shape = np.broadcast_shapes(self.shape, np.shape(factors))
        diagonal = sparse.diags_array(np.broadcast_to(factors, shape).astype(np.float64).reshape(-1), format="csr")
        return self.broadcast(shape).mapped(diagonal, shape, roundings)

    def __neg__(self) -> "Affine":
        return replace(self, weights={source: -each for source, each in self.weights.items()})

    def __add__(self, other: "Affine") -> "Affine":
        shape = np.broadcast_shapes(self.shape, other.shape)
        first, second = self.broadcast(shape), other.broadcast(shape)
        # A runtime may start one side's sum from the other's result, which then goes through the roundings of both.
        roundings = self.roundings + other.roundings + 1
        sizes = _summed(first.sizes, second.sizes)
        peak = max(self.peak, other.peak, _peak(sizes))
        return Affine(shape, _summed(first.weights, second.weights), sizes, roundings, peak)


def _peak(sizes: Mapping[int, sparse.csr_array]) -> float:
    return float(np.max(sum(each.sum(axis=1) for each in sizes.values()), initial=0))


def _summed(
    first: Mapping[int, sparse.csr_array], second: Mapping[int, sparse.csr_array]
) -> dict[int, sparse.csr_array]:
    return {**first, **second, **{source: first[source] + second[source] for source in first.keys() & second.keys()}}

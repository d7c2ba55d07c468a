"""Nearest neighbours by cosine."""

import numpy as np

from dxonnx.inputs.form import Array

_SEEDS_A_NEIGHBOUR = 4
"""So that chance alone gives two models at most a quarter of their neighbours in common."""
FEWEST_SEEDS = 2 * _SEEDS_A_NEIGHBOUR + 1
_DIGITS = 12
"""Cosines are rounded to these, so that equal seeds rank alike whatever the order of a sum."""


def unit_vectors(vectors: Array) -> Array:
    """Scales each row to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def neighbours_among(seeds: int, wanted: int) -> int:
    """Gives how many neighbours to compare: those `wanted`, or fewer where there are few seeds."""
    return min(wanted, (seeds - 1) // _SEEDS_A_NEIGHBOUR)


def ranked(cosines: Array, count: int) -> Array:
    """Gives the `(rows, count)` indexes of each row's highest cosines, the highest first."""
    return np.argsort(-np.round(cosines.astype(np.float64), _DIGITS), axis=1, kind="stable")[:, :count]


def cosines_among(vectors: Array) -> Array:
    """Gives the `(rows, rows)` cosines between each two vectors."""
    unit = unit_vectors(vectors.astype(np.float64))
    return np.asarray(unit @ unit.T)


def nearest_others(cosines: Array, count: int) -> Array:
    """Takes the `(seeds, seeds)` cosines, and gives the `(seeds, count)` indexes of each seed's nearest others."""
    return ranked(np.where(np.eye(len(cosines), dtype=bool), -np.inf, cosines), count)

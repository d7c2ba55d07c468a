"""For an embedding in `diff`: the cosines, and whether the seeds keep their nearest neighbours."""

import numpy as np

from dxonnx.config.task_settings import NeighbourhoodSettings
from dxonnx.inputs.form import Array
from dxonnx.runs.diff_records import VectorDiff
from dxonnx.tasks.embedding import cosine
from dxonnx.tasks.nearest import FEWEST_SEEDS, neighbours_among, overlaps

_MOST_SEEDS = 2000
_MOST_VALUES = 20_000_000
"""Neighbours are looked for among so many seeds and values at most. `diff` takes the seeds in a random order."""


class VectorComparison:
    def __init__(self, settings: NeighbourhoodSettings, one_space: bool) -> None:
        """`one_space` says that the two models' dimensions mean the same, so that a cosine between them does."""
        self._settings = settings
        self._one_space = one_space
        self._kept: list[tuple[Array, Array]] = []
        self._cosines: list[float] = []

    def add(self, original: Array, copy: Array) -> None:
        finite = np.isfinite(original).all(axis=1) & np.isfinite(copy).all(axis=1)
        if self._one_space:
            self._cosines += cosine(original[finite], copy[finite]).tolist()
        room = min(_MOST_SEEDS, _MOST_VALUES // (original.shape[1] + copy.shape[1])) - len(self._kept)
        self._kept += zip(original[finite][:room], copy[finite][:room], strict=True)

    def result(self) -> VectorDiff:
        result = VectorDiff(among=len(self._kept), min_mean_overlap=self._settings.min_mean_overlap)
        if self._cosines:
            result.mean_cosine = float(np.mean(self._cosines))
            result.least_cosine = min(self._cosines)
        if len(self._kept) >= FEWEST_SEEDS:
            original, copy = map(np.array, zip(*self._kept, strict=True))
            result.neighbours = neighbours_among(len(self._kept), self._settings.neighbours)
            result.overlap = float(overlaps(original, copy, result.neighbours).mean())
            result.same_nearest = float(overlaps(original, copy, 1).mean())
        return result

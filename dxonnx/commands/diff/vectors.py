"""For an embedding: the cosines, and whether the seeds keep their nearest neighbours."""

import numpy as np

from dxonnx.commands.diff.records import VectorDiff
from dxonnx.config.task_settings import NeighbourhoodSettings
from dxonnx.inputs.form import Array
from dxonnx.tasks.embedding import cosine
from dxonnx.tasks.losses import NeighbourLoss
from dxonnx.tasks.nearest import FEWEST_SEEDS, cosines_among, nearest_others, neighbours_among

_MOST_SEEDS = 2000
_MOST_VALUES = 20_000_000
"""Neighbours are looked for among so many seeds and values at most. `diff` takes the seeds in a random order."""


class VectorComparison:
    """Keeps both models' vectors of some seeds, to compare their cosines and their neighbours."""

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
            _, expected, given = self._neighbours()
            result.neighbours = expected.shape[1]
            result.overlap = float((expected[:, :, None] == given[:, None, :]).any(axis=2).mean())
            result.same_nearest = float((expected[:, 0] == given[:, 0]).mean())
        return result

    def losses(self) -> Array:
        """Gives each seed's loss. With too few seeds to have neighbours, there is none."""
        return NeighbourLoss.among(*self._neighbours()) if len(self._kept) >= FEWEST_SEEDS else np.zeros(0)

    def _neighbours(self) -> tuple[Array, Array, Array]:
        """Gives the original's cosines between the seeds, and each model's nearest others."""
        original, copy = (cosines_among(np.array(vectors)) for vectors in zip(*self._kept, strict=True))
        count = neighbours_among(len(self._kept), self._settings.neighbours)
        return original, nearest_others(original, count), nearest_others(copy, count)

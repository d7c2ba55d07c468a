"""Leaf coverage: the leaves of a model's trees that some input ends in."""

import numpy as np

from dxonnx.criteria.state import LEAVES, State
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.tree_model import TreeModel


class LeafCoverage:
    """It only measures: a leaf has no gradient to guide a search by. Each ensemble counts as a layer."""

    def __init__(self, tree_model: TreeModel) -> None:
        self._tree_model = tree_model
        self._parts = tuple((ensemble.name, ensemble.leaf_count) for ensemble in tree_model.ensembles)
        sizes = [size for _, size in self._parts]
        self._starts = np.cumsum(sizes) - sizes
        self._covered = np.zeros(sum(sizes), bool)

    def cells(self, inputs: Array, extras: Extras) -> Array:
        """`(batch, trees)`."""
        each = self._tree_model.leaves(inputs, extras)
        return np.hstack([start + leaves for start, leaves in zip(self._starts, each, strict=True)])

    def update(self, inputs: Array, extras: Extras) -> Array:
        """Adds a batch, and tells which rows reach a leaf that earlier batches didn't."""
        cells = self.cells(inputs, extras)
        new = ~self._covered[cells].all(axis=1)
        self._covered[cells] = True
        return np.asarray(new)

    def count(self) -> int:
        return int(self._covered.sum())

    def state(self) -> State:
        return State(self._tree_model.name, LEAVES, self._parts, self._covered.copy())

"""Several criteria on several models, fed with stored inputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject
from dxonnx.criteria.state import LEAVES, State
from dxonnx.criteria.table import create
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, rows_of
from dxonnx.inputs.sizes import is_ragged, runs_of_one_size, stacked
from dxonnx.models.torch_model import TorchModel
from dxonnx.models.tree_model import TreeModel

Measured = Sequence[tuple[TorchModel, Subject]]


class LeafCoverage:
    """Counts the leaves of a model's trees that some input ends in.

    Each ensemble counts as a layer. A leaf has no gradient, so it guides no search.
    """

    def __init__(self, tree_model: TreeModel) -> None:
        self._tree_model = tree_model
        self._parts = tuple((ensemble.name, ensemble.leaf_count) for ensemble in tree_model.ensembles)
        sizes = [size for _, size in self._parts]
        self._starts = np.cumsum(sizes) - sizes
        self._covered = np.zeros(sum(sizes), bool)

    def cells(self, inputs: Array, extras: Extras) -> Array:
        """Gives the leaf that each input reaches in each tree, as `(batch, trees)`."""
        by_ensemble = self._tree_model.leaves(inputs, extras)
        return np.hstack([start + leaves for start, leaves in zip(self._starts, by_ensemble, strict=True)])

    def update(self, inputs: Array, extras: Extras) -> Array:
        """Adds a batch, and tells which rows reach a leaf that earlier batches didn't."""
        cells = self.cells(inputs, extras)
        new = ~self._covered[cells].all(axis=1)
        self._covered[cells] = True
        return np.asarray(new)

    def count(self) -> int:
        return int(self._covered.sum())

    def state(self) -> State:
        """Gives a snapshot of what is covered, which can be saved and merged."""
        return State(self._tree_model.name, LEAVES, self._parts, self._covered.copy())


class Meter:
    """Measures the coverage of stored inputs, under several criteria and on several models at once."""

    def __init__(self, models: Measured, names: Sequence[str], trees: Sequence[TreeModel] = ()) -> None:
        self._leaves = [LeafCoverage(tree_model) for tree_model in trees]
        self.criteria: dict[TorchModel, list[Criterion]] = {
            torch_model: [create(name, subject) for name in names] for torch_model, subject in models
        }

    def all(self) -> list[Criterion]:
        """Lists every model's criteria of neurons.

        `states`, `counts` and `cells` have the trees' leaves after these.
        """
        return [criterion for criteria in self.criteria.values() for criterion in criteria]

    def counts(self) -> list[int]:
        """Counts each criterion's covered cells."""
        return [criterion.count() for criterion in self.all()] + [criterion.count() for criterion in self._leaves]

    @torch.no_grad()
    def add(self, inputs: Array, extras: Extras, seeds: Array | None = None) -> Array:
        """Adds one batch, and tells which rows cover something that earlier batches didn't.

        `seeds` holds each input's seed, where the inputs were made from seeds.
        """
        if is_ragged(inputs):
            parts = []
            for rows in runs_of_one_size(inputs):
                alike, own = rows_of((inputs, extras), rows)
                parts.append(self.add(stacked(alike), own, None if seeds is None else stacked(seeds[rows])))
            return np.concatenate(parts)
        new = np.zeros(len(inputs), bool)
        for torch_model, criteria in self.criteria.items():
            origin = None
            if seeds is not None and any(criterion.pairwise for criterion in criteria):
                origin = torch_model.activations(torch_model.tensor(seeds), extras, before=True).settled()
            activations = torch_model.activations(torch_model.tensor(inputs), extras, before=origin is not None)
            for criterion in criteria:
                new |= criterion.update(activations, origin).cpu().numpy()
        for leaves in self._leaves:
            new |= leaves.update(inputs, extras)
        return new

    @torch.no_grad()
    def cells(self, inputs: Array, extras: Extras) -> list[Tensor]:
        """Gives, for each criterion, the cells that the inputs reach, without covering them."""
        found = []
        for torch_model, criteria in self.criteria.items():
            activations = torch_model.activations(torch_model.tensor(inputs), extras)
            found += [criterion.cells(activations) for criterion in criteria]
        return found + [torch.from_numpy(leaves.cells(inputs, extras)) for leaves in self._leaves]

    def states(self) -> list[State]:
        """Gives a snapshot of each criterion."""
        return [criterion.state() for criterion in self.all()] + [criterion.state() for criterion in self._leaves]

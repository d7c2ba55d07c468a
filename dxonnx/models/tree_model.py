"""Reads a model's trees, seen from the stored inputs: through its preprocessing, and its own encoders and scalers."""

from dataclasses import replace

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.model_files.ensembles import OPERATORS, front_of, is_all_trees, read_ensembles
from dxonnx.model_files.reader import open_file
from dxonnx.models.model import Model
from dxonnx.runtimes.onnx_runtime import OnnxRuntime


class TreeModel:
    """Says which values are worth trying, and which leaves an input reaches. It never gives an answer."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.name = model.name
        graph = Graph.from_model(model.file.editable())
        self.ensembles = read_ensembles(graph)
        self.count = sum(len(ensemble.roots) for ensemble in self.ensembles)
        self.is_all_trees = is_all_trees(graph)
        self._sources = list(dict.fromkeys(ensemble.source for ensemble in self.ensembles))
        front = open_file(front_of(graph, self._sources), model.name)
        options = replace(front.options, libraries=model.file.options.libraries)
        self.front = OnnxRuntime(replace(front, options=options), "none")
        """Runs the part of the graph that feeds the trees."""

    def columns(self, inputs: Array, extras: Extras) -> list[Array]:
        """Gives, for each ensemble, the float64 `(batch, columns)` that it is fed."""
        values = self.front.run(self._sources, self.model.preprocessor(inputs, extras))
        tensors = {
            name: own.reshape(len(inputs), -1).astype(np.float64)
            for name, own in zip(self._sources, values, strict=True)
        }
        return [tensors[ensemble.source] for ensemble in self.ensembles]

    def leaves(self, inputs: Array, extras: Extras) -> list[Array]:
        """Gives, for each ensemble, the leaves that the inputs reach: `(batch, trees)`."""
        return [each.leaves(own) for each, own in zip(self.ensembles, self.columns(inputs, extras), strict=True)]


def load_tree_model(model: Model, sample: tuple[Array, Extras]) -> TreeModel | None:
    """Reads a model's trees. Gives None if it has none, or if they can't be fed apart from the rest of it."""
    if OPERATORS.isdisjoint(model.file.operators):
        return None
    try:
        tree_model = TreeModel(model)
        tree_model.leaves(*sample)
    except (ModelError, ValueError, TypeError, LookupError):
        return None
    return tree_model

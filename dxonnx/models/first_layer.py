"""A model's first dense layer over a wide table, and the same model on a few of that table's columns."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.torch_form import TorchForm
from dxonnx.models.torch_model import TorchModel

_PASSING = ("Cast", "Flatten", "Identity")
"""Operators that exporters put before the first layer, and that leave a row of flags as it is."""


class _DirectForm(TorchForm):
    """Hands its inputs to the graph as they are."""

    def _feed(self, x: Tensor, extras: Extras) -> list[Tensor]:
        return [x]


@dataclass(frozen=True)
class FirstLayer:
    """The one product that a model's input goes into. On a sparse row it is the sum of a few rows of `weights`."""

    torch_model: TorchModel
    name: str
    """That of the weights in the graph."""
    weights: Tensor
    """`(features, units)`, whichever way round the graph holds them."""
    transposed: bool

    @classmethod
    def of(cls, torch_model: TorchModel, features: int) -> "FirstLayer | None":
        """Finds the layer, or gives None unless all of the model's input goes into one product with constants."""
        graph = torch_model.graph
        if len(graph.input_names) != 1 or not (torch_model.form.runs_batches and torch_model.form.batch_first):
            return None
        tensor = graph.input_names[0]
        while len(readers := graph.index.users[tensor]) == 1:
            (node,) = readers
            if node.kind in _PASSING:
                tensor = node.outputs[0]
                continue
            if node.kind not in ("Gemm", "MatMul") or node.inputs[0] != tensor or node.attributes.get("transA"):
                return None
            held = graph.constant(node.inputs[1])
            if held is None or held.ndim != 2 or len(graph.index.users[node.inputs[1]]) > 1:
                return None
            transposed = bool(node.attributes.get("transB"))
            weights = held.T if transposed else held
            return cls(torch_model, node.inputs[1], weights, transposed) if len(weights) == features else None
        return None

    @property
    def units(self) -> int:
        return self.weights.shape[1]

    def influence(self) -> Array:
        """Gives the length of each feature's weights, which bounds how far a change to it moves the layer."""
        if not self.transposed:
            return np.asarray(torch.linalg.vector_norm(self.weights, dim=1).cpu().numpy())
        # Unit by unit, since torch's norm down the columns of a wide matrix misses the cache at every value.
        squares = self.weights.new_zeros(len(self.weights))
        for unit in self.weights.T:
            squares.addcmul_(unit, unit)
        return np.asarray(squares.sqrt_().cpu().numpy())

    def sum_of(self, features: Array, values: Array) -> Array:
        """Gives what these values of these features add to each unit."""
        return np.asarray(values @ self.weights[torch.from_numpy(features)].cpu().numpy())

    def narrowed(self, features: Array, sums_at: int, width: int) -> TorchModel:
        """Gives the model for rows of `width` columns.

        The first columns hold `features`, and those from `sums_at` the `sum_of` all the other features.
        """
        weights = self.weights.new_zeros(width, self.units)
        weights[: len(features)] = self.weights[torch.from_numpy(features)]
        weights[sums_at : sums_at + self.units].fill_diagonal_(1)
        wide = self.torch_model
        narrow = copy.copy(wide)
        narrow.graph = wide.graph.with_constant(self.name, weights.T if self.transposed else weights)
        narrow.form = _DirectForm(narrow.graph, wide.model.preprocessor, wide.device)
        narrow.cost = max(wide.cost - self.weights.numel(), 0) + weights.numel()
        return narrow

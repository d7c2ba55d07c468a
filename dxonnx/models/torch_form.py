"""Holds a model's graph in torch, with the way from stored inputs to its tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dxonnx.converters import TorchGraph, to_torch
from dxonnx.converters.frameworks.originals.base import Differentiable
from dxonnx.converters.graph.program import Tensors
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.selection import before_selection
from dxonnx.models.layers import Layer, find_layers
from dxonnx.models.preprocessor import Backend, Preprocessor


class TorchForm:
    """Runs a graph on stored inputs, so that gradients reach them."""

    runs_batches = True
    """Whether all inputs go through the graph at once."""

    def __init__(
        self, graph: TorchGraph, preprocessor: Preprocessor, device: torch.device, candidates: Sequence[str] = ()
    ) -> None:
        self.graph = graph
        self.device = device
        self.candidates = candidates
        """For a detector that selects its boxes itself: the last tensors before it does."""
        self.has_numeric_input = not preprocessor.vocabularies
        """Whether all of an input is quantities, so that a graph which no gradient gets through is faulty."""
        self.batch_first = set(preprocessor.batch_axes.values()) == {0}
        self._preprocessor = preprocessor
        self._constants: dict[int, tuple[Array, Tensor]] = {}
        self._backend = Backend(self.constant, self._cast, torch.permute, lambda indexes, _: indexes)

    def run(self, x: Tensor, extras: Extras, names: Sequence[str]) -> tuple[Tensor, ...]:
        """Gives the graph's tensors of these names, for stored inputs `x`."""
        return self.graph.run(self._feed(x, extras), names)

    def find_layers(self, x: Tensor, extras: Extras, output: str) -> list[Layer]:
        """Finds the layers that lead to `output`, by running the first of the inputs."""
        equal_rows = self._feed(x[[0, 0]], {name: values[[0, 0]] for name, values in extras.items()})
        return find_layers(self.graph, equal_rows, output)

    def candidate_tensors(self, inputs: Array, extras: Extras) -> dict[str, Tensor]:
        """Gives those of the `candidates` that follow from the input, with their gradients."""
        names = [name for name in self.candidates if name in self.graph.index.data]
        with torch.enable_grad():
            return dict(zip(names, self.run(self.tensor(inputs).requires_grad_(), extras, names), strict=True))

    def tensor(self, inputs: Array) -> Tensor:
        """Gives stored inputs as floats on the device."""
        wide = inputs.dtype.itemsize == 8
        return torch.tensor(inputs, device=self.device).to(torch.float64 if wide else torch.float32)

    def constant(self, array: Array) -> Tensor:
        """Gives an array as a tensor, which is copied to the device only once."""
        if id(array) not in self._constants:
            self._constants[id(array)] = array, torch.tensor(array.copy(), device=self.device)
        return self._constants[id(array)][1]

    def _cast(self, x: Any, dtype: str) -> Tensor:
        """Casts a tensor. Whole numbers that follow from the searched input stay floats, so that gradients reach it."""
        if not isinstance(x, Tensor):
            return torch.tensor(np.asarray(x, dtype), device=self.device)
        if "float" not in dtype:
            return x + (x.round() - x).detach()
        return x.double() if dtype == "float64" else x.float()

    def _feed(self, x: Tensor, extras: Extras) -> list[Tensor]:
        return self._laid_out(self._preprocessor(x, extras, self._backend))

    def _laid_out(self, feed: Mapping[str, Tensor]) -> list[Tensor]:
        """Takes tensors that come batch first, and gives them as the graph gets them."""
        if self.batch_first:
            return list(feed.values())
        # The graph maps itself over a further axis in front, so each row is a batch of one in the file's own layout.
        axes = self._preprocessor.batch_axes.values()
        return [own if at is None else own.unsqueeze(1 + at) for own, at in zip(feed.values(), axes, strict=True)]


def convert(
    file: ModelFile, preprocessor: Preprocessor, device: torch.device, trainable: bool, cut_before_selection: bool
) -> TorchForm:
    """Converts a model's ONNX graph, all of it or as far as its selection of boxes."""
    proto = file.editable() if cut_before_selection else None
    candidates = () if proto is None else before_selection(proto)
    graph = to_torch(proto or file.for_torch(), trainable=trainable, vocabularies=preprocessor.vocabularies)
    return TorchForm(graph.to(device), preprocessor, device, candidates)


class OriginalGraph(TorchGraph):
    """Stands for a converted graph, and runs a torch original. It has no nodes to look into, and so no layers."""

    def __init__(self, file: ModelFile, forward: Differentiable) -> None:
        names = [tuple(spec.name for spec in specs) for specs in (file.inputs, file.outputs)]
        super().__init__(Graph(names[0], names[1], ()), Tensors({}, {}, set()), ())
        self._own_forward = forward

    def run(self, inputs: Sequence[Tensor], names: Sequence[str]) -> tuple[Tensor, ...]:
        answers = self._own_forward(inputs) if names else {}
        return tuple(answers[name] for name in names)

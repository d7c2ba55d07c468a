"""A torch original in the place of a converted graph, so that its gradients are its own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.converters import TorchGraph
from dxonnx.converters.frameworks.originals.base import Differentiable
from dxonnx.converters.graph.program import Tensors
from dxonnx.graphs.graph import Graph
from dxonnx.model_files.file import ModelFile


class OwnGraph(TorchGraph):
    """It has no nodes to look into, and so no layers."""

    def __init__(self, file: ModelFile, forward: Differentiable) -> None:
        names = [tuple(spec.name for spec in specs) for specs in (file.inputs, file.outputs)]
        super().__init__(Graph(names[0], names[1], ()), Tensors({}, {}, set()), ())
        self._own_forward = forward

    def run(self, inputs: Sequence[Tensor], names: Sequence[str]) -> tuple[Tensor, ...]:
        answers = self._own_forward(inputs) if names else {}
        return tuple(answers[name] for name in names)


def own_graph(file: ModelFile, device: torch.device) -> OwnGraph | None:
    """None for an ONNX file, and for an original that has no gradients to give."""
    forward = file.original.differentiable(device) if file.original else None
    return None if forward is None else OwnGraph(file, forward)

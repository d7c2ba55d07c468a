"""The torch module that a converted graph becomes."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from onnx import TensorProto
from torch import Tensor, nn

from dxonnx.converters.graph.batches import MISFITS, AnyBatch, Batching, baked_shape, loosen
from dxonnx.converters.graph.program import Program, Tensors
from dxonnx.converters.graph.rewrites import with_unrounded_probabilities
from dxonnx.converters.operators import OPERATORS
from dxonnx.converters.operators.dtypes import FLOATS, torch_dtype
from dxonnx.converters.tf32 import without_tf32
from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node, needed_for, walk

# Constants up to this many elements may be shapes or axes, so they stay on the host.
_HOST_ELEMENTS = 16


@dataclass(frozen=True)
class Port:
    """A graph input as the file declares it. A free size is None, and so is an unknown `shape`."""

    element_type: int
    shape: tuple[int | None, ...] | None
    text_numbers: Tensor | None = None

    def prepare(self, x: Tensor) -> Tensor:
        """Brings a caller's tensor to the input's type, and a vocabulary's indexes to the model's text numbers."""
        if self.text_numbers is not None:
            return self.text_numbers.to(x.device)[x.detach().round().long()]
        if self.element_type in FLOATS:
            return x.to(torch_dtype(self.element_type))
        return x


@dataclass
class _Plan:
    """The compiled programs that give one tuple of tensors."""

    graph: Graph
    exact: Program
    batch_is_baked: bool
    batchers: dict[Batching, AnyBatch] = field(default_factory=dict)


class TorchGraph(nn.Module):
    """An ONNX graph that runs in torch at any batch size, and is differentiable in its inputs.

    Integers that follow from float data (casts, quantisation) are held as whole floats, so that gradients
    pass straight through them. Half-precision tensors are held as float32.
    """

    def __init__(self, graph: Graph, tensors: Tensors, ports: Sequence[Port], weights: Collection[str] = ()) -> None:
        super().__init__()
        self.index = graph
        self.input_names = graph.inputs
        self.output_names = graph.outputs
        self.nodes: tuple[Node, ...] = graph.nodes
        self.quantized = any(OPERATORS[node.kind].quantized for node in walk(graph.nodes))
        self.has_halves = not {TensorProto.FLOAT16, TensorProto.BFLOAT16}.isdisjoint(tensors.types.values())
        self._tensors = tensors
        self._ports = tuple(ports)
        self._weight_names = tuple(weights)
        self._weights = nn.ParameterList(nn.Parameter(tensors.constants[name]) for name in weights)
        tensors.constants.update(self.weights())
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self.eval()

    def constant(self, name: str) -> Tensor | None:
        """Gives the value of an initializer or folded tensor that some node reads, and else None."""
        return self._tensors.constants.get(name)

    def with_constant(self, name: str, value: Tensor) -> Self:
        """Gives a copy in which one constant has another value. The two share all the others."""
        other = copy.copy(self)
        other._tensors = replace(self._tensors, constants=self._tensors.constants | {name: value})
        return other

    def unround_probabilities(self, outputs: Collection[str]) -> None:
        """Stops rounding the probabilities that lead to `outputs`. In int8 most are 0 or 1, and have no gradient."""
        if self.quantized and outputs:
            self.index = with_unrounded_probabilities(self.index, outputs, self._tensors.constants)
            self.nodes = self.index.nodes
            self._plans = {}

    def element_type(self, name: str) -> int:
        """Gives a tensor's ONNX type in the file, or 0 where that isn't known."""
        return self._tensors.types.get(name, 0)

    def weights(self) -> dict[str, nn.Parameter]:
        """Gives the trainable initializers by name. There are none unless it was converted with `trainable=True`."""
        return dict(zip(self._weight_names, self._weights, strict=True))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Gives the graph's outputs in its order, from its inputs in its order."""
        with without_tf32(self._tensors.device):
            return self._run(inputs, self.output_names, batch_first=False)

    def run(self, inputs: Sequence[Tensor], names: Sequence[str]) -> tuple[Tensor, ...]:
        """Gives any tensors of the top-level graph. Where the file fixes the batch size, the batch comes first."""
        with without_tf32(self._tensors.device):
            return self._run(inputs, tuple(names), batch_first=True)

    def _run(self, given: Sequence[Tensor], names: tuple[str, ...], batch_first: bool) -> tuple[Tensor, ...]:
        if len(given) != len(self._ports):
            raise ModelError(f"The graph takes the inputs {list(self.input_names)}, but got {len(given)}.")
        inputs = [port.prepare(x) for port, x in zip(self._ports, given, strict=True)]
        plan = self._plans.get(names) or self._plan(names)
        batching = self._batching(inputs)
        if batching is None:
            return plan.exact(*inputs)
        if self._fixed_size() is not None or not batching.has_axis:
            as_declared = batching.has_axis and batching.rows(inputs) == batching.size
            if as_declared and not batch_first:
                return plan.exact(*inputs)
            return self._batcher(plan, batching)(*inputs)
        return self._run_free(plan, batching, inputs)

    def _run_free(self, plan: _Plan, batching: Batching, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Runs a graph that declares a free batch axis, and in chunks if it works only at a batch of 1 after all."""
        if not plan.batch_is_baked:
            try:
                return plan.exact(*inputs)
            except torch.OutOfMemoryError:
                raise
            except MISFITS:
                if batching.rows(inputs) <= 1:
                    raise
        results = self._batcher(plan, batching)(*inputs)
        plan.batch_is_baked = True
        return results

    def _fixed_size(self) -> int | None:
        shape = self._ports[0].shape
        return shape[0] if shape else None

    def _batching(self, inputs: Sequence[Tensor]) -> Batching | None:
        """Works out how these inputs would be cut into chunks. Gives None where they have no rows."""
        if not inputs or not all(isinstance(x, Tensor) for x in inputs) or not inputs[0].ndim:
            return None
        extra = tuple(p.shape is not None and x.ndim == len(p.shape) + 1 for p, x in self._paired(inputs))
        if any(extra):
            return Batching(1, extra, has_axis=False)
        size = self._fixed_size()
        rows = len(inputs[0])
        batched = tuple(
            x.shape[:1] == (rows,) and (not port.shape or port.shape[0] in (size, None))
            for port, x in self._paired(inputs)
        )
        return Batching(size or 1, batched) if rows else None

    def _paired(self, inputs: Sequence[Tensor]) -> "zip[tuple[Port, Tensor]]":
        return zip(self._ports, inputs, strict=True)

    def _batcher(self, plan: _Plan, batching: Batching) -> AnyBatch:
        if batching not in plan.batchers:
            with torch.inference_mode(False):
                loose = Program(loosen(plan.graph, self._tensors, batching.size), self._tensors)
            continuous = [port.element_type in FLOATS for port in self._ports]
            plan.batchers[batching] = AnyBatch(batching, plan.exact, loose, continuous)
        return plan.batchers[batching]

    def _plan(self, names: tuple[str, ...]) -> _Plan:
        """Compiles and keeps the part of the graph that gives the tensors `names`."""
        tensors = self._tensors
        known = {*self.input_names, *tensors.constants, *self.index.producers}
        if unknown := [name for name in names if name not in known]:
            raise ModelError(f"The graph has no tensor named {unknown[0]!r}.")
        graph = Graph(self.input_names, names, needed_for(self.nodes, names))
        # What a plan keeps must serve later calls that record gradients.
        with torch.inference_mode(False), torch.no_grad():
            baked = any(baked_shape(node, tensors, 1) for node in graph.nodes)
            self._plans[names] = _Plan(graph, Program(graph, tensors), baked)
        return self._plans[names]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Moves the module for `.to()` and its kin. Only the device follows: the file decides the element types."""
        device = fn(torch.empty(0, device=self._tensors.device)).device
        super()._apply(lambda tensor: tensor.to(device), recurse)  # type: ignore[no-untyped-call]
        constants: Mapping[str, Tensor] = self._tensors.constants
        moved = {name: x.to(device) if x.numel() > _HOST_ELEMENTS else x for name, x in constants.items()}
        self._tensors = replace(self._tensors, constants=moved | self.weights(), device=device)
        self._ports = tuple(
            port if port.text_numbers is None else replace(port, text_numbers=port.text_numbers.to(device))
            for port in self._ports
        )
        self._plans = {}
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the plans out of a copy, since they hold closures over this module's weights."""
        return {**super().__getstate__(), "_plans": {}}  # type: ignore[no-untyped-call]

"""Reads graphs into a `Network`. Each affine operator becomes a matrix, and those that follow each other are merged."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters import TorchGraph
from dxonnx.converters.graph.program import Program, Tensors
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node, needed_for
from dxonnx.inputs.form import Array
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.networks.affine import ONE, Affine, require_room
from dxonnx.proofs.networks.network import AffineLayer, Network
from dxonnx.proofs.networks.operators import AFFINE_OPERATORS, MOVERS, NodeOutput, pool_windows
from dxonnx.proofs.networks.relaxations import Maximum, Relaxation, Relu, Tanh

_FULL_PRECISION = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.UNDEFINED)
"""The last is the type of a result of onnxruntime's own operators, which keep their input's."""


class NetworkReader:
    """Gathers the layers of one graph, or of several that share an input.

    Raises `NotCovered` with a message that follows the model's name.
    """

    def __init__(self) -> None:
        self._layers: list[tuple[Affine, type[Relaxation], int]] = []
        self._candidates: dict[Affine, tuple[list[Affine], bool]] = {}
        """For a tensor that is the largest of others: those, and whether zero is one more."""

    def read(self, graph: TorchGraph, inputs: Mapping[str, Affine], names: Sequence[str]) -> list[Affine]:
        """Gives the graph's tensors of these names, given its inputs."""
        data = dict(inputs)
        # Running each node once gives the shapes, and the values of whatever follows from shapes alone.
        samples = {name: torch.zeros(each.shape, dtype=_dtype(graph, name)) for name, each in inputs.items()}
        nodes = needed_for(graph.nodes, names)
        last_users = {name: node for node in nodes for name in node.reads} | dict.fromkeys(names)
        for node in nodes:
            samples.update({name: value for name in node.reads if (value := graph.constant(name)) is not None})
            reads_data = node.kind not in SHAPE_READERS and not data.keys().isdisjoint(node.reads)
            if node.subgraphs or (reads_data and node.kind not in AFFINE_OPERATORS | self._activations):
                raise NotCovered(f"has the operator {node.kind}")
            run = _runner(graph, node, samples, reads_data)
            results = run({})
            samples.update(zip(filter(None, node.outputs), results, strict=True))
            for index, name in enumerate(node.outputs if reads_data else ()):
                if name in last_users:
                    call = NodeOutput(node, index, data, samples, run)
                    data[name] = self._result(call, graph.element_type(name))
            for name in (name for name in node.reads if last_users[name] is node):
                data.pop(name, None)
        if missing := [name for name in names if name not in data]:
            raise NotCovered(f"gives {missing[0]!r} whatever its input is")
        return [data[name] for name in names]

    def network(self, output: Affine) -> Network:
        """Gives the network of the layers that `output` depends on."""
        layers = [*self._layers, (output, None, 1)]
        needed = {len(layers)}
        for number in range(len(layers), 0, -1):
            if number in needed:
                needed.update(layers[number - 1][0].weights)
        kept = sorted(needed - {ONE, 0})
        numbers = {ONE: ONE, 0: 0} | {old: new for new, old in enumerate(kept, 1)}
        built = []
        for arguments, activation, candidates in (layers[number - 1] for number in kept):
            weights = {numbers[source]: each for source, each in arguments.weights.items()}
            sizes = {numbers[source]: each for source, each in arguments.sizes.items()}
            built.append(AffineLayer(replace(arguments, weights=weights, sizes=sizes), activation, candidates))
        return Network(built)

    def _result(self, call: NodeOutput, element_type: int) -> Affine:
        node = call.node
        is_float = element_type in _FULL_PRECISION and call.result.is_floating_point()
        if not is_float and (node.kind not in MOVERS or (call.output and node.kind != "Split")):
            raise NotCovered(f"has a {node.kind} that gives {TensorProto.DataType.Name(element_type).lower()} values")
        if node.kind in self._activations:
            return self._activations[node.kind](call)
        result = AFFINE_OPERATORS[node.kind](call)
        match node.attributes.get("activation") or node.attributes.get("post_transform", "NONE"):
            case "NONE":
                return result
            case "Relu":
                return self._relu(result)
            case other:
                raise NotCovered(f"has a {node.kind} that ends in {other}")

    @property
    def _activations(self) -> dict[str, Callable[[NodeOutput], Affine]]:
        return {
            "Relu": lambda call: self._relu(call.data(0)),
            "LeakyRelu": lambda call: self._leaky(call.data(0), call.node.attributes.get("alpha", np.float32(0.01))),
            "PRelu": lambda call: self._leaky(call.data(0), call.constant(1)),
            "Abs": lambda call: self._leaky(call.data(0), -1.0),
            "Clip": self._clip,
            "Max": lambda call: self._largest([each.broadcast(call.shape) for each in call.operands]),
            "Min": lambda call: -self._largest([-each.broadcast(call.shape) for each in call.operands]),
            "MaxPool": self._max_pool,
            "GlobalMaxPool": self._max_pool,
            "Tanh": lambda call: self._layer([call.data(0)], Tanh),
            "Sigmoid": lambda call: self._sigmoid(call.data(0)),
        }

    def _layer(self, candidates: Sequence[Affine], activation: type[Relaxation]) -> Affine:
        self._layers.append((Affine.joined(candidates), activation, len(candidates)))
        require_room(sum(matrix.nnz for layer in self._layers for matrix in layer[0].sizes.values()))
        return Affine.of(len(self._layers), candidates[0].shape)

    def _largest(self, candidates: list[Affine], with_zero: bool = False) -> Affine:
        """Adds a layer for the largest of some tensors. A later maximum of it takes its candidates, and replaces it."""
        if len(candidates) == 1:
            result = self._layer(candidates, Relu) if with_zero else candidates[0]
        else:
            zero = [Affine.constant(np.zeros(candidates[0].shape))] if with_zero else []
            result = self._layer([*candidates, *zero], Maximum)
        self._candidates[result] = candidates, with_zero
        return result

    def _relu(self, x: Affine) -> Affine:
        return self._largest(self._candidates.get(x, ([x], False))[0], with_zero=True)

    def _max_pool(self, call: NodeOutput) -> Affine:
        x = call.data(0)
        candidates, with_zero = self._candidates.get(x, ([x], False))
        if len(candidates) > 1:
            candidates, with_zero = [x], False
        windows = pool_windows(call)
        if (windows.max(-1) < 0).any():
            raise NotCovered("has a MaxPool with a window that is all padding")
        # A cell of the padding repeats one of the image, which leaves the maximum as it is.
        windows = np.where(windows < 0, windows.max(-1, keepdims=True), windows)
        cells = np.moveaxis(windows, -1, 0)
        return self._largest([candidates[0].picked(cell.reshape(call.shape)) for cell in cells], with_zero)

    def _leaky(self, x: Affine, slope: Array | float) -> Affine:
        return x.scaled(slope) + self._relu(x).scaled(1 - np.asarray(slope, np.float64))

    def _clip(self, call: NodeOutput) -> Affine:
        x = call.data(0)
        for index, key, side in ((1, "min", 1.0), (2, "max", -1.0)):
            limit = np.asarray(
                call.constant(index) if call.node.input(index) else call.node.attributes.get(key, -side * math.inf)
            )
            # Exporters write the largest float for a side that has no limit.
            if side * limit > -np.finfo(np.float32).max:
                end = Affine.constant(limit.reshape(()))
                x = end + self._relu((x + -end).scaled(side, 0)).scaled(side, 0)
        return x

    def _sigmoid(self, x: Affine) -> Affine:
        return self._layer([x.scaled(0.5, 0)], Tanh).scaled(0.5, 0) + Affine.constant(np.array(0.5))


def _dtype(graph: TorchGraph, name: str) -> torch.dtype:
    return torch.float64 if graph.element_type(name) == TensorProto.DOUBLE else torch.float32


def _runner(
    graph: TorchGraph, node: Node, samples: Mapping[str, Tensor], is_live: bool
) -> Callable[[Mapping[str, Tensor]], Sequence[Tensor]]:
    """Gives a function that runs one node on the samples, with some of them replaced."""
    reads = tuple(dict.fromkeys(node.reads))
    types = {name: graph.element_type(name) for name in (*reads, *node.outputs)}
    tensors = Tensors({}, types, set(reads) if is_live else set())
    program = Program(Graph(reads, tuple(filter(None, node.outputs)), (node,)), tensors)
    return lambda replaced: program(*(replaced.get(name, samples[name]) for name in reads))

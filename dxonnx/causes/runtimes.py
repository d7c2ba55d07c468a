"""Finds where two runtimes, or two settings of one, compute the same graph differently."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from dxonnx.causes.activations import DEQUANTIZE, QUANTIZE
from dxonnx.causes.pieces import Piece, with_graph
from dxonnx.causes.reproducer import Side
from dxonnx.causes.values import relative_error
from dxonnx.events import Listener
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import Model
from dxonnx.models.probes import Probe
from dxonnx.runtimes.base import Runtime

Stretch = tuple[int, int]
"""The first of some nodes in running order, and the one after the last."""

_TELLING_SHARE = 0.1
"""A stretch differs where it leaves this share of the error that the whole graph has."""
_ROUNDING = 1e-5


class Stretches:
    """One model's graph, of which any stretch can be run in its own runtime and in a trusted one."""

    def __init__(
        self, model: Model, trusted: Callable[[ModelFile], Runtime], feed: Mapping[str, Array], tick: Callable[[], None]
    ) -> None:
        """`trusted` opens a piece in the other runtime. `tick` is called before each step, and may end the work."""
        self._model = model
        self._trusted = trusted
        self._tick = tick
        self._graph = graph = model.file.graph()
        # A quantized graph is cut only at its integers, since a runtime fuses each layer with the nodes around it.
        nodes = [node for node in graph.nodes if graph.computes_data(node) and not self._is_fused(graph, node)]
        self.values = Probe(model, graph, [name for node in nodes for name in node.outputs if name]).tensors_on(feed)
        self._nodes = [node for node in nodes if not self.values.keys().isdisjoint(node.outputs)]
        self._least_error = max(_TELLING_SHARE * min(self.error((0, len(self._nodes))), 1), _ROUNDING)

    @staticmethod
    def _is_fused(graph: Graph, node: Node) -> bool:
        """Tells whether a node gives floats that a runtime with integer kernels may never compute."""

        def is_layer(each: Node) -> bool:
            before = [graph.producers[name].op_type for name in each.reads if name in graph.producers]
            after = {user.op_type for name in each.outputs for user in graph.data_users(name)}
            return DEQUANTIZE in before and after == {QUANTIZE}

        inner = is_layer(node) or (node.op_type == DEQUANTIZE and any(map(is_layer, graph.users[node.outputs[0]])))
        return inner and set(node.outputs).isdisjoint(graph.outputs)

    def piece(self, stretch: Stretch) -> Piece:
        """Cuts out a stretch. Its results are the tensors that the rest of the graph reads."""
        graph, (start, stop) = self._graph, stretch
        before, own = ({x for node in part for x in node.outputs} for part in (self._nodes[:start], self._nodes[:stop]))
        rest = Piece.cut(graph, [name for name in graph.outputs if name not in own], own & self.values.keys())
        read = {*rest.sources, *graph.outputs}
        results = [
            name for node in self._nodes[start:stop] for name in node.outputs if name in read & self.values.keys()
        ]
        return Piece.cut(graph, results, before & self.values.keys())

    def opened(self, piece: Piece) -> tuple[Runtime, Runtime]:
        """Opens a piece in the trusted runtime, and in the model's own."""
        self._tick()
        file = with_graph(self._model.file, piece.model(self.values))
        return self._trusted(file), self._model.runtime.open_edit(file)

    def nodes(self, stretch: Stretch) -> list[Node]:
        """Gives the nodes of a stretch that compute with values, but for the quantizers around a layer."""
        nodes = self.piece(stretch).computing()
        return [node for node in nodes if node.op_type not in (QUANTIZE, DEQUANTIZE)] or nodes

    def names(self, stretch: Stretch) -> list[str]:
        return [node.label for node in self.nodes(stretch)]

    def sides(self, stretch: Stretch) -> tuple[Side, Side]:
        """Gives a stretch in the trusted runtime and in the model's own, for a reproducer."""
        piece = self.piece(stretch)
        feed = {name: self.values[name] for name in piece.sources}
        first, second = (Side(piece.model(self.values), feed, runtime) for runtime in self.opened(piece))
        return first, second

    def error(self, stretch: Stretch) -> float:
        """Gives how far the two runtimes' results of a stretch lie apart, on the same inputs."""
        piece = self.piece(stretch)
        if not piece.results:
            return 0.0
        feed = {name: self.values[name] for name in piece.sources}
        expected, given = (runtime.run(piece.results, feed) for runtime in self.opened(piece))
        return max(relative_error([np.asarray(a)], [np.asarray(b)]) for a, b in zip(expected, given, strict=True))

    def first_wrong(self, start: int = 0) -> Stretch | None:
        """Finds the first stretch from `start` on that the runtimes compute differently, and makes it short."""
        count = len(self._nodes)
        stops = range(start + 1, count + 1)
        index = bisect.bisect(stops, False, key=lambda stop: self.error((start, stop)) > self._least_error)
        if index == len(stops):
            return None
        stop = stops[index]
        # Most faults lie in one node, or in a few that are fused, so it grows backwards.
        widths = (2**power for power in range(count.bit_length() + 1))
        width = next(each for each in widths if self.error((max(stop - each, start), stop)) > self._least_error)
        firsts = range(max(stop - width, start) + 1, stop - width // 2)
        skipped = bisect.bisect(firsts, False, key=lambda first: self.error((first, stop)) <= self._least_error)
        return firsts.start - 1 + skipped, stop

    def mended(self, wrong: Sequence[Stretch]) -> Model:
        """Gives the model with these stretches run by the trusted runtime, and all the rest by its own."""
        edges = [0, *(edge for stretch in wrong for edge in stretch), len(self._nodes)]
        pieces = [self.piece(stretch) for stretch in itertools.pairwise(edges)]
        links = [(piece, self.opened(piece)[1 - index % 2]) for index, piece in enumerate(pieces) if piece.results]
        # What is left are the outputs that are no arrays, such as ZipMap's, and those that are constant.
        if rest := [name for name in self._graph.outputs if name not in self.values]:
            piece = Piece.cut(self._graph, rest, {name for each, _ in links for name in each.results} | set(rest))
            links.append((piece, self.opened(piece)[0]))
        return self._model.running(self._model.file, _Chain(self._model.runtime, links))


class _Chain(Runtime):
    """Runs the pieces of a graph one after the other, each in a runtime of its own."""

    def __init__(self, whole: Runtime, links: Sequence[tuple[Piece, Runtime]]) -> None:
        self.name = whole.name
        self.setup = whole.setup
        self._links = links

    @classmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        raise NotImplementedError("A chain is made of runtimes that are open already.")

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        values = dict(feed)
        for piece, runtime in self._links:
            results = runtime.run(piece.results, {name: values[name] for name in piece.sources})
            values.update(zip(piece.results, results, strict=True))
        return [values[name] for name in outputs]

"""Brings a graph down to operators that we can run, folding whatever doesn't depend on the inputs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters.graph.program import Program, Tensors
from dxonnx.converters.graph.reader import Reader
from dxonnx.converters.graph.rewrites import Texts, rewrite_pipeline_node, split_packed, split_quantizer
from dxonnx.converters.graph.schemas import function_body, output_types, schema_of
from dxonnx.converters.operators import OPERATORS
from dxonnx.converters.operators.dtypes import to_tensor
from dxonnx.graphs.graph import SHAPE_READERS, Graph, Node, needed_for

_NEWEST_OPSETS: Mapping[str, int] = {"": 29, "ai.onnx.ml": 5}


class Lowering:
    """Lowers one model. `blockers` counts the nodes that stand in the way, by reason."""

    def __init__(self, reader: Reader, texts: Texts, weights: Iterable[str] = ()) -> None:
        self.tensors = Tensors({}, reader.types, set(reader.graph.inputs))
        self.blockers: Counter[str] = Counter()
        self._reader = reader
        self._texts = texts
        self._weights = frozenset(weights)
        self._take_constants(reader.graph.nodes)

    def lower(self, graph: Graph) -> Graph:
        """Gives the graph in the table's operators, without the nodes that were folded or that no output needs."""
        self.tensors.live.update(graph.inputs)
        nodes = self._lower_all(needed_for(graph.nodes, graph.outputs))
        return replace(graph, nodes=needed_for(nodes, graph.outputs))

    def _take_constants(self, nodes: Sequence[Node]) -> None:
        """Moves the arrays that the reader has gathered into torch tensors, with texts as numbers."""
        while self._reader.arrays:
            name, array = self._reader.arrays.popitem()
            if self.tensors.types[name] == TensorProto.STRING:
                array = self._texts.encode_constant(name, array, nodes)
            self.tensors.constants[name] = to_tensor(array)

    def _lower_all(self, nodes: Iterable[Node]) -> list[Node]:
        return [
            lowered
            for node in nodes
            for plain in rewrite_pipeline_node(node, self._texts, self.tensors.types)
            for unpacked in split_packed(plain, self.tensors.types)
            for part in split_quantizer(unpacked, self.tensors.types)
            for lowered in self._lower(part)
        ]

    def _lower(self, node: Node) -> list[Node]:
        """Gives the nodes that stand for one: itself, its function's body, or none where it is folded."""
        types = self.tensors.types
        operator = OPERATORS.get(node.kind)
        if operator is None and (body := function_body(node, types)) is not None:
            inner = self._reader.inline(node, body)
            self._take_constants(inner)
            return self._lower_all(needed_for(inner, node.outputs))
        if node.subgraphs:
            bodies = {key: self.lower(graph) for key, graph in node.subgraphs.items()}
            node = replace(node, attributes={**node.attributes, **bodies})
        types.update({name: kind for name, kind in output_types(node, types).items() if not types.get(name)})
        if node.kind not in SHAPE_READERS and not self.tensors.live.isdisjoint(node.reads):
            self.tensors.live.update(node.outputs)
        reasons = operator.objections(node, types) if operator else ["no torch form"]
        reasons += _too_new(node)
        self.blockers.update(f"{node.kind}: {reason}" for reason in reasons)
        return [node] if reasons or not self._fold(node) else []

    def _fold(self, node: Node) -> bool:
        """Computes a node whose inputs are all constant, and tells whether that was possible."""
        constants = self.tensors.constants
        if any(name not in constants or name in self._weights for name in node.reads) or self.blockers:
            return False
        outputs = tuple(filter(None, node.outputs))
        with torch.no_grad():
            values = Program(Graph((), outputs, (node,)), self.tensors)()
        if not all(isinstance(value, Tensor) for value in values):
            return False
        constants.update(zip(outputs, values, strict=True))
        return True


def _too_new(node: Node) -> list[str]:
    """Objects to a newer version of an operator than ours, which may keep its attributes and change its meaning."""
    schema = schema_of(node)
    if schema is not None and schema.since_version > _NEWEST_OPSETS.get(node.domain, schema.since_version):
        return [f"version {schema.since_version} is newer than the ones implemented"]
    return []

"""A copy's graph while it is being edited."""

import itertools
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dxonnx.graphs.graph import Graph, Node, needed_for, sort_nodes
from dxonnx.inputs.form import Array

FIRST_IR_WITHOUT_WEIGHT_INPUTS = 4


class Draft:
    """Collects edits of a graph, which only add and rewire. What they leave unused is dropped at the end."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._suffix = graph.unused_suffix("repair")
        self._serial = itertools.count()
        self._edited: dict[Node, onnx.NodeProto] = {}
        self._added: list[onnx.NodeProto] = []
        self.weights = dict(graph.initializers)

    def new_name(self, stem: str) -> str:
        """Gives a name that starts with `stem`, and that nothing else in the graph has."""
        return f"{stem}{self._suffix}{next(self._serial)}"

    def edit(self, node: Node) -> onnx.NodeProto:
        """Gives a node as it stands in the draft, to read or change."""
        if node not in self._edited:
            self._edited[node] = deepcopy(node.proto)
        return self._edited[node]

    def add(self, proto: onnx.NodeProto) -> None:
        """Adds a node. `finish` puts it in order."""
        self._added.append(proto)

    def add_weights(self, stem: str, values: Array) -> str:
        """Adds an initializer, and gives its name."""
        name = self.new_name(stem)
        self.weights[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def vacate(self, name: str) -> str:
        """Takes a tensor from its producer, so that a new node can give it. Gives the producer's new name for it."""
        outputs = self.edit(self._graph.producers[name]).output
        outputs[list(outputs).index(name)] = other = self.new_name(name)
        return other

    def finish(self, lender: onnx.ModelProto) -> onnx.ModelProto:
        """Builds the edited model. `lender` is the model that the added nodes come from."""
        source = self._graph.model
        protos = [*(self._edited.get(node, node.proto) for node in self._graph.nodes), *self._added]
        nodes = needed_for(sort_nodes([Node.from_proto(proto) for proto in protos]), self._graph.outputs)
        used = {name for node in nodes for name in (*node.reads, *node.outputs)} | set(self._graph.outputs)
        graph = helper.make_graph(
            [],
            source.graph.name,
            [value for value in source.graph.input if value.name in used or value.name in self._graph.inputs],
            source.graph.output,
            doc_string=source.graph.doc_string,
            value_info=[value for value in source.graph.value_info if value.name in used],
            sparse_initializer=source.graph.sparse_initializer,
        )
        model = onnx.ModelProto(graph=graph, **_header(source, lender, {node.proto.domain for node in nodes}))
        model.graph.node.extend(node.proto for node in nodes)
        model.graph.initializer.extend(tensor for name, tensor in self.weights.items() if name in used)
        taken = set()
        for proto in model.graph.node:
            if proto.name and proto.name in taken:
                proto.name = self.new_name(proto.name)
            taken.add(proto.name)
        return model


def _header(source: onnx.ModelProto, lender: onnx.ModelProto, domains: set[str]) -> dict[str, Any]:
    """Gives all of a model's fields but the graph, since the metadata may say how it is fed."""
    fields = {field.name: value for field, value in source.ListFields() if field.name != "graph"}
    lacking = domains - {entry.domain for entry in source.opset_import}
    return fields | {
        "ir_version": max(source.ir_version, FIRST_IR_WITHOUT_WEIGHT_INPUTS),
        "opset_import": [*source.opset_import, *(entry for entry in lender.opset_import if entry.domain in lacking)],
    }

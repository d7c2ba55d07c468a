"""Cuts a piece out of a graph, as a model of its own that runs on given values."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import helper

from dxonnx.causes.draft import FIRST_IR_WITHOUT_WEIGHT_INPUTS
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec


@dataclass(frozen=True)
class Piece:
    """The nodes of a graph that compute `results` from `sources`, with those for their shapes and weights."""

    graph: Graph
    nodes: tuple[Node, ...]
    sources: tuple[str, ...]
    results: tuple[str, ...]

    @classmethod
    def cut(cls, graph: Graph, results: Sequence[str], cuts: Container[str]) -> "Piece":
        """Walks back from `results`, as far as the tensors in `cuts` and the graph's inputs."""
        nodes = {graph.producers[name] for name in results if name in graph.producers}
        sources = {name for name in results if name in graph.inputs}
        waiting = [name for node in nodes for name in node.reads]
        while waiting:
            name = waiting.pop()
            producer = graph.producers.get(name)
            if name in results and producer:
                continue
            if name in cuts or name in graph.inputs:
                sources.add(name)
            elif producer and producer not in nodes:
                nodes.add(producer)
                waiting += producer.reads
        return cls(graph, tuple(node for node in graph.nodes if node in nodes), tuple(sorted(sources)), tuple(results))

    def computing(self) -> list[Node]:
        """Gives the nodes whose values flow into the results, so none of those for shapes and weights."""
        wanted, found = set(self.results), []
        for node in reversed(self.nodes):
            if self.graph.computes_data(node) and not wanted.isdisjoint(node.outputs):
                found.append(node)
                wanted.update(node.reads)
        return found[::-1]

    def model(self, values: Mapping[str, Array]) -> onnx.ModelProto:
        """Builds the piece, with the types and ranks of `values`. It has none of the whole model's metadata."""
        whole = self.graph.model
        read = dict.fromkeys(name for node in self.nodes for name in node.reads)
        model = onnx.ModelProto(
            ir_version=max(whole.ir_version, FIRST_IR_WITHOUT_WEIGHT_INPUTS),
            opset_import=whole.opset_import,
            functions=whole.functions,
        )
        graph = model.graph
        graph.name = "piece"
        graph.input.extend(_declared(self.sources, values))
        graph.output.extend(_declared(self.results, values))
        graph.node.extend(node.proto for node in self.nodes)
        graph.initializer.extend(self.graph.initializers[name] for name in read if name in self.graph.initializers)
        graph.sparse_initializer.extend(each for each in whole.graph.sparse_initializer if each.values.name in read)
        # A node with several outputs may be needed for one, while another is among the sources.
        for node in graph.node:
            node.output[:] = [f"{name}/unused" if name in self.sources else name for name in node.output]
        return model


def with_graph(whole: ModelFile, piece: onnx.ModelProto) -> ModelFile:
    """Gives a piece's model as a file that a runtime opens with the settings of `whole`."""
    outputs = tuple(TensorSpec(value.name, "float32", None) for value in piece.graph.output)
    return replace(whole.edited(piece), outputs=outputs)


def _declared(names: Iterable[str], values: Mapping[str, Array]) -> Iterable[onnx.ValueInfoProto]:
    for name in names:
        if name in values:
            kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
            yield helper.make_tensor_value_info(name, kind, [None] * values[name].ndim)
        else:
            yield onnx.ValueInfoProto(name=name)

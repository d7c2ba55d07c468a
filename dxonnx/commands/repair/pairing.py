"""A copy laid over its original, and cut into the smallest blocks that the original's nodes can replace."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import inliner, version_converter

from dxonnx.commands.repair.activations import Activation, CopyGraph
from dxonnx.commands.repair.layers import RELATED, WEIGHTED, kind_of, quantizer_name, weight_likeness
from dxonnx.commands.repair.matching import Matcher
from dxonnx.commands.repair.quantizers import find_quantizers
from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.probes import tensor_types
from dxonnx.text import reason


@dataclass(frozen=True, eq=False)
class Block:
    """Mostly one node of the original, with those that were folded into it."""

    results: tuple[str, ...]
    """The original's tensors that it gives, each of which the copy has too."""
    sources: tuple[str, ...]
    """Those that it takes."""
    nodes: tuple[Node, ...]
    """All of the original's that it needs, those for shapes and weights too."""
    named: tuple[Node, ...]
    """Those that count as going back to float."""


class Pairing:
    def __init__(self, original: Model, copy: Model, seeds: Seeds) -> None:
        self.copy_name = copy.name
        copy_graph = Graph.from_model(_inlined(copy.file.editable()))
        self.original = Graph.from_model(
            _at_opset_of(copy_graph.model, _inlined(original.file.editable()), original.name)
        )
        self.types = tensor_types(original, self.original, seeds)
        """Of the original's tensors."""
        self.copy = CopyGraph(copy_graph, tensor_types(copy, copy_graph, seeds))
        self.quantizers = find_quantizers(self.copy)
        matcher = Matcher(self.original, self.types, self.copy)
        self.activations = {tensor: x for tensor, x in matcher.match().items() if self._is_convertible(tensor, x)}
        """The copy's, by the original's tensor."""
        self.counterparts = matcher.counterparts
        self.folded = matcher.folded
        self.blocks = self._blocks()
        """In the order in which they run."""
        self._check_related(original.name)

    def _is_convertible(self, tensor: str, activation: Activation) -> bool:
        if self.types[tensor].is_float:
            return self.copy.is_float(activation.root) or activation.root in self.quantizers
        return self.types[tensor].dtype == self.copy.types[activation.root].dtype

    def _blocks(self) -> list[Block]:
        results: dict[Node, list[str]] = {node: [] for node in self.copy.nodes}
        for tensor, activation in self.activations.items():
            if activation.producer and tensor in self.original.producers:
                results[activation.producer].append(tensor)
        blocks = (self._block(tensors) for tensors in results.values() if tensors)
        return [block for block in blocks if block]

    def _block(self, results: list[str]) -> Block | None:
        """None where it would need an input that the copy lacks."""
        graph = self.original
        nodes = {graph.producers[name] for name in results}
        waiting = [name for node in nodes for name in node.reads]
        sources = set()
        while waiting:
            name = waiting.pop()
            if name in self.activations:
                sources.add(name)
            elif name in graph.inputs:
                return None
            elif name in graph.producers and graph.producers[name] not in nodes:
                nodes.add(graph.producers[name])
                waiting += graph.producers[name].reads
        ordered = tuple(node for node in graph.nodes if node in nodes)
        computing = tuple(filter(graph.computes_data, ordered))
        named = tuple(node for node in computing if node not in self.folded)
        return Block(tuple(results), tuple(sorted(sources)), ordered, named or computing)

    def halves_of(self, tensor: str) -> set[str]:
        """The copy's half-precision forms of one of the original's tensors."""
        types = self.copy.types
        return {name for name in self.activations[tensor].forms if name in types and types[name].dtype == np.float16}

    def feeders(self, blocks: Collection[Block]) -> set[Block]:
        """The blocks that give what those of `blocks` with weights take."""
        weighted = [block for block in blocks if any(kind_of(node) in WEIGHTED for node in block.named)]
        sources = {tensor for block in weighted for tensor in block.sources}
        return {block for block in self.blocks if not sources.isdisjoint(block.results)}

    def quantizer_name(self, node: Node) -> str:
        """What the tool that made the copy called one of the original's nodes. Empty for a node without a name."""
        own = quantizer_name(self.counterparts[node]) if node in self.counterparts else ""
        return own if node.name and own.startswith(node.name) else node.name

    def _check_related(self, original: str) -> None:
        each = (weight_likeness(self.original, a, self.copy.graph, b) for a, b in self.counterparts.items())
        compared = False
        for likeness in each:
            if likeness is not None and likeness >= RELATED:
                return
            compared |= likeness is not None
        if compared:
            problem = f"{self.copy_name} is no copy of {original}: none of its layers has like weights."
            raise ModelError(problem, "Name the model that it was made from.")


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return inliner.inline_local_functions(model) if model.functions else model


def _opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def _at_opset_of(copy: onnx.ModelProto, original: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Quantizers raise the opset, and one file has only one."""
    own, wanted = _opset(original), _opset(copy)
    if own is None or wanted is None or own == wanted:
        return original
    try:
        return version_converter.convert_version(original, wanted)
    except Exception as error:
        problem = f"{name} can't be brought from opset {own} to its copy's {wanted}: {reason(error)}."
        raise ModelError(problem, f"Export it at opset {wanted}, or name the file that was quantized.") from error

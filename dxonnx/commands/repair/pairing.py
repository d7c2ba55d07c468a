"""A copy laid over its original, and cut into the smallest blocks that the original's nodes can replace."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import inliner, version_converter

from dxonnx.commands.repair.activations import Activation, CopyGraph
from dxonnx.commands.repair.layers import RELATED, WEIGHTED, kind_of, quantizer_name, weight_likeness
from dxonnx.commands.repair.matcher import Matcher
from dxonnx.commands.repair.quantizers import find_quantizers
from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.probes import tensor_types
from dxonnx.text import reason


@dataclass(frozen=True, eq=False)
class Block:
    """The least that can go back to float: mostly one node of the original, with those that were folded into it."""

    results: tuple[str, ...]
    """The original's tensors that it gives, each of which the copy has too."""
    sources: tuple[str, ...]
    """Those that it takes."""
    nodes: tuple[Node, ...]
    """All of the original's that it needs, those for shapes and weights too."""
    named: tuple[Node, ...]
    """Those that count as going back to float."""


class Pairing:
    """An original and its copy, with what stands for what. Two unrelated models raise `ModelError`."""

    def __init__(self, original: Model, copy: Model, seeds: Seeds) -> None:
        self.copy_name = copy.name
        copy_graph = Graph.from_model(_inlined(copy.file.editable()))
        self.original = Graph.from_model(
            _at_opset_of(copy_graph.model, _inlined(original.file.editable()), original.name)
        )
        self.types = tensor_types(original, self.original, seeds)
        """The types of the original's tensors."""
        self.copy = CopyGraph(copy_graph, tensor_types(copy, copy_graph, seeds))
        self.quantizers = find_quantizers(self.copy)
        matcher = Matcher(self.original, self.types, self.copy)
        self.activations = {tensor: x for tensor, x in matcher.match().items() if self._is_convertible(tensor, x)}
        """The copy's activations, by the original's tensor."""
        self.counterparts = matcher.counterparts
        self.folded = matcher.folded
        self.blocks = self._blocks()
        """The blocks, in running order."""
        self._check_related(original.name)

    def _is_convertible(self, tensor: str, activation: Activation) -> bool:
        """Tells whether the original's tensor and the copy's activation can be made from one another."""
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
        """Gathers the original's nodes that give `results`. Gives None where they need an input that the copy lacks."""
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
        """Gives the copy's half-precision forms of one of the original's tensors."""
        types = self.copy.types
        return {name for name in self.activations[tensor].forms if name in types and types[name].dtype == np.float16}

    def feeders(self, blocks: Collection[Block]) -> set[Block]:
        """Gives the blocks that produce what those of `blocks` with weights take."""
        weighted = [block for block in blocks if any(kind_of(node) in WEIGHTED for node in block.named)]
        sources = {tensor for block in weighted for tensor in block.sources}
        return {block for block in self.blocks if not sources.isdisjoint(block.results)}

    def quantizer_name(self, node: Node) -> str:
        """Gives the name by which the copy's tool knew a node of the original, or `""` for an unnamed node."""
        known_as = quantizer_name(self.counterparts[node]) if node in self.counterparts else ""
        return known_as if node.name and known_as.startswith(node.name) else node.name

    def _check_related(self, original: str) -> None:
        likenesses = (weight_likeness(self.original, a, self.copy.graph, b) for a, b in self.counterparts.items())
        compared = False
        for likeness in likenesses:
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
    """Converts the original to the copy's opset, since quantizers raise it and one file has only one."""
    current, wanted = _opset(original), _opset(copy)
    if current is None or wanted is None or current == wanted:
        return original
    try:
        return version_converter.convert_version(original, wanted)
    except Exception as error:
        problem = f"{name} can't be brought from opset {current} to its copy's {wanted}: {reason(error)}."
        raise ModelError(problem, f"Export it at opset {wanted}, or name the file that was quantized.") from error

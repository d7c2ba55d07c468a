"""A copy laid over its original, and cut into the smallest blocks that the original's nodes can replace."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import inliner, version_converter

from dxonnx.causes.activations import DEQUANTIZE, QUANTIZE, Activation, CopyGraph
from dxonnx.causes.layers import MOVERS, RELATED, WEIGHTED, kind_of, quantizer_name, weight_likeness
from dxonnx.causes.layouts import Layout
from dxonnx.causes.matcher import Matcher, paired_names
from dxonnx.causes.pieces import Piece
from dxonnx.causes.quantizers import find_quantizers
from dxonnx.causes.values import ValueMatcher
from dxonnx.errors import ModelError
from dxonnx.graphs.edits import rename_tensors
from dxonnx.graphs.graph import Graph, Node, sort_nodes
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import Feed
from dxonnx.models.model import Model
from dxonnx.models.probes import TensorType, data_probe, tensor_types, types_of
from dxonnx.text import reason

ADDED_FORM = "/as_in_copy"
"""Marks a form of one of the original's tensors that was added to pair it."""
_LARGEST_FILE = 2**31
"""Protobuf's limit, which holds for a model that is edited in memory."""
_MOST_VALUES = 16_000_000
_MOST_SEEDS = 4
"""The graphs are compared on as many seeds as these allow. Every tensor of both is kept."""
_SUSPECT_ERROR = 1e-6
_LOSSY_SUSPECT_ERROR = 0.12
"""Rounding to eight bits leaves a layer's result a few hundredths off."""
_MOST_LOSSY_SUSPECTS = 3
_ENDINGS = ("Softmax", "LogSoftmax", "Sigmoid")
"""A model is often delivered with one of these added to its output, or taken off."""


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

    def __init__(
        self, original: Model, copy: Model, seeds: Seeds, feeds: Sequence[Feed], tick: Callable[[], None]
    ) -> None:
        """Compares the graphs on the first seeds, or on the original's `feeds` if it gets any. `tick` may end that."""
        self.copy_name = copy.name
        self.lossy = copy.file.is_coarser_than(original.file)
        self.original, copy_graph = map(Graph.from_model, _at_one_opset(original.file, copy.file))
        probe = data_probe(original, self.original)
        tensors = [probe.tensors(seeds, 0)]
        self.types = types_of(tensors[0])
        """The types of the original's tensors."""
        self.copy = CopyGraph(copy_graph, tensor_types(copy, copy_graph, seeds))
        self.quantizers = find_quantizers(self.copy)
        self.counterparts: dict[Node, Node] = {}
        self.folded: set[Node] = set()
        known = self._by_structure(original.name) if self.lossy else self._ports(original, copy)
        count = min(max(_MOST_VALUES // sum(each.size for each in tensors[0].values()), 1), _MOST_SEEDS, len(seeds))
        inputs = [copy.adapter.feed_of(*seeds.batch(np.array([row]))) for row in range(count)]
        if feeds and all(x in known and self.types[known[x]] == self.copy.types[x] for x in copy_graph.inputs):
            tensors = [probe.tensors_on({name: feed[name] for name in self.original.inputs}) for feed in feeds]
            inputs = [{name: feed[known[name]] for name in copy_graph.inputs} for feed in feeds]
        else:
            tensors += [probe.tensors(seeds, row) for row in range(1, count)]
        self.expected = {name: [each[name] for each in tensors] for name in tensors[0]}
        """The original's tensors on those seeds."""
        self.values = ValueMatcher(self.original, self.expected, self.copy, self.quantizers, copy.file, tick)
        self.values.match({name: [feed[name] for feed in inputs] for name in inputs[0]}, known, self.lossy)
        self._added: set[str] = set()
        self.activations = self._activations()
        """The copy's activations, by the original's tensor."""
        self.blocks = self._blocks()
        """The blocks, in running order."""

    def _ports(self, original: Model, copy: Model) -> dict[str, str]:
        """Gives the original's inputs and outputs by the copy's, where they are of one shape."""
        first, second = self.original, self.copy.graph
        outputs = {own: other for other, own in paired_names(first.outputs, second.outputs)}
        for expected, given in zip(original.outputs, copy.outputs, strict=True):
            if len(given.reads) == len(expected.reads):
                outputs.update(zip(given.reads, expected.reads, strict=True))
        found = {own: other for other, own in paired_names(first.inputs, second.inputs)}
        for own, other in outputs.items():
            name, tensor = second.source(own, ["ZipMap"]), first.source(other, ["ZipMap"])
            if name in self.copy.activations and name in self.copy.types and tensor in self.types:
                root = self.copy.activations[name].root
                if root not in found and self.copy.types[name].shape == self.types[tensor].shape:
                    found[root] = tensor
        return found

    def _by_structure(self, original: str) -> dict[str, str]:
        """Pairs a lossy copy's tensors by the graphs' structure, since rounding blurs their values."""
        matcher = Matcher(self.original, self.types, self.copy)
        found = {each.root: tensor for tensor, each in matcher.match().items() if self._is_convertible(tensor, each)}
        self.counterparts, self.folded = matcher.counterparts, matcher.folded
        self._check_related(original)
        return found

    def _activations(self) -> dict[str, Activation]:
        """Gives each paired activation a tensor of the original for itself, and adds those that the original lacks."""
        found: dict[str, Activation] = {}
        for name, activation in self.copy.activations.items():
            if pair := self.values.pairs.get(name):
                is_own = pair.layout == Layout() and pair.tensor not in found
                found[pair.tensor if is_own else self._add_form(pair.tensor, pair.layout)] = activation
        return found

    def _add_form(self, tensor: str, layout: Layout) -> str:
        """Makes the original hold a tensor once more, in the copy's layout, and gives the name of that form."""
        there, back = (f"{tensor}{word}{len(self._added)}" for word in (ADDED_FORM, "/as_before"))
        added = [Node.from_proto(each) for each in layout.nodes(tensor, there, back, self.types[tensor].shape)]
        nodes = list(self.original.nodes)
        # Its users read it back from that form, so that the graph can be cut there.
        for user in self.original.users[tensor] if layout != Layout() else ():
            proto = deepcopy(user.proto)
            rename_tensors(proto, lambda name: back if name == tensor else name)
            nodes[nodes.index(user)] = Node.from_proto(proto)
        self.original = replace(self.original, nodes=sort_nodes([*nodes, *added]))
        self.expected[there] = [layout.of(each).copy() for each in self.expected[tensor]]
        self.types[there] = TensorType(self.types[tensor].dtype, self.expected[there][0].shape)
        self._added.update([there, back])
        return there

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
        piece = self.original_piece(results)
        if not self.activations.keys() >= set(piece.sources):
            return None
        computing = tuple(node for node in piece.computing() if node.outputs[0] not in self._added)
        named = tuple(node for node in computing if node not in self.folded)
        return Block(piece.results, piece.sources, piece.nodes, named or computing)

    def original_piece(self, tensors: Sequence[str]) -> Piece:
        """Cuts out what computes some of the original's paired tensors from the other paired ones."""
        return Piece.cut(self.original, tensors, self.activations)

    def copy_piece(self, tensors: Sequence[str]) -> Piece:
        """Cuts out what stands for that in the copy."""
        return Piece.cut(self.copy.graph, [self.activations[tensor].root for tensor in tensors], self.values.pairs)

    def endings(self, tensors: Iterable[str]) -> tuple[list[Node], list[Node]]:
        """Gives the node such as a Softmax with which only the copy ends these outputs, and only the original."""
        outputs = [tensor for tensor in tensors if tensor in self.original.outputs]
        own, other = (_ending(piece) for piece in (self.copy_piece(outputs), self.original_piece(outputs)))
        return ([], []) if own and other else (own, other)

    def error_of(self, block: Block) -> float:
        """Gives how far off the copy's nodes for a block are, when they get the original's values."""
        return max(self.values.pairs[self.activations[tensor].root].error for tensor in block.results)

    def suspects(self) -> list[Block]:
        """Gives the blocks that are further off than rounding explains, the furthest first."""
        least = _LOSSY_SUSPECT_ERROR if self.lossy else _SUSPECT_ERROR
        found = sorted((x for x in self.blocks if self.error_of(x) > least), key=lambda x: -self.error_of(x))
        return found[:_MOST_LOSSY_SUSPECTS] if self.lossy else found

    def grouped(self, blocks: Collection[Block]) -> list[list[Block]]:
        """Groups the blocks that are one fault: they share a node, or a node has moved from one to the other.

        In a lossy copy, all neighbours share the rounding of a tensor.
        """

        def are_one(first: Block, second: Block) -> bool:
            roots = {self.activations[tensor].root for tensor in first.results}
            are_neighbours = not roots.isdisjoint(self.copy_piece(second.results).sources)
            shared = set(first.named).intersection(second.named) - sound
            return bool(shared) or (are_neighbours and (self.lossy or not first.named))

        sound = {node for block in self._sound(blocks) for node in block.named}
        groups: list[list[Block]] = []
        for block in (each for each in self.blocks if each in blocks):
            joined = [group for group in groups if any(are_one(each, block) for each in group)]
            groups = [group for group in groups if group not in joined]
            groups.append([*(each for group in joined for each in group), block])
        return groups

    def _sound(self, faulty: Collection[Block]) -> list[Block]:
        """Gives the other blocks whose results vouch for their nodes. A label may be right in spite of a fault."""
        return [x for x in self.blocks if x not in faulty and all(self.types[name].is_float for name in x.results)]

    def nodes_at_fault(self, blocks: Sequence[Block]) -> tuple[list[Node], list[Node]]:
        """Gives the copy's nodes for some blocks, and the original's.

        It leaves out those that sound blocks need too, as for a mask, and those that only convert or rescale.
        """
        sound = {x for block in self._sound(blocks) for x in (*block.named, *self.copy_piece(block.results).nodes)}
        results = [tensor for block in blocks for tensor in block.results]
        own = [node for node in self.copy_piece(results).computing() if node in self.copy.nodes]
        if paired := [node for node in own if node in self.counterparts.values()]:
            own = list(dict.fromkeys([*paired, *self.endings(results)[0]]))
        other = list(dict.fromkeys(node for block in blocks for node in block.named))
        return [x for x in own if x not in sound] or own, [x for x in other if x not in sound] or other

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
        return known_as if node.name and known_as == f"{node.name}_MatMul" else node.name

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


def _ending(piece: Piece) -> list[Node]:
    """Gives a piece's last node that changes values, if that is one of the endings or has one fused into it."""
    last = [node for node in piece.computing() if node.op_type not in (*MOVERS, QUANTIZE, DEQUANTIZE, "Cast")][-1:]
    return [node for node in last if kind_of(node) in _ENDINGS or node.attributes.get("activation") in _ENDINGS]


def check_size(files: Iterable[ModelFile]) -> None:
    """Refuses a model that is too large to be edited, before any of its weights are read."""
    for file in files:
        if file.size >= _LARGEST_FILE:
            problem = f"{file.name} has {file.size / 1e9:.1f} GB, and only a model of under 2 GB can be edited."
            raise ModelError(problem, "Split it into smaller models.")


def _opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def _at_one_opset(original: ModelFile, copy: ModelFile) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Reads both models at the copy's opset, or else at the original's, since one file has only one."""
    models = (file.graph().model for file in (original, copy))
    first, second = (inliner.inline_local_functions(model) if model.functions else model for model in models)
    own, wanted = _opset(first), _opset(second)
    if own is None or wanted is None or own == wanted:
        return first, second
    with contextlib.suppress(Exception):
        return version_converter.convert_version(first, wanted), second
    try:
        return first, version_converter.convert_version(second, own)
    except Exception as error:
        problem = f"{original.name} (opset {own}) and its copy ({wanted}) can't be brought to one: {reason(error)}."
        raise ModelError(problem, f"Export it at opset {wanted}, or name the file that was quantized.") from error

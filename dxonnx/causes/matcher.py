"""Which tensor of the original each activation of a copy stands for.

The graphs are walked side by side, since tools rename tensors and reuse names. Names settle what that leaves open.
"""

import re
from collections.abc import Mapping, Sequence

from dxonnx.causes.activations import Activation, CopyGraph
from dxonnx.causes.layers import RELATED, WEIGHTED, has_bias, kind_of, quantizer_name, weight_likeness
from dxonnx.graphs.graph import Graph, Node
from dxonnx.models.probes import TensorType

_DROPPED = ("Identity", "Dropout", "Cast")
_FOLDED = (*_DROPPED, "Relu", "Clip", "BatchNormalization")
"""A copy may lack these: a range that starts at 0 does a Relu's work, and a layer's weights do a batch norm's."""
_AFFINE = ("Add", "Sub", "Mul", "Div")
"""With a constant, these fold into a layer that has a bias."""
_TOOL_SUFFIX = re.compile(r"_(quantized|QuantizeLinear_Input|DequantizeLinear_Output|cast_to_fp16)$")


class Matcher:
    """Pairs a copy's activations and nodes with its original's."""

    def __init__(self, original: Graph, types: Mapping[str, TensorType], copy: CopyGraph) -> None:
        self._original = original
        self._types = types
        self._copy = copy
        self._tensors: dict[Activation, str] = {}
        self.counterparts: dict[Node, Node] = {}
        """For a node of the original, the copy's that does its work."""
        self._folds: dict[Activation, list[Node]] = {}

    @property
    def folded(self) -> set[Node]:
        """The original's nodes whose work the node before them does in the copy."""
        return {node for nodes in self._folds.values() for node in nodes}

    def match(self) -> dict[str, Activation]:
        """Gives the copy's activation for each of the original's tensors that has one."""
        graph = self._copy.graph
        for tensor, name in paired_names(self._original.inputs, graph.inputs):
            self._assign(self._copy.activations[name], tensor)
        for node in self._copy.nodes:
            self._match_node(node)
        for tensor, name in paired_names(self._original.outputs, graph.outputs):
            if name in self._copy.activations and self._copy.activations[name].producer:
                self._claim(self._copy.activations[name], tensor)
        return {tensor: activation for activation, tensor in self._tensors.items()}

    def _match_node(self, node: Node) -> None:
        sources = self._copy.inputs_of(node)
        results = [self._copy.activations.get(name) for name in node.outputs]
        if len(sources) == 1 and sources[0] not in self._tensors:
            self._match_by_weights(node, sources[0])
        if not self._rescales(node) and (twin := self._twin_of(node, sources)):
            self.counterparts[twin] = node
            for result, tensor in zip(results, twin.outputs, strict=False):
                if result:
                    self._assign(result, tensor)
        elif results[0] and self._continues(node, sources):
            tensor = self._tensors.pop(sources[0])
            folds = self._folds.pop(sources[0], None)
            self._assign(results[0], next(x for x in folds[0].reads if x in self._original.data) if folds else tensor)
        else:
            for result in filter(None, results):
                if named := self._named(result):
                    self._assign(result, named)

    def _match_by_weights(self, node: Node, source: Activation) -> None:
        """Finds the trail again after a fused operator whose output has a new name, by the layer that reads it."""
        for twin in self._original.nodes if kind_of(node) in WEIGHTED else ():
            if kind_of(twin) == kind_of(node) and twin not in self.counterparts:
                likeness = weight_likeness(self._original, twin, self._copy.graph, node) or 0
                if likeness >= RELATED and twin.input(0) not in self._tensors.values():
                    self._claim(source, twin.input(0))
                    return

    def _rescales(self, node: Node) -> bool:
        """Tells whether a node turns the sums of a dynamically quantized layer into floats."""
        before = self._copy.graph.producers.get(node.input(0))
        after_sums = before is not None and before.op_type.endswith("Integer")
        return after_sums or (not self._copy.dynamic_scales.isdisjoint(node.reads) and node.op_type == "Mul")

    def _continues(self, node: Node, sources: list[Activation]) -> bool:
        """Tells whether a node is a further step of the layer before it, as the bias of a Gemm made a MatMul is."""
        alone = len(sources) == 1 and sources[0].users == [node] and sources[0].producer is not None
        return alone and sources[0] in self._tensors and kind_of(node) in (*_DROPPED, *_AFFINE)

    def _twin_of(self, node: Node, sources: list[Activation]) -> Node | None:
        """Finds the original's node of the same kind, on the same inputs."""
        if not all(source in self._tensors for source in sources):
            return None
        wanted = {self._tensors[source] for source in sources}
        twins = [
            each
            for each in self._original.users[self._tensors[sources[0]]]
            if kind_of(each) == kind_of(node)
            and each not in self.counterparts
            and self._original.data.intersection(each.reads) == wanted
            and self._same_shape(node.outputs[0], each.outputs[0])
        ]
        return max(twins, key=lambda twin: self._likeness(twin, node) if twins[1:] else (), default=None)

    def _likeness(self, twin: Node, node: Node) -> tuple[float, ...]:
        """Ranks a possible twin by its weights, its name, its output's name and its inputs, in that order."""
        same_name = bool(twin.name) and twin.name == quantizer_name(node)
        same_output = self._named(self._copy.activations[node.outputs[0]]) == twin.outputs[0]
        weights = weight_likeness(self._original, twin, self._copy.graph, node)
        return (round(weights or 0, 1), same_name, same_output, len(set(twin.reads) & set(node.reads)))

    def _named(self, activation: Activation) -> str | None:
        """Finds the original's tensor of the same name, if nothing else stands for it."""
        names = [_TOOL_SUFFIX.sub("", name) for name in activation.forms]
        fitting = (name for name in names if name in self._original.data and self._same_shape(activation.root, name))
        return next((name for name in fitting if name not in self._tensors.values()), None)

    def _same_shape(self, own: str, tensor: str) -> bool:
        first, second = self._copy.types.get(own), self._types.get(tensor)
        return first is not None and second is not None and first.shape == second.shape

    def _assign(self, activation: Activation, tensor: str) -> None:
        """Pairs an activation with `tensor`, or with a later one past the nodes that were folded into its producer."""
        followers = self._followers(activation, tensor)
        candidates = [tensor, *(node.outputs[0] for node in followers)]
        wanted = {kind_of(node) for node in activation.users}
        fitting = [index for index, name in enumerate(candidates) if wanted and wanted <= self._kinds_reading(name)]
        named = self._named(activation)
        least = candidates.index(named) if named in candidates else 0
        count = next((index for index in fitting if index >= least), None)
        if count is None:
            count = least
            while count < len(followers) and followers[count].op_type in set(_FOLDED) - wanted:
                count += 1
        self._folds[activation] = followers[:count]
        self._claim(activation, candidates[count])

    def _claim(self, activation: Activation, tensor: str) -> None:
        """Pairs an activation with a tensor of its shape, which any other activation then loses."""
        if self._same_shape(activation.root, tensor):
            self._tensors = {other: name for other, name in self._tensors.items() if name != tensor}
            self._tensors[activation] = tensor

    def _kinds_reading(self, tensor: str) -> set[str]:
        return {kind_of(node) for node in self._original.users[tensor]}

    def _followers(self, activation: Activation, tensor: str) -> list[Node]:
        """Gives the chain of nodes after `tensor` that may have been folded."""
        producer = activation.producer
        kinds = _DROPPED if producer is None else _FOLDED + _AFFINE * has_bias(producer)
        chain = []
        while len(users := self._original.data_users(tensor)) == 1 and tensor not in self._original.outputs:
            node = users[0]
            alone = self._original.data.intersection(node.reads) == {tensor}
            if not (alone and node.op_type in kinds and self._same_shape(activation.root, node.outputs[0])):
                break
            chain.append(node)
            tensor = node.outputs[0]
        return chain


def paired_names(first: Sequence[str], second: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs two lists of tensors by name, and the rest in order."""
    rest = zip((x for x in first if x not in second), (x for x in second if x not in first), strict=False)
    return [*((name, name) for name in first if name in second), *rest]

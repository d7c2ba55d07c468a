"""A copy's activations. Each has several forms: as computed, quantized, dequantized, and cast to or from halves."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dxonnx.graphs.graph import Graph, Node
from dxonnx.models.probes import TensorType

QUANTIZE = "QuantizeLinear"
DEQUANTIZE = "DequantizeLinear"
SHIELD = "Sum"
"""A repair puts a Sum of one input before a float layer, to keep the runtime from quantizing that."""
_DYNAMIC = "DynamicQuantizeLinear"


@dataclass(eq=False)
class Activation:
    """One computed tensor of a copy, with all the forms that it takes."""

    root: str
    """The form that its producer gives."""
    producer: Node | None
    """None for an input of the model."""
    forms: list[str] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)
    """The nodes that compute with any of its forms."""


class CopyGraph:
    """A graph, seen past the nodes that only change a tensor's precision."""

    def __init__(self, graph: Graph, types: Mapping[str, TensorType]) -> None:
        self.graph = graph
        self.types = types
        self.activations = {name: Activation(name, None, [name]) for name in graph.inputs}
        """Each activation, under the name of each of its forms."""
        self.nodes: list[Node] = []
        """The nodes that compute activations."""
        self.dynamic_scales: set[str] = set()
        """The scales of dynamic quantization, which depend on the input but are no activations."""
        for node in filter(graph.computes_data, graph.nodes):
            self._add(node)

    def _add(self, node: Node) -> None:
        sources = self.inputs_of(node)
        if not sources:
            self.dynamic_scales.update(node.outputs)
        elif self._converts(node):
            self.activations[node.outputs[0]] = sources[0]
            sources[0].forms.append(node.outputs[0])
            self.dynamic_scales.update(node.outputs[1:])
        else:
            self.nodes.append(node)
            self.activations |= {name: Activation(name, node, [name]) for name in node.outputs if name}
            for source in dict.fromkeys(sources):
                source.users.append(node)

    def _converts(self, node: Node) -> bool:
        """Tells whether a node only gives another form of an activation."""
        if node.op_type == "Cast":
            return self.is_float(node.input(0)) and self.is_float(node.outputs[0])
        if node.op_type == SHIELD:
            return len(node.reads) == 1 and self.is_dequantized(node.input(0))
        return node.op_type in (QUANTIZE, DEQUANTIZE, _DYNAMIC) and node.input(0) in self.activations

    def is_float(self, name: str) -> bool:
        """Tells whether a tensor held floats when the copy was run."""
        return name in self.types and self.types[name].is_float

    def inputs_of(self, node: Node) -> list[Activation]:
        """Gives the activations that a node reads."""
        return [self.activations[name] for name in node.reads if name in self.activations]

    def is_dequantized(self, name: str) -> bool:
        """Tells whether a DequantizeLinear gives the tensor."""
        return name in self.graph.producers and self.graph.producers[name].op_type == DEQUANTIZE

    def is_quantized(self, node: Node) -> bool:
        """Tells whether a node that takes floats stands for an integer kernel, as those of a QDQ file do."""
        dequantized = [name for name in node.reads if self.is_dequantized(name)]
        users = [user for name in node.outputs for user in self.graph.data_users(name)]
        feeds_quantizers = bool(users) and all(user.op_type == QUANTIZE for user in users)
        return any(feeds_quantizers or name not in self.graph.data for name in dequantized)

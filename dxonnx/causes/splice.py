"""Makes a repaired graph: the copy, with some ranges changed and some blocks taken from the original.

As in onnxruntime's quantizer, a tensor stays quantized for as long as a quantized node gives or takes it.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from dxonnx.causes.activations import DEQUANTIZE, QUANTIZE, SHIELD, Activation
from dxonnx.causes.draft import Draft
from dxonnx.causes.pairing import Block, Pairing
from dxonnx.causes.ranges import Recalibration
from dxonnx.causes.recalibration import recalibrate
from dxonnx.graphs.edits import rename_tensors
from dxonnx.graphs.graph import Node

SWITCHES = "dxonnx::in_float"
"""The further input of a `switchable` graph."""
_REQUANTIZED = ("Conv", "ConvTranspose", "Gemm")


@dataclass(frozen=True)
class Plan:
    """One possible repair: the ranges to change, and the blocks to take from the original."""

    ranges: frozenset[Recalibration] = frozenset()
    blocks: frozenset[Block] = frozenset()
    """Those that go back to float."""
    shielded: bool = True
    """onnxruntime quantizes a float layer between two quantized ones when it loads the file, unless that is stopped."""

    @property
    def node_count(self) -> int:
        return len({node for block in self.blocks for node in block.named})

    @property
    def worst_ranges_first(self) -> list[Recalibration]:
        return sorted(self.ranges, key=lambda each: (-each.loss, each.tensor))

    def without(self, other: "Plan") -> "Plan":
        return Plan(self.ranges - other.ranges, self.blocks - other.blocks, self.shielded)


def splice(pairing: Pairing, plan: Plan) -> onnx.ModelProto:
    """Builds the model that a plan stands for."""
    draft = Draft(pairing.copy.graph)
    for change in sorted(plan.ranges, key=lambda each: (each.tensor, each.loss)):
        recalibrate(draft, pairing, change)
    _Splicer(pairing, draft).restore([block for block in pairing.blocks if block in plan.blocks], plan.shielded)
    return draft.finish(pairing.original.model)


def switchable(pairing: Pairing, blocks: Sequence[Block]) -> onnx.ModelProto:
    """Builds a copy that holds blocks with float results in both forms, and takes a flag for each as `SWITCHES`."""
    draft = Draft(pairing.copy.graph)
    switcher = _Switcher(pairing, draft)
    for index, block in enumerate(blocks):
        switcher.flag = draft.new_name("in_float")
        draft.add(helper.make_node("Gather", [SWITCHES, draft.add_weights("index", np.array(index))], [switcher.flag]))
        switcher.restore([block], shielded=False)
    model = draft.finish(pairing.original.model)
    model.graph.input.append(helper.make_tensor_value_info(SWITCHES, onnx.TensorProto.BOOL, [len(blocks)]))
    return model


class _Splicer:
    """Wires blocks of the original into a draft of the copy."""

    def __init__(self, pairing: Pairing, draft: Draft) -> None:
        self._pairing = pairing
        self._copy = pairing.copy
        self._draft = draft
        self._names: dict[str, str] = {}
        """What the original's tensors are called in the draft."""
        self._dequantized = set(filter(self._copy.is_dequantized, self._copy.activations))

    def restore(self, blocks: list[Block], shielded: bool) -> None:
        """Puts the original's nodes in the place of the copy's, with conversions at the edges."""
        results = [tensor for block in blocks for tensor in block.results]
        for tensor in results:
            self._hand_over(tensor, self._pairing.activations[tensor])
        for tensor in dict.fromkeys(x for block in blocks for x in block.sources if x not in results):
            self._names[tensor] = self._float_form(tensor, self._pairing.activations[tensor])
        for node in dict.fromkeys(node for block in blocks for node in block.nodes):
            proto = deepcopy(node.proto)
            rename_tensors(proto, self._name_of)
            # A node with several outputs may be needed for one, while another still comes from the copy.
            for index, tensor in enumerate(node.outputs):
                if tensor in self._pairing.activations and tensor not in results:
                    proto.output[index] = self._draft.new_name(tensor)
            if shielded and node.op_type in _REQUANTIZED and proto.input[0] in self._dequantized:
                proto.input[0] = self._shield(proto.input[0])
            self._draft.add(proto)

    def _shield(self, source: str) -> str:
        """Passes a tensor through a Sum, which keeps the next layer in float. An Identity would be optimised away."""
        result = self._draft.new_name(source)
        self._draft.add(helper.make_node(SHIELD, [source], [result], self._draft.new_name("KeepInFloat")))
        return result

    def _name_of(self, tensor: str) -> str:
        """Gives the draft's name for a tensor of the original, and brings its weights along."""
        if tensor not in self._names:
            name = self._names[tensor] = self._draft.new_name(tensor)
            if tensor in self._pairing.original.initializers:
                self._draft.weights[name] = deepcopy(self._pairing.original.initializers[tensor])
                self._draft.weights[name].name = name
        return self._names[tensor]

    def _hand_over(self, tensor: str, activation: Activation) -> None:
        """Gives a restored tensor to the rest of the copy, in full precision wherever that can take it."""
        dtype = self._pairing.types[tensor].dtype
        outputs = [name for name in activation.forms if name in self._copy.graph.outputs and self._copy.is_float(name)]
        replaced = list(dict.fromkeys([*outputs, activation.root]))
        alike = [name for name in replaced if self._copy.types[name].dtype == dtype]
        source = self._names[tensor] = alike[0] if alike else self._draft.new_name(tensor)
        for name in replaced:
            self._draft.vacate(name)
            self._dequantized.discard(name)
            if name in self._pairing.quantizers:
                self._convert(QUANTIZE, source, name, name)
            elif name != source:
                self._cast(source, name, self._copy.types[name].dtype)
        floats = [
            name for name in activation.forms if self._copy.is_float(name) and self._copy.types[name].dtype == dtype
        ]
        for user in (each for each in activation.users if not self._copy.is_quantized(each)):
            proto = self._draft.edit(user)
            proto.input[:] = [source if name in floats else name for name in proto.input]

    def _float_form(self, tensor: str, activation: Activation) -> str:
        """Gives the name of an activation that the copy still computes, in the type that the original takes."""
        name = activation.root
        dtype = self._pairing.types[tensor].dtype
        if name in self._pairing.quantizers:
            result = self._draft.new_name(tensor)
            self._convert(DEQUANTIZE, name, result, name)
            self._dequantized.add(result)
            return result
        if activation.producer and self._needs_its_range(tensor, activation.producer):
            name = next(filter(self._copy.is_dequantized, activation.forms), name)
        if self._copy.types[name].dtype == dtype:
            return name
        result = self._draft.new_name(tensor)
        self._cast(name, result, dtype)
        return result

    def _needs_its_range(self, tensor: str, producer: Node) -> bool:
        """Tells whether a tensor has to be read after its quantizer.

        A second user would stop a QDQ node from being fused, and would miss a Relu that its range stands for.
        """
        folded = self._pairing.original.producers.get(tensor) in self._pairing.folded
        users = [user for name in producer.outputs for user in self._copy.graph.data_users(name)]
        return (folded or self._copy.is_quantized(producer)) and all(each.op_type == QUANTIZE for each in users)

    def _convert(self, kind: str, source: str, result: str, integers: str) -> None:
        """Adds a QuantizeLinear or DequantizeLinear with the scale of the tensor `integers`."""
        slots = self._pairing.quantizers[integers].slots
        slot = next((each for each in slots if each.tensor == integers), slots[0])
        steps = self._draft.edit(slot.node).input[slot.index : slot.index + 2]
        self._draft.add(helper.make_node(kind, [source, *steps], [result], self._draft.new_name(kind)))

    def _cast(self, source: str, result: str, dtype: np.dtype) -> None:
        to = helper.np_dtype_to_tensor_dtype(dtype)
        self._draft.add(helper.make_node("Cast", [source], [result], self._draft.new_name("Cast"), to=to))


class _Switcher(_Splicer):
    """Keeps the copy's nodes beside the original's, and hands on the result that `flag` picks."""

    flag: str

    def _hand_over(self, tensor: str, activation: Activation) -> None:
        name = activation.root
        restored = self._names[tensor] = self._draft.new_name(tensor)
        if (dtype := self._copy.types[name].dtype) != self._pairing.types[tensor].dtype:
            self._cast(restored, restored := self._draft.new_name(tensor), dtype)
        self._draft.add(helper.make_node("Where", [self.flag, restored, self._draft.vacate(name)], [name]))

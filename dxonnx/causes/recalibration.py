"""Gives an activation of the copy another range."""

from copy import deepcopy

import numpy as np

from dxonnx.causes.activations import DEQUANTIZE
from dxonnx.causes.draft import Draft
from dxonnx.causes.layers import BIAS_INPUTS, has_bias
from dxonnx.causes.pairing import Pairing
from dxonnx.causes.ranges import Recalibration
from dxonnx.graphs.edits import set_input
from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array

_WEIGHT_SCALE_INPUT = 4
"""The index of the weights' scale among the inputs of QLinearConv and QGemm."""


def recalibrate(draft: Draft, pairing: Pairing, change: Recalibration) -> None:
    """Writes a new scale and zero point into the draft, and rescales the next layers' biases.

    An integer bias is in steps of the input's scale times the weights', so those of the next layers change too.
    """
    scale = draft.add_weights(f"{change.tensor}_scale", change.after.scale)
    zero_point = draft.add_weights(f"{change.tensor}_zero_point", change.after.zero_point)
    for slot in change.quantizer.slots:
        set_input(draft.edit(slot.node), slot.index, scale)
        set_input(draft.edit(slot.node), slot.index + 1, zero_point)
        if slot.node.op_type == DEQUANTIZE:
            result = slot.node.outputs[0]
            for layer in pairing.copy.graph.users[result]:
                if has_bias(layer) and layer.input(0) == result:
                    _rescale_dequantized_bias(draft, pairing, layer, change)
        elif has_bias(slot.node) and slot.index == 1:
            _rescale_bias(draft, pairing, slot.node, change)


def _rescale_bias(draft: Draft, pairing: Pairing, layer: Node, change: Recalibration) -> None:
    """Brings a QOperator layer's bias to its input's new scale."""
    index = BIAS_INPUTS[layer.op_type]
    stored = pairing.copy.graph.constant(layer.input(index))
    weight_scale = pairing.copy.graph.constant(layer.input(_WEIGHT_SCALE_INPUT))
    if stored is not None and weight_scale is not None:
        bias = _true_bias(pairing, layer, stored * (change.before.scale.item() * weight_scale))
        steps = _in_steps(bias, change.after.scale.item() * weight_scale)
        set_input(draft.edit(layer), index, draft.add_weights(layer.input(index), steps))


def _rescale_dequantized_bias(draft: Draft, pairing: Pairing, layer: Node, change: Recalibration) -> None:
    """Brings a QDQ layer's bias to its input's new scale, since onnxruntime's fusion ignores the bias's own."""
    graph = pairing.copy.graph
    position = BIAS_INPUTS[layer.op_type]
    if not (pairing.copy.is_dequantized(layer.input(1)) and pairing.copy.is_dequantized(layer.input(position))):
        return
    dequantizer = graph.producers[layer.input(position)]
    stored, old_scale = (graph.constant(dequantizer.input(at)) for at in (0, 1))
    weight_scale = graph.constant(graph.producers[layer.input(1)].input(1))
    if stored is None or old_scale is None or weight_scale is None:
        return
    if stored.dtype == np.int32 and weight_scale.size == old_scale.size:
        scale = (change.after.scale.item() * weight_scale).astype(old_scale.dtype).reshape(old_scale.shape)
        steps = _in_steps(_true_bias(pairing, layer, stored * old_scale), scale)
        proto = deepcopy(dequantizer.proto)
        proto.input[:2] = draft.add_weights(dequantizer.input(0), steps), draft.add_weights(dequantizer.input(1), scale)
        proto.output[0] = draft.new_name(layer.input(position))
        draft.add(proto)
        set_input(draft.edit(layer), position, proto.output[0])


def _true_bias(pairing: Pairing, layer: Node, held: Array) -> Array:
    """Gives the original's bias, since a wrong range has rounded the one `held`. A folded layer keeps that one."""
    twin = next((own for own, other in pairing.counterparts.items() if other is layer), None)
    if twin is None or not has_bias(twin):
        return held
    block = next((each for each in pairing.blocks if twin in each.named), None)
    folded = [node for node in block.nodes if node in pairing.folded] if block else []
    weighted = any(twin.attributes.get(key, 1) != 1 for key in ("alpha", "beta"))
    if weighted or any(node.op_type not in ("Relu", "Clip", "Identity") for node in folded):
        return held
    bias = pairing.original.constant(twin.input(BIAS_INPUTS[twin.op_type]))
    return bias if bias is not None and bias.shape == held.shape else held


def _in_steps(bias: Array, scale: Array) -> Array:
    """Quantizes a bias to int32."""
    limits = np.iinfo(np.int32)
    steps = np.rint(bias.astype(np.float64) / np.where(scale > 0, scale, 1))
    return np.asarray(steps.clip(limits.min, limits.max).astype(np.int32))

"""Reads off what differs between a piece of a copy and the same piece of its original. Each finding is a clause."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from dxonnx.causes.layers import MOVERS, has_bias, kind_of, stored_weights
from dxonnx.causes.layouts import BLOCKED_DOMAIN
from dxonnx.causes.pairing import ADDED_FORM, Block, Pairing
from dxonnx.causes.ranges import Recalibration, Survey
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.form import Array
from dxonnx.text import amount, some

_FOLDABLE = ("BatchNormalization", "Mul", "Div", "Add", "Sub")
_UNLISTED_DEFAULTS = {"pads": 0, "strides": 1, "dilations": 1}
"""The schemas give these only in words."""
_SHOWN_VALUES = 8
_FEW_LEVELS = 32
"""Sound 8-bit weights take well over a hundred different values."""
_MANY_WEIGHTS = 128
_WRONG_SCALE = 1.4
"""A sound scale keeps the largest weight within this factor."""
_MANY_ZEROED = 0.3


def differences(pairing: Pairing, blocks: Sequence[Block], survey: Survey) -> list[str]:
    """Gives what can be read off some neighbouring blocks, the most telling first."""
    if pairing.lossy and any(endings := pairing.endings(tensor for block in blocks for tensor in block.results)):
        return _operators(*map(_kinds, endings))
    own, other = pairing.nodes_at_fault(blocks)
    twins = list(_twins(own, other))
    pair = pairing.values.pairs[pairing.activations[blocks[-1].results[0]].root]
    found = [*_numeric(pairing, blocks, survey)]
    if pairing.lossy:
        found += [text for node, twin in twins for text in _quantized_weights(pairing, node, twin)]
    found += [text for node, twin in twins for text in _attributes(pairing, node, twin)]
    found += _heads(pairing, own, other)
    if not pairing.lossy:
        constants = [text for node, twin in twins for text in _constants(pairing, node, twin, pair.error)]
        kinds, twin_kinds = _kinds(own), _kinds(other)
        foldable = {kind for kind in Counter(twin_kinds) - Counter(kinds) if kind in _FOLDABLE}
        # Weights that an optimiser has reordered, or has folded other nodes into, differ in a sound copy too.
        if any(node.domain == BLOCKED_DOMAIN for node, _ in twins) or (constants and foldable):
            constants, twin_kinds = [], [kind for kind in twin_kinds if kind not in foldable]
            kinds = [kind for kind in kinds if kind in twin_kinds or kind not in _FOLDABLE]
        found += constants
        found = found or _operators(kinds, twin_kinds) or _wiring(pairing, blocks)
    if pair.gain is not None and not any("times the original's" in text for text in found):
        scale = ", as with a wrong scale" if pairing.lossy else ""
        found.append(f"its result is {pair.gain:.4g} times the original's{scale}")
    elif pair.error and not found:
        off = f"is off by {pair.error:.2g} of its size" if pair.error < np.inf else "has another shape, or it throws"
        found.append(f"given the original's values, its result {off}")
    return found


def range_difference(change: Recalibration) -> str:
    """Says how a quantizer's range misses the original's values."""
    (low, high), (least, most) = change.before.span, change.after.span
    verb = "is far wider than" if high - low > most - least else "clips"
    held, needed = f"{amount(low)} to {amount(high)}", f"{amount(least)} to {amount(most)}"
    return f"the range of {change.tensor!r}, {held}, {verb} the original's values, which need {needed}"


def _numeric(pairing: Pairing, blocks: Sequence[Block], survey: Survey) -> Iterator[str]:
    """Yields the tensors that overflow half precision, and the results that quantizing wipes out."""
    touched = {tensor for block in blocks for tensor in (*block.sources, *block.results)}
    for tensor in [name for name in survey.overflows if name in touched][:1]:
        yield f"{tensor!r} reaches {survey.overflows[tensor]:.3g}, and half precision ends at 65,504"
    for tensor in (tensor for block in blocks for tensor in block.results):
        if pairing.lossy and (steps := pairing.values.steps_of(pairing.activations[tensor].root)):
            values = pairing.expected[tensor][0]
            zeroed = np.count_nonzero(values[steps.rounded(values) == 0]) / (np.count_nonzero(values) or 1)
            if zeroed > _MANY_ZEROED:
                step = amount(steps.scale.item())
                yield f"{tensor!r} is quantized in steps of {step}, which round {zeroed:.0%} of its values to 0"


def _quantized_weights(pairing: Pairing, node: Node, twin: Node) -> Iterator[str]:
    """Yields what is wrong with a layer's integer weights, and with their scale."""
    graph = pairing.copy.graph
    own, other = stored_weights(graph, node), stored_weights(pairing.original, twin)
    if own is None or other is None or own.dtype.kind not in "iu":
        return
    if own.size >= _MANY_WEIGHTS and (levels := len(np.unique(own))) < min(_FEW_LEVELS, len(np.unique(other))):
        yield f"its {own.size:,} weights take only {levels} different values"
    holder = graph.producers.get(node.input(1)) if pairing.copy.is_dequantized(node.input(1)) else None
    names = holder.inputs[1:] if holder else node.inputs[4:6] if node.op_type.startswith("Q") else ()
    steps = [graph.constant(name) for name in names]
    is_folded = any(user.op_type in ("BatchNormalization", "Mul") for user in pairing.original.users[twin.outputs[0]])
    if len(steps) == 2 and steps[0] is not None and steps[1] is not None and not is_folded:
        ratio = np.abs(own - steps[1].mean()).max() * steps[0].max() / (np.abs(other).max() or 1)
        if not 1 / _WRONG_SCALE < ratio < _WRONG_SCALE:
            yield f"the scale {names[0]!r} makes its largest weight {ratio:.2g} times the original's"


def _twins(own: Sequence[Node], other: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Pairs the nodes of each kind of which both pieces have as many, in their order."""
    for kind in dict.fromkeys(map(kind_of, own)):
        both = [[node for node in nodes if kind_of(node) == kind] for nodes in (own, other)]
        if len(both[0]) == len(both[1]):
            yield from zip(*both, strict=True)


def _attribute(graph: Graph, node: Node, key: str) -> Any:
    """Gives an attribute as plain values, or else its default. None stands for an operator that has no such one."""
    if key in node.attributes:
        value = node.attributes[key]
        return value.ravel().tolist() if isinstance(value, np.ndarray) else value
    version = next((entry.version for entry in graph.model.opset_import if entry.domain == node.domain), 1)
    with contextlib.suppress(onnx.defs.SchemaError, KeyError):
        default = onnx.defs.get_schema(node.op_type, version, node.domain).attributes[key].default_value
        value = helper.get_attribute_value(default)
        return value.decode() if isinstance(value, bytes) else value
    return None


def _attributes(pairing: Pairing, node: Node, twin: Node) -> Iterator[str]:
    for key in dict.fromkeys([*node.attributes, *twin.attributes]):
        own, other = _attribute(pairing.copy.graph, node, key), _attribute(pairing.original, twin, key)
        if key in _UNLISTED_DEFAULTS:
            own, other = (each or [_UNLISTED_DEFAULTS[key]] * len(own or other or ()) for each in (own, other))
        # Optimisers transpose the weights along with `transB`.
        if own == other or isinstance(own, Graph) or key == "transB":
            continue
        if None in (own, other) and (node.kind != twin.kind or isinstance(own or other, list)):
            continue
        if isinstance(own, list) and (len(own) > _SHOWN_VALUES or key.startswith("nodes_")):
            yield from _entries(node, key, own, other)
        else:
            yield f"its {key} is {_shown(own)}, where the original's is {_shown(other)}"


def _entries(node: Node, key: str, own: list[Any], other: list[Any]) -> Iterator[str]:
    """Yields the first entry in which a long attribute differs. A forest's entries are its branches and leaves."""
    if len(own) != len(other):
        yield f"its {key} has {len(own):,} entries, where the original's has {len(other):,}"
    elif changed := [at for at, (a, b) in enumerate(zip(own, other, strict=True)) if a != b and a == a]:
        first, group = changed[0], key.partition("_")[0]
        place = f"entry {first}"
        if f"{group}_treeids" in node.attributes:
            tree, index = (node.attributes[f"{group}_{part}ids"][first] for part in ("tree", "node"))
            place = f"node {index} of tree {tree}"
        more = f" ({len(changed):,} of {len(own):,} entries differ)" if changed[1:] else ""
        yield f"at {place}, its {key} is {_shown(own[first])}, where the original's is {_shown(other[first])}{more}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return str(np.float32(value)) if isinstance(value, float) else "not set" if value is None else str(value)


def _constants(pairing: Pairing, node: Node, twin: Node, error: float) -> Iterator[str]:
    """Yields the stored inputs that differ."""
    for name, twin_name in zip(node.inputs, twin.inputs, strict=False):
        own, other = pairing.copy.graph.constant(name), pairing.original.constant(twin_name)
        if own is None or other is None or own.dtype != other.dtype or own.dtype.kind not in "fiu":
            continue
        if node.attributes.get("transB", 0) != twin.attributes.get("transB", 0) and name == node.input(1):
            own = own.T
        # A Reshape's target can be written in many ways, so it counts only where the shape comes out wrong.
        counts = node.op_type != "Reshape" or error == np.inf
        if counts and not np.array_equal(own.squeeze(), other.squeeze(), equal_nan=True):
            yield f"its constant {name!r} {_changed_values(own.squeeze(), other.squeeze())}"


def _changed_values(own: Array, other: Array) -> str:
    if own.size > 1 and not own.any():
        return "is all zeros"
    if max(own.size, other.size) <= (1 if own.dtype.kind == "f" else _SHOWN_VALUES):
        return f"is {_shown(own.tolist())}, where the original's is {_shown(other.tolist())}"
    if np.array_equal(own.T, other):
        return "is the original's, transposed"
    if own.shape != other.shape:
        return f"has the shape {own.shape}, where the original's has {other.shape}"
    if np.array_equal(np.sort(own, axis=None), np.sort(other, axis=None)):
        return "has the original's values in another order"
    largest = np.abs(other).argmax()
    ratio = float(own.flat[largest]) / (float(other.flat[largest]) or 1)
    if ratio != 1 and np.allclose(own, ratio * other, rtol=1e-5, atol=0):
        return f"is {ratio:.4g} times the original's"
    furthest = np.abs(own.astype(np.float64) - other).max()
    return f"differs in {np.count_nonzero(own != other):,} of {own.size:,} values, by up to {furthest:.2g}"


def _heads(pairing: Pairing, own: Sequence[Node], other: Sequence[Node]) -> Iterator[str]:
    """Holds a fused attention's heads to those of one that is written out, whose Softmax has an axis for them."""
    fused = [node.attributes["num_heads"] for node in own if "num_heads" in node.attributes]
    shapes = [pairing.types[node.outputs[0]].shape for node in other if node.op_type == "Softmax"]
    for heads, shape in zip(fused, shapes, strict=False):
        if len(shape) == 4 and heads != shape[1]:
            yield f"its num_heads is {heads}, where the original has {shape[1]} heads"


def _kinds(nodes: Sequence[Node]) -> list[str]:
    """Lists the operators of some nodes, with the biases and the activations that are fused into them."""
    kinds = (x for node in nodes for x in (kind_of(node), has_bias(node) and "Add", node.attributes.get("activation")))
    return [kind for kind in kinds if kind and kind not in MOVERS]


def _operators(own: list[str], other: list[str]) -> list[str]:
    extra, missing = list(Counter(own) - Counter(other)), list(Counter(other) - Counter(own))
    if extra and missing:
        return [f"it has {some(extra)}, where the original has {some(missing)}"]
    if extra or missing:
        return [f"the original has no such {some(extra)}" if extra else f"it lacks the original's {some(missing)}"]
    return [f"it computes {some(own)} in that order, and the original {some(other)}"] if own != other else []


def _wiring(pairing: Pairing, blocks: Sequence[Block]) -> list[str]:
    """Says which other tensor the copy reads."""
    pairs = pairing.values.pairs
    own = {
        pairs[name].tensor
        for name in pairing.copy_piece([x for block in blocks for x in block.results]).sources
        if name in pairs
    }
    other = {name.partition(ADDED_FORM)[0] for block in blocks for name in block.sources}
    if other - own:
        lacking = f"the original's {some(sorted(other - own))}"
        return [
            f"it reads {some(sorted(own - other))} in place of {lacking}" if own - other else f"it ignores {lacking}"
        ]
    return []

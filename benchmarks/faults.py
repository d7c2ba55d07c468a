"""Plants faults of many kinds in ONNX graphs, and disguises the copies as other tools would."""

import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from dxonnx.graphs.edits import rename_tensors, set_nodes
from dxonnx.graphs.graph import Graph, Node

Rng = np.random.Generator
Plant = Callable[[Graph, Node, Rng], list[Node] | None]
"""Spoils a node in place and gives the nodes at fault, or gives None where this kind of fault doesn't fit it."""

_ACTIVATIONS = ("Relu", "Elu", "Tanh", "Sigmoid", "HardSwish", "Gelu", "Erf", "Softmax")
_LOOKALIKES = {
    "Relu": "LeakyRelu",
    "Elu": "Relu",
    "Tanh": "Softsign",
    "Sigmoid": "HardSigmoid",
    "HardSwish": "Relu",
    "Erf": "Tanh",
    "Add": "Sub",
    "GlobalAveragePool": "GlobalMaxPool",
    "ReduceMean": "ReduceMax",
}


def _set(node: Node, key: str, value: object) -> list[Node]:
    kept = [deepcopy(each) for each in node.proto.attribute if each.name != key]
    del node.proto.attribute[:]
    node.proto.attribute.extend([*kept, helper.make_attribute(key, value)])
    return [node]


def attribute(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    pads = node.attributes.get("pads", [])
    if node.op_type in ("Conv", "MaxPool") and any(pads):
        return _set(node, "pads", [0, 0, pads[0] + pads[2], pads[1] + pads[3]])
    changes = {
        "Gemm": ("alpha", 0.9),
        "Elu": ("alpha", 0.5),
        "Gelu": ("approximate", "tanh"),
        "Softmax": ("axis", -2),
        "LayerNormalization": ("epsilon", 1e-2),
        "BatchNormalization": ("epsilon", 1e-2),
        "GRU": ("linear_before_reset", 1 - node.attributes.get("linear_before_reset", 0)),
        "LSTM": ("clip", 0.5),
    }
    return _set(node, *changes[node.op_type]) if node.op_type in changes else None


def _constant(fits: Callable[[np.ndarray], bool], change: Callable[[np.ndarray, Rng], np.ndarray]) -> Plant:
    """Gives a fault that changes the first of a node's float constants that fits. Other nodes keep theirs."""

    def plant(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
        for index, name in enumerate(node.inputs):
            values = graph.constant(name)
            if values is not None and values.dtype == np.float32 and fits(values):
                own = node.proto.input[index] = f"{node.name}/planted"
                graph.model.graph.initializer.append(numpy_helper.from_array(np.float32(change(values, rng)), own))
                return [node]
        return None

    return plant


def _is_matrix(values: np.ndarray) -> bool:
    return values.squeeze().ndim > 1


def _one_slice_zeroed(values: np.ndarray, rng: Rng) -> np.ndarray:
    return values * (np.arange(values.shape[-1]) != rng.integers(values.shape[-1]))


def dropped(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    kinds = (*_ACTIVATIONS, "Add", "Mul", "Div", "LayerNormalization", "BatchNormalization")
    if node.op_type not in kinds or node.outputs[0] in graph.outputs:
        return None
    source = next(name for name in node.inputs if name in graph.data)
    for user in graph.users[node.outputs[0]]:
        rename_tensors(user.proto, lambda name: source if name == node.outputs[0] else name)
    set_nodes(graph.model, (each.proto for each in graph.nodes if each is not node))
    return [node]


def replaced(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    if node.op_type not in _LOOKALIKES:
        return None
    node.proto.op_type = _LOOKALIKES[node.op_type]
    if node.op_type == "Elu":
        del node.proto.attribute[:]
    return [node]


def swapped(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    """Runs an activation before the node that it follows."""
    before = graph.producers.get(node.input(0))
    if node.op_type not in _ACTIVATIONS or before is None or len(graph.users[node.input(0)]) > 1:
        return None
    index = next(at for at, name in enumerate(before.inputs) if name in graph.data)
    node.proto.input[0], node.proto.output[0] = before.inputs[index], f"{node.name}/early"
    before.proto.input[index], before.proto.output[0] = node.proto.output[0], node.outputs[0]
    return [before, node]


def inserted(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    """Adds an activation after a node."""
    if node.op_type not in ("Conv", "Gemm", "MatMul", "Add", "Softmax"):
        return None
    node.proto.output[0] = f"{node.name}/before"
    kind = "Softmax" if node.op_type == "Softmax" else "Tanh"
    graph.model.graph.node.append(helper.make_node(kind, node.proto.output[:1], node.outputs[:1], f"{node.name}/extra"))
    return [Node.from_proto(graph.model.graph.node[-1])]


def branch(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    """Moves the threshold at the root of one of a forest's trees."""
    if "nodes_values" not in node.attributes:
        return None
    values = list(node.attributes["nodes_values"])
    values[rng.choice(np.flatnonzero(np.equal(node.attributes["nodes_nodeids"], 0)))] += 1
    return _set(node, "nodes_values", values)


def heads(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
    return _set(node, "num_heads", node.attributes["num_heads"] // 2) if "num_heads" in node.attributes else None


def _scale(of_weights: bool, factors: tuple[float, ...]) -> Plant:
    """Gives a fault that spoils the scale of a quantized layer's weights, or of its result."""

    def plant(graph: Graph, node: Node, rng: Rng) -> list[Node] | None:
        if node.op_type == "MatMulInteger" and of_weights:
            name = node.input(1).removesuffix("_quantized") + "_scale"
        elif node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"):
            name = node.input(4 if of_weights else 7 if node.op_type == "QGemm" else 6)
        elif node.op_type in ("Conv", "Gemm", "MatMul"):
            near = graph.producers.get(node.input(1)) if of_weights else next(iter(graph.users[node.outputs[0]]), None)
            name = near.input(1) if near and near.op_type.endswith("uantizeLinear") else ""
        else:
            return None
        if (stored := graph.initializers.get(name)) is None:
            return None
        scale = np.float32(numpy_helper.to_array(stored) * rng.choice(factors))
        stored.CopyFrom(numpy_helper.from_array(scale, name))
        return [node]

    return plant


FLOAT_FAULTS: dict[str, Plant] = {
    "attribute": attribute,
    "noisy weights": _constant(_is_matrix, lambda x, rng: x + rng.normal(0, 0.02 * x.std(), x.shape)),
    "reordered weights": _constant(_is_matrix, lambda x, _: x[..., ::-1]),
    "zeroed slice": _constant(_is_matrix, _one_slice_zeroed),
    "lost bias": _constant(lambda x: x.ndim == 1 and x.size > 1 and x.any() and x.std() > 0, lambda x, _: 0 * x),
    "scaled constant": _constant(lambda x: x.any(), lambda x, rng: x * rng.choice([0.5, 1.01, 2])),
    "dropped node": dropped,
    "replaced operator": replaced,
    "swapped nodes": swapped,
    "extra node": inserted,
    "tree's branch": branch,
}
FUSED_FAULTS = {"num_heads": heads}
QUANTIZED_FAULTS = {"weight scale": _scale(True, (0.1, 8)), "activation range": _scale(False, (0.03, 100))}


def with_node_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """Names, in place, the nodes that have no name."""
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"node{index}"
    return model


def planted(model: onnx.ModelProto, plant: Plant, rng: Rng) -> list[str] | None:
    """Plants a fault in place, at a random node that it fits, and names the nodes at fault."""
    graph = Graph.from_model(model)
    nodes = [node for node in graph.nodes if graph.computes_data(node)]
    at_fault = next(filter(None, (plant(graph, nodes[at], rng) for at in rng.permutation(len(nodes)))), None)
    if at_fault is None:
        return None
    set_nodes(model, (node.proto for node in Graph.from_model(model).nodes))
    del model.graph.value_info[:]
    return [node.name for node in at_fault]


def optimised(model: onnx.ModelProto, level: str) -> onnx.ModelProto:
    """Gives the graph that onnxruntime's optimiser makes of a model, at `BASIC`, `EXTENDED` or `ALL`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def scramble(model: onnx.ModelProto, rng: Rng) -> dict[str, str]:
    """Renames every node and inner tensor in place, and gives the nodes' old names by their new ones."""
    names = {value.name: value.name for value in (*model.graph.input, *model.graph.output)}

    def rename(name: str) -> str:
        return names.setdefault(name, f"t{rng.integers(2**48):012x}")

    old = {}
    for node in model.graph.node:
        new = f"n{rng.integers(2**48):012x}"
        old[new], node.name = node.name, new
        rename_tensors(node, rename)
    for named in (*model.graph.initializer, *model.graph.value_info):
        named.name = rename(named.name)
    return old

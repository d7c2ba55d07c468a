"""Small ONNX models, built in code."""

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dxonnx import runtimes

node = helper.make_node


def port(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs, weights=None, opset=17, path=None, **extra):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3))]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    return saved(helper.make_model(graph, opset_imports=opsets, ir_version=10, **extra), path)


def saved(proto, path):
    if path is None:
        return proto
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path)
    return Path(path)


def dense(*layers, ending=None, batch="N", path=None):
    """Dense layers with ReLUs between them. Each is its weights `(inputs, outputs)` and its bias."""
    nodes, weights, name = [], {}, "x"
    for place, (matrix, bias) in enumerate(layers):
        weights |= {f"w{place}": np.float32(matrix), f"b{place}": np.float32(bias)}
        nodes.append(node("Gemm", [name, f"w{place}", f"b{place}"], [name := f"z{place}"], name=f"dense{place}"))
        if kind := "Relu" if place < len(layers) - 1 else ending:
            nodes.append(node(kind, [name], [name := f"a{place}"]))
    shapes = np.shape(layers[0][0])[0], np.shape(layers[-1][0])[1]
    return model(nodes, [port("x", [batch, shapes[0]])], [port(name, [batch, shapes[1]])], weights, path=path)


def random_layers(*widths, rng_seed=0, jitter=0.0):
    """With `jitter`, a near twin of the layers that the same widths and seed give."""
    rng, other = np.random.default_rng(rng_seed), np.random.default_rng(rng_seed + 1000)
    return [
        ((rng.normal(size=(a, b)) + jitter * other.normal(size=(a, b))) / np.sqrt(a), rng.normal(size=b) / 10)
        for a, b in itertools.pairwise(widths)
    ]


def twins(*widths, count=2, ending=None, folder="."):
    """Files `m0.onnx`, `m1.onnx`, ... of like networks."""
    layers = (random_layers(*widths, jitter=0.1 * place * (-1) ** place) for place in range(count))
    return [dense(*own, ending=ending, path=Path(folder, f"m{place}.onnx")) for place, own in enumerate(layers)]


def rows(count, width, rng_seed=1):
    return np.random.default_rng(rng_seed).normal(size=(count, width))


def with_weights(source, change, path=None):
    """A copy in which `change(name, array)` gives each initializer."""
    proto = onnx.load(source)
    for tensor in proto.graph.initializer:
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(change(tensor.name, array).astype(array.dtype), tensor.name))
    return saved(proto, path)


def coarsened(source, layer, levels=3, path=None):
    """A copy in which one weighted layer's weights take a few values only."""
    nodes = [each for each in onnx.load(source).graph.node if each.op_type in ("Conv", "Gemm", "MatMul")]

    def change(name, array):
        step = np.abs(array).max() / levels
        return np.round(array / step) * step if name == nodes[layer].input[1] else array

    return with_weights(source, change, path)


def verdicts_on_gpu():
    import torch

    return torch.cuda.is_available() and runtimes.can_use_gpu()


def gpu_device():
    """What puts the gradients on the GPU: `cuda` is an error unless onnxruntime can load it too."""
    return "cuda" if verdicts_on_gpu() else "auto"

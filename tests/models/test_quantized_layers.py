"""A residual network and the copies that onnxruntime's quantizer makes of it have the same layers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import dxonnx
from dxonnx.converters import to_torch
from dxonnx.models.activations import Activations
from dxonnx.models.layers import find_layers
from tests.support import builders
from tests.support.builders import node, port

IMAGES = np.random.default_rng(1).normal(size=(48, 4, 8, 8)).astype(np.float32)
CONFIG = {"models": {"default": {"divide": 1}}}
UNSIGNED = {"activation_type": QuantType.QUInt8}
STATIC = {
    "qdq": {},
    "qdq unsigned": UNSIGNED,
    "qdq 16 bits": {"activation_type": QuantType.QUInt16},
    "qdq with its activations": {"extra_options": {"QDQKeepRemovableActivations": True}},
    "qdq symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "qdq for each reader": {"extra_options": {"DedicatedQDQPair": True}},
    "qoperator": {"quant_format": QuantFormat.QOperator, "weight_type": QuantType.QUInt8, **UNSIGNED},
    "qoperator signed": {"quant_format": QuantFormat.QOperator},
}
KINDS = [*STATIC, "dynamic"]


def residual_net(clip=None, shortcut_first=False, path="float.onnx"):
    """Blocks with a plain shortcut, with a convolution in the shortcut, and with no activation after the sum."""
    rng, nodes, weights = np.random.default_rng(0), [], {}

    def step(kind, name, *inputs, **attributes):
        nodes.append(node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(name, values):
        weights[name] = np.asarray(values, np.float32)
        return name

    def conv(name, x, channels=12, size=3):
        kernel = constant(f"{name}_w", rng.normal(0, (1.5 / channels) ** 0.5 / size, (12, channels, size, size)))
        return step("Conv", name, x, kernel, constant(f"{name}_b", rng.normal(0, 0.2, 12)), pads=[size // 2] * 4)

    def activate(x):
        if clip is None:
            return step("Relu", f"{x}_relu", x)
        return step("Clip", f"{x}_clip", x, constant(f"{x}_low", clip[0]), constant(f"{x}_high", clip[1]))

    def branch(name, x):
        return conv(f"{name}/conv2", activate(conv(f"{name}/conv1", x)))

    x = activate(conv("stem", "x", channels=4))
    x = activate(step("Add", "plain/add", branch("plain", x), x))
    if shortcut_first:
        shortcut, main = conv("wide/shortcut", x, size=1), branch("wide", x)
    else:
        main, shortcut = branch("wide", x), conv("wide/shortcut", x, size=1)
    x = activate(step("Add", "wide/add", main, shortcut))
    x = conv("project", x, size=1)
    x = step("Add", "linear/add", x, branch("linear", x))
    x = step("Flatten", "flat", step("GlobalAveragePool", "pool", activate(conv("head", x, size=1))))
    x = step("Gemm", "dense", x, constant("w", rng.normal(size=(12, 5))), constant("b", np.zeros(5)))
    return builders.model(nodes, [port("x", ["N", 4, 8, 8])], [port(x, ["N", 5])], weights, opset=21, path=path)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.feeds = iter([{"x": inputs}])

    def get_next(self):
        return next(self.feeds, None)


def quantized(original, kind, inputs=IMAGES):
    if kind == "dynamic":
        quantization.quantize_dynamic(original, "int8.onnx", weight_type=QuantType.QUInt8)
    else:
        quantization.quantize_static(original, "int8.onnx", Calibration(inputs), **STATIC[kind])
    return Path("int8.onnx")


def activations(path):
    graph, x = to_torch(path), torch.tensor(IMAGES)
    layers = find_layers(graph, [x[[0, 0]]], graph.output_names[0])
    names = [name for layer in layers for name in (layer.tensor, layer.before)]
    return layers, Activations(layers, dict(zip(names, graph.run([x], names), strict=True)), graph(x)[0])


def drifts(*models):
    """Each layer's drift by its node's name, in running order."""
    run = dxonnx.fuzz(models, IMAGES[:16], config=CONFIG, constraints="noise", steps=20, min_margin=1e-6, shrink=False)
    return {each.layer.partition(":")[2]: each.drift for each in run.info.layer_drift}


def test_a_sum_belongs_to_the_first_layer_that_reaches_it_where_an_activation_follows():
    ends = {layer.node_name: layer.tensor for layer in activations(residual_net())[0]}
    assert ends["plain/conv2"] == "plain/add_out_relu_out"
    assert ends["wide/conv2"] == "wide/add_out_relu_out"
    assert ends["wide/shortcut"] == "wide/shortcut_out"
    assert ends["linear/conv2"] == "linear/conv2_out"


@pytest.mark.parametrize("clip", [None, (0, 6)], ids=["relu", "relu6"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_good_copy_has_the_same_neurons_with_the_same_values(kind, clip):
    original = residual_net(clip)
    layers, ours = activations(original)
    copied_layers, theirs = activations(quantized(original, kind))
    assert len(copied_layers) == len(layers) == 12
    for layer, copied in zip(layers, copied_layers, strict=True):
        assert copied.name.startswith(layer.name)
    assert (ours.scaled - theirs.scaled).abs().max() < 0.05
    weighted = torch.tensor([layer.weighted for layer in layers for _ in range(layer.neurons)])
    assert (ours.before - theirs.before)[:, weighted].abs().max() < 0.05 * ours.before.abs().max()


@pytest.mark.parametrize("kind", ["qdq", "qoperator", "dynamic"])
def test_a_good_copy_has_nearly_the_same_coverage(kind):
    models = [original := residual_net(), quantized(original, kind)]
    ours, theirs = dxonnx.coverage(models, IMAGES, config=CONFIG, neuron_threshold=0.3).coverage
    assert 0.2 < ours.covered / ours.total < 0.8
    assert [x.covered for x in theirs.layers] == pytest.approx([x.covered for x in ours.layers], abs=1)


@pytest.mark.parametrize("shape", [{}, {"shortcut_first": True}, {"clip": (-2, 2)}], ids=str)
@pytest.mark.parametrize("kind", ["qdq", "qoperator", "dynamic"])
def test_a_good_copy_drifts_little_in_every_layer(kind, shape):
    models = [original := residual_net(**shape), quantized(original, kind)]
    for pair in (models, models[::-1]):
        found = drifts(*pair)
        assert len(found) == 11
        assert max(found.values()) < 0.1, found


@pytest.mark.parametrize(("place", "name"), [(2, "plain/conv2"), (4, "wide/conv2"), (5, "wide/shortcut")])
def test_drift_begins_at_the_coarse_layer_of_a_quantized_block(place, name):
    original = residual_net()
    copy = quantized(builders.coarsened(original, place, levels=2, path="coarse.onnx"), "qdq")
    assert next(layer for layer, drift in drifts(original, copy).items() if drift > 0.1) == name


@pytest.mark.parametrize("kind", ["qdq", "qoperator"])
def test_values_that_happen_to_be_positive_are_not_taken_for_an_activation(kind):
    weights = {"w": np.ones((3, 2), np.float32), "b": np.float32([-1, -2])}
    nodes = [node("MatMul", ["x", "w"], ["product"]), node("Add", ["product", "b"], ["sum"])]
    nodes.append(node("Tanh", ["sum"], ["y"]))
    original = builders.model(nodes, [port("x", ["N", 3])], [port("y", ["N", 2])], weights, path="float.onnx")
    graph = to_torch(quantized(original, kind, np.eye(3, dtype=np.float32)))
    assert [layer.tensor for layer in find_layers(graph, [torch.ones(2, 3)], "y")] == ["y"]


def without_layering(path):
    """The profile as version 0.1.0 saved it."""
    with np.load(path) as archive:
        np.savez("old.npz", **{name: archive[name] for name in archive.files if not name.endswith(".layering")})
    return "old.npz"


def test_an_old_profile_is_refused_for_quantized_residual_models_alone():
    original = residual_net()
    nodes = [node("Conv", ["x", "k"], ["mapped"]), node("Relu", ["mapped"], ["relu"]), node("Flatten", ["relu"], ["y"])]
    kernel = {"k": np.random.default_rng(2).normal(size=(5, 4, 8, 8)).astype(np.float32)}
    plain = builders.model(nodes, [port("x", ["N", 4, 8, 8])], [port("y", ["N", 5])], kernel, path="plain.onnx")
    models = [original, quantized(plain, "qdq").rename("plain-int8.onnx"), quantized(original, "qdq")]
    np.save("train.npy", IMAGES)

    def measured(models, profile, **options):
        return dxonnx.coverage(models, IMAGES[:8], config=CONFIG, criteria="kmnc", profile=profile, **options).coverage

    expected = measured(models, "train.npy", save_profile="new.npz")
    assert measured(models, "new.npz") == expected
    old = without_layering("new.npz")
    assert measured(models[:2], old) == [entry for entry in expected if entry.model != "int8.onnx"]
    with pytest.raises(dxonnx.DxonnxError, match=r"wrong for int8\.onnx"):
        measured(models, old)

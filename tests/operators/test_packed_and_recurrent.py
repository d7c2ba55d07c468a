"""MatMulNBits and DynamicQuantizeLSTM: their values against onnxruntime's, and that their gradients are true."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper

import dxonnx
from dxonnx.converters import to_torch
from tests.support import builders
from tests.support.builders import node, port

MS = {"domain": "com.microsoft"}


def single(kind, x, others, **attributes):
    names = ["" if value is None else f"i{place}" for place, value in enumerate(others)]
    weights = {name: value for name, value in zip(names, others, strict=True) if name}
    ports = [port("x", [None] * x.ndim)], [helper.make_empty_tensor_value_info("y")]
    return builders.model([node(kind, ["x", *names], ["y"], **attributes)], *ports, weights, 17)


def in_onnxruntime(proto, x):
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x})[0]


def in_torch(proto, x):
    tensor = torch.tensor(x, requires_grad=True)
    (found,) = to_torch(proto)(tensor)
    return found.detach().numpy(), torch.autograd.grad(found.sum(), tensor)[0].numpy()


def packed_layer(rng, bits=4, zeros=None, bias=False):
    """40 inputs make three blocks of 16, of which the last is part empty."""
    points = {
        None: None,
        "packed": rng.integers(0, 256, (5, -(-3 * bits // 8)), np.uint8),
        "float": np.float32(rng.uniform(4, 12, (5, 3))),
    }
    others = [rng.integers(0, 256, (5, 3, 2 * bits), np.uint8), np.float32(rng.uniform(1, 2, (5, 3)) / 2**bits)]
    others += [points[zeros], None, np.float32(rng.normal(size=5))] if bias else [points[zeros]]
    return others, MS | {"K": 40, "N": 5, "bits": bits, "block_size": 16}


@pytest.mark.parametrize(
    ("bits", "zeros", "bias"), [(4, None, False), (4, "packed", True), (4, "float", False), (8, "packed", False)]
)
def test_matmul_nbits(bits, zeros, bias):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(2, 3, 40)))
    others, attributes = packed_layer(rng, bits, zeros, bias)
    proto = single("MatMulNBits", x, others, **attributes)
    found, gradient = in_torch(proto, x)
    np.testing.assert_allclose(found, in_onnxruntime(proto, x), atol=1e-4)
    units = np.eye(40, dtype=np.float32)[None]
    slopes = (in_onnxruntime(proto, units) - in_onnxruntime(proto, 0 * units)).sum(axis=2)
    np.testing.assert_allclose(gradient[0, 0], slopes[0], atol=1e-4)


def test_a_packed_layer_has_neurons():
    others, attributes = packed_layer(np.random.default_rng(0), bias=True)
    weights = {"w": others[0], "s": others[1], "b": others[4]}
    nodes = [node("MatMulNBits", ["x", "w", "s", "", "", "b"], ["y"], **attributes)]
    (found,) = dxonnx.inspect(builders.model(nodes, [port("x", ["N", 40])], [port("y", ["N", 5])], weights, 17))
    assert found.gradients and found.neurons == 5


@pytest.mark.parametrize("by_channel", [False, True])
def test_dynamic_quantize_lstm(by_channel):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(5, 2, 4)))
    steps = [rng.integers(-60, 60, (2, size, 12), np.int8) for size in (4, 3)]
    scales = [np.float32(rng.uniform(0.005, 0.02, (2, 12) if by_channel else 2)) for _ in steps]
    zero = np.zeros(scales[0].shape, np.int8)
    shared = [np.float32(rng.normal(size=(2, 24))), np.int32([5, 3])]
    attributes = {"hidden_size": 3, "direction": "bidirectional"}
    others = [*steps, *shared, None, None, None, scales[0], zero, scales[1], zero]
    proto = single("DynamicQuantizeLSTM", x, others, **MS, **attributes)
    found, gradient = in_torch(proto, x)
    np.testing.assert_allclose(found, in_onnxruntime(proto, x), atol=0.02)
    floats = [(own * scale.reshape(2, 1, -1)).transpose(0, 2, 1) for own, scale in zip(steps, scales, strict=True)]
    unquantized = single("LSTM", x, [*floats, *shared], **attributes)
    along = np.float32(rng.normal(size=x.shape) * 1e-2)
    ahead, behind = (in_onnxruntime(unquantized, x + side * along).sum() for side in (1, -1))
    assert np.sum(gradient * along) == pytest.approx((ahead - behind) / 2, rel=0.03)

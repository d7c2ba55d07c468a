"""Single operators and small graphs against onnxruntime, above all those that ONNX's own node tests lack."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper

from dxonnx.converters import to_torch
from dxonnx.converters.operators.linear import gemm
from dxonnx.errors import UnsupportedGraphError
from tests.support import builders
from tests.support.builders import node, port

RNG = np.random.default_rng(0)
MS, ML = {"domain": "com.microsoft"}, {"domain": "ai.onnx.ml"}


def f(*shape):
    return np.float32(RNG.normal(size=shape))


def q(*shape, dtype="uint8"):
    return RNG.integers(0, 100, shape).astype(dtype)


SCALE, ZERO = np.float32(0.05), np.uint8(40)
STEPS = (SCALE, ZERO)
WIDE = (np.float32(0.5), np.uint8(120))
RNN = {"hidden_size": 3, "direction": "bidirectional"}
LENGTHS = np.int32([5, 2])
CASES = [
    ("Conv", [f(2, 1, 7, 6), f(3, 1, 3, 2), f(3)], {"pads": [1, 1, 1, 1]}, 17),
    ("Conv", [f(2, 4, 7, 6), f(6, 2, 2, 3)], {"auto_pad": "SAME_LOWER", "group": 2, "strides": [2, 1]}, 7),
    ("Pad", [f(2, 3)], {"pads": [0, 1, 0, 2], "value": 1.5}, 7),
    ("Softmax", [f(2, 3, 4)], {}, 9),
    ("Upsample", [f(1, 2, 3, 4)], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, 7),
    ("Resize", [f(1, 2, 5, 7), np.float32([1, 1, 0.6, 0.5])], {}, 10),
    *(
        (
            "Resize",
            [f(1, 2, 5, 7), None, None, np.array([1, 2, 8, 4])],
            {"mode": mode, "coordinate_transformation_mode": way},
            18,
        )
        for mode, way in itertools.product(
            ["nearest", "linear", "cubic"], ["half_pixel", "align_corners", "asymmetric"]
        )
    ),
    ("LRN", [f(2, 6, 3, 3)], {"size": 3, "alpha": 0.5}, 13),
    ("Celu", [f(2, 3)], {"alpha": 2.0}, 13),
    ("Tan", [f(2, 3) / 3], {}, 22),
    ("LSTM", [f(5, 2, 4), f(2, 12, 4), f(2, 12, 3), f(2, 24), LENGTHS, f(2, 2, 3), f(2, 2, 3), f(2, 9)], RNN, 14),
    ("LSTM", [f(5, 2, 4), f(1, 12, 4), f(1, 12, 3)], {"hidden_size": 3, "clip": 0.7, "input_forget": 1}, 14),
    ("GRU", [f(5, 2, 4), f(2, 9, 4), f(2, 9, 3), f(2, 18), LENGTHS], RNN | {"linear_before_reset": 1}, 14),
    ("RNN", [f(5, 2, 4), f(2, 3, 4), f(2, 3, 3), f(2, 6)], RNN | {"activations": ["Relu", "Tanh"]}, 14),
    (
        "FusedConv",
        [f(2, 3, 5, 5), f(4, 3, 3, 3), f(4)],
        MS | {"activation": "Clip", "activation_params": [0.0, 2.0]},
        17,
    ),
    ("FusedGemm", [f(2, 3), f(4, 3), f(4)], MS | {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1}, 17),
    ("FusedMatMul", [f(2, 3, 4), f(2, 5, 4)], MS | {"alpha": 0.5, "transB": 1}, 17),
    ("BiasGelu", [f(2, 3, 4), f(4)], MS, 17),
    ("FastGelu", [f(2, 3, 4), f(4)], MS, 17),
    ("QuickGelu", [f(2, 4)], MS | {"alpha": 1.3}, 17),
    ("SkipLayerNormalization", [f(2, 3, 4), f(2, 3, 4), f(4), f(4), f(4)], MS, 17),
    ("Attention", [f(2, 5, 4), f(4, 12), f(12), LENGTHS], MS | {"num_heads": 2}, 17),
    ("Attention", [f(2, 5, 4), f(4, 12), f(12)], MS | {"num_heads": 2, "unidirectional": 1}, 17),
    (
        "MultiHeadAttention",
        [f(2, 3, 4), f(2, 5, 4), f(2, 5, 4), f(12), q(2, 5, dtype="int32") % 3 // 2 | np.int32([1, 0, 0, 0, 0])],
        MS | {"num_heads": 2},
        17,
    ),
    ("DynamicQuantizeMatMul", [f(2, 4), q(4, 3), SCALE, ZERO, f(3)], MS, 17),
    ("MatMulIntegerToFloat", [q(2, 4), q(4, 3), SCALE, f(3), ZERO, q(3)], MS, 17),
    ("QGemm", [q(2, 4), *STEPS, q(3, 4), *STEPS, q(3, dtype="int32"), *WIDE], MS | {"transB": 1}, 17),
    (
        "QLinearConv",
        [q(1, 2, 5, 5), *STEPS, q(3, 2, 3, 3), abs(f(3)) / 20, np.uint8([40] * 3), *WIDE, q(3, dtype="int32")],
        {"pads": [1] * 4},
        17,
    ),
    *((kind, [q(2, 3), *STEPS, q(3), *STEPS, *STEPS], MS, 17) for kind in ("QLinearAdd", "QLinearMul")),
    *(
        (kind, [q(2, 3, 4, 4), *STEPS, *STEPS], MS, 17)
        for kind in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool")
    ),
    ("Scaler", [f(2, 3)], ML | {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 1.0, 2.0]}, 17),
    (
        "Imputer",
        [np.float32([[1, np.nan]])],
        ML | {"imputed_value_floats": [3.0, 4.0], "replaced_value_float": np.nan},
        17,
    ),
    *(("Normalizer", [f(2, 3)], ML | {"norm": norm}, 17) for norm in ("MAX", "L1", "L2")),
    ("LinearRegressor", [f(2, 3)], ML | {"coefficients": f(6).tolist(), "intercepts": [1.0, 2.0], "targets": 2}, 17),
    ("OneHotEncoder", [np.array([[1], [7], [3]])], ML | {"cats_int64s": [3, 1]}, 17),
    ("LabelEncoder", [np.array([1, 7, 3])], ML | {"keys_int64s": [3, 1], "values_floats": [0.5, 2.0]}, 17),
]


def both(proto, *inputs):
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return session, to_torch(proto), session.run(None, dict(zip(names, inputs, strict=True)))[0]


@pytest.mark.parametrize(("kind", "inputs", "attributes", "opset"), CASES, ids=[case[0] for case in CASES])
def test_values_and_gradients(kind, inputs, attributes, opset):
    x, names = inputs[0], ["" if value is None else f"i{place}" for place, value in enumerate(inputs)]
    weights = {name: value for name, value in zip(names[1:], inputs[1:], strict=True) if name}
    ports = [port("i0", [None] * x.ndim, x.dtype)], [helper.make_empty_tensor_value_info("y")]
    session, module, expected = both(
        builders.model([node(kind, names, ["y"], **attributes)], *ports, weights, opset), x
    )
    tensor = torch.tensor(x, requires_grad=x.dtype.kind == "f")
    (found,) = module(tensor)
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-4, atol=1e-5 if expected.dtype.kind == "f" else 1)
    if tensor.requires_grad and not module.quantized and np.isfinite(x).all():
        rng = np.random.default_rng(1)
        mix, along = rng.normal(size=expected.shape), np.float32(rng.normal(size=x.shape) * 1e-3)
        (gradient,) = torch.autograd.grad((found * torch.tensor(mix)).sum(), tensor)
        ahead, behind = (np.sum(session.run(None, {"i0": x + side * along})[0] * mix) for side in (1, -1))
        assert np.sum(gradient.numpy() * along) == pytest.approx((ahead - behind) / 2, rel=0.03, abs=3e-5)


@pytest.mark.parametrize("kind", ["MatMul", "Gemm"])
@pytest.mark.parametrize("share", [0, 0.001, 1])
def test_a_very_wide_layer_has_gradients_for_the_columns_that_are_zero(kind, share):
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1], (3, 60_000)) * (rng.random((3, 60_000)) < share))
    weights = {"w": f(60_000, 4)} | ({"b": f(4)} if kind == "Gemm" else {})
    ports = [port("x", ["n", 60_000])], [port("y", ["n", 4])]
    _, module, expected = both(builders.model([node(kind, ["x", *weights], ["y"])], *ports, weights), x)
    tensor, mix = torch.tensor(x, requires_grad=True), f(3, 4)
    (found,) = module(tensor)
    np.testing.assert_allclose(found.detach(), expected, atol=0.01)
    (gradient,) = torch.autograd.grad(found, tensor, torch.tensor(mix))
    np.testing.assert_allclose(gradient, mix @ weights["w"].T, atol=1e-5)
    mapped = torch.vmap(lambda row: gemm(row, *map(torch.tensor, weights.values())))(tensor[:, None])
    np.testing.assert_allclose(mapped.detach()[:, 0], expected, atol=0.01)


def test_a_loop_a_branch_and_a_local_function():
    twice = helper.make_function(
        "own", "Twice", ["a"], ["b"], [node("Add", ["a", "a"], ["b"])], [helper.make_opsetid("", 17)]
    )
    branches = {
        f"{name}_branch": helper.make_graph([node(kind, ["state"], [name])], name, [], [port(name, None)])
        for name, kind in (("then", "Tanh"), ("else", "Sin"))
    }
    steps = [
        node("Less", ["turn", "two"], ["early"]),
        node("If", ["early"], ["next"], **branches),
        node("Identity", ["going"], ["still"]),
    ]
    ins = [port("turn", [], "int64"), port("going", [], "bool"), port("state", None)]
    body = helper.make_graph(steps, "body", ins, [port("still", [], "bool"), port("next", None)])
    nodes = [node("Loop", ["four", "", "doubled"], ["y"], body=body), node("Twice", ["x"], ["doubled"], domain="own")]
    proto = builders.model(
        nodes[::-1], [port("x", [1, 3])], [port("y", [1, 3])], {"two": 2, "four": 4}, functions=[twice]
    )
    proto.opset_import.append(helper.make_opsetid("own", 1))
    x = f(5, 3)
    _, module, expected = both(proto, x[:1])
    tensor = torch.tensor(x, requires_grad=True)
    (found,), own = module(tensor), (2 * tensor).tanh().tanh().sin().sin()
    np.testing.assert_allclose(found.detach()[:1], expected, rtol=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), tensor)[0] for each in (found, own)))


def test_every_blocker_is_listed():
    nodes = [node("RandomNormalLike", ["x"], ["a"]), node("Relu", ["a"], ["y"], novel=1)]
    with pytest.raises(UnsupportedGraphError) as caught:
        to_torch(builders.model(nodes, [port("x", [1])], [port("y", [1])]))
    assert caught.value.blockers == ("RandomNormalLike: no torch form", "Relu: attribute novel is not handled")

"""The bounds on networks, held to onnxruntime and to brute force on small random networks."""

import itertools
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto
from onnx.helper import make_node as node

import dxonnx
from dxonnx.converters import to_torch
from dxonnx.proofs.base import Candidate, Deadline, Open, Problem, Proved
from dxonnx.proofs.claims import LinearCondition, SeedClaim
from dxonnx.proofs.errors import OUT_OF_TIME, NotCovered
from dxonnx.proofs.networks import network, spaces
from dxonnx.proofs.networks.affine import Affine
from dxonnx.proofs.networks.bounds import LayerBounds
from dxonnx.proofs.networks.duals import DualAscent, Duals
from dxonnx.proofs.networks.reader import NetworkReader
from dxonnx.proofs.networks.relaxations import Tanh
from dxonnx.proofs.networks.solver import decide
from dxonnx.proofs.regions import SeedRegion
from tests.support import builders

IMAGE = (1, 2, 5, 6)
ML = {"domain": "ai.onnx.ml"}


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr("dxonnx.proofs.networks.goals._MOST_ROUNDS_IN_VAIN", 3)


class Net:
    """A graph from `x` to `y`, both as onnxruntime runs it and as the bounds read it. A tuple is a weight's shape."""

    def __init__(self, nodes, shape, rng_seed=0, **weights):
        rng = np.random.default_rng(rng_seed)
        weights = {
            name: np.float32(rng.normal(size=each) / 2) if isinstance(each, tuple) else each
            for name, each in weights.items()
        }
        proto = builders.model(nodes, [builders.port("x", shape)], [builders.port("y", None)], weights)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        self.shape, self.size = shape, int(np.prod(shape))
        reader = NetworkReader()
        self.network = reader.network(reader.read(to_torch(proto), {"x": Affine.of(0, shape)}, ["y"])[0])

    def run(self, inputs):
        feeds = ({"x": np.float32(each).reshape(self.shape)} for each in inputs)
        return np.float64([self.session.run(None, feed)[0].ravel() for feed in feeds])


def chain(*steps):
    """Nodes of which each takes the last one's result first: an operator, its other inputs, and its attributes."""
    names = ["x", *(f"t{index}" for index in range(len(steps) - 1)), "y"]
    nodes = []
    for index, step in enumerate(steps):
        kind, *others = (step,) if isinstance(step, str) else step
        attributes = others.pop() if others and isinstance(others[-1], dict) else {}
        nodes.append(node(kind, [names[index], *others], [names[index + 1]], **attributes))
    return nodes


def pool(kind, **attributes):
    return kind, {"kernel_shape": [3, 2], "strides": [2, 2]} | attributes


def dense(inputs, rng_seed, activation="Relu"):
    nodes = chain(("Gemm", "a", "b"), activation, ("Gemm", "c", "d"), activation, ("Gemm", "e"))
    return Net(nodes, (1, inputs), rng_seed, a=(inputs, 6), b=(6,), c=(6, 6), d=(6,), e=(6, 3))


def residual(rng_seed):
    same = {"pads": [1, 1, 1, 1]}
    steps = ("Conv", "a", "b", same), "Relu", ("Conv", "c", same), ("Add", "t1"), "Relu", pool("MaxPool"), "Flatten"
    nodes = chain(*steps, ("Gemm", "d"), "Tanh", ("Gemm", "e"))
    return Net(nodes, IMAGE, rng_seed, a=(2, 2, 3, 3), b=(2,), c=(2, 2, 3, 3), d=(12, 4), e=(4, 3))


GRAPHS = {
    "conv": (chain(("Conv", "w", "b", {"strides": [2, 1], "pads": [1, 0, 2, 1]})), {"w": (3, 2, 3, 2), "b": (3,)}),
    "grouped conv": (chain(("Conv", "w", {"group": 2, "dilations": [2, 1]})), {"w": (4, 1, 2, 3)}),
    "same conv": (chain(("Conv", "w", {"auto_pad": "SAME_LOWER", "strides": [2, 2]})), {"w": (1, 2, 2, 3)}),
    "a cell over": (chain(("Conv", "w", {"auto_pad": "SAME_UPPER", "strides": [3, 2]})), {"w": (1, 2, 1, 1)}),
    "fused conv": (chain(("FusedConv", "w", {"activation": "Relu", "domain": "com.microsoft"})), {"w": (2, 2, 1, 1)}),
    "relu and pool": (chain("Relu", pool("MaxPool", pads=[1, 1, 1, 1])), {}),
    "pool and relu": (chain(pool("MaxPool", ceil_mode=1, strides=[3, 3]), "Relu"), {}),
    "two pools": (chain(pool("MaxPool", strides=[1, 1]), "GlobalMaxPool"), {}),
    "average": (chain(pool("AveragePool", pads=[1, 1, 1, 0], ceil_mode=1)), {}),
    "padded average": (chain(pool("AveragePool", pads=[1, 1, 1, 1], count_include_pad=1)), {}),
    "means": (chain(("ReduceMean", {"axes": [2]}), "GlobalAveragePool", "ReduceSum"), {}),
    "batch norm": (
        chain(("BatchNormalization", "s", "b", "m", "v")),
        {"s": (2,), "b": (2,), "m": (2,), "v": np.float32([2, 3])},
    ),
    "scales": (chain(("Sub", "a"), ("Div", "b"), "Neg", ("Mul", "c")), {"a": (6,), "b": (2, 1, 1), "c": (3, 1, 1, 1)}),
    "channels last": (chain(("Transpose", {"perm": [0, 2, 3, 1]}), ("MatMul", "w")), {"w": (2, 3)}),
    "data on the right": ([node("MatMul", ["w", "x"], ["y"])], {"w": (4, 5)}),
    "vector": (chain(("MatMul", "w")), {"w": (6,)}),
    "gemm": (chain("Flatten", ("Gemm", "w", "b", {"transB": 1, "alpha": 2.0, "beta": 0.5})), {"w": (3, 60), "b": (3,)}),
    "moves": (
        chain(("Pad", "p"), ("Concat", "t0", {"axis": 2}), ("Gather", "i", {"axis": 3}), ("Cast", {"to": 1})),
        {"p": np.array([0, 0, 1, 0, 0, 0, 0, 2]), "i": np.array([7, 0, 0])},
    ),
    "own shape": ([node("Shape", ["x"], ["s"]), node("Flatten", ["x"], ["f"]), node("Reshape", ["f", "s"], ["y"])], {}),
    "leaky": (chain(("LeakyRelu", {"alpha": 0.2}), ("PRelu", "s"), "Abs"), {"s": (2, 1, 1)}),
    "clip": (chain(("Clip", "low", "high"), ("Clip", "", "low")), {"low": np.float32(-0.5), "high": np.float32(0.7)}),
    "relu6": (chain(("Clip", "low", "high")), {"low": np.float32(0), "high": np.float32(0.6)}),
    "extremes": (chain(("Max", "a"), ("Min", "b")), {"a": (6,), "b": (5, 1)}),
    "curves": (chain("Sigmoid", "Tanh"), {}),
    "scikit-learn": (
        chain(
            "Flatten",
            ("Scaler", ML | {"offset": [0.5], "scale": [3.0]}),
            (
                "LinearRegressor",
                ML | {"coefficients": np.linspace(-1, 2, 120).tolist(), "intercepts": [1.0, 2.0], "targets": 2},
            ),
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_is_read_as_onnxruntime_runs_it(name):
    net = Net(GRAPHS[name][0], IMAGE, **GRAPHS[name][1])
    inputs = np.float64(np.float32(builders.rows(5, net.size)))
    np.testing.assert_allclose(net.network(torch.from_numpy(inputs)), net.run(inputs), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (chain("Erf"), "the operator Erf"),
        (chain(("Mul", "x")), "Mul that isn't linear"),
        (chain(("Cast", {"to": TensorProto.FLOAT16}), ("Cast", {"to": TensorProto.FLOAT})), "gives float16"),
        (chain(("Cast", {"to": TensorProto.INT32}), ("Cast", {"to": TensorProto.FLOAT})), "gives int32"),
        (chain(("Pad", "pads", "one")), "Pad with a value"),
        (chain(("Div", "zero")), "not finite"),
        (chain(pool("MaxPool", auto_pad="SAME_UPPER", strides=[1, 6])), "automatic padding"),
        (chain(pool("MaxPool", auto_pad="SAME_UPPER", dilations=[2, 2])), "automatic padding"),
    ],
)
def test_what_the_bounds_cannot_hold_is_refused(nodes, reason):
    with pytest.raises(NotCovered, match=reason):
        Net(nodes, IMAGE, pads=np.ones(8, np.int64), one=np.float32(1), zero=np.float32(0))


@pytest.mark.parametrize(("kind", "scale"), [("Tanh", 1), ("Sigmoid", 0.5)])
def test_the_runtime_s_curves_are_as_near_as_the_bounds_assume(kind, scale):
    net = Net(chain(kind), (1, 20_001))
    inputs = np.float64(np.float32(np.linspace(-20, 20, net.size)))[None]
    error = np.abs(net.network(torch.from_numpy(inputs)).numpy() - net.run(inputs)).max()
    assert error < scale * Tanh._KERNEL_ERROR / 3


def box(seed, radius, step=0.0, **fields):
    return SeedRegion(seed, seed - radius, seed + radius, np.full(len(seed), step), **fields)


@pytest.mark.parametrize("dense_share", [0, 2], ids=["dense", "sparse"])
@pytest.mark.parametrize("rng_seed", range(3))
def test_any_choice_of_lines_gives_bounds_that_hold(rng_seed, dense_share, monkeypatch):
    monkeypatch.setattr(network, "_LEAST_DENSE_SHARE", dense_share)
    net, rng = residual(rng_seed), np.random.default_rng(rng_seed)
    region = box(rng.normal(size=net.size), 0.003 * 10**rng_seed)
    space = spaces.space_of(region)
    bounds = LayerBounds(net.network, space, space.root, Deadline(), None)
    inputs = torch.from_numpy(np.where(rng.random((300, net.size)) < 0.5, region.low, region.high))
    sources = [inputs]
    for number, relaxation in bounds.relaxations.items():
        layer = net.network.layers[number]
        arguments = layer.grouped(layer.arguments(sources))
        assert (relaxation.low <= arguments).all() and (arguments <= relaxation.high).all()
        sources.append(relaxation.apply(arguments))
    forms = torch.from_numpy(rng.normal(size=(20, 1, 3)))
    choices = {
        number: torch.from_numpy(rng.random((20, *each.first_choice().shape[1:])))
        for number, each in bounds.relaxations.items()
    }
    parts, limits = space.root.expand(20, -1, -1), torch.zeros(20, 1).double()
    ascent = DualAscent(net.network, space, parts, forms, limits, bounds.relaxations.__getitem__, bounds.rounding)
    with torch.no_grad():
        linear = ascent.climb(Duals(limits + 1, choices), 0, 0, Deadline())[1]
    assert (inputs @ linear.coefficients.T + linear.offsets <= -torch.from_numpy(net.run(inputs)) @ forms[:, 0].T).all()


def grid(region, count):
    return np.array(list(itertools.product(*np.linspace(region.low, region.high, count).T)))


def a_box(rng):
    region = box(rng.normal(size=2), 1.0)
    return region, grid(region, 41)


def whole_numbers(rng):
    region = box(rng.integers(-1, 2, 3).astype(float), 2.0, step=1.0)
    return region, grid(region, 5)


def flags(rng):
    seed = np.float64(rng.random(10) < 0.3)
    region = SeedRegion(seed, np.where(np.arange(10) < 5, seed, 0), np.ones(10), np.ones(10), max_changed=3)
    every = np.unique(grid(region, 2), axis=0)
    return region, every[(every != seed).sum(1) <= 3]


def two_changes(rng):
    region = box(rng.normal(size=4), 1.0, max_changed=2)
    steps = grid(box(np.zeros(4), 1.0), 17)
    return region, region.seed + steps[(steps != 0).sum(1) <= 2]


def a_ball(rng):
    region = box(rng.normal(size=2), 1.0, l2=1.1)
    every = grid(region, 41)
    return region, every[np.linalg.norm(every - region.seed, axis=1) <= 1.1]


def lighting(rng):
    seed = rng.random(8)
    region = SeedRegion(seed, (seed - 0.7).clip(0), (seed + 0.7).clip(max=1), np.zeros(8), shift=0.7)
    return region, (seed + np.linspace(-0.7, 0.7, 300)[:, None]).clip(0, 1)


def leads(outputs):
    """The three cases of `problem_of`, each as the least of its conditions."""
    first, second, third = outputs.T
    return np.stack([np.minimum(first - second, first - third), np.minimum(second - first, third), second - third - 1])


def problem_of(region, limit, first_finding=lambda _: None):
    def lead(ahead, behind, more=0):
        return LinearCondition(((0, ahead, 1.0), (0, behind, -1.0)), limit + more)

    cases = [[lead(0, 1), lead(0, 2)], [lead(1, 0), LinearCondition(((0, 2, 1.0),), limit)], [lead(1, 2, 1)]]
    return Problem(region, SeedClaim.of(cases, 1, 3), first_finding, Deadline(working_seconds=20))


KINDS = [
    *((sample, "Relu", "inputs") for sample in (a_box, whole_numbers, flags, two_changes, lighting)),
    (a_box, "Relu", "neurons"),
    (a_ball, "Relu", "neurons"),
    (a_box, "Sigmoid", "inputs"),
    (a_box, "Tanh", "inputs"),
    (a_box, "LeakyRelu", "neurons"),
]


@pytest.mark.parametrize("rng_seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 9))])
@pytest.mark.parametrize(("sample", "activation", "split"), KINDS)
def test_a_proof_agrees_with_brute_force(sample, activation, split, rng_seed, monkeypatch):
    """The greatest value that any input reaches is never ruled out, and a little more than that is."""
    monkeypatch.setattr(spaces, "_MOST_INPUTS_TO_SPLIT", 10 if split == "inputs" else 0)
    region, inputs = sample(np.random.default_rng(rng_seed))
    net = dense(len(region.seed), rng_seed, activation)
    reached = leads(net.run(inputs)).max(0)
    assert isinstance(decide(net.network, problem_of(region, reached.max() - 1e-4)), Open)
    proof = decide(net.network, problem_of(region, reached.max() + 0.02 + 0.05 * np.ptp(reached)))
    assert isinstance(proof, Proved) and 0 < proof.slack < 1e-3


@pytest.mark.parametrize("split", ["inputs", "neurons"])
def test_branching_finds_an_input_in_a_narrow_corner(split, monkeypatch):
    monkeypatch.setattr(spaces, "_MOST_INPUTS_TO_SPLIT", 10 if split == "inputs" else 0)
    region, inputs = a_box(np.random.default_rng(3))
    net = dense(2, 3)
    limit = leads(net.run(inputs)).max() - 0.01

    def first_finding(inputs):
        return next(iter(inputs[leads(net.run(inputs)).max(0) >= limit]), None)

    found = decide(net.network, problem_of(region, limit, first_finding))
    assert isinstance(found, Candidate) and (region.low <= found.values).all() and (found.values <= region.high).all()


@pytest.mark.parametrize("inputs", [1, 20])
def test_what_only_rounding_breaks_is_not_proved(inputs):
    """In exact arithmetic the output is at most 0.4. In float32, 0.3 becomes 0.5."""
    net = Net(chain(("Add", "big"), ("Sub", "big"), "Relu", "ReduceMean"), (1, inputs), big=np.float32(2**22))
    region = box(np.full(inputs, 0.35), 0.05)
    assert net.run(region.seed[None]) == 0.5
    problem = Problem(
        region, SeedClaim.of([[LinearCondition(((0, 0, 1.0),), 0.45)]], 1, 1), lambda _: None, Deadline(20)
    )
    assert isinstance(decide(net.network, problem), Open)


@pytest.mark.parametrize(("factor", "sign", "limit"), [(1e38, 1, 1e9), (1e-44, -1, -5.33)], ids=["over", "under"])
def test_nothing_is_proved_that_an_overflow_or_an_underflow_breaks(factor, sign, limit):
    net = Net(chain(("Mul", "factor"), ("Div", "factor"), "Relu"), (1, 1), factor=np.float32(factor))
    assert sign * 5.34 < limit <= sign * net.run([[5.34]])
    problem = Problem(
        box(np.array([5.34]), 1e-6), SeedClaim.of([[LinearCondition(((0, 0, sign),), limit)]], 1, 1), lambda _: None
    )
    assert isinstance(decide(net.network, problem), Open)


@pytest.mark.parametrize("inputs", [2, 20])
def test_a_time_limit_leaves_it_open(inputs):
    problem = replace(problem_of(box(np.zeros(inputs), 1.0), 1e3), deadline=Deadline(0))
    assert decide(dense(inputs, 0).network, problem) == Open(OUT_OF_TIME)


def test_fuzz_proves_a_digit_under_faint_noise(lenets, digits):
    run = dxonnx.fuzz(lenets[:2], digits[0][:1], constraints={"noise": {"linf": 1}}, prove=True, steps=2, jobs=1)
    assert list(run.info.proofs.proved) == [0]

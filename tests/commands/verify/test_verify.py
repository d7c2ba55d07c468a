"""`verify`: reading VNN-LIB, and its three answers."""

import gzip
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node

import dxonnx
from dxonnx.commands.verify import steps
from dxonnx.commands.verify.vnnlib import Inequality, read_specification
from dxonnx.errors import DxonnxError
from tests.support import builders

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
SQUARE = "(assert (and (<= -1 X_0 1) (>= X_1 (- 1)) (<= X_1 1e0)))\n"


def written(text):
    Path("p.vnnlib").write_text(text)
    return Path("p.vnnlib")


def distance(ending=None):
    """Gives `|x0| + |x1|`, and `x0`."""
    first = np.array([[1, -1, 0, 0], [0, 0, 1, -1]]), np.zeros(4)
    second = np.array([[1, 1], [1, -1], [1, 0], [1, 0]]), np.zeros(2)
    return builders.dense(first, second, ending=ending, batch=1, path="m.onnx")


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(steps, "_ROUNDS_BEFORE", 0)
    monkeypatch.setattr(steps, "_ROUNDS_AFTER", 0)


def test_a_property_that_holds_passes(cli):
    shown = cli(
        "verify", distance(), written(DECLARED + SQUARE + "(assert (>= Y_0 2.01))"), "--out", "out", "--junit", "j.xml"
    )
    assert shown.out.startswith("Passed (unsat): ") and "out/report.html" in shown.out
    result = json.loads(Path("out/verify.json").read_text())
    assert (result["result"], result["outcome"], result["input"]) == ("unsat", "passed", None)
    assert 0 < result["slack"] < 1e-4
    assert Path("out/result.txt").read_text() == "unsat\n" and 'failures="0"' in Path("j.xml").read_text()


def test_a_counterexample_fails_and_is_given(cli):
    result = cli("verify", distance(), written(DECLARED + SQUARE + "(assert (>= Y_0 1.9))"), "--json", code=1).json
    assert result["result"] == "sat" and max(map(abs, result["input"])) <= 1
    assert result["output"][0] == pytest.approx(sum(map(abs, result["input"]))) and result["output"][0] >= 1.9
    assert Path("dxonnx-verify/result.txt").read_text().startswith(f"sat\n((X_0 {result['input'][0]})\n (X_1 ")


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("(or (>= Y_0 3) (<= Y_1 -0.9))", "the forbidden condition Y_1 <= -0.9."),
        ("(> (- Y_0 (* 2 X_1)) 3.5)", "the forbidden condition Y_0 > 2 * X_1 + 3.5."),
        ("(or (and (<= X_0 0) (>= Y_0 3)) (and (>= X_0 0.5) (>= Y_1 0)))", "the forbidden condition Y_1 >= 0."),
        (
            "(and (<= Y_1 Y_0) (< Y_1 0))",
            "these conditions, which the property forbids together: Y_0 >= Y_1, Y_1 < 0.",
        ),
    ],
)
def test_a_counterexample_says_which_condition_it_meets(cli, condition, said):
    shown = cli("verify", distance(), written(f"{DECLARED}{SQUARE}(assert {condition})"), code=1).out
    assert shown.splitlines()[1] == f"It meets {said}"


@pytest.mark.parametrize(
    ("ending", "condition", "expected"),
    [
        (None, "(or (and (>= Y_0 1.5) (>= Y_1 1.1)) (< Y_0 -0.1))", "unsat"),
        (None, "(or (>= Y_0 3) (and (<= Y_1 -0.9) (<= Y_0 1)))", "sat"),
        (None, "(not (>= (+ Y_0 0.01) Y_1))", "unsat"),
        (None, "(and (>= Y_0 1.2) (<= (+ X_0 X_1) 1) (>= X_0 0) (>= X_1 0))", "unsat"),
        (None, "(> (- Y_0 (* 2 X_1)) 3.9)", "sat"),
        (None, "(or (and (<= X_0 0) (>= Y_1 0.1)) (and (>= X_0 0.5) (<= Y_1 0.4)))", "unsat"),
        (None, "(> Y_0 2)", "unknown"),
        ("Softmax", "(>= Y_1 0.51)", "unsat"),
        ("Softmax", "(>= Y_1 0.49)", "sat"),
        ("Softmax", "(<= Y_1 0.04)", "unsat"),
        ("Softmax", "(<= Y_1 0.05)", "sat"),
        ("Softmax", "(and (>= X_1 0.1) (>= Y_1 Y_0))", "unsat"),
        ("Softmax", "(>= Y_1 Y_0)", "sat"),
        ("LogSoftmax", "(>= (- Y_0 Y_1) 3.1)", "unsat"),
        ("LogSoftmax", "(<= Y_1 -3)", "sat"),
        ("Sigmoid", "(>= Y_0 0.89)", "unsat"),
        ("Sigmoid", "(>= Y_0 0.88)", "sat"),
    ],
)
def test_the_bounds_alone_decide(ending, condition, expected, no_search):
    assert dxonnx.verify(distance(ending), written(f"{DECLARED}{SQUARE}(assert {condition})")).result == expected


def test_probabilities_that_underflow_to_a_tie_are_not_proved_apart(no_search):
    model = builders.dense((np.zeros((2, 3)), [0, 1, 300]), ending="Softmax", path="m.onnx")
    text = f"{DECLARED}(declare-const Y_2 Real){SQUARE}(assert (>= Y_0 Y_1))"
    assert dxonnx.verify(model, written(text)).result == "sat"


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.3), (0.1, 0.1)], ids=["rounded inwards", "no float32 inside"])
def test_a_counterexample_lies_within_bounds_that_float32_lacks(low, high):
    bounds = f"(assert (<= {low} X_0 {high})) (assert (= X_1 0))"
    result = dxonnx.verify(distance(), written(f"{DECLARED}{bounds}(assert (>= Y_0 {high - 1e-7}))"))
    assert result.result == "sat" and low <= result.input[0] <= high


def test_an_operator_that_is_not_covered_is_searched_but_never_proved(cli, monkeypatch):
    monkeypatch.setattr(steps, "_ROUNDS_AFTER", 1)
    ports = [builders.port(name, [1, 2]) for name in "xy"]
    model = builders.model([node("Erf", ["x"], ["y"])], ports[:1], ports[1:], path="m.onnx")
    assert dxonnx.verify(model, written(DECLARED + SQUARE + "(assert (>= Y_0 0.8))")).result == "sat"
    result = cli("verify", model, written(DECLARED + SQUARE + "(assert (>= Y_0 0.9))"), "--json", code=2).json
    assert (result["result"], result["reason"]) == ("unknown", "m.onnx has the operator Erf")


def test_a_time_limit_gives_unknown():
    result = dxonnx.verify(distance(), written(DECLARED + SQUARE + "(assert (>= Y_0 3))"), max_time=1e-9)
    assert (result.result, result.exit_code) == ("unknown", 2)
    with pytest.raises(AssertionError, match="Raise --max-time"):
        result.check()


@pytest.mark.parametrize("saved", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())])
def test_a_property_is_read_as_it_is_saved_or_shipped(saved):
    text = DECLARED + SQUARE + "(assert (>= Y_0 1.5))"
    Path("saved.vnnlib").write_bytes(saved(text))
    assert dxonnx.verify(distance(), "saved.vnnlib").result == "sat"


def test_version_2_is_read_like_version_1():
    text = """(vnnlib-version <2.0>)
    (declare-network net (declare-input X float32 [1, 2]) (declare-output Y float32 [1, 2]))
    (assert (and (>= X[0, 0] -1.0) (<= X[0,0] 1.0) (== X[0, 1] 0.5)))  ; (a comment
    (assert (> Y[0, 1] (* 2.0 Y[0, 0])))"""
    (query,) = read_specification(written(text)).queries
    assert (query.low.tolist(), query.high.tolist()) == ([-1, 0.5], [1, 0.5])
    assert query.cases == [[Inequality(((("Y", 0), -2.0), (("Y", 1), 1.0)), 0.0, is_strict=True)]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "doesn't declare X_0"),
        (DECLARED, "asserts nothing"),
        (DECLARED + "(assert (<= X_0 1)", "never closes the bracket of line 5"),
        (DECLARED + ")", "outside any brackets in line 5"),
        (DECLARED + "(assert (<= X_0 1))", "doesn't bound X_0 on both sides"),
        (DECLARED + SQUARE + "(assert (>= X_0 2))", "allows no input"),
        (DECLARED + SQUARE + "(assert (>= Y_2 2))", "'Y_2', which is no number and isn't declared, in line 6"),
        (DECLARED + SQUARE + "(assert (>= Y_0 nan))", "'nan', which is no number"),
        (DECLARED + SQUARE + "(assert (>= Y_0 1e999))", "too large"),
        (DECLARED + SQUARE + "(assert (>= (* Y_0 Y_1) 2))", "isn't linear"),
        (DECLARED + SQUARE + "(assert (or (>= Y_0 1) (>= Y_1 1)))" * 20, "over 100,000 cases"),
        ("(" * 1000, "nests over 100"),
        (DECLARED + SQUARE + "(declare-const Y_2 Real)", "declares 3 outputs, but m.onnx gives 2"),
        (DECLARED + SQUARE + "(declare-const X_2 Real)(assert (= X_2 0))", "declares 3 inputs, but m.onnx takes"),
    ],
)
def test_a_faulty_property_is_refused_with_its_cause(text, message):
    with pytest.raises(DxonnxError, match=message):
        dxonnx.verify(distance(), written(text))


def test_a_window_that_onnxruntime_places_otherwise_is_not_proved():
    nodes = [node("Conv", ["x", "w", "b"], ["z"], strides=[4], auto_pad="SAME_UPPER"), node("Relu", ["z"], ["y"])]
    weights = {"w": np.float32([[[1]]]), "b": np.float32([-0.95])}
    model = builders.model(nodes, [builders.port("x", [1, 1, 4])], [builders.port("y", [1, 1, 1])], weights)
    box = "".join(f"(declare-const X_{index} Real) (assert (<= -1 X_{index} 1))" for index in range(4))
    text = f"{box} (declare-const Y_0 Real) (assert (<= X_0 0)) (assert (>= Y_0 0.01))"
    assert dxonnx.verify(model, written(text)).result != "unsat"


def test_a_property_from_a_pipe_has_its_own_hash():
    text = b"(declare-const X_0 Real) (declare-const Y_0 Real) (assert (>= X_0 0)) (assert (<= X_0 1))"
    text += b"(assert (>= Y_0 1))"
    reading, writing = os.pipe()
    os.write(writing, text)
    os.close(writing)
    with open(reading, "rb"):
        assert read_specification(Path(f"/dev/fd/{reading}")).sha256 == hashlib.sha256(text).hexdigest()

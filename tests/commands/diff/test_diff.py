"""`diff`: a faithful copy passes, and each kind of broken one fails for its own reason."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import dxonnx
from dxonnx.reports.blocks import percent
from tests.support import ROOT, builders
from tests.support.builders import node, port
from tests.support.results import failed_gates
from tests.support.task_examples import detector, segmenter

SEEDS = builders.rows(120, 6)


def network(*tail, width=4, name="y", bits=None, weights=None, path=None):
    """A small network whose logits `z` go through `tail` to `y`. `bits` rounds its weights."""
    ((first, bias), (second, _)) = builders.random_layers(6, 16, width)
    if bits:
        first, second = (np.round(each * 2 ** (bits - 1)) / 2 ** (bits - 1) for each in (first, second))
    nodes = [
        node("Gemm", ["x", "w0", "b0"], ["h"]),
        node("Tanh", ["h"], ["a"]),
        node("MatMul", ["a", "w1"], ["z"]),
        *(tail or [node("Identity", ["z"], ["y"])]),
        node("Identity", ["y"], [f"{name}_out"]),
    ]
    arrays = {"w0": first, "b0": bias, "w1": 3 * second} | (weights or {})
    arrays = {key: np.float32(x) if np.asarray(x).dtype.kind == "f" else np.asarray(x) for key, x in arrays.items()}
    return builders.model(nodes, [port("x", ["N", 6])], [port(f"{name}_out", ["N", width])], arrays, path=path)


SOFTMAX = [node("Softmax", ["z"], ["y"])]
SCALED = [node("Mul", ["z", "k"], ["y"])]
SIGMOID = [node("Mul", ["z", "k"], ["m"]), node("Sigmoid", ["m"], ["y"])]
FORECAST = [node("Add", ["z", "level"], ["m"]), node("Mul", ["m", "k"], ["y"])]
UNIT = [node("Add", ["z", "k"], ["m"]), node("LpNormalization", ["m"], ["y"])]
FAULTS = {
    "second softmax": (
        "classification",
        SOFTMAX,
        {},
        [node("Softmax", ["z"], ["p"]), node("Softmax", ["p"], ["y"])],
        {},
    ),
    "one label inverted": ("multilabel", SIGMOID, {"k": 1.0}, SIGMOID, {"k": [1.0, 1, 1, -1]}),
    "forecast too high": ("regression", FORECAST, {"level": 50.0, "k": 1.0}, FORECAST, {"level": 50.0, "k": 1.5}),
    "small column negated": ("classification", SCALED, {"k": [1e-3, 5, 1, 1]}, SCALED, {"k": [-1e-3, 5, 1, 1]}),
    "shifted embedding": ("embedding", UNIT, {"k": 0.0}, UNIT, {"k": 4.0}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rounded_copy_is_close_only_by_a_tolerance_and_a_broken_one_never(fault):
    task, tail, weights, broken_tail, broken_weights = FAULTS[fault]
    width = 16 if task == "embedding" else 4
    original, rounded = (network(*tail, width=width, weights=weights, bits=bits) for bits in (None, 8))
    models = [original, original, rounded, network(*broken_tail, width=width, weights=broken_weights)]
    result = dxonnx.diff(models, SEEDS)
    assert [each.task for each in result.tasks] == [task]
    assert [copy.grade for copy in result.copies] == ["equal", "different", "different"]
    assert failed_gates(result) == {"equal"}
    result = dxonnx.diff(models, SEEDS, tolerance=0.15)
    assert [copy.grade for copy in result.copies] == ["equal", "close", "different"]
    assert "error" in failed_gates(result.copies[2]) and result.outcome == "failed"


@pytest.mark.parametrize(("task", "build"), [("detection", detector), ("segmentation", segmenter)])
def test_boxes_and_masks(task, build):
    seeds = builders.rows(40, 200)
    result = dxonnx.diff([build(1), build(1), build(2)], seeds, task=task)
    assert [copy.grade for copy in result.copies] == ["equal", "different"]
    assert failed_gates(result) == {"equal"}


def test_the_error_is_the_worst_channels_difference_over_its_spread():
    offsets = np.array([0, 0.05, 0, 0.01])
    copy = network(node("Add", ["z", "k"], ["y"]), weights={"k": offsets})
    logits = np.tanh(SEEDS @ builders.random_layers(6, 16, 4)[0][0] + builders.random_layers(6, 16, 4)[0][1])
    logits = logits @ (3 * builders.random_layers(6, 16, 4)[1][0])
    (output,) = dxonnx.diff([network(), copy], SEEDS).copies[0].outputs
    assert output.worst_channel == 1
    assert output.error == pytest.approx(0.05 / logits[:, 1].std(), rel=1e-3)
    assert output.whole_error == pytest.approx(np.sqrt(np.mean(offsets**2) / logits.var(axis=0).mean()), rel=1e-3)


def test_one_clearly_changed_answer_fails_a_copy_with_a_small_error():
    seeds = builders.rows(3000, 6)
    rare = [
        node("ReduceMax", ["x"], ["top"], axes=[1]),
        node("Greater", ["top", "k"], ["hit"]),
        node("Neg", ["z"], ["n"]),
        node("Where", ["hit", "n", "z"], ["y"]),
    ]
    models = [network(), network(*rare, weights={"k": np.sort(seeds.max(axis=1))[-2:].mean()})]
    assert failed_gates(dxonnx.diff(models, seeds)) == {"equal"}
    result = dxonnx.diff(models, seeds, tolerance=0.15)
    assert failed_gates(result) == {"answers"}
    assert result.copies[0].outputs[0].worst_seeds[0].seed_index == seeds.max(axis=1).argmax()
    assert dxonnx.diff(models, seeds, min_agreement=0.99).passed


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        ([node("RandomNormalLike", ["z"], ["n"], scale=0.01), node("Add", ["z", "n"], ["y"])], "repeatable"),
        ([node("CumSum", ["z", "axis"], ["y"])], "batch"),
        ([node("Log", ["z"], ["l"]), node("Exp", ["l"], ["y"])], "finite"),
    ],
)
def test_faults_that_no_error_shows(tail, reason):
    assert reason in failed_gates(dxonnx.diff([network(), network(*tail, weights={"axis": 0})], SEEDS))


def test_what_proves_nothing_is_no_pass():
    nan = network(node("Sub", ["z", "k"], ["m"]), node("Sqrt", ["m"], ["y"]), weights={"k": 1e3})
    assert dxonnx.diff([nan, nan], SEEDS).outcome == "could not tell"
    noisy = network(node("RandomNormalLike", ["z"], ["y"]))
    with pytest.raises(dxonnx.DxonnxError, match="The original"):
        dxonnx.diff([noisy, network()], SEEDS)
    with pytest.raises(dxonnx.DxonnxError, match="at least one copy"):
        dxonnx.diff([network()], SEEDS)


def test_logits_are_probabilities_only_where_the_config_says_so():
    models = [network(path="a.onnx"), network(*SOFTMAX, path="b.onnx")]
    unsaid = dxonnx.diff(models, SEEDS)
    assert not unsaid.passed and "as logits, and b.onnx as probs" in unsaid.warnings[0]
    assert dxonnx.diff(models, SEEDS, config={"models": {"b": {"output": "probs"}}}).copies[0].grade == "equal"


def test_a_copy_is_fed_as_its_original_is(lenets, digits):
    unscaled = builders.with_weights(lenets[0], lambda _, x: x / 255 if x.shape == (4, 1, 5, 5) else x, "raw.onnx")
    assert not dxonnx.diff([lenets[0], unscaled], digits).passed
    assert dxonnx.diff([lenets[0], unscaled], digits, config={"models": {"raw": {"divide": 1}}}).passed


def test_a_quantized_copy_is_judged_by_its_loss():
    from onnxruntime.quantization import quantize_dynamic

    original = builders.dense(*builders.random_layers(6, 32, 32, 32, 4), path="float.onnx")
    # Weights of 7 bits saturate no CPU's kernels.
    quantize_dynamic(original, "int8.onnx", reduce_range=True)
    result = dxonnx.diff(["float.onnx", "int8.onnx"], SEEDS).check()
    (copy,) = result.copies
    assert (copy.precision, copy.tolerance, copy.grade, result.warnings) == ("int8", None, "close", [])


def test_the_command_and_its_files(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    np.save("seeds.npy", SEEDS)
    broken = network(*SCALED, weights={"k": -1.0}, path="<b>.onnx")
    job = ["diff", network(path="a.onnx"), broken, "--seeds", "seeds.npy", "--junit", "j.xml"]
    assert "Failed: <b>.onnx is not the same model as a.onnx, judged on 120 of 120 seeds" in cli(*job, code=1).out
    assert cli(*job, "--json", code=1).json == json.loads(Path("dxonnx-diff-2/diff.json").read_text())
    page = Path("dxonnx-diff/report.html").read_text()
    assert "&lt;b&gt;.onnx" in page and "<b>.onnx" not in page and "The worst seeds" in page
    assert (
        Path("step.md").read_text().count("Failed")
        == 2
        == 2 * Path("dxonnx-diff/summary.md").read_text().count("Failed")
    )
    assert "has to be equal" in ElementTree.parse("j.xml").find(".//failure").text
    assert "--overwrite" in cli(*job, "--out", "dxonnx-diff", code=2).err
    assert "prove less" in cli("diff", "a.onnx", "a.onnx", "--seeds", "random:30").err
    assert "random:200" in cli("diff", "a.onnx", "a.onnx", "--seeds", "random:many", code=2).err


def test_it_never_imports_torch(lenets, digit_folder):
    arguments = [
        "diff",
        str(lenets[0]),
        str(lenets[0]),
        "--seeds",
        str(digit_folder),
        "--out",
        str(Path("o").resolve()),
    ]
    code = f"import sys; from dxonnx.cli.main import run; sys.exit(run({arguments}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("share", "shown"), [(0.9997, "99.97%"), (3e-6, "0.0003%"), (1, "100.0%"), (0, "0.0%"), (0.975, "97.5%")]
)
def test_a_share_never_rounds_to_none_or_all(share, shown):
    assert percent(share) == shown

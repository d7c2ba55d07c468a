"""Every output is compared, by its own task, however a model names it and lays it out."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import dxonnx
from tests.support import builders, judge
from tests.support.builders import node, port

SEEDS = builders.rows(40, 6)
NOISE = {"noise": {"linf": 1}}
WEIGHTS = {name: np.float32(builders.rows(6, 4, rng_seed=n)) for n, name in enumerate(("w0", "w1"), 2)}


def heads(outputs, *nodes, jitter=0.0, path=None, **weights):
    """Two linear heads `z0` and `z1`, with their softmaxes `p0` and `p1`. `jitter` moves the second."""
    arrays = WEIGHTS | {"w1": WEIGHTS["w1"] + np.float32(jitter * builders.rows(6, 4, rng_seed=9))} | weights
    front = [node("MatMul", ["x", f"w{n}"], [f"z{n}"]) for n in (0, 1)]
    front += [node("Softmax", [f"z{n}"], [f"p{n}"]) for n in (0, 1)]
    back = [node("Identity", [source], [name]) for name, source in outputs.items() if name != source]
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    proto = builders.model([*front, *nodes, *back], [port("x", ["N", 6])], ports, arrays)
    return builders.saved(onnx.shape_inference.infer_shapes(proto), path)


def fuzz(models, **options):
    return dxonnx.fuzz(models, SEEDS, **{"steps": 40, "constraints": NOISE} | options)


def test_a_finding_names_its_output_and_the_run_opens_resumes_and_replays(cli):
    models = [heads({"a": "p0", "b": "p1"}, jitter=jitter, path=f"{n}.onnx") for n, jitter in enumerate((0, 0.1))]
    run = fuzz(models, out="run")
    assert (run.info.format, [(each.output, each.task) for each in run.info.tasks]) == (
        3,
        [("a", "classification"), ("b", "classification")],
    )
    assert run.info.totals.findings > 25 and {finding.output for finding in run.findings} == {"b"}
    for line in judge.findings("run"):
        x = np.float32(judge.read("run", line["file"]))[None]
        said = [judge.session(path).run(["b"], {"x": x})[0].argmax() for path in models]
        assert said == [answer["b"] for answer in line["predictions"]] and said[0] != said[1]
    cli("replay", "run", "--expect", "reproduced")
    cli("replay", "run", "1=0.onnx", "--expect", "fixed")
    assert "output 'b' is classification" in cli("report", "run", "-v").out
    assert fuzz(models, out="run", resume=True).info.totals == run.info.totals
    assert not fuzz(models, config=run.info.config).info.notes[1:]


def test_outputs_are_paired_by_name_and_else_by_position():
    original = heads({"a": "p0", "b": "p1"})
    copies = [heads({"b": "p1", "a": "p0"}), heads({"b": "p0", "a": "p1"})]
    assert [copy.grade for copy in dxonnx.diff([original, *copies], SEEDS).copies] == ["equal", "different"]
    renamed = dxonnx.diff([original, heads({"c": "p0", "d": "p1"})], SEEDS).check()
    assert sum("paired by their position" in note for note in renamed.notes) == 2


def test_an_output_that_is_left_out_is_never_passed_over_in_silence():
    original, short = heads({"a": "p0", "b": "p1"}), heads({"a": "p0"})
    assert "no match for the original's b" in dxonnx.diff([original, short], SEEDS).gates[0].detail
    assert "isn't compared" in fuzz([original, short], steps=1).info.warnings[0]
    ignoring = {"models": {"default": {"outputs": {"b": {"ignore": True}}}}}
    assert "not compared" in dxonnx.diff([original, short], SEEDS, config=ignoring).check().notes[0]


def test_a_constant_is_passed_over_unless_it_is_constant_in_one_model_only():
    version = np.float32([3])
    original = heads({"version": "v", "y": "z0"}, v=version)
    run = fuzz([original, heads({"version": "v", "y": "z1"}, v=version)], steps=1)
    assert [each.output for each in run.info.tasks] == ["y"] and run.seed_rate > 0.5
    frozen = heads({"a": "p0", "b": "v"}, v=np.float32([[0.25] * 4]))
    assert not dxonnx.diff([heads({"a": "p0", "b": "p1"}), frozen], SEEDS).passed


def test_a_zipmap_is_read_by_its_keys():
    def zipped(source, *nodes):
        zipmap = node("ZipMap", [source], ["p"], domain="ai.onnx.ml", classlabels_int64s=[3, 2, 1, 0])
        return heads({"p": "p"}, *nodes, zipmap, order=np.array([3, 2, 1, 0]))

    copies = [zipped("r", node("Gather", ["p0", "order"], ["r"], axis=1)), zipped("p0")]
    assert [copy.grade for copy in dxonnx.diff([heads({"p": "p0"}), *copies], SEEDS).copies] == ["equal", "different"]


def test_a_label_beside_its_scores_is_checked_against_them():
    def labelled(source):
        return heads({"label": "l", "scores": "p0"}, node("ArgMax", [source], ["l"], axis=1, keepdims=0))

    assert [each.output for each in dxonnx.diff([labelled("p0")] * 2, SEEDS).check().tasks] == ["scores"]
    assert not dxonnx.diff([labelled("p0"), labelled("p1")], SEEDS).passed
    assert not dxonnx.diff([heads({"scores": "p0"}), labelled("p1")], SEEDS).passed


LAYOUTS = {
    "a sequence": [node("SequenceConstruct", ["z0", "z1"], ["y"])],
    "batch second": [node("Unsqueeze", [f"z{n}", "zero"], [f"u{n}"]) for n in (0, 1)]
    + [node("Concat", ["u0", "u1"], ["y"], axis=0)],
    "batch last": [node("Transpose", ["z1"], ["y"])],
    "weights first": [node("Gemm", ["w1", "x"], ["y"], transA=1, transB=1)],
    "folded, taking turns": [node("Concat", ["z0", "z1"], ["y"], axis=0)],
    "folded, input by input": [node("Reshape", ["z1", "pairs"], ["y"])],
    "of a varying size": [node("Relu", ["z1"], ["r"]), node("NonZero", ["r"], ["y"])],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_batch_may_lie_anywhere(layout):
    shapes = {"zero": np.array([0]), "pairs": np.array([-1, 2])}
    models = [heads({"y": "y"}, *LAYOUTS[layout], jitter=jitter, **shapes) for jitter in (0, 0, 0.4)]
    assert [copy.grade for copy in dxonnx.diff(models, SEEDS).copies] == ["equal", "different"]
    run = fuzz(models[1:], steps=8)
    assert not any("batch" in warning for warning in run.info.warnings)
    assert run.findings and dxonnx.replay(run, models[1:]).fixed == 0
    assert run.info.models[0].gradients == (layout != "of a varying size")


def test_a_guess_is_called_one_and_the_config_corrects_it():
    high = np.float32([50, 0, 0, 0])
    costs = [heads({"y": "c"}, node("Add", [source, "high"], ["c"]), high=high) for source in ("z0", "z1")]
    guessed = fuzz(costs, steps=1)
    assert guessed.info.tasks[0].guessed and guessed.seed_rate == 0
    assert any("winner: lowest" in note for note in guessed.info.notes)
    assert any("differ far more than their answers" in warning for warning in guessed.info.warnings)
    told = fuzz(costs, steps=1, config={"oracle": {"classification": {"winner": "lowest"}}})
    assert not told.info.tasks[0].guessed and told.seed_rate > 0.4
    assert fuzz(costs, steps=1, task="regression").seed_rate > 0.9


def test_each_column_has_its_own_tolerance():
    sizes = np.float32([1, 1e5, 1, 1])
    models = [
        heads({"y": "c"}, node("Mul", ["z0", "k"], ["c"]), k=sizes * np.float32([sign, 1, 1, 1])) for sign in (1, -1)
    ]
    assert fuzz(models, task="regression", steps=1).seed_rate > 0.7
    loose = {"oracle": {"regression": {"tolerance": [1e3, 1, 1, 1]}}}
    assert fuzz(models, config=loose, steps=1).seed_rate == 0
    with pytest.raises(dxonnx.DxonnxError, match="has 2 values, but the output has 4"):
        fuzz(models, config={"oracle": {"regression": {"tolerance": [1, 1]}}})


def test_a_baseline_lends_the_tolerance_that_it_inferred():
    original, old, new = (heads({"y": "z1"}, jitter=jitter) for jitter in (0, 0.02, 0.01))
    fuzz([original, old], task="regression", out="old")
    assert fuzz([original, new], task="regression", baseline="old").passed


def test_a_model_that_answers_at_random_stops_the_search(cli):
    np.save("seeds.npy", SEEDS)
    noisy = heads({"y": "s"}, node("RandomUniformLike", ["z0"], ["n"]), node("Add", ["z0", "n"], ["s"]), path="b.onnx")
    error = cli("fuzz", heads({"y": "z0"}, path="a.onnx"), noisy, "--seeds", "seeds.npy", code=2).err
    assert "b.onnx answers differently" in error and not Path("dxonnx-run").exists()


def test_answers_that_depend_on_the_batch_are_warned_of():
    leaky = heads({"y": "s"}, node("CumSum", ["z0", "axis"], ["s"]), axis=np.array(0))
    warnings = " ".join(fuzz([heads({"y": "z0"}), leaky], steps=1).info.warnings)
    assert "depend on the batch" in warnings and "identical" not in warnings


def test_zero_gradients_are_noticed():
    def binarized(jitter):
        nodes = [node("Sign", ["z1"], ["s"]), node("MatMul", ["s", "out"], ["c"])]
        return heads({"y": "c"}, *nodes, jitter=jitter, out=np.float32(builders.rows(4, 3)))

    run = fuzz([binarized(0), binarized(0.2)], steps=60)
    assert run.info.strategy == "blackbox" and "are zero" in run.info.warnings[0] and run.coverage
    assert run.finding_rate > 0.7


@pytest.mark.parametrize("signs", [[1] * 6, [1, -1] * 3], ids=["large values", "mixed signs"])
def test_an_overflow_in_half_precision_is_found(signs):
    def summing(through):
        nodes = [
            node("MatMul", ["x", "signs"], ["sum"]),
            node("Add", ["sum", "near"], ["total"]),
            node("Cast", ["total"], ["narrow"], to=through),
            node("Cast", ["narrow"], ["wide"], to=onnx.TensorProto.FLOAT),
            node("Div", ["wide", "total"], ["one"]),
            node("Mul", ["z0", "one"], ["c"]),
        ]
        return heads({"y": "c"}, *nodes, signs=1000 * np.float32(signs)[:, None], near=np.float32(60_000))

    models = [summing(onnx.TensorProto.FLOAT), summing(onnx.TensorProto.FLOAT16)]
    run = dxonnx.fuzz(models, SEEDS / 100, constraints=NOISE, steps=40)
    assert run.info.totals.non_finite == len(SEEDS) == dxonnx.replay(run, models).reproduced


def test_the_task_values_finds_the_largest_gap():
    models = [heads({"y": "z1"}, jitter=jitter) for jitter in (0, 0.01)]
    run = fuzz(models, task="values", steps=200)
    change = 0.01 * builders.rows(6, 4, rng_seed=9)
    scale = run.info.tasks[0].oracle["values"]["scale"]
    largest = ((np.abs(SEEDS @ change) + np.abs(change).sum(axis=0)) / scale).max()
    deepest = max(run.findings, key=lambda finding: finding.margin)
    assert run.info.totals.searched_seeds == len(SEEDS) and not run.info.warnings
    assert deepest.peak_margin == pytest.approx(largest, rel=0.01) and 0.9 * deepest.peak_margin <= deepest.margin
    assert dxonnx.replay(run, models).fixed == 0


def test_rows_that_only_look_like_amounts_or_embeddings_are_scores():
    weights = {"w": np.float32(builders.rows(192, 20)) / 10, "low": np.float32(-10), "near": np.float32(0.002)}
    front = [node("Flatten", ["x"], ["f"]), node("MatMul", ["f", "w"], ["z"])]
    far_below_zero = [node("Add", ["z", "low"], ["y"])]
    one_hot = [node("Hardmax", ["z"], ["h"]), node("Sub", ["h", "near"], ["y"])]
    for tail in (far_below_zero, one_hot):
        model = builders.model(front + tail, [port("x", ["N", 3, 8, 8])], [port("y", ["N", 20])], weights)
        assert [each.task for each in dxonnx.diff([model, model], "random:8").tasks] == ["classification"]


@pytest.mark.parametrize(("below_zero", "kind"), [(1.2e-7, "probs"), (1e-3, "logits")])
def test_probabilities_may_be_below_zero_by_rounding(below_zero, kind):
    # As a forest's are where all its trees agree: ten tenths add up to more than 1, and the other class gets the rest.
    model = builders.dense((np.eye(2), [-below_zero, below_zero]))
    config = dxonnx.init([model], np.float32([[0, 1], [0.3, 0.7], [0.9, 0.1]]))
    assert f"output: {kind}" in config

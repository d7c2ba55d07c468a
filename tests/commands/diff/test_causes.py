"""A failed `diff` names the nodes at fault, says what differs, and hands over a reproducer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import dxonnx
from benchmarks import copies, faults
from dxonnx.errors import ConfigError
from dxonnx.runtimes.reference import ReferenceRuntime
from tests.support import builders
from tests.support.builders import node, port

ROWS = builders.rows(200, 12)
IMAGES = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
SCALE = {"models": {"default": {"divide": 255}}}
slow = pytest.mark.slow


def named(kind, inputs, output, **attributes):
    return node(kind, inputs, [output], name=output.upper(), **attributes)


def network(path, weights=None, **changed):
    """A residual CNN. Each keyword puts other nodes in the place of the one that gives that tensor."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 16, 3, 3), "w3": (16, 16, 3, 3), "w4": (256, 5)}
    arrays = {name: np.float32(rng.normal(size=shape) / 5) for name, shape in shapes.items()}
    arrays |= {name: np.float32(change(arrays[name])) for name, change in (weights or {}).items()}
    nodes = [
        named("Conv", ["x", "w1", "b1"], "stem", pads=[1] * 4),
        named("Relu", ["stem"], "first"),
        named("Conv", ["first", "w2"], "inner", pads=[1] * 4),
        named("Relu", ["inner"], "second"),
        named("Conv", ["second", "w3"], "outer", pads=[1] * 4),
        named("Add", ["outer", "first"], "sum"),
        named("MaxPool", ["sum"], "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        named("Flatten", ["pooled"], "flat"),
        named("MatMul", ["flat", "w4"], "y"),
    ]
    nodes = [new for each in nodes for new in changed.get(each.output[0], [each])]
    return builders.model(nodes, [port("x", ["N", 3, 8, 8])], [port("y", ["N", 5])], arrays, path=path)


def disguised(path, level=None):
    """Gives the nodes' old names by their new ones."""
    model = faults.optimised(onnx.load(path), level) if level else onnx.load(path)
    old = faults.scramble(model, np.random.default_rng(0))
    onnx.save(model, path)
    return old


def causes(*models, seeds=IMAGES, **options):
    result = dxonnx.diff(models, seeds, config=SCALE if seeds is IMAGES else None, **options)
    assert result.outcome == "failed"
    return result.copies[0].causes


def reproduce(folder):
    return subprocess.run([sys.executable, Path(folder, "reproducer/reproduce.py")], capture_output=True, text=True)


FAULTS = {
    "attribute": (
        {"inner": [named("Conv", ["first", "w2"], "inner", pads=[0, 0, 2, 2])]},
        ["INNER"],
        "its pads is [0, 0, 2, 2], where the original's is [1, 1, 1, 1]",
    ),
    "scale": ({"weights": {"w3": lambda x: x * 1.001}}, ["OUTER"], "is 1.001 times the original's"),
    "order": ({"weights": {"w2": lambda x: x[::-1]}}, ["INNER"], "the original's values in another order"),
    "dropped": (
        {"second": [], "outer": [named("Conv", ["inner", "w3"], "outer", pads=[1] * 4)]},
        ["INNER"],
        "it lacks the original's Relu",
    ),
    "extra": (
        {"second": [named("Relu", ["inner"], "early"), named("Tanh", ["early"], "second")]},
        ["SECOND"],
        "the original has no such Tanh",
    ),
    "operator": ({"first": [named("Elu", ["stem"], "first")]}, ["FIRST"], "Elu, where the original has Relu"),
    "wiring": ({"sum": [named("Add", ["outer", "stem"], "sum")]}, ["SUM"], "stem in place of the original's first"),
    "softmax": (
        {"y": [named("MatMul", ["flat", "w4"], "z"), named("Softmax", ["z"], "y")]},
        ["Z", "Y"],
        "no such Softmax",
    ),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_named_and_described_whatever_the_names(kind):
    changes, nodes, words = FAULTS[kind]
    old = disguised(network("copy.onnx", **changes))
    (cause,) = causes(network("original.onnx"), "copy.onnx")
    assert [old[name] for name in cause.nodes] == nodes and words in cause.summary and cause.optimizer is None


@pytest.mark.parametrize("level", ["EXTENDED", "ALL"])
def test_two_faults_in_a_fused_copy_come_the_weightiest_first(level):
    disguised(network("copy.onnx", {"w1": lambda x: x * 1.01, "w3": lambda x: -x}), level)
    first, second = causes(network("original.onnx"), "copy.onnx")
    assert "OUTER" in first.original_nodes and "STEM" in second.original_nodes
    assert len(first.nodes) == 1 and len(second.nodes) <= 2


def test_the_command_says_the_cause_and_writes_a_reproducer_that_shows_it(cli):
    np.save("seeds.npy", IMAGES)
    models = network("original.onnx"), network("copy.onnx", **FAULTS["attribute"][0])
    shown = " ".join(cli("diff", *models, "--seeds", "seeds.npy", "--out", "out", code=1).out.split())
    assert "Cause in copy.onnx: Conv 'INNER'" in shown and "Confirmed" in shown and "weights" in shown
    assert "Conv &#39;INNER&#39;" in Path("out/report.html").read_text()
    assert json.loads(Path("out/diff.json").read_text())["copies"][0]["causes"][0]["original_nodes"] == ["INNER"]
    for name in ("original", "copy"):
        piece = onnx.load(f"out/reproducer/{name}.onnx")
        onnx.checker.check_model(piece)
        assert [each.name for each in (*piece.graph.node, *piece.graph.initializer)] == ["INNER", "w2"]
    ran = reproduce("out")
    assert ran.returncode == 1 and "They differ by up to" in ran.stdout
    cli("diff", "original.onnx", network("same.onnx"), "--seeds", "seeds.npy", "--out", "out", "--overwrite")
    assert not Path("out/reproducer").exists()


def test_no_cause_is_named_without_confirmation():
    original = network("original.onnx")
    other = network("other.onnx", dict.fromkeys(["w1", "w2", "w3", "w4"], np.negative), **FAULTS["operator"][0])
    for models, options, words in [
        ((original, other), {}, "no few nodes"),
        ((original, other), {"cause_time": 1e-9}, "ran out"),
        ((lambda x: np.float32(x).reshape(len(x), -1)[:, :5], original), {}, "has no ONNX graph"),
    ]:
        (copy,) = dxonnx.diff(models, IMAGES, config=SCALE, **options).copies
        assert copy.grade == "different" and not copy.causes and words in copy.cause_note
    assert dxonnx.diff([original, other], IMAGES, config=SCALE, cause_time=0).copies[0].cause_note is None
    with pytest.raises(ConfigError, match="at least 0"):
        dxonnx.diff([original, other], IMAGES, cause_time=-1)


def test_a_fault_that_only_another_batch_shows_is_named():
    fixed = [node("Constant", [], ["shape"], value_ints=[1, 256]), named("Reshape", ["pooled", "shape"], "flat")]
    (cause,) = causes(network("original.onnx"), network("copy.onnx", flat=fixed))
    assert cause.nodes == ["FLAT"]


def test_a_tree_s_branch_is_named():
    def stump(threshold, path):
        tree = {
            "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
            "nodes_values": [threshold, 0.0, 0.0],
            "nodes_truenodeids": [1, 0, 0],
            "nodes_falsenodeids": [2, 0, 0],
            "nodes_nodeids": [0, 1, 2],
            **{key: [0, 0, 0] for key in ("nodes_treeids", "nodes_featureids")},
            **{key: [0, 0] for key in ("target_treeids", "target_ids")},
        }
        leaves = {"target_nodeids": [1, 2], "target_weights": [1.0, 2.0], "n_targets": 1}
        nodes = [named("TreeEnsembleRegressor", ["x"], "y", domain="ai.onnx.ml", **tree, **leaves)]
        model = builders.model(nodes, [port("x", ["N", 12])], [port("y", ["N", 1])])
        model.opset_import.add(domain="ai.onnx.ml", version=3)
        return builders.saved(model, path)

    (cause,) = causes(stump(0.5, "original.onnx"), stump(0.625, "copy.onnx"), seeds=ROWS)
    assert "at node 0 of tree 0, its nodes_values is 0.625, where the original's is 0.5" in cause.summary


@pytest.mark.parametrize("style", ["QDQ", pytest.param("QOperator", marks=slow)])
def test_a_spoiled_weight_scale_and_a_range_that_clips_are_told_apart(style):
    layers = [(matrix * 1.4, bias) for matrix, bias in builders.random_layers(12, 32, 32, 32, 5)]
    original = builders.dense(*layers, path="float.onnx")
    good = copies.quantized(original, "good.onnx", style, ROWS)
    (cause,) = causes(original, copies.with_scale(good, "w2", 0.1, "scale.onnx"), seeds=ROWS)
    assert cause.original_nodes == ["dense2"] and "weight 0.1 times the original's" in cause.summary
    clipped = copies.with_scale(good, "a1" if style == "QDQ" else "z1", 0.05, "range.onnx")
    (cause,) = causes(original, clipped, seeds=ROWS, out="out")
    assert cause.original_nodes == ["dense1"] and "clips the original's values" in cause.summary
    assert reproduce("out").returncode == 1


def test_an_optimiser_pass_is_named_whichever_model_comes_first():
    """onnxruntime merges two pairs of quantizers into one, and so loses the coarser one's rounding."""
    steps = {"fine": np.float32(0.02), "coarse": np.float32(1), "zero": np.int8(0)}
    steps["w"] = np.float32(builders.random_layers(12, 4)[0][0])
    nodes = [
        named("Tanh", ["x"], "bounded"),
        named("QuantizeLinear", ["bounded", "fine", "zero"], "q1"),
        named("DequantizeLinear", ["q1", "fine", "zero"], "d1"),
        named("QuantizeLinear", ["d1", "coarse", "zero"], "q2"),
        named("DequantizeLinear", ["q2", "coarse", "zero"], "d2"),
        named("Sin", ["d2"], "wave"),
        named("MatMul", ["wave", "w"], "y"),
    ]
    builders.model(nodes, [port("x", ["N", 12])], [port("y", ["N", 4])], steps, path="m.onnx")
    for models in (("m.onnx@opt=none", "m.onnx"), ("m.onnx", "m.onnx@opt=none")):
        (cause,) = causes(*models, seeds=ROWS, out="out", overwrite=True)
        assert cause.optimizer == "DoubleQDQPairsRemover" and "Q2" in cause.nodes and "Y" not in cause.nodes
    assert reproduce("out").returncode == 1


def test_the_first_node_that_another_runtime_computes_differently_is_named(monkeypatch):
    class Averaging(ReferenceRuntime):
        """A runtime whose MaxPool takes the mean."""

        name = "averaging"

        def __init__(self, file):
            model = file.editable()
            for each in model.graph.node:
                each.op_type = each.op_type.replace("MaxPool", "AveragePool")
            super().__init__(file.edited(model))

    monkeypatch.setitem(dxonnx.runtimes.RUNTIMES, "averaging", Averaging)
    (cause,) = causes(network("m.onnx"), "m.onnx@averaging", out="out")
    assert cause.nodes == cause.original_nodes == ["POOLED"] and cause.optimizer is None
    assert reproduce("out").returncode == 1


def test_a_float_copy_is_repaired_from_its_cause():
    disguised(network("copy.onnx", **FAULTS["dropped"][0]), "EXTENDED")
    result = dxonnx.repair(network("original.onnx"), "copy.onnx", IMAGES, "fixed.onnx", config=SCALE).check()
    assert "SECOND" in result.nodes and "lacks the original's Relu" in result.causes[0].summary
    assert dxonnx.diff(["original.onnx", "fixed.onnx"], IMAGES, config=SCALE).copies[0].grade == "equal"
    assert "lacks the original" in Path("fixed-report.html").read_text()


@slow
def test_it_needs_no_torch():
    network("a.onnx"), network("b.onnx", **FAULTS["scale"][0])
    found = "dxonnx.diff(['a.onnx', 'b.onnx'], 'random:8', out='out').copies[0].causes[0].nodes"
    script = f"import sys, dxonnx; print({found}, 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "['OUTER'] False\n"


@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("endings", "clause"),
    [((None, "Softmax"), "the original has no such Softmax"), (("Softmax", None), "it lacks the original's Softmax")],
)
def test_a_quantized_copy_with_another_ending_is_not_said_to_have_a_wrong_range(style, endings, clause):
    *layers, (weights, bias) = builders.random_layers(12, 24, 24, 5)
    layers.append((weights, bias + 2))
    original, source = (builders.dense(*layers, ending=each, path=f"{each}.onnx") for each in endings)
    copy = copies.quantized(source, "int8.onnx", style, ROWS)
    (cause,) = dxonnx.diff([original, copy], ROWS, task="classification").copies[0].causes
    assert cause.summary.endswith(f": {clause}.")

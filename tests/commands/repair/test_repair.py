"""`repair`, on copies that onnxruntime's own tools made, with faults whose places are known."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dxonnx
from benchmarks import copies
from dxonnx.commands.repair import steps as pipeline
from dxonnx.commands.repair.report import Repair, opening
from dxonnx.errors import ConfigError, ModelError, SeedError
from tests.support import builders
from tests.support.builders import node, port

SEEDS = builders.rows(200, 12)
UNSEEN = builders.rows(500, 12, rng_seed=2)
WIDTHS = (12, 32, 32, 32, 32, 32, 5)
slow = pytest.mark.slow


def layers(rng_seed=0):
    """Scaled so that the signal doesn't fade."""
    return [(matrix * 1.4, bias) for matrix, bias in builders.random_layers(*WIDTHS, rng_seed=rng_seed)]


def with_outliers(*places):
    """One unit that never fires has huge weights, which leaves its layer's other weights no steps."""
    own = layers()
    for place in places:
        own[place][0][:, 3] = -3000
    return builders.dense(*own, path="float.onnx")


def agreement(first, second, inputs=UNSEEN):
    """By onnxruntime alone."""
    sessions = [onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in (first, second)]
    answers = [np.concatenate([each.run(None, {"x": row[None]})[0] for row in np.float32(inputs)]) for each in sessions]
    assert np.isfinite(answers).all()
    return np.mean(answers[0].argmax(axis=1) == answers[1].argmax(axis=1))


def named(kind, inputs, output, **attributes):
    return node(kind, inputs, [output], name=f"{output}_node", **attributes)


@pytest.fixture
def miscalibrated():
    original = builders.dense(*layers(), path="float.onnx")
    good = copies.quantized(original, "good.onnx", "QDQ", SEEDS)
    np.save("seeds.npy", SEEDS)
    return original, copies.with_scale(good, "a2", 0.05, "bad.onnx")


@pytest.mark.parametrize("style", copies.FORMATS)
def test_two_faults_that_hide_each_other_are_both_found(style):
    original = with_outliers(2, 4)
    copy = copies.quantized(original, "int8.onnx", style, SEEDS)
    result = dxonnx.repair(original, copy, SEEDS, "fixed.onnx").check()
    assert (result.outcome, result.nodes, result.ranges) == ("repaired", ["dense2", "dense4"], [])
    assert result.before.error > 1 > 0.15 > result.after.error
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert agreement(original, "fixed.onnx") > 0.93 > agreement(original, copy)
    assert result.before.bytes < result.after.bytes == Path("fixed.onnx").stat().st_size
    again = copies.quantized(original, "again.onnx", style, SEEDS, nodes_to_exclude=result.nodes_to_exclude)
    assert agreement(original, again) > 0.93


@pytest.mark.parametrize(("style", "tensors"), [("QDQ", ["a1", "a3"]), ("QOperator", ["z1", "z3"])])
def test_wrong_ranges_are_calibrated_again_and_cost_no_node(style, tensors):
    original = builders.dense(*layers(), path="float.onnx")
    good = copies.quantized(original, "good.onnx", style, SEEDS)
    bad = copies.with_scale(copies.with_scale(good, tensors[0], 0.05, "bad.onnx"), tensors[1], 200, "bad.onnx")
    result = dxonnx.repair(original, bad, SEEDS, "fixed.onnx")
    assert result.nodes == [] and {each.tensor for each in result.ranges} == {"a1", "a3"}
    # The range has to go on doing the Relu's work.
    assert all(each.after[0] == 0 for each in result.ranges)
    assert agreement(original, "fixed.onnx") > agreement(original, good) - 0.02
    kinds = [sorted(each.op_type for each in onnx.load(path).graph.node) for path in (bad, "fixed.onnx")]
    assert kinds[0] == kinds[1]


def test_the_command_from_a_failed_diff_to_a_passed_one(cli, miscalibrated):
    failed = cli("diff", *miscalibrated, "--seeds", "seeds.npy", code=1).out
    assert "likely cause" not in failed and "dxonnx repair" in failed
    offered = next(line for line in failed.splitlines() if line.startswith("  dxonnx repair"))
    assert "Repaired: bad-repaired.onnx" in cli(*offered.split()[1:], "--report", "repair.html").out
    assert "<h1>Repaired: bad-repaired.onnx" in Path("repair.html").read_text()
    assert "a file of its own" in cli(*offered.split()[1:-1], "x", "--report", "x", code=2).err
    shown = cli("repair", *miscalibrated, "--seeds", "seeds.npy", "-o", "out/fixed.onnx", "--float-only").out
    assert "Repaired: out/fixed.onnx" in shown and 'nodes_to_exclude=["dense2", "dense3"]' in shown
    assert "150 seeds that played no part" in shown
    check = "diff float.onnx out/fixed.onnx --seeds seeds.npy"
    assert f"To check it again, best with other seeds:\n  dxonnx {check}\n" in shown
    assert "dxonnx repair" not in cli(*check.split()).out


def test_the_json_names_the_files_and_the_seeds_and_gives_the_result_again(cli, miscalibrated):
    original, copy = miscalibrated
    job = [original, f"{copy}@opt=basic", "--seeds", "seeds.npy", "-o", "fixed.onnx"]
    result = cli("repair", *job, "--json").json
    assert (result["outcome"], result["passed"], result["seeds"]) == ("repaired", True, len(np.load("seeds.npy")))
    files = [Path(name).absolute() for name in (original, copy, "fixed.onnx")]
    assert [(each["path"], each["sha256"]) for each in result["models"]] == [
        (str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files
    ]
    (step,) = opening(Repair.model_validate(result)).steps
    assert step.command == "dxonnx diff float.onnx fixed.onnx@opt=basic --seeds seeds.npy"


def test_a_good_copy_needs_no_repair(cli, miscalibrated):
    result = cli("repair", "float.onnx", "good.onnx", "--seeds", "seeds.npy", "-o", "fixed.onnx", "--json").json
    assert (result["outcome"], result["nodes"], result["path"]) == ("not needed", [], None)
    assert result["after"]["agreement"] == result["before"]["agreement"] > 0.93
    assert not Path("fixed.onnx").exists()


def test_nothing_is_written_where_the_limit_allows_no_repair(cli):
    copy = copies.quantized(with_outliers(2, 4), "int8.onnx", "QDQ", SEEDS)
    np.save("seeds.npy", SEEDS)
    job = ["float.onnx", copy, "--seeds", "seeds.npy", "-o", "fixed.onnx", "--rng-seed", 1]
    shown = cli("repair", *job, "--max-nodes", 1, code=1).out
    assert "No repair was found for int8.onnx with at most 1 node in float" in shown
    assert not Path("fixed.onnx").exists()
    again = "repair float.onnx int8.onnx --seeds seeds.npy --out fixed.onnx --rng-seed 1 --max-nodes 2"
    assert f"allow more nodes in float:\n  dxonnx {again}\n" in shown and "Repaired" in cli(*again.split()).out


def test_held_out_seeds_play_no_part_and_can_refuse_a_repair(miscalibrated, monkeypatch):
    """They are made far larger than those that choose, so a range that had seen them would hold them."""
    seeds = SEEDS * np.where(np.arange(200) < 100, 1, 8)[:, None]
    split = pipeline.SeedSplit(np.arange(100), np.arange(25), np.arange(100, 200))
    monkeypatch.setattr(pipeline, "split_seeds", lambda *_: split)
    result = dxonnx.repair(*miscalibrated, seeds, "fixed.onnx")
    assert result.outcome == "not found" and [each.tensor for each in result.ranges] == ["a2"]
    assert result.after.outputs[0].compared == 100 and not Path("fixed.onnx").exists()
    with pytest.raises(AssertionError, match="above the limit"):
        result.check()


def test_a_repair_that_the_held_out_seeds_alone_can_not_pass_is_not_written(miscalibrated):
    result = dxonnx.repair(*miscalibrated, SEEDS[:90], "fixed.onnx")
    assert (result.outcome, result.held_out_seeds) == ("could not tell", 68) and not Path("fixed.onnx").exists()
    assert Path("fixed-report.html").exists()


def test_a_file_with_nothing_left_quantized_is_no_repair():
    original = with_outliers(2)
    copy = copies.quantized(original, "int8.onnx", "QDQ", SEEDS, nodes_to_quantize=["dense2"])
    result = dxonnx.repair(original, copy, SEEDS, "fixed.onnx")
    assert result.outcome == "not found" and "no quantized node is left" in result.failed_gates[-1].detail
    assert not Path("fixed.onnx").exists()


def test_a_model_that_is_too_large_to_edit_is_refused_before_the_seeds_are_read(miscalibrated, monkeypatch):
    monkeypatch.setattr("dxonnx.causes.pairing._LARGEST_FILE", 1000)
    with pytest.raises(ModelError, match="under 2 GB"):
        dxonnx.repair(*miscalibrated, "no such seeds")


@pytest.mark.parametrize("tool", ["nbits", pytest.param("bnb4", marks=slow)])
def test_the_list_of_nodes_works_in_the_4_bit_quantizers(tool):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # Four bits hold weights of three levels exactly, and not the noise beside one unit's huge ones.
    rng = np.random.default_rng(0)
    weights = {"w0": rng.choice([-1, 0, 1], (12, 32)) / 3, "w1": rng.normal(size=(32, 5))}
    weights["w0"][:, 0], weights["w1"][0] = 0, 3000
    nodes = [named("MatMul", ["x", "w0"], "hidden"), named("Tanh", ["hidden"], "a"), named("MatMul", ["a", "w1"], "y")]
    weights = {name: np.float32(values) for name, values in weights.items()}
    original = builders.model(nodes, [port("x", ["N", 12])], [port("y", ["N", 5])], weights, path="float.onnx")

    def quantized(path, **options):
        if tool == "nbits":
            quantizer = MatMulNBitsQuantizer(onnx.load(original), block_size=32, **options)
        else:
            quantizer = MatMulBnb4Quantizer(onnx.load(original), MatMulBnb4Quantizer.NF4, 32, **options)
        quantizer.process()
        return builders.saved(quantizer.model.model, path)

    result = dxonnx.repair(original, quantized("4bit.onnx"), UNSEEN).check()
    assert (result.precision, result.nodes_to_exclude) == ("int8", ["y_node"])
    assert dxonnx.diff([original, quantized("again.onnx", nodes_to_exclude=result.nodes_to_exclude)], UNSEEN).passed


def detector():
    """YOLOv8's layout, with boxes in the pixels of a 640 image. In one int8 tensor with those, every score is 0."""
    rng = np.random.default_rng(0)
    weights = {
        "stem": rng.normal(size=(16, 3, 8, 8)) / 6,
        "where": rng.normal(size=(4, 16, 1, 1)) / 4,
        "what": rng.normal(size=(3, 16, 1, 1)),
        "rare": [-4, -4, -4],
        "half": 0.5,
        "side": 640,
    }
    nodes = [
        named("Sub", ["x", "half"], "centred"),
        named("Conv", ["centred", "stem"], "cells", strides=[8, 8]),
        named("Relu", ["cells"], "features"),
        named("Conv", ["features", "where"], "offsets"),
        named("Sigmoid", ["offsets"], "shares"),
        named("Mul", ["shares", "side"], "boxes"),
        named("Conv", ["features", "what", "rare"], "logits"),
        named("Sigmoid", ["logits"], "scores"),
        named("Concat", ["boxes", "scores"], "both", axis=1),
        named("Reshape", ["both", "shape"], "output0"),
    ]
    weights = {name: np.float32(x) for name, x in weights.items()} | {"shape": np.array([0, 7, -1])}
    ports = [port("x", ["N", 3, 40, 40])], [port("output0", ["N", 7, 25])]
    images = rng.integers(0, 256, (60, 10, 10, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    return builders.model(nodes, *ports, weights, path="float.onnx"), images


@pytest.mark.parametrize("style", ["QDQ", pytest.param("QOperator", marks=slow)])
def test_scores_that_were_quantized_to_0_come_back(style):
    original, images = detector()
    tensors = np.float32(images.transpose(0, 3, 1, 2) / 255)
    copy = copies.quantized(original, "int8.onnx", style, tensors)
    config = {"models": {"default": {"divide": 255}}}
    result = dxonnx.repair(original, copy, images, "fixed.onnx", config=config)
    assert result.nodes == ["both_node", "output0_node"]
    assert result.before.agreement < 0.2 and result.after.agreement > 0.9
    sessions = [
        onnxruntime.InferenceSession(x, providers=["CPUExecutionProvider"]) for x in (original, copy, "fixed.onnx")
    ]
    true, lost, mended = (each.run(None, {"x": tensors})[0][:, 4:] for each in sessions)
    assert not lost.any() and np.abs(mended - true).mean() < 0.01


def normalising(scale):
    """An RMS norm, whose squares don't fit in halves."""
    matrices = [np.float32(matrix) for matrix, _ in builders.random_layers(12, 32, 32, 32, 5)]
    nodes = [
        named("MatMul", ["x", "w0"], "hidden"),
        named("Relu", ["hidden"], "active"),
        named("MatMul", ["active", "w1"], "large"),
        named("Mul", ["large", "large"], "squares"),
        named("ReduceMean", ["squares"], "mean", axes=[1]),
        named("Sqrt", ["mean"], "size"),
        named("Div", ["large", "size"], "normed"),
        named("MatMul", ["normed", "w2"], "mixed"),
        named("Tanh", ["mixed"], "bounded"),
        named("MatMul", ["bounded", "w3"], "logits"),
    ]
    weights = {f"w{place}": matrix * (scale if place == 1 else 1) for place, matrix in enumerate(matrices)}
    return builders.model(nodes, [port("x", ["N", 12])], [port("logits", ["N", 5])], weights, path="float.onnx")


def test_an_fp16_overflow_is_mended_though_the_cpu_hides_it(cli):
    original = normalising(1000)
    copies.halved(original, "half.onnx")
    np.save("seeds.npy", SEEDS[:100])
    command = ["repair", original, "half.onnx", "--seeds", "seeds.npy", "-o", "fixed.onnx"]
    assert "Could not tell" in cli(*command, "--limit", 40, code=2).out
    assert 'node_block_list=["squares_node", "mean_node", "size_node"]' in cli(*command).out
    assert dxonnx.diff([original, "fixed.onnx@reference"], UNSEEN[:100]).passed
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in onnx.load("fixed.onnx").graph.initializer}


@slow
def test_an_input_that_overflows_is_beyond_repair():
    original = normalising(1)
    with pytest.raises(ModelError, match="keep_io_types=True"):
        dxonnx.repair(original, copies.halved(original, "half.onnx", keep_io_types=False), SEEDS * 25_000)


def summing(path, in_halves):
    """Its copy keeps a sum in halves, and numbers its tensors otherwise."""
    steps = [("ReduceSum", ["x", "axis"], {})]
    steps += [("Cast", [], {"to": to}) for to in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)] * in_halves
    steps += [("Div", ["count"], {}), ("Sub", ["x"], {}), ("MatMul", ["w0"], {}), ("Tanh", [], {})]
    steps += [("MatMul", ["w1"], {})]
    nodes = [
        named(kind, [f"t{at - 1}"] * (at > 0) + rest, f"t{at}", **own) for at, (kind, rest, own) in enumerate(steps)
    ]
    first, second = (np.float32(matrix) for matrix, _ in builders.random_layers(12, 16, 4))
    weights = {"axis": np.array([1]), "count": np.float32(12), "w0": first / 1000, "w1": second}
    return builders.model(nodes, [port("x", ["N", 12])], [port(nodes[-1].output[0], ["N", 4])], weights, path=path)


def test_a_rare_nan_is_both_seen_and_checked():
    seeds = 4800 + 300 * SEEDS
    seeds[[17, 18]] += 2000
    result = dxonnx.repair(summing("float.onnx", False), summing("half.onnx", True), seeds, "fixed.onnx")
    assert len(result.nodes) == 1 and result.nodes[0] in ("t0_node", "t1_node") and not result.warnings
    assert (result.before.non_finite, result.after.non_finite) == (1, 0)
    assert agreement("float.onnx", "fixed.onnx", seeds * 2) == 1


@slow
def test_the_findings_of_a_search_can_be_the_seeds(cli):
    models = summing("float.onnx", False), summing("half.onnx", True)
    seeds = 5200 + 200 * SEEDS[:40]
    assert dxonnx.diff(models, seeds).outcome != "failed"
    run = dxonnx.fuzz(
        models, seeds, constraints={"noise": {"linf": 500}}, config={"input": {"range": [0, 8000]}}, out="run"
    )
    assert sum(finding.kind == "non_finite" for finding in run.findings) > 20
    result = cli("repair", *models, "--seeds", "run", "-o", "fixed.onnx", "--json").json
    assert result["before"]["agreement"] < 0.5 and result["after"]["agreement"] == 1


@slow
@pytest.mark.parametrize("style", copies.FORMATS)
def test_a_copy_without_names_is_matched_by_its_shape_and_weights(style):
    original = with_outliers(3)
    copy = copies.without_names(copies.quantized(original, "int8.onnx", style, SEEDS), "int8.onnx")
    assert dxonnx.repair(original, copy, SEEDS).nodes == ["dense3"]


@slow
def test_a_repaired_file_can_be_repaired_further():
    original = with_outliers(2)
    copy = copies.quantized(original, "int8.onnx", "QDQ", SEEDS)
    dxonnx.repair(original, copy, SEEDS, "once.onnx").check()
    broken = copies.with_coarse_weights("once.onnx", "w4", 100, "broken.onnx")
    assert dxonnx.repair(original, broken, SEEDS, "twice.onnx").nodes == ["dense4"]
    assert agreement(original, "twice.onnx") > 0.93


@slow
def test_a_range_and_a_layer_together():
    original = with_outliers(1)
    copy = copies.with_scale(copies.quantized(original, "int8.onnx", "QDQ", SEEDS), "a3", 200, "int8.onnx")
    result = dxonnx.repair(original, copy, SEEDS)
    assert (result.nodes, [each.tensor for each in result.ranges]) == (["dense1"], ["a3"])


def test_bad_input_is_refused_before_any_search(miscalibrated):
    original, copy = miscalibrated
    other = builders.dense(*layers(rng_seed=5), path="other.onnx")
    onnx.save(onnx.load(original), "split.onnx", save_as_external_data=True, location="weights.bin")
    shutil.copy(copy, "taken.onnx")
    for kind, words, arguments, options in [
        (ModelError, "Name the original first", (copy, original, SEEDS), {}),
        (ModelError, "is no copy of other.onnx", (other, copy, SEEDS), {}),
        (ModelError, "has no ONNX graph", (lambda rows: rows, copy, SEEDS), {}),
        (SeedError, "at least 8", (original, copy, SEEDS[:3]), {}),
        (ConfigError, "already exists", (original, copy, SEEDS, "taken.onnx"), {}),
        (ConfigError, "is a folder", (original, copy, SEEDS, "."), {"overwrite": True}),
        (ConfigError, "is an input", (original, copy, SEEDS, copy), {"overwrite": True}),
        (ConfigError, "is an input", ("split.onnx", copy, SEEDS, "weights.bin"), {"overwrite": True}),
        (ConfigError, "at least 0", (original, copy, SEEDS), {"max_nodes": -1}),
    ]:
        with pytest.raises(kind, match=words):
            dxonnx.repair(*arguments, **options)


@slow
def test_it_needs_no_torch(miscalibrated):
    script = "import sys, dxonnx; dxonnx.repair('float.onnx', 'bad.onnx', 'seeds.npy'); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_the_repair_that_diff_offers_reads_seeds_through_the_users_function(cli, miscalibrated):
    Path("files").mkdir()
    for index, row in enumerate(SEEDS):
        np.savetxt(f"files/{index}.dat", row)
    Path("read.py").write_text("import numpy\n\ndef features(path):\n    return numpy.loadtxt(path, 'float32')\n")
    Path("read.yaml").write_text("input: {preprocess: 'read.py:features'}")
    shown = cli("diff", *miscalibrated, "--seeds", "files", "--config", "read.yaml", "--allow-code", code=1).out
    (offered,) = (line.split()[1:] for line in shown.splitlines() if line.startswith("  dxonnx repair"))
    cli(*offered)
    assert agreement(miscalibrated[0], "bad-repaired.onnx") > 0.93


def test_more_seeds_are_not_asked_for_where_they_would_settle_nothing(cli, miscalibrated, monkeypatch):
    monkeypatch.setattr("dxonnx.commands.diff.steps.seed_doubts", lambda _: ["the scale is a guess. State it"])
    shown = cli("repair", *miscalibrated, "--seeds", "seeds.npy", "-o", "fixed.onnx", code=2).out
    assert "`diff` can't tell that it passes" in shown and "State it" in shown and "Add seeds" not in shown

"""`replay` holds each finding to its rule again, and runs the models as the run did."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import dxonnx
from dxonnx import runtimes
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS
from dxonnx.constraints.noise import Noise
from dxonnx.errors import RunError
from dxonnx.runtimes.onnx_runtime import LEVELS
from tests.support import FIXTURES, builders, judge

FORMAT_1 = FIXTURES / "format-1"
MASKED = "constraints: [{chain: [{lighting: {max: 30}}, {noise: {linf: 60, mask: mask.png}}]}]"
CATEGORIES = {"features": {"rules": [{"match": "*", "within": 0.5}, {"match": "0", "type": "categorical"}]}}


def edit_info(change, folder="run"):
    info = json.loads(Path(folder, "run.json").read_text())
    change(info)
    Path(folder, "run.json").write_text(json.dumps(info))


def outcome(line, *models):
    return dxonnx.replay("run", models or None, findings=line["id"]).findings[0]


def save_mask(columns):
    mask = np.zeros((28, 28), np.uint8)
    mask[:, :columns] = 255
    Image.fromarray(mask).save("mask.png")


def set_cell(line, place, value):
    path = Path("run", line["file"])
    row = np.load(path)
    row.reshape(-1)[place] = value
    np.save(path, row)


@pytest.fixture
def array_run():
    models = builders.twins(6, 12, 3)
    return dxonnx.fuzz(models, builders.rows(200, 6), constraints={"noise": {"linf": 0.5}}, steps=20, out="run")


@pytest.fixture
def masked_run(lenets, digits):
    save_mask(16)
    Path("c.yaml").write_text(MASKED)
    return dxonnx.fuzz(lenets[:2], digits[0][:8], config="c.yaml", steps=20, out="run")


@pytest.fixture
def category_run():
    """Feature 0 is a category. Only a seed that is not saved, being of another shard, has the value 1.5."""
    seeds = builders.rows(60, 6)
    seeds[:, 0] = np.resize([-2.0, -2.0, 2.0, 2.0], 60)
    seeds[1, 0] = 1.5
    return dxonnx.fuzz(builders.twins(6, 12, 3), seeds, constraints=CATEGORIES, steps=20, shard="1/2", out="run")


def test_findings_under_a_chain_that_ends_in_a_chain_are_checked(lenets, digits):
    nested = [{"chain": ["lighting", {"chain": ["blur", {"noise": {"linf": 60}}]}]}]
    dxonnx.fuzz(lenets[:2], digits[0][:8], config={"constraints": nested}, steps=20, out="run")
    assert judge.findings("run", "generated")
    result = dxonnx.replay("run")
    assert (result.unchecked, result.invalid) == (0, 0)


@pytest.mark.parametrize("kind", ["noise", "lighting", "occlusion", "dirt"])
def test_another_seeds_finding_is_neither_reproduced_nor_fixed(cli, digit_run, lenets, kind):
    shutil.copytree(digit_run.folder, "run")
    lines = judge.findings("run", "generated")
    line = next(each for each in lines if each["constraint"] == kind)
    other = next(each for each in lines if each["seed_index"] != line["seed_index"])
    shutil.copy(Path("run", other["file"]), Path("run", line["file"]))
    result = cli("replay", "run", "--expect", "reproduced", "--json", code=1).json
    assert (result["reproduced"], result["fixed"], result["invalid"]) == (result["total"] - 1, 0, 1)
    agreeing = [f"{name}={lenets[2]}" for name in ("lenet1", "lenet4")]
    assert "invalid" in cli("replay", "run", *agreeing, "--finding", line["id"], "--expect", "fixed", code=1).out
    cli("replay", "run", *agreeing, "--finding", other["id"], "--expect", "fixed")


def test_a_seed_finding_has_to_be_its_seed_and_a_generated_one_must_not_be(array_run):
    untouched, generated = judge.findings("run", "seed")[0], judge.findings("run", "generated")[0]
    shutil.copy(Path("run", generated["file"]), Path("run", untouched["file"]))
    shutil.copy(Path("run", generated["seed_file"]), Path("run", generated["file"]))
    assert outcome(untouched).broken_rule == "it is not its seed"
    assert outcome(generated).broken_rule == "it is its seed, unchanged"
    with pytest.raises(AssertionError, match="breaking their rule: 2"):
        dxonnx.replay("run", expect="reproduced").check()


def test_an_input_that_was_not_searched_may_not_change():
    models = []
    for place, (weights, _) in enumerate(builders.random_layers(4, 3, jitter=j)[0] for j in (0, 0.3)):
        nodes = [builders.node("Add", ["x", "side"], ["sum"]), builders.node("MatMul", ["sum", "w"], ["y"])]
        inputs = [builders.port(name, ["N", 4]) for name in ("x", "side")]
        outputs = [builders.port("y", ["N", 3])]
        models.append(builders.model(nodes, inputs, outputs, {"w": np.float32(weights)}, path=f"m{place}.onnx"))
    np.savez("seeds.npz", x=builders.rows(30, 4), side=builders.rows(30, 4, rng_seed=2))
    dxonnx.fuzz(models, "seeds.npz", constraints={"noise": {"linf": 0.5}}, steps=20, out="run")
    dxonnx.replay("run", expect="reproduced").check()
    line = judge.findings("run", "generated")[0]
    arrays = dict(np.load(Path("run", line["file"])))
    np.savez(Path("run", line["file"]), **arrays | {"side": arrays["side"] + 1e-3})
    assert "'side'" in outcome(line).broken_rule


def test_a_run_keeps_its_mask(cli, masked_run):
    save_mask(28)
    cli("merge", "run", "--out", "merged")
    line = judge.findings("run", "generated")[0]
    image = masked_run.input(masked_run.logs.findings[line["id"]]).copy()
    image[14, 20] += 1 if image[14, 20] < 255 else 255
    np.save(Path("run", line["file"]), image)
    assert outcome(line).broken_rule == "a value that may not change has changed"
    Path("mask.png").unlink()
    cli("replay", "merged", "--expect", "reproduced")


def test_a_run_is_not_resumed_under_another_mask(masked_run, lenets, digits):
    save_mask(8)
    with pytest.raises(RunError, match="mask has changed"):
        dxonnx.fuzz(lenets[:2], digits[0][:8], config="c.yaml", steps=20, out="run", resume=True)
    dxonnx.replay("run", expect="reproduced").check()


@pytest.fixture
def nested_search(lenets, digits):
    """Has run once. Each level below the first has its own mask, and the innermost one is `mask.png`."""
    save_mask(24)
    Path("mask.png").rename("wide.png")
    save_mask(16)
    innermost = {"chain": ["blur", {"noise": {"linf": 60, "mask": "mask.png"}}]}
    nested = [{"chain": ["contrast", {"chain": [{"lighting": {"max": 30, "mask": "wide.png"}}, innermost]}]}]
    search = partial(dxonnx.fuzz, lenets[:2], digits[0][:8], config={"constraints": nested}, steps=20, out="run")
    search()
    return search


def test_a_run_keeps_the_masks_of_chains_within_chains(nested_search):
    nested_search(resume=True)
    save_mask(8)
    with pytest.raises(RunError, match="mask has changed"):
        nested_search(resume=True)
    for name in ("mask.png", "wide.png"):
        Path(name).unlink()
    dxonnx.replay("run", expect="reproduced").check()
    line = judge.findings("run", "generated")[0]
    value = np.load(Path("run", line["file"])).reshape(28, 28)[14, 20]
    set_cell(line, 14 * 28 + 20, value + 9 if value < 128 else value - 9)
    assert outcome(line).broken_rule == "a value that may not change has changed"


def test_an_older_run_without_its_inner_masks_is_replayed_and_resumed(nested_search):
    older = {"constraints": [{"masks": [None, None], "categories": {}}]}
    Path("run/state/constraints.json").write_text(json.dumps(older))
    dxonnx.replay("run", expect="reproduced").check()
    Path("mask.png").rename("moved.png")
    assert dxonnx.replay("run").unchecked == len(judge.findings("run", "generated")) > 0
    Path("moved.png").rename("mask.png")
    nested_search(resume=True)
    Path("mask.png").unlink()
    dxonnx.replay("run", expect="reproduced").check()


def test_without_its_mask_an_older_run_cannot_pass(cli, masked_run):
    Path("run/state/constraints.json").unlink(missing_ok=True)
    cli("replay", "run", "--expect", "reproduced")
    Path("mask.png").unlink()
    result = cli("replay", "run", "--expect", "reproduced", "--allow", 1, code=2)
    assert "Could not tell" in result.out and "mask.png" in result.err
    cli("replay", "run", "--expect", "fixed", code=1)
    assert cli("replay", "run", "--json").json["unchecked"] == masked_run.info.totals.findings


def test_a_run_keeps_the_categories_of_seeds_that_it_does_not_save(category_run):
    dxonnx.replay("run", expect="reproduced").check()
    line = judge.findings("run", "generated")[0]
    set_cell(line, 0, 1.5)
    assert (outcome(line).broken_rule, outcome(line).unchecked) == (None, None)
    set_cell(line, 0, 1.25)
    assert "not one of its categories" in outcome(line).broken_rule


@pytest.mark.parametrize(("value", "broken", "unchecked"), [(2, 0, 0), (-2, 0, 0), (1.5, 0, 1), (3, 1, 0)])
def test_an_older_run_knows_the_categories_of_its_saved_seeds(category_run, value, broken, unchecked):
    Path("run/state/constraints.json").unlink(missing_ok=True)
    line = next(each for each in judge.findings("run", "generated") if each["size"] > 1)
    set_cell(line, 0, value)
    result = dxonnx.replay("run", findings=line["id"])
    assert (result.invalid, result.unchecked) == (broken, unchecked)


def test_a_released_table_run_is_held_to_its_rules(cli):
    shutil.copytree(FORMAT_1, "old")
    command = ["replay", "old/run", "old/m0.onnx", "old/m1.onnx", "--expect", "reproduced"]
    cli(*command)
    path = Path("old/run/findings/000000-0.csv")
    header, row = path.read_text().splitlines()
    cells = row.split(",")
    cells[3] = str(float(cells[3]) + 1e-9)
    path.write_text(f"{header}\n{','.join(cells)}\n")
    assert "'d' may not increase" in cli(*command, code=1).err


def test_a_users_constraint_is_checked_only_where_it_is_registered(monkeypatch):
    class Mine(Noise):
        kind = "mine"
        Settings = SPECS["noise"]

    with monkeypatch.context() as patch:
        for table in (CONSTRAINTS, SPECS):
            patch.setitem(table, "mine", None)
        dxonnx.register_constraint(Mine)
        entry = {"mine": {"linf": 0.5}}
        dxonnx.fuzz(builders.twins(6, 12, 3), builders.rows(20, 6), constraints=entry, steps=20, out="run")
        dxonnx.replay("run", expect="reproduced").check()
    result = dxonnx.replay("run", expect="reproduced")
    assert result.undecided and not result.passed
    with pytest.raises(AssertionError, match=r"could not tell.*'mine' is not registered"):
        result.check()


def test_replay_does_not_load_torch(masked_run, digit_run):
    runs = [("run", None), (str(digit_run.folder), None)]
    runs.append((str(FORMAT_1 / "run"), [str(FORMAT_1 / name) for name in ("m0.onnx", "m1.onnx")]))
    script = (
        "import sys, dxonnx\n"
        f"results = [dxonnx.replay(*each, expect='reproduced').check() for each in {runs!r}]\n"
        "assert not any(result.unchecked for result in results) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_model_is_replayed_at_its_recorded_level(cli, monkeypatch):
    first, second = builders.twins(6, 12, 3)
    run = dxonnx.fuzz([first, f"{first}@opt=none", f"{second}@opt=basic"], builders.rows(20, 6), steps=20, out="run")
    assert [model.optimization for model in run.info.models] == ["all", "none", "basic"]
    levels, create = [], onnxruntime.InferenceSession

    def spy(source, options, **more):
        levels.append(next(k for k, name in LEVELS.items() if name == options.graph_optimization_level.name))
        return create(source, options, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    for models, expected in {
        (): ["all", "none", "basic"],
        ("m1.onnx", "m0.onnx", "m0.onnx@opt=none"): ["all", "none", "basic"],
        ("m1.onnx@opt=extended",): ["all", "none", "extended"],
        ("m0.onnx@opt=none=m0.onnx@opt=extended,int8=exact",): ["all", "extended", "basic"],
    }.items():
        levels.clear()
        cli("replay", "run", *models, "--expect", "reproduced")
        assert levels == expected


def test_replay_says_where_it_cannot_run_as_the_run_did(cli, array_run):
    assert not cli("replay", "run", "--json").json["warnings"]
    edit_info(lambda info: info["versions"].update(onnxruntime="1.0.0"))
    edit_info(lambda info: info.update(provider="CUDAExecutionProvider"))
    warnings = " ".join(cli("replay", "run", "--json").json["warnings"])
    assert "judged by onnxruntime 1.0.0" in warnings
    assert ("replaying on the CPU" in warnings) == (not (torch.cuda.is_available() and runtimes.can_use_gpu()))


def test_each_models_answer_is_listed_by_its_class_name(cli):
    names = ["ant", "bee", "cat"]
    first, second = builders.twins(6, 12, 3)
    config = {"models": {"default": {"labels": names}}}
    dxonnx.fuzz([first, second], builders.rows(60, 6), config=config, steps=30, out="run")
    line = judge.findings("run", "generated")[0]
    said = [names[each] for each in line["predictions"]]
    out = cli("replay", "run", f"m1.onnx={first}", "--finding", line["id"]).out
    assert [row.split() for row in out.strip().splitlines()[-4:-2]] == [
        [line["id"], "fixed", "m0.onnx", said[0], said[0]],
        ["m1.onnx", said[1], said[0]],
    ]

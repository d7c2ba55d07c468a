"""Less evidence never makes a gate easier to pass."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dxonnx
from dxonnx.constraints.noise import Noise
from dxonnx.errors import RunError
from tests.support import builders, text_models

NOISE = {"noise": {"linf": 0.3}}
LAYERS = builders.random_layers(6, 12, 3)
ROWS = builders.rows(60, 6)
BRIEF = {"constraints": NOISE, "steps": 12, "shrink": False, "task": "classification"}


def scaled(factor, layers=LAYERS, path="scaled.onnx", ending=None):
    return builders.dense(layers[0], [factor * part for part in layers[1]], path=path, ending=ending)


def found(run):
    return {finding.seed_index for finding in run.findings}


def nudged(images):
    return np.concatenate([np.roll(images, shift, axis) for shift in (-1, 1) for axis in (1, 2)])


def only_gate(run, outcome):
    assert run.outcome == outcome, run.info.gates
    (gate,) = run.info.gates
    return gate


@pytest.mark.parametrize(("task", "usual"), [("classification", 0.001), ("multilabel", 0.01)])
def test_the_default_margin_follows_the_size_of_the_outputs(task, usual):
    options = BRIEF | {"task": task, "strategy": "random"}
    whole = dxonnx.fuzz(scaled(10, path="whole.onnx"), ROWS, **options)
    tiny = dxonnx.fuzz(scaled(1e-5), ROWS, out="run", **options)
    assert whole.info.threshold == usual
    assert len(found(whole)) > 5 and len(found(whole) ^ found(tiny)) <= 1
    assert dxonnx.open_run("run").task.threshold == tiny.info.threshold < usual / 1000
    assert dxonnx.replay("run", expect="reproduced").passed


def test_a_margin_that_makes_most_seeds_ties_passes_nothing():
    run = dxonnx.fuzz(scaled(7e-4), ROWS, min_margin=0.001, max_rate=1, **BRIEF)
    assert run.info.threshold == 0.001 and "tie" in only_gate(run, "could not tell").detail


def test_seeds_of_other_classes_than_the_one_asked_for_are_not_missed():
    run = dxonnx.fuzz(scaled(1), ROWS, from_class=0, max_rate=1, **BRIEF)
    assert run.info.totals.excluded_seeds > len(ROWS) / 2
    only_gate(run, "passed")


def test_a_finding_rate_on_the_few_seeds_that_a_broken_model_agrees_on_passes_nothing():
    swapped = builders.dense(LAYERS[0], [part[..., [1, 2, 0]] * [1, 1, 2] for part in LAYERS[1]], path="swapped.onnx")
    run = dxonnx.fuzz([scaled(1), swapped], ROWS, max_rate=1, **BRIEF)
    assert run.info.totals.searched_seeds and "findings as they are" in only_gate(run, "could not tell").detail


def test_seeds_whose_candidates_are_all_refused_count_as_unsearched(monkeypatch):
    monkeypatch.setattr(Noise, "check", lambda *_: "it is refused")
    run = dxonnx.fuzz(scaled(1), ROWS, max_rate=0, jobs=1, **BRIEF | {"constraints": {"noise": {"linf": 5}}})
    assert "unsearched" in only_gate(run, "could not tell").detail


@pytest.mark.parametrize("slope", [0.01, 0])
def test_the_default_search_finds_what_chance_finds_beyond_a_plateau(slope):
    """The gradient leads away from a cliff, or nowhere. The cliff lies where the features' sum passes 1."""
    hidden = np.array([[1.0, -1.0]] * 6), np.array([-1.0, 5.0])
    model = builders.dense(hidden, (np.array([[0, 100], [0, slope]]), np.array([1.0, 0.0])), path="cliff.onnx")
    seeds = 0.1 * ROWS.clip(-1, 1)
    options = {"constraints": NOISE, "shrink": False, "task": "classification"}
    seeds[:2] = [[-1, 1] * 3, [1, -1] * 3]
    chance = found(dxonnx.fuzz(model, seeds, strategy="random", **options))
    assert len(chance) > 40 and chance <= found(dxonnx.fuzz(model, seeds, **options))


def test_repeats_of_a_good_seed_do_not_dilute_a_rate():
    pair = [scaled(1), builders.dense(*builders.random_layers(6, 12, 3, jitter=0.3), path="other.onnx")]
    plain = dxonnx.fuzz(pair, ROWS, **BRIEF | {"steps": 1})
    good = next(index for index, record in plain.logs.seeds.items() if record.status == "agreed")
    padded = np.concatenate([ROWS, ROWS[[good] * 300]])
    run = dxonnx.fuzz(pair, padded, max_seed_rate=plain.seed_rate / 2, **BRIEF | {"steps": 1})
    assert only_gate(run, "failed").value == plain.seed_rate


def test_a_model_that_is_constant_on_the_seeds_passes_nothing_even_after_a_merge(cli):
    dead = builders.dense(LAYERS[0], (0 * LAYERS[1][0], np.array([1.0, 0, 0])), path="dead.onnx")
    run = dxonnx.fuzz(dead, ROWS, max_rate=0, out="run", **BRIEF)
    assert "same output on every seed" in only_gate(run, "could not tell").detail
    cli("merge", "run", "--out", "merged", "--max-rate", 0, code=2)


def test_an_accuracy_on_a_few_labelled_seeds_passes_nothing():
    labels = ["0", "1", "2", *[""] * 57]
    run = dxonnx.fuzz([scaled(1), scaled(1, path="b.onnx")], ROWS, labels=labels, max_accuracy_drop=0, **BRIEF)
    assert "only 3 of 60 seeds have a label" in only_gate(run, "could not tell").detail


@pytest.mark.parametrize(
    "command",
    [
        ["fuzz", "--steps", 1, "--constraint", "lighting", "--max-rate", 1],
        ["sweep", "--condition", "fog", "--max-severity", 1, "--min-kept", 0.1],
        ["coverage", "--min-coverage", 0.01],
    ],
    ids=["fuzz", "sweep", "coverage"],
)
def test_no_gate_passes_where_most_seeds_are_unreadable(cli, lenets, digits, command):
    Path("seeds").mkdir()
    for number, image in enumerate(digits[0]):
        Image.fromarray(image).save(f"seeds/{number}.png")
    cli(*command, lenets[0], "--seeds", "seeds")
    for number in range(25):
        Path(f"seeds/{number}.png").write_bytes(b"no image")
    assert "could not be read" in " ".join(cli(*command, lenets[0], "--seeds", "seeds", code=2).out.split())


def test_no_gate_passes_while_a_column_of_text_goes_unused():
    rows = [f"who won game {number},The home team won it by {number} points.,A late goal" for number in range(6)]
    Path("pairs.csv").write_text("\n".join(["query,passage,title", *rows]))
    text_models.tokenizer()
    model = text_models.reader("m.onnx", text_models.table(2))
    run = dxonnx.fuzz(model, "pairs.csv", steps=1, max_rate=1)
    assert "no model is fed the text" in only_gate(run, "could not tell").detail
    only_gate(dxonnx.fuzz(model, "pairs.csv", steps=1, max_rate=1, config={"input": {"text": "query"}}), "passed")


def test_coverage_passes_nothing_where_a_model_is_not_measured():
    nodes = [builders.helper.make_node("Slice", ["x", "start", "end", "axis"], ["logits"])]
    ports = [builders.port("x", ["N", 6])], [builders.port("logits", ["N", 3])]
    bare = builders.model(nodes, *ports, {"start": [0], "end": [3], "axis": [1]}, path="bare.onnx")
    assert dxonnx.coverage(scaled(1), ROWS, min_coverage=0.1).passed
    assert dxonnx.coverage([scaled(1), bare], ROWS, min_coverage=0.1).outcome == "could not tell"


def test_a_run_that_spelled_out_the_usual_margin_can_be_resumed_without_it():
    options = BRIEF | {"out": "run", "config": {"oracle": {"classification": {"winner": "highest"}}}}
    dxonnx.fuzz(scaled(1), ROWS, min_margin=0.001, **options)
    assert dxonnx.fuzz("scaled.onnx", ROWS, resume=True, **options).info.threshold == 0.001


def test_a_sweep_counts_a_repeated_seed_once(lenets, digits):
    def kept(images):
        result = dxonnx.sweep(lenets[0], images, conditions="fog")
        return [row.kept for row in result.results]

    images = digits[0]
    assert min(kept(images)) < 1 and kept(np.concatenate([images, images[[0] * 50]])) == kept(images)


def test_a_guessed_scale_passes_nothing_where_another_fits_as_well(cli, lenets, digits):
    """The model takes -1 to 1, and at the guess of 0 to 1 its biases decide many digits."""
    images = digits[0]
    bias = np.linspace(-4, 4, 10, dtype=np.float32)
    weights = np.linalg.lstsq(images.reshape(30, -1) / 127.5 - 1, 6 * np.eye(10)[digits[1]] - bias, rcond=None)[0]
    nodes = [
        builders.helper.make_node(*each) for each in (("Flatten", ["x"], ["f"]), ("Gemm", ["f", "w", "b"], ["logits"]))
    ]
    ports = [builders.port("x", ["N", 1, 28, 28])], [builders.port("logits", ["N", 10])]
    builders.model(nodes, *ports, {"w": weights.astype(np.float32), "b": bias}, path="centred.onnx")
    np.save("seeds.npy", images)
    gate = ["--seeds", "seeds.npy", "--steps", 1, "--constraint", "lighting", "--max-rate", 1]
    assert "is a guess" in " ".join(cli("fuzz", "centred.onnx", *gate, code=2).out.split())
    Path("c.yaml").write_text("models: {default: {divide: 255, mean: 0.5, std: 0.5}}")
    cli("fuzz", "centred.onnx", *gate, "--config", "c.yaml")
    cli("fuzz", lenets[0], *gate)


def test_categories_that_the_model_does_not_know_pass_no_gate(cli):
    nodes = [
        builders.node("OneHotEncoder", ["city"], ["hot"], domain="ai.onnx.ml", cats_strings=["Oslo", "Bern"]),
        builders.node("Flatten", ["hot"], ["flat"]),
        builders.node("Concat", ["flat", "age"], ["row"], axis=1),
        builders.node("MatMul", ["row", "w"], ["logits"]),
    ]
    ports = [builders.port("city", ["N", 1], "object"), builders.port("age", ["N", 1])]
    weights = {"w": np.float32([[1, 0], [0, 1], [5, -5]])}
    builders.model(nodes, ports, [builders.port("logits", ["N", 2])], weights, path="m.onnx")
    Path("c.yaml").write_text("constraints: [{features: {rules: [{match: [age], min: -20, max: 20}]}}]")
    for cities, code in ((["Oslo", "Bern"], 0), (["OSLO", "BERN"], 2)):
        Path("t.csv").write_text("city,age\n" + "".join(f"{cities[age % 2]},{age - 9.5}\n" for age in range(20)))
        options = ["--seeds", "t.csv", "--config", "c.yaml", "--steps", 1, "--strategy", "random", "--max-rate", 1]
        said = " ".join(cli("fuzz", "m.onnx", *options, code=code).out.split())
        assert ("have none of the categories" in said) == bool(code)


def gates_against(old, new, old_options=(), **options):
    dxonnx.fuzz(old, ROWS, out="old", overwrite=True, **BRIEF | options | dict(old_options))
    run = dxonnx.fuzz(new, ROWS, baseline="old", **BRIEF | options)
    return {gate.name.removeprefix("baseline: "): gate for gate in run.info.gates}


def test_a_full_constraint_does_not_hide_a_baselines_other_one():
    def model(steepness):
        """Class 1 wins where the second feature is above 0, and class 2 where the first is far from 0."""
        hidden = np.eye(6)[:, [0, 0, 1, 1]] * [1, -1, 1, -1], np.zeros(4)
        weights = np.array([[0, 0, steepness], [0, 0, steepness], [0, 1, 0], [1, 0, 0]])
        return builders.dense(hidden, (weights, np.zeros(3)), path=f"{steepness}.onnx")

    constraints = [{"noise": {"linf": 9}}, {"noise": {"linf": 0.01}}]
    seeds = np.column_stack([np.full(60, 1e-6), np.linspace(-2, 2, 60), ROWS[:, 2:]])
    options = BRIEF | {"constraints": constraints, "steps": 30}
    dxonnx.fuzz(model(1), seeds, out="old", **options)
    gates = {gate.name: gate for gate in dxonnx.fuzz(model(1000), seeds, baseline="old", **options).info.gates}
    full, worse = (gates[f"baseline: finding rate under noise (number {number})"] for number in (1, 2))
    assert not full.settled and "too full to tell" in full.detail
    assert worse.settled and not worse.passed


def test_a_baseline_compares_coverage_only_under_a_criterion_that_was_named():
    model = scaled(1)
    assert all(gate.passed and "nc" not in name.split() for name, gate in gates_against(model, model).items())
    assert gates_against(model, model, criteria=["nc"], coverage_steps=0)["nc of scaled.onnx"].passed


def test_a_weaker_search_than_the_baselines_passes_nothing():
    gate = gates_against(scaled(1), "scaled.onnx", {"steps": 13})["finding rate"]
    assert not gate.settled and "--steps 13" in gate.detail


def test_a_baseline_lends_its_margin_unless_that_hides_the_findings():
    assert gates_against(scaled(1, path="old.onnx"), scaled(0.1))["finding rate"].passed
    with pytest.raises(RunError, match="margin"):
        gates_against("old.onnx", scaled(1e-5))


@pytest.mark.parametrize("new", ["tiny", "constant"])
def test_findings_are_not_fixed_by_a_model_that_only_hides_them(cli, new):
    dxonnx.fuzz(scaled(1), ROWS, out="run", **BRIEF)
    constant = LAYERS[0], (0 * LAYERS[1][0], np.array([1.0, 0, 0]))
    model = scaled(1e-5, path="new.onnx") if new == "tiny" else builders.dense(*constant, path="new.onnx")
    assert cli("replay", "run", model, "--expect", "fixed", "--json", code=2).json["doubts"]


@pytest.mark.parametrize(
    "command",
    [
        "audit broken.onnx --against SOUND --kind class --no-robustness",
        "fuzz broken.onnx SOUND --steps 1 --constraint lighting --max-seed-rate 0",
        "sweep broken.onnx SOUND --condition jpeg --max-severity 1 --min-agreement 0.95",
        "diff broken.onnx SOUND",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_lost_class_is_not_hidden_by_raw_pixels_that_drown_its_bias(cli, lenets, digits, command):
    def without_nines(_, array):
        return array - 40 * (np.arange(10) == 9) if array.shape == (10,) else array

    builders.with_weights(lenets[2], without_nines, "broken.onnx")
    np.savez("seeds.npz", x=nudged(digits[0]), y=np.tile(digits[1], 4))
    words = [lenets[2] if word == "SOUND" else word for word in command.split()]
    assert "0 to 255, which can hide a fault" in " ".join(cli(*words, "--seeds", "seeds.npz", code=2).out.split())


def test_a_model_that_takes_raw_pixels_passes_at_them(lenets, digits):
    first = next(each.input[1] for each in onnx.load(lenets[2]).graph.node if each.op_type == "Conv")
    raw = builders.with_weights(lenets[2], lambda name, array: array / 255 if name == first else array, "raw.onnx")
    run = dxonnx.fuzz(raw, digits, constraints="lighting", steps=1, max_rate=1)
    assert run.info.models[0].preprocessing["divide"] == 1 and run.passed


@pytest.mark.parametrize(("shift", "outcome"), [(0, "passed"), (1, "could not tell")])
def test_labels_that_fit_no_model_pass_no_gate_on_accuracy(lenets, digits, shift, outcome):
    pair = [lenets[2], builders.with_weights(lenets[2], lambda _, array: array, "same.onnx")]
    seeds = nudged(digits[0]), (np.tile(digits[1], 4) + shift * np.arange(120)) % 10
    options = {"constraints": "lighting", "steps": 1, "config": {"models": {"default": {"divide": 255}}}}
    only_gate(dxonnx.fuzz(pair, seeds, max_accuracy_drop=0.02, out="old", **options), outcome)
    gates = dxonnx.fuzz(pair, seeds, baseline="old", **options).info.gates
    assert {"better than a guess" in gate.detail for gate in gates if "error rate" in gate.name} == {bool(shift)}

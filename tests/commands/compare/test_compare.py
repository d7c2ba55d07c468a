import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.errors import ConfigError
from dxonnx.events import Caution
from tests.support import builders
from tests.support.builders import node, port


def test_compare_always_has_no_guidance_random_and_the_seeds(cli, lenets, digit_folder):
    job = ["compare", *lenets[:2], "--seeds", digit_folder, "--limit", 8, "--constraint", "occlusion", "--steps", 10]
    job += ["--strategy", "boundary", "--criterion", "tknc", "--rng-seed", 1, "--rng-seed", 2]
    result = cli(*job, "--mutants", 12, "--out", "c")
    saved = json.loads(Path("c/compare.json").read_text())
    rows = saved["results"]
    assert [(row["strategy"], row["criterion"]) for row in rows] == [
        ("boundary", None),
        ("boundary", "tknc"),
        ("random", None),
    ]
    assert rows[0]["findings"]["mean"] > rows[2]["findings"]["mean"] and len(rows[0]["findings"]["values"]) == 2
    planted = saved["planted"]
    assert len(planted["faults"]) == 12 and 1 <= planted["set_size"] <= 8
    # Among eight seeds, one disagreement is too many for a mutant to be kept.
    assert planted["seeds"]["in_all"]["mean"] == 0
    caught = rows[0]["faults_caught"]
    assert 0 < caught["equal_sets"]["mean"] < caught["in_all"]["high"] <= sum(f["caught"] for f in planted["faults"])
    page = Path("c/compare.html").read_text()
    most = max(row["faults_caught"]["in_all"]["mean"] for row in rows)
    assert all(f"catches the most planted faults: {most:g}" in text for text in (page, result.out))
    assert "tknc gained" in page and "untouched seeds" in page and "Faults in all" in page
    # The terminal wraps the table's cells, at places that depend on the digits of the times.
    assert {"gained", "untouched", "Faults"} <= set(result.out.split())
    assert "Faults caught by boundary, of 12" in Path("c/compare.html").read_text()


def test_every_contestant_spends_the_same_calls_and_more_rounds_give_new_findings():
    result = dxonnx.compare(builders.twins(6, 12, 3), builders.rows(40, 6), steps=20, rng_seeds=0, mutants=0)
    assert result.planted is None and len(result.results) == 7
    assert [row.calls.mean for row in result.results] == pytest.approx([result.calls] * 7, rel=0.06)
    plain = result.results[0]
    assert plain.name == "boundary, unguided" and plain.findings.mean > 1.5 * plain.seeds_with_findings.mean


def test_rounds_that_arrive_at_the_same_inputs_add_no_findings(lenets, digits):
    options = {"strategies": "boundary", "criteria": "tknp", "steps": 60, "rng_seeds": 0, "mutants": 0}
    result = dxonnx.compare(lenets[:2], digits[0][:10], constraints={"lighting": {"max": 200}}, **options)
    plain = result.results[0]
    assert 0 < plain.findings.mean == plain.seeds_with_findings.mean


def test_models_that_cannot_be_mutated_are_named_and_refused_only_if_mutants_were_asked_for(cli):
    for name, scale in (("a.onnx", [1, 1, 1]), ("b.onnx", [1, 1.5, 1])):
        ports = [port("x", ["N", 3])], [port("y", ["N", 3])]
        nodes = [node("Mul", ["x", "s"], ["z"]), node("Softmax", ["z"], ["y"])]
        builders.model(nodes, *ports, {"s": np.float32(scale)}, path=name)
    np.save("seeds.npy", builders.rows(20, 3))
    events = []
    result = dxonnx.compare(["a.onnx", "b.onnx"], "seeds.npy", strategies="blackbox", steps=5, on_event=events.append)
    assert result.planted is None
    assert sum(isinstance(event, Caution) and "can't be mutated" in event.text for event in events) == 2
    refused = cli("compare", "a.onnx", "b.onnx", "--seeds", "seeds.npy", "--mutants", 5, "--out", "c", code=2)
    assert "--mutants 0" in refused.err and not Path("c").exists()
    with pytest.raises(ConfigError, match="-1 mutants"):
        dxonnx.compare(["a.onnx", "b.onnx"], "seeds.npy", mutants=-1)


def test_a_lone_regressor_is_mutated_too():
    model = builders.dense(*builders.random_layers(6, 60, 1))
    options = {
        "config": {"oracle": {"regression": {"tolerance": 0.2}}},
        "strategies": "boundary",
        "steps": 10,
        "rng_seeds": 0,
    }
    result = dxonnx.compare(model, builders.rows(20, 6), mutants=10, **options)
    assert len(result.planted.faults) == 10
    assert result.results[0].faults_caught.by_size[-1][1] == pytest.approx(result.results[0].faults_caught.in_all.mean)


def test_the_offered_flags_measure_the_criterion_as_the_comparison_did(cli):
    models = builders.twins(6, 12, 3)
    np.save("my rows.npy", builders.rows(20, 6))
    options = {"strategies": "boundary", "criteria": "kmnc", "steps": 3, "rng_seeds": 0, "mutants": 0}
    result = dxonnx.compare(models, "my rows.npy", profile="my rows.npy", neuron_threshold=0.5, **options)
    result.results = [row for row in result.results if row.criterion]
    (step,) = result.opening().steps
    assert "--criterion kmnc --profile 'my rows.npy' --neuron-threshold 0.5 " in step.command
    cli("fuzz", *models, "--seeds", "my rows.npy", "--steps", 1, *shlex.split(step.command))

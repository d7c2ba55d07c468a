"""`--prove` as a part of a run: its gate, its report, its parts joined, and proofs that findings contradict."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import dxonnx
from dxonnx.errors import ConfigError, RunError
from dxonnx.proofs.base import Proved
from dxonnx.search.proving import job, prover
from tests.support import builders, judge, random_trees


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """The arguments of a search so short that the solver makes most of its findings."""
    folder = tmp_path_factory.mktemp("trees")
    return {
        "models": [random_trees.ensemble("boosted", 1, folder / f"m{n}.onnx", jitter=n) for n in range(2)],
        "seeds": random_trees.seeds(14, np.random.default_rng(0)),
        "constraints": {"features": {"rules": random_trees.RULES, "max_changed": 1}},
        "strategy": "random",
        "steps": 1,
        "prove": True,
    }


@pytest.fixture(scope="module")
def whole(search, tmp_path_factory):
    return dxonnx.fuzz(**search, out=tmp_path_factory.mktemp("runs") / "run")


def decided(run):
    return run.info.proofs.proved, run.info.proofs.found, run.info.proofs.open


def test_run_json_sorts_every_seed_and_the_solvers_findings_replay(whole):
    proofs = json.loads((whole.folder / "run.json").read_text())["proofs"]
    assert proofs["proved"] and not proofs["open"]
    assert sorted(proofs["proved"] + [each.seed_index for each in whole.findings]) == list(range(14))
    assert proofs["constraints"][0]["found_by_solver"] > 0
    assert dxonnx.replay(whole).reproduced == len(whole.findings)
    assert "A proof assumes" in (whole.folder / "report.html").read_text()


def test_the_gate_passes_and_fails_by_the_proved_share(whole):
    share = len(whole.info.proofs.proved) / 14
    whole.check(min_proved=share)
    with pytest.raises(AssertionError, match="can't reach the limit"):
        whole.check(min_proved=share + 0.01)


def test_the_gate_needs_a_run_with_proofs(search):
    run = dxonnx.fuzz(**search | {"prove": None})
    assert run.info.proofs is None
    with pytest.raises(ConfigError, match="--prove"):
        run.check(min_proved=0.5)


def test_a_baseline_with_proofs_is_not_matched_by_a_search_alone(search, whole):
    run = dxonnx.fuzz(**search | {"prove": None}, baseline=whole.folder)
    assert run.outcome == "could not tell"
    assert "Pass --prove" in run.info.gates[0].detail


@pytest.mark.slow
def test_workers_and_shards_decide_what_one_process_does(search, whole):
    assert decided(dxonnx.fuzz(**search, jobs=2)) == decided(whole)
    shards = [dxonnx.fuzz(**search, shard=(n, 2), out=f"shard{n}") for n in (1, 2)]
    merged = dxonnx.merge(shards, out="merged", min_proved=0.01)
    assert decided(merged) == decided(dxonnx.open_run("merged")) == decided(whole)
    assert merged.passed


def test_a_resumed_run_decides_only_the_seeds_that_are_left(search, whole, monkeypatch):
    decide = job.ProofJob.decide
    calls = []

    def interrupted_once(self, *arguments):
        calls.append(self)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return decide(self, *arguments)

    monkeypatch.setattr(job.ProofJob, "decide", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        dxonnx.fuzz(**search, out="run")
    assert "the run ended first" in dxonnx.open_run("run").info.proofs.constraints[0].reasons
    assert decided(dxonnx.fuzz(**search, out="run", resume=True)) == decided(whole)
    assert len(calls) == len(whole.logs.proofs) + 1


def test_a_time_limit_leaves_seeds_open_and_the_gate_unsettled(search):
    run = dxonnx.fuzz(**search, proof_time=1e-9, min_proved=0.01)
    assert list(run.info.proofs.constraints[0].reasons) == ["the time for a proof ran out"]
    assert run.outcome == "could not tell"


def test_a_run_that_has_lost_its_proofs_is_damaged(whole):
    shutil.copytree(whole.folder, "run")
    Path("run/state/proofs.jsonl").unlink()
    with pytest.raises(RunError, match=r"proofs\.jsonl"):
        dxonnx.open_run("run")


def threshold_model(path="m.onnx", ending=None):
    """Gives class 1 once the mean of a 4x4 image is over 100."""
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "w", "b"], ["sums"])]
    nodes.append(helper.make_node(ending or "Identity", ["sums"], ["y"]))
    weights = {"w": np.tile(np.float32([0, 1 / 160]), (16, 1)), "b": np.float32([0, -10.05])}
    ports = [builders.port("x", ["N", 1, 4, 4])], [builders.port("y", ["N", 2])]
    return builders.model(nodes, *ports, weights, path=path)


GREYS = [80, 96, 98, 103, 120]
IMAGES = {
    "seeds": np.array(GREYS, np.uint8)[:, None, None].repeat(4, axis=1).repeat(4, axis=2),
    "config": {"models": {"default": {"divide": 1, "output": "logits"}}},
    "task": "classification",
    "prove": True,
}


def test_few_moves_are_all_tried_whatever_the_operators():
    constraints = [{"lighting": {"max": 4}}, {"shift": {"max": 1}}, {"rotation": {"max": 5}}]
    run = dxonnx.fuzz(threshold_model(ending="Erf"), **IMAGES, constraints=constraints, steps=1, out="run")
    lighting, shift, rotation = run.info.proofs.constraints
    assert (lighting.found, lighting.proved, lighting.methods) == (2, 3, {"trying every input": 3})
    assert {each["seed_index"] for each in judge.findings("run")} == {2, 3}
    assert shift.proved == 5
    # An angle may lie between those that the search tries.
    assert rotation.reasons == {"no solver covers the constraint rotation": 5}
    assert decided(run) == ([], [2, 3], [0, 1, 4])


def test_few_rows_are_all_tried_in_the_runtimes_themselves():
    path = random_trees.ensemble("classes", 4, "m.onnx", "scaler")
    seeds = random_trees.seeds(10, np.random.default_rng(2), missing=True)
    rules = {"features": {"rules": [*random_trees.RULES[:3], {"match": ["3", "4"], "may": "stay"}]}}
    run = dxonnx.fuzz(path, seeds, constraints=rules, strategy="random", steps=1, prove=True, shrink=False)

    def classes(seed):
        rows = random_trees.neighbours(seed)
        return set(random_trees.outputs(path, rows[(rows[:, 3:] == seed[3:]).all(axis=1)]).argmax(axis=1))

    assert run.info.proofs.proved == [index for index, seed in enumerate(seeds) if len(classes(seed)) == 1]
    assert run.info.proofs.found and not run.info.proofs.open
    assert list(run.info.proofs.constraints[0].methods) == ["trying every input"]


def test_only_the_seeds_of_the_class_to_search_from_count():
    run = dxonnx.fuzz(threshold_model(), **IMAGES, constraints={"lighting": {"max": 4}}, from_class=0)
    assert decided(run) == ([0, 1], [2], [])


def test_an_occlusion_in_one_place_is_a_box():
    # Its four pixels can raise the mean by up to a quarter of the way to white.
    images = IMAGES | {"seeds": np.array([40, 60], np.uint8)[:, None, None].repeat(4, axis=1).repeat(4, axis=2)}
    constraint = {"occlusion": {"size": [2, 2], "at": [1, 2]}}
    run = dxonnx.fuzz(threshold_model(), **images, constraints=constraint, strategy="random", steps=1, proof_time=600)
    assert decided(run) == ([0], [1], [])


def test_each_seeds_radius_lies_just_below_where_it_breaks():
    run = dxonnx.fuzz(threshold_model(), **IMAGES, constraints={"noise": {"linf": 8}}, proof_time=600, out="run")
    assert [run.logs.proofs[index, 0].radius for index in range(5)] == [8, 4, 2, 2, 8]
    assert {each.seed_index: each.size for each in run.findings} == {1: 5, 2: 3, 3: 3}
    assert dxonnx.replay(run).reproduced == 3
    assert "Proved up to" in Path("run/report.html").read_text()


def test_a_finding_within_a_proved_radius_doubts_every_gate(monkeypatch):
    monkeypatch.setattr(job.ProofJob, "decide", lambda *_: (Proved(0.0), "a faulty solver"))
    monkeypatch.setattr(prover.Prover, "_size", lambda *_: None)
    run = dxonnx.fuzz(threshold_model(), **IMAGES, constraints={"noise": {"linf": 8}}, min_proved=0.2, max_rate=1)
    assert (run.info.proofs.contradicted, run.info.proofs.proved) == ([1, 2, 3], [0, 4])
    assert [gate.settled for gate in run.info.gates] == [False, False]
    assert any("contradict" in warning for warning in run.info.warnings)


@pytest.mark.slow
def test_the_command_line_prints_the_counts_and_gates(search, cli):
    np.save("seeds.npy", search["seeds"])
    Path("rules.yaml").write_text(json.dumps({"constraints": [search["constraints"]]}))
    result = cli("fuzz", *search["models"], "--seeds", "seeds.npy", "--config", "rules.yaml", "--min-proved", 1, code=1)
    assert "of 14 seeds can have no finding" in " ".join(result.out.split())

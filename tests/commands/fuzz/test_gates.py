"""A gate passes only on what was tested. A clock that ticks once a call stands in for time."""

import itertools
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import binomtest

import dxonnx
from dxonnx.rates import interval
from dxonnx.search.clock import Clock
from tests.support import FIXTURES, builders, judge

NOISE = {"noise": {"linf": 0.3}}
LAYERS = builders.random_layers(6, 12, 3)


@pytest.fixture(autouse=True)
def ticking(monkeypatch):
    def elapsed(self):
        self.ticks = getattr(self, "ticks", 0) + 1
        return self.ticks

    monkeypatch.setattr(Clock, "elapsed", elapsed)


@pytest.fixture
def sorted_seeds():
    """600 rows, class by class. `broken.onnx` never answers the last class."""
    rows = builders.rows(600, 6)
    good = builders.dense(*LAYERS, path="good.onnx")
    builders.dense(LAYERS[0], (LAYERS[1][0], LAYERS[1][1] - [0, 0, 100]), path="broken.onnx")
    builders.dense(*builders.random_layers(6, 12, 3, jitter=0.02), path="copy.onnx")
    labels = np.array([judge.scorer(good, np.asarray)(row).argmax() for row in rows])
    np.savez("seeds.npz", x=rows[labels.argsort(kind="stable")], y=np.sort(labels))
    Path("c.yaml").write_text("constraints: [{noise: {linf: 0.3}}]")
    return np.sort(labels)


def job(other, *more):
    return ["fuzz", "good.onnx", other, "--seeds", "seeds.npz", "--config", "c.yaml", "--batch-size", 16, *more]


@pytest.mark.parametrize(("count", "total"), [(0, 8), (3, 8), (8, 8), (97, 448)])
def test_intervals_are_the_exact_ones(count, total):
    assert interval(count, total) == pytest.approx(tuple(binomtest(count, total).proportion_ci()))


def test_every_seed_is_judged_whatever_the_time(cli, sorted_seeds):
    gates = ["--max-seed-rate", 0.02, "--max-accuracy-drop", 0.01, "--max-time", 20]
    assert "Judged 600 of 600 seeds" in cli(*job("broken.onnx", *gates, "--out", "run", "-v"), code=1).out
    run = dxonnx.open_run("run")
    assert run.info.stopped == "max_time"
    assert [gate.value for gate in run.info.gates] == pytest.approx([np.mean(sorted_seeds == 2)] * 2)


def test_a_run_that_is_cut_short_is_a_fair_sample(sorted_seeds):
    def searched(rng_seed):
        options = {"constraints": NOISE, "batch_size": 16, "max_time": 150, "rng_seed": rng_seed}
        run = dxonnx.fuzz(["good.onnx", "copy.onnx"], "seeds.npz", **options)
        return sorted({seed for seed, _ in run.logs.found_jobs() | run.logs.misses.keys()})

    first = searched(0)
    assert len(first) < 200 and 200 < np.median(first) < 400
    assert first == searched(0) != searched(1)


def test_a_time_limit_never_passes_a_finding_rate_that_a_whole_run_fails(cli, sorted_seeds):
    quick = job("copy.onnx", "--steps", 20, "--no-shrink", "--json")
    whole = cli(*quick).json["totals"]["finding_rate"]
    for time, order in itertools.product((60, 500), ("--depth-first", "--breadth-first")):
        result = cli(*quick, "--max-time", time, order, "--max-rate", 0.9 * whole, code=2)
        (gate,) = result.json["gates"]
        assert (gate["passed"], gate["settled"]) == (False, False) and "Raise --max-time" in gate["detail"]
    assert "Could not tell on 1 of 1 gate" in cli("report", "dxonnx-run-2").out


def test_a_sample_that_is_clear_of_the_limit_settles_the_gate(cli, sorted_seeds):
    quick = job("copy.onnx", "--steps", 20, "--no-shrink", "--json", "--max-time", 1000)
    passed = cli(*quick, "--max-rate", 0.8).json
    extent = passed["extent"]
    assert 0 < extent["fully_searched_seeds"] < extent["searchable_seeds"]
    assert passed["gates"][0]["interval"] == extent["finding_rate_interval"]
    assert extent["finding_rate_interval"][1] < 0.8
    cli(*quick, "--max-rate", 0.9 * extent["finding_rate_interval"][0], code=1)


def test_a_merged_run_keeps_what_its_shards_left_open(cli, sorted_seeds):
    cli(*job("copy.onnx", "--steps", 20, "--shard", "1/2", "--out", "a", "--max-time", 100))
    cli(*job("copy.onnx", "--steps", 20, "--shard", "2/2", "--out", "b"))
    merged = cli("merge", "a", "b", "--out", "m", "--json").json
    assert merged["stopped"] == "max_time"
    assert 250 < merged["extent"]["fully_searched_seeds"] < 350
    low, high = merged["extent"]["finding_rate_interval"]
    cli("merge", "a", "b", "--out", "n", "--max-rate", (low + high) / 2, code=2)


def test_coverage_that_is_cut_short_can_pass_but_not_fail(cli, sorted_seeds):
    cut = job("copy.onnx", "--max-time", 30, "--neuron-threshold", 0.99)
    cli(*cut, "--min-coverage", 0.1)
    assert "cut short" in cli(*cut, "--criterion", "ssc", "--min-coverage", 1, code=2).out


@pytest.mark.parametrize("cut", ["baseline", "run"])
def test_a_baseline_where_either_run_was_cut_short(cli, sorted_seeds, cut):
    old, new = ([["--max-time", 60], []])[:: 1 if cut == "baseline" else -1]
    cli(*job("copy.onnx", "--steps", 20, "--out", "old", *old))
    worse = cli(*job("broken.onnx", "--steps", 20, "--baseline", "old", "--json", *new), code=1).json
    assert {gate["name"]: gate["passed"] for gate in worse["gates"]}["baseline: seed rate"] is False
    same = cli(*job("copy.onnx", "--steps", 20, "--baseline", "old", "--json", *new), code=2).json
    assert [gate["settled"] for gate in same["gates"][:2]] == [False, True]


def test_a_stored_run_that_judged_only_its_first_seeds_passes_nothing(cli):
    shutil.copytree(FIXTURES / "format-1/run", "run")
    info = json.loads(Path("run/run.json").read_text())
    info["seeds"]["count"] = 10_000
    gate = {"name": "max_seed_rate", "passed": True, "value": 0.17, "limit": 0.5, "detail": "within"}
    Path("run/run.json").write_text(json.dumps(info | {"stopped": "max_time", "gates": [gate]}))
    assert dxonnx.open_run("run").outcome == "could not tell"
    assert "12 of 10,000 seeds" in cli("merge", "run", "--out", "m", "--max-seed-rate", 0.5, code=2).out


def test_junit_has_a_gates_text_in_the_body(cli, sorted_seeds):
    gates = ["--max-seed-rate", 0.02, "--max-rate", 0.3, "--max-time", 30, "--junit", "out/j.xml", "--out", "out"]
    cli(*job("broken.onnx", *gates), code=1)
    suite = ElementTree.parse("out/j.xml").getroot()
    assert "the seed rate is" in suite.find(".//failure").text
    assert suite.find(".//error").text.startswith("Could not tell")


@pytest.mark.parametrize(
    "failing",
    [
        job("missing.onnx"),
        job("copy.onnx", "--steps", "many"),
        job("copy.onnx", "--nonsense"),
        job("copy.onnx", "--constraint", "nosie"),
        job("copy.onnx", "--from-class", 2, "--limit", 1),
        ["merge", "nowhere", "--out", "m"],
        ["report", "nowhere"],
    ],
    ids=["model", "value", "flag", "config", "nothing tested", "merge", "report"],
)
def test_an_error_leaves_no_earlier_pass_in_the_junit_file(cli, sorted_seeds, failing):
    cli(*job("copy.onnx", "--steps", 1, "--limit", 5, "--max-seed-rate", 1, "--junit", "results"))
    error = cli(*failing, "--junit", "results", code=2).err
    suite = ElementTree.parse("results").getroot()
    assert suite.get("errors") == suite.get("tests") == "1"
    assert suite.find(".//error").text.splitlines()[0] in error


def without_classes(source, count, path):
    """A copy of a LeNet that never answers its last classes, unless large inputs drown its biases."""
    lowered = 100 * (np.arange(10) >= 10 - count)
    return builders.with_weights(source, lambda _, x: x - lowered if x.shape == (10,) else x, path)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("lost", "code"), [(0, 0), (3, 1), (8, 2)])
def test_no_choice_of_scale_hides_a_copys_fault(cli, lenets, digits, labelled, lost, code):
    np.savez("seeds.npz", x=digits[0], **({"y": digits[1]} if labelled else {}))
    copy = without_classes(lenets[2], lost, "copy.onnx")
    brief = ["--steps", 1, "--constraint", "lighting"]
    result = cli("fuzz", lenets[2], copy, "--seeds", "seeds.npz", *brief, "--max-seed-rate", 0.05, code=code)
    assert ("another scale" in " ".join(result.out.split())) == (code == 2)


def test_a_baseline_does_not_pass_a_model_at_another_scale(cli, lenets, digit_folder):
    brief = ["--seeds", digit_folder, "--steps", 1, "--constraint", "lighting"]
    cli("fuzz", lenets[0], lenets[2], *brief, "--out", "old")
    broken = without_classes(lenets[2], 3, "new.onnx")
    result = cli("fuzz", lenets[0], broken, *brief, "--baseline", "old", code=2)
    assert "another scale than the baseline's" in " ".join(result.out.split())

"""What a search finds, judged by code that shares nothing with it."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch

import dxonnx
from dxonnx.errors import ConfigError, SeedError
from dxonnx.models import torch_model
from dxonnx.search.loop import Loop
from dxonnx.search.strategies import STRATEGIES
from tests.support import builders, judge
from tests.support.builders import dense, node, port
from tests.support.results import generated

NOISE = {"noise": {"linf": 26}}


def scorers(paths):
    return [judge.scorer(path) for path in paths]


def test_every_default_constraint_gives_real_findings(digit_run, lenets, digit_folder):
    found = judge.check_images(digit_run.folder, scorers(lenets), digit_folder)
    assert {line["constraint"] for line in found} == {"noise", "lighting", "occlusion", "dirt"}
    assert len({(line["seed_index"], line["constraint_id"]) for line in found}) == len(found)
    assert digit_run.finding_rate == len({line["seed_index"] for line in found}) / digit_run.info.totals.searched_seeds
    assert [entry.total for entry in digit_run.coverage] == [52, 148, 268]
    assert all(0 < entry.covered_by_seeds <= entry.covered for entry in digit_run.coverage)
    assert {path.name for path in (digit_run.folder / "findings").iterdir()} == {
        line["file"].split("/")[1] for line in judge.findings(digit_run.folder)
    }


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("count", [1, 3])
def test_every_strategy_gives_real_findings(strategy, count, lenets, digits):
    dxonnx.fuzz(lenets[:count], digits[0][:12], strategy=strategy, steps=24, out="run")
    assert judge.check_images("run", scorers(lenets[:count]))


def test_the_rng_seed_decides_the_findings(lenets, digits):
    def inputs(**options):
        run = dxonnx.fuzz(lenets, digits[0][:10], constraints=["occlusion", "dirt"], steps=24, **options)
        return {finding.id: run.input(finding).tobytes() for finding in run.findings}

    assert inputs(rng_seed=5) == inputs(rng_seed=5) != inputs(rng_seed=6)


def test_a_planted_fault_is_found_more_often_than_by_chance(lenets, digits):
    def plant(name, array):
        if array.shape == (120, 784):
            array = array.copy()
            array[:6] *= -1
        return array

    pair = [lenets[2], builders.with_weights(lenets[2], plant, "faulty.onnx")]
    guided, blind = (
        dxonnx.fuzz(pair, digits[0], constraints=NOISE, steps=40, strategy=name, out=name)
        for name in ("boundary", "random")
    )
    assert len(judge.check_images("boundary", scorers(pair), linf=26)) >= 10
    assert guided.info.totals.findings > 2 * blind.info.totals.findings


def test_a_model_against_itself_gives_nothing(cli, lenets, digit_folder):
    result = cli("fuzz", lenets[0], lenets[0], "--seeds", digit_folder, "--steps", 20, "--limit", 10, "--out", "run")
    assert judge.findings("run") == []
    assert "identical outputs" in result.err
    assert "Nothing was found" in result.out and "noise's `linf`" in result.out


def test_near_twins_are_split_by_bisection(lenets, digits):
    pair = [lenets[1], builders.coarsened(lenets[1], 2, levels=60, path="twin.onnx")]
    run = dxonnx.fuzz(pair, digits[0], constraints={"noise": {"linf": 48}}, steps=60, out="run")
    assert run.seed_rate == 0
    assert len(judge.check_images("run", scorers(pair), linf=48)) >= 24


def test_shrinking_makes_changes_smaller_and_loses_nothing(lenets, digits):
    small, large = (dxonnx.fuzz(lenets, digits, constraints=NOISE, steps=80, shrink=on) for on in (True, False))
    assert small.logs.findings.keys() == large.logs.findings.keys()
    assert all(finding.size <= large.logs.findings[finding.id].size for finding in small.findings)
    assert sum(f.distance["l1"] for f in generated(small)) < 0.95 * sum(f.distance["l1"] for f in generated(large))


def test_a_large_margin_is_climbed_to(lenets, digits):
    dxonnx.fuzz(lenets, digits, constraints=NOISE, steps=80, min_margin=2, out="run")
    found = judge.check_images("run", scorers(lenets), linf=26)
    assert len(found) >= 10
    for line in found:
        logs = [np.log(score(judge.read("run", line["file"]))) for score in scorers(lenets)]
        assert max(min(a.max() - a[b.argmax()], b.max() - b[a.argmax()]) for a in logs for b in logs) >= 2 - 1e-4


@pytest.mark.slow
def test_lighting_finds_all_that_trying_every_level_finds(lenets, digits):
    run, own = dxonnx.fuzz(lenets, digits, constraints={"lighting": {"max": 90}}), scorers(lenets)
    splits = [
        [judge.split([score(np.clip(image.astype(int) + shift, 0, 255)) for score in own]) for shift in range(-90, 91)]
        for image in digits[0]
    ]
    expected = {index for index, row in enumerate(splits) if any(row) and not row[90]}
    assert {finding.seed_index for finding in generated(run)} == expected != set()


def test_a_directed_search(lenets, digits):
    run = dxonnx.fuzz(
        lenets, digits, constraints="occlusion", steps=60, target_model="lenet4", from_class=4, to_class=9
    )
    assert run.info.totals.searched_seeds <= 3
    assert generated(run)
    assert all(f.predictions[1] == 9 and 4 in f.predictions and set(f.seed_predictions) == {4} for f in generated(run))


def test_until_coverage_without_guidance_cycles_until_it_stalls_or_arrives(lenets, digits):
    def search(goal):
        options = {"constraints": ["occlusion", "lighting"], "steps": 30, "lambda2": 0}
        return dxonnx.fuzz(lenets, digits[0][:10], until_coverage=goal, **options)

    stalled = search(1.0)
    assert stalled.info.stopped == "coverage_stalled"
    assert max(Counter((finding.seed_index, finding.constraint) for finding in stalled.findings).values()) > 1
    assert len({stalled.input(finding).tobytes() for finding in stalled.findings}) == len(stalled.findings)
    assert search(0.05).info.stopped == "coverage_reached"


def test_a_run_out_of_time_says_so_and_resumes(lenets, digits):
    options = {"constraints": "noise", "strategy": "random", "steps": 10**7, "out": "run"}
    first = dxonnx.fuzz(lenets, digits, max_time=1, **options)
    second = dxonnx.fuzz(lenets, digits, max_time=0.5, resume=True, **options)
    assert (first.info.stopped, second.info.stopped) == ("max_time", "max_time")
    assert second.info.queries > first.info.queries


def test_regressors_are_recognised_and_held_to_a_tolerance():
    models = builders.twins(6, 16, 1, count=3)
    run = dxonnx.fuzz(models, builders.rows(40, 6), constraints={"noise": {"linf": 1}}, steps=40, out="run")
    assert run.info.task == "regression"
    assert any(f"tolerance of {run.info.threshold:g}" in note for note in run.info.notes)
    assert generated(run)
    for line in judge.findings("run"):
        assert (
            np.ptp([judge.scorer(m, np.asarray)(judge.read("run", line["file"])) for m in models]) > run.info.threshold
        )


def test_the_steering_rule_needs_opposite_signs():
    models = builders.twins(6, 16, 1, count=3)
    config = {"oracle": {"regression": {"tolerance": 0.2, "opposite_signs": True}}}
    run = dxonnx.fuzz(models, builders.rows(40, 6), config=config, constraints={"noise": {"linf": 1}}, steps=80)
    assert len(generated(run)) >= 10
    assert all(min(f.predictions) < 0 < max(f.predictions) and np.ptp(f.predictions) > 0.2 for f in run.findings)


def test_a_tie_is_no_finding():
    tied, decided = dense((np.zeros((2, 2)), [0, 0])), dense((np.eye(2), [0, 0]))
    assert (
        dxonnx.fuzz([tied, decided], builders.rows(10, 2), constraints={"noise": {"linf": 5}}, steps=20).findings == []
    )


def test_output_that_is_not_finite_is_a_finding_of_its_own_kind():
    root = builders.model([node("Sqrt", ["x"], ["y"])], [port("x", ["N", 2])], [port("y", ["N", 2])])
    seeds = np.array([[0.5, 9.5], [0.25, 8.5], [-1.5, 9.5]])
    run = dxonnx.fuzz([root, dense((np.eye(2), [0, 0]))], seeds, constraints={"noise": {"linf": 1}}, strategy="random")
    assert Counter(finding.origin for finding in run.findings) == {"generated": 2, "seed": 1}
    assert all(f.kind == "non_finite" and f.predictions == [None, 1] and run.input(f)[0] < 0 for f in run.findings)


def test_a_run_that_tests_nothing_is_an_error():
    with pytest.raises(SeedError, match="Nothing was tested"):
        dxonnx.fuzz(dense((np.eye(2), [0, 0])), np.array([[2.5, 0.5], [3.5, 1]]), from_class=1)


def test_the_batch_is_halved_when_memory_runs_out(monkeypatch, lenets, digits):
    step = Loop._step

    def small_device(self, attack, batch, handed):
        if len(batch) > 5:
            raise torch.OutOfMemoryError
        return step(self, attack, batch, handed)

    expected = dxonnx.fuzz(lenets, digits, constraints="occlusion", steps=20)
    monkeypatch.setattr(Loop, "_step", small_device)
    run = dxonnx.fuzz(lenets, digits, constraints="occlusion", steps=20, out="run")
    assert run.info.batch_size == 4
    assert len(judge.check_images("run", scorers(lenets))) >= expected.info.totals.findings - 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error(lenets, digits):
    with pytest.raises(ConfigError, match="--device cpu"):
        dxonnx.fuzz(lenets, digits, device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_findings_from_a_gpu_hold_on_the_cpu(strategy, lenets, digits):
    run = dxonnx.fuzz(lenets, digits, strategy=strategy, steps=40, device=builders.gpu_device(), out="run")
    assert run.info.device == "cuda"
    assert (run.info.provider == "CUDAExecutionProvider") == builders.verdicts_on_gpu()
    assert judge.check_images("run", scorers(lenets))


def test_the_library_takes_protos_and_arrays_and_writes_nothing(lenets, digits, tmp_path):
    run = dxonnx.fuzz([onnx.load(path) for path in lenets], digits[0], labels=digits[1], constraints="dirt", steps=16)
    assert run.folder is None and not list(tmp_path.iterdir())
    assert min(run.info.totals.accuracy) > 0.9
    assert f"{len(run.findings)} findings" in run._repr_html_()
    assert run.check(max_rate=1.0) is run
    with pytest.raises(AssertionError, match="finding rate"):
        run.check(max_rate=0.01)


def test_gradients_in_bfloat16_find_nearly_as_much_and_every_finding_holds(lenets, digits, monkeypatch):
    options = {"constraints": {"noise": {"linf": 40}}, "steps": 30, "shrink": False, "device": "cpu", "jobs": 1}
    exact = dxonnx.fuzz(lenets, digits, **options)
    monkeypatch.setattr(torch_model, "has_bfloat16", lambda: True)
    monkeypatch.setattr(torch_model, "_LEAST_COST_FOR_BFLOAT16", 0)
    rough = dxonnx.fuzz(lenets, digits, out="run", **options)
    assert len(judge.check_images("run", scorers(lenets), linf=40)) >= exact.info.totals.findings - 2 > 20
    assert {f.margin for f in rough.findings} != {f.margin for f in exact.findings}

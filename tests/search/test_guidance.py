"""The papers' objectives, the coverage term, and the search for targets as a whole run has it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.config import load_config
from dxonnx.events import Progress, ignore
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.attack import Work
from dxonnx.search.clock import OutOfTime
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.loop import Loop
from dxonnx.search.progress import fresh_progress
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.search.strategies.deepxplore import DeepXploreAttack
from dxonnx.search.targets import multi_target
from dxonnx.search.targets.search import TargetSearch
from tests.support import builders, judge
from tests.support.results import generated
from tests.support.sessions import load

NOISE = {"noise": {"linf": 26}}
AIMING = "searching for more coverage"


def aimed(run):
    return [finding for finding in run.findings if finding.target]


def reasons(entry):
    return {reason: count for reason, count in entry.uncovered.model_dump().items() if count}


@pytest.fixture
def job():
    """Two small networks, with neurons left to cover."""
    return {
        "models": builders.twins(8, 32, 3),
        "seeds": builders.rows(16, 8) / 2,
        "constraints": {"noise": {"linf": 1}},
        "neuron_threshold": 0.9,
        "steps": 60,
    }


# The papers' objectives


def test_deepxplore_finds_far_more_on_probabilities_than_on_logits(lenets, digits):
    options = {"strategy": "deepxplore", "constraints": NOISE, "shrink": False}
    dxonnx.fuzz(lenets, digits[0][:20], out="run", **options)
    on_logits = dxonnx.fuzz(lenets, digits[0][:20], objective="logits", **options)
    found = judge.check_images("run", [judge.scorer(path) for path in lenets], linf=26)
    assert len(found) >= max(10, 2 * len(generated(on_logits)))


@pytest.mark.parametrize("strategy", ["deepxplore", "dlfuzz"])
def test_a_model_that_is_very_sure_still_has_a_gradient(strategy):
    # The lead is 300 logits, so the other class's probability is far below anything that float32 holds.
    sure = builders.dense((np.eye(2) * 300, [0, 0]))
    options = {"constraints": {"noise": {"linf": 1}}, "step_size": 0.1, "lambda2": 0}
    assert len(dxonnx.fuzz(sure, np.array([[1.5, 0.5], [0.25, 1.25]]), strategy=strategy, **options).findings) == 2


def test_deepxplore_gives_another_model_a_turn_where_one_cannot_be_moved():
    stiff = builders.dense((np.zeros((2, 2)), [1, 0]))
    soft = builders.dense((np.eye(2), [0.5, 0]))
    run = dxonnx.fuzz(
        [stiff, soft], builders.rows(20, 2) / 20, strategy="deepxplore", constraints={"noise": {"linf": 1}}
    )
    assert run.finding_rate == 1


def test_each_domain_has_the_papers_settings(lenets, digits):
    def settings(models, seeds):
        search = dxonnx.fuzz(models, seeds, strategy="deepxplore", steps=2).info.section("search")
        return [search.get(key) for key in ("objective", "lambda1", "lambda2", "step_size")]

    tables = builders.twins(6, 8, 2)
    assert settings(lenets[0], digits[0][:2]) == ["probabilities", 1, 0.1, 10]
    assert settings(tables, builders.rows(8, 6)) == ["probabilities", 2, 0.1, 0.1]
    assert settings(tables, 1.0 * (builders.rows(8, 6) > 0)) == ["probabilities", 1, 0.5, None]


def first_step(layers, seeds, lambda2):
    """Of deepxplore on one model, which never covers a neuron by `snac`'s profile of the seeds themselves."""
    np.save("profile.npy", seeds)
    search = {"strategy": "deepxplore", "lambda2": lambda2, "step_size": 1e-3}
    config = {"search": search, "coverage": {"criteria": ["snac"], "profile": "profile.npy"}}
    session = load(builders.dense(*layers), seeds, load_config(config | {"constraints": ["noise"]}), ignore)
    torch_set = load_torch_set(session, torch.device("cpu"), ignore)
    context = build_context(torch_set, build_constraints(session, ignore), session.config.search, "snac", ignore)
    rows = np.arange(len(seeds))
    search = Search(context, rows, RunWriter(MemoryStorage(), session.seeds.form), FinishedWork(), ignore)
    search.judge_seeds()
    attack = DeepXploreAttack(search.tools, fresh_progress(context)[0])
    with torch.no_grad():
        batch = Loop(search.tools, print)._fill(Work(attack, rows, 5), rows, np.full(len(rows), 5))
        attack.advance(batch)
    return torch.nn.functional.normalize(batch.moves)


@pytest.mark.parametrize(("hidden", "logits"), [(1, 1), (1000, 1), (0.001, 1), (1, 30)])
def test_lambda2_turns_the_step_as_far_whatever_the_models_scale(hidden, logits):
    (first, first_bias), (last, last_bias) = builders.random_layers(40, 30, 3)
    layers = (first * hidden, first_bias * hidden), (last * logits / hidden, last_bias * logits)
    seeds = builders.rows(30, 40)
    cosines = (first_step(layers, seeds, 0) * first_step(layers, seeds, 0.3)).sum(dim=1)
    sines = (1 - cosines.square()).clamp(min=0).sqrt()
    assert 0.2 < sines.median() <= sines.max() < 0.301


@pytest.mark.parametrize("strategy", ["boundary", "deepxplore", "dlfuzz"])
def test_the_coverage_term_alone_raises_coverage(strategy):
    # The classes depend on one feature, and each other hidden neuron on a feature of its own.
    last = np.zeros((12, 2))
    last[0, 1] = 1
    model = builders.dense((np.eye(12), [2, *[0] * 11]), (last, [2.7, 0]))
    np.save("profile.npy", builders.rows(30, 12, 2) / 10)
    options = {"strategy": strategy, "criteria": "snac", "profile": "profile.npy", "coverage_steps": 0, "shrink": False}
    options |= {"constraints": {"noise": {"linf": 1}}, "steps": 30, "task": "classification"}
    guided, plain = (dxonnx.fuzz(model, builders.rows(30, 12) / 50, lambda2=weight, **options) for weight in (1, 0))
    assert not aimed(guided) and plain.coverage[1].layers[0].covered == 1
    assert guided.coverage[1].layers[0].covered >= 6


# The search for targets


def test_until_coverage_covers_what_the_plain_search_does_not(lenets, digits):
    seeds = digits[0][:10]
    options = {"constraints": NOISE, "neuron_threshold": 0.75, "steps": 40, "shrink": False}
    plain = dxonnx.fuzz(lenets[1:], seeds, **options)
    run = dxonnx.fuzz(lenets[1:], seeds, until_coverage=1, out="run", **options)
    judge.check_images("run", [judge.scorer(path) for path in lenets[1:]], linf=26)
    assert sum(entry.covered for entry in run.coverage) > sum(entry.covered for entry in plain.coverage) + 15
    saved = np.stack([*seeds, *(judge.read("run", finding.file) for finding in run.findings)])
    again = dxonnx.coverage(lenets[1:], saved, neuron_threshold=0.75, config={"models": {"default": {"divide": 255}}})
    assert [entry.covered for entry in again.coverage] == [entry.covered for entry in run.coverage]


@pytest.mark.parametrize("strategy", ["boundary", "dlfuzz"])
def test_the_search_stops_at_the_coverage_asked_for_and_only_there(strategy, job):
    whole = dxonnx.fuzz(**job, strategy=strategy, until_coverage=1)
    goal = min(entry.covered / entry.total for entry in whole.coverage) - 0.1
    run = dxonnx.fuzz(**job, strategy=strategy, until_coverage=goal)
    assert (whole.info.stopped, run.info.stopped) == ("coverage_stalled", "coverage_reached")
    assert min(entry.covered / entry.total for entry in run.coverage) >= goal
    assert run.info.queries < whole.info.queries


def test_naming_a_criterion_leaves_the_plain_search_as_it_is(job):
    plain = dxonnx.fuzz(**job)
    run = dxonnx.fuzz(**job, criteria="nc")
    assert aimed(run) and not any(finding.shrunk for finding in aimed(run))
    assert {f.id: run.input(f).tobytes() for f in run.findings if not f.target} == {
        f.id: plain.input(f).tobytes() for f in plain.findings
    }
    assert run.info.totals.searched_seeds == plain.info.totals.searched_seeds
    assert run.finding_rate == len({f.seed_index for f in generated(run)}) / run.info.totals.searched_seeds
    assert dxonnx.replay(run, job["models"]).reproduced == len(run.findings)
    for off in ({"lambda2": 0}, {"coverage_steps": 0}):
        reported = dxonnx.fuzz(**job, criteria="nc", **off)
        assert reported.info.queries == plain.info.queries and reported.coverage[0].uncovered is None


def test_millions_of_cells_keep_to_the_budget():
    models = builders.twins(8, 1200, 1200, 2)
    options = {"constraints": {"noise": {"linf": 1}}, "steps": 10, "shrink": False}
    plain = dxonnx.fuzz(models, builders.rows(6, 8), **options)
    run = dxonnx.fuzz(models, builders.rows(6, 8), criteria="ssc", coverage_steps=40, **options)
    steps = sum(each.steps for each in (*run.logs.attempts, *run.logs.multi_target))
    assert 0 < steps <= 6 * 40
    assert run.info.queries == plain.info.queries + steps + 6 + len(generated(plain))
    assert run.info.stopped == "finished" and run.coverage[1].uncovered.not_tried > 100_000


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["kmnc", "ssc"])
def test_aiming_at_many_cells_covers_more_than_only_seeking_a_disagreement(criterion, monkeypatch):
    np.save("profile.npy", builders.rows(300, 40, 2))
    options = {"criteria": criterion, "profile": "profile.npy", "constraints": {"noise": {"linf": 1}}, "shrink": False}
    models = builders.twins(40, 60, 60, 3)

    def gained():
        run = dxonnx.fuzz(models, builders.rows(24, 40) / 2, steps=20, coverage_steps=30, **options)
        assert dxonnx.replay(run, models).reproduced == len(run.findings)
        return sum(batch.gained for batch in run.logs.multi_target)

    guided = gained()
    # An infinitely soft count has no slope.
    monkeypatch.setattr(multi_target, "_SOFTNESS", np.inf)
    assert guided > 1.05 * gained() > 0


@pytest.fixture
def planted():
    """Near the seeds, h1 and h4 are on, h2 is dead and h3 stays small. The models disagree where x1 passes 1.5.

    h5 leads only where x1 is below 0.2, and h6 only where x2 is large, which is free.
    """
    weights = np.array([[0, 0, 0, 1, -50, 0], [0, 0, 0.01, 0, 0, 50]])
    hidden = (weights, [2, -9, 0.1, 0, 12, -60])
    last = np.zeros((6, 2))
    last[3, 0] = 1
    pair = [builders.dense(hidden, (last, [0, bias]), ending="Softmax", path=f"m{bias}.onnx") for bias in (1.5, 9)]
    seeds = np.array([[1.0, 0.5], [0.9, 0.6], [1.1, 0.4], [0.95, 0.45]])
    return {"models": pair, "seeds": seeds, "constraints": {"noise": {"linf": 1}}, "neuron_threshold": 0.5}


def test_it_says_why_cells_were_left(planted, cli):
    np.save("seeds.npy", planted["seeds"])
    Path("c.yaml").write_text("constraints: [{noise: {linf: 1}}]")
    job = ["fuzz", *planted["models"], "--seeds", "seeds.npy", "--config", "c.yaml", "--neuron-threshold", 0.5]
    result = cli(*job, "--until-coverage", 1, "--out", "run")
    entry = json.loads(Path("run/run.json").read_text())["coverage"][0]
    expected = {"impossible": 0, "dead": 1, "out_of_reach": 1, "no_disagreement": 1, "not_tried": 0}
    assert entry["layers"][0]["uncovered"] == expected
    assert sum(entry["uncovered"].values()) == entry["total"] - entry["covered"]
    for text in (result.out, Path("run/summary.md").read_text(), Path("run/report.html").read_text()):
        assert "Out of reach" in text and "Dead neurons were 0" in " ".join(text.split()) and "Not tried" not in text
    assert "raise --coverage-steps" in " ".join(
        cli(*job, "--until-coverage", 1, "--coverage-steps", 1, "--out", "short").out.split()
    )


def test_cells_that_the_definition_rules_out_are_not_tried(planted):
    np.save("profile.npy", builders.rows(200, 2))
    run = dxonnx.fuzz(**planted, criteria="nbc", profile="profile.npy")
    # All the hidden neurons but h1 and h3 were 0 somewhere in the profile.
    assert run.coverage[1].layers[0].uncovered.impossible == 4
    assert not {attempt.cell for attempt in run.logs.attempts} & {2, 6, 8, 10}


@pytest.mark.slow
def test_shards_merge_into_the_reasons_of_a_whole_run(planted):
    # From the last seed, h5 is out of reach. The other shard's seeds reach it.
    planted["seeds"] = np.array([[1.0, 0.5], [1.4, 0.5]])
    whole = dxonnx.fuzz(**planted, until_coverage=1)
    shards = [dxonnx.fuzz(**planted, until_coverage=1, shard=(n, 2), out=f"shard{n}") for n in (1, 2)]
    assert reasons(shards[1].coverage[0].layers[0]) == {"dead": 2, "out_of_reach": 1}
    for order in (shards, shards[::-1]):
        merged = dxonnx.merge(order)
        assert [(e.covered, reasons(e)) for e in merged.coverage] == [(e.covered, reasons(e)) for e in whole.coverage]
        assert len(merged.findings) == sum(len(shard.findings) for shard in shards)


def test_a_time_limit_that_hits_only_the_targets_settles_the_rate_but_not_the_coverage(job, monkeypatch):
    def out_of_time(*_):
        raise OutOfTime

    monkeypatch.setattr(TargetSearch, "_turn", out_of_time)
    run = dxonnx.fuzz(**job, criteria="nc", max_time=600, max_rate=1.0, min_coverage=1.0)
    extent = run.info.extent
    assert run.info.stopped == "max_time" and extent.fully_searched_seeds == extent.searchable_seeds
    assert [(gate.name, gate.settled) for gate in run.info.gates] == [("max_rate", True), ("min_coverage", False)]
    assert reasons(run.coverage[0]).keys() == {"not_tried"}


def test_it_resumes_where_it_was_interrupted(job):
    counts = []

    def interrupt(event):
        if isinstance(event, Progress) and event.stage == AIMING:
            counts.append(event.findings)
            if counts[-1] >= counts[0] + 2 and Path("run/state/attempts.jsonl").exists():
                raise KeyboardInterrupt

    job |= {"criteria": "nc", "coverage_steps": 600}
    with pytest.raises(KeyboardInterrupt) as caught:
        dxonnx.fuzz(**job, out="run", on_event=interrupt)
    first = caught.value.run
    kept = {finding.id: first.input(finding).tobytes() for finding in first.findings}
    run = dxonnx.fuzz(**job, out="run", resume=True)
    assert run.info.stopped == "finished" and 0 < len(aimed(first)) < len(aimed(run))
    assert kept.items() <= {finding.id: run.input(finding).tobytes() for finding in run.findings}.items()
    assert run.logs.attempts[: len(first.logs.attempts)] == first.logs.attempts
    whole = dxonnx.fuzz(**job)
    assert all(abs(a.covered - b.covered) <= 1 for a, b in zip(run.coverage, whole.coverage, strict=True))
    again = dxonnx.fuzz(**job, out="run", resume=True)
    assert again.logs.attempts == run.logs.attempts and len(again.findings) == len(run.findings)


@pytest.mark.slow
@pytest.mark.parametrize("constraint", ["lighting", "occlusion", "dirt"])
def test_targets_are_searched_under_every_kind_of_constraint(constraint, lenets, digits):
    run = dxonnx.fuzz(lenets[::2], digits[0][:10], constraints=constraint, criteria="tknc", steps=60, out="run")
    judge.check_images("run", [judge.scorer(path) for path in lenets[::2]])
    assert any(attempt.left == 0 for attempt in run.logs.attempts)


def test_a_strategy_without_gradients_cycles_through_the_seeds(job):
    run = dxonnx.fuzz(**job, strategy="random", until_coverage=1, coverage_steps=50)
    assert run.info.stopped == "coverage_stalled" and not run.logs.attempts
    assert any("-r1" in finding.id for finding in run.findings)

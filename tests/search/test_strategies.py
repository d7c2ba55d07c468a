"""The contract that every strategy keeps, and how much each has to find."""

from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.search.ascent import StepSchedule
from dxonnx.search.attacks.boundary import BoundaryAttack
from dxonnx.search.strategies import STRATEGIES, crossings
from dxonnx.search.strategies.random import RandomSearch
from dxonnx.tasks import TASKS
from dxonnx.tasks.class_head import ClassHead
from tests.support import builders
from tests.support.task_examples import SEEDS, example

AIMED = [name for name in STRATEGIES if name != "random"]
# A task that seeks the largest gap keeps its deepest input, and tests/tasks/test_outputs.py holds it to that.
SHRUNK = [name for name in TASKS if name != "values"]


def generated(run):
    return {finding.id: finding for finding in run.findings if finding.origin == "generated"}


def search(task, count, strategy):
    models, arguments = example(task)
    return models, dxonnx.fuzz(models[:count], **arguments, strategy=strategy, steps=40, lambda2=0, shrink=False)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("count", [1, 2])
def test_random_search_gets_nowhere_on_the_examples(count, task):
    assert len(generated(search(task, count, "random")[1])) <= 2


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("strategy", AIMED)
def test_it_finds_what_random_search_cannot(strategy, count, task):
    models, run = search(task, count, strategy)
    assert len(generated(run)) >= 0.75 * len(SEEDS)
    assert dxonnx.replay(run, models[:count]).reproduced == len(run.findings)


def test_blackbox_beats_random_search_with_no_gradients_at_all(monkeypatch):
    monkeypatch.setattr(ClassHead, "gradient_blocker", "it is a secret")
    models, arguments = example("classification")
    aimed, blind = (dxonnx.fuzz(models, **arguments, strategy=name, steps=200) for name in ("blackbox", "random"))
    assert not any(model.gradients for model in aimed.info.models)
    assert len(generated(blind)) <= 2 and len(generated(aimed)) >= 0.75 * len(SEEDS)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_keeps_to_its_steps_and_searches_a_seed_whatever_the_others(strategy):
    models, seeds = builders.twins(6, 12, 3), builders.rows(40, 6)
    arguments = {"strategy": strategy, "steps": 12, "lambda2": 0, "constraints": {"noise": {"linf": 0.5}}}
    whole = dxonnx.fuzz(models, seeds, **arguments)
    part = dxonnx.fuzz(models, seeds, **arguments, shard="2/2", batch_size=3)
    assert max(each.steps for each in (*whole.findings, *whole.logs.misses.values())) <= 12
    assert generated(part).keys() == {name for name, f in generated(whole).items() if f.seed_index % 2} != set()
    for name, finding in generated(part).items():
        np.testing.assert_allclose(part.input(finding), whole.input(generated(whole)[name]), atol=1e-4)


def test_tries_side_by_side_keep_to_the_steps_and_give_one_finding_a_seed(monkeypatch):
    """The first tries are kept from crossing, so that the findings fall to the late retries."""
    retry = crossings.CrossingPlanner._retry
    monkeypatch.setattr(crossings, "BOLD", StepSchedule(first_size=0.01, last_size=0.01))
    monkeypatch.setattr(crossings, "_RETRY_LIMIT", 1e4)
    monkeypatch.setattr(crossings.CrossingPlanner, "_retry", lambda own, steps, _, index: retry(own, steps, 6, index))
    models, seeds = builders.twins(6, 64, 8), builders.rows(60, 6)
    arguments = {"steps": 250, "shrink": False, "jobs": 1, "constraints": {"noise": {"linf": 0.2}}}
    tried_together = set()
    prepare = BoundaryAttack.prepare

    def noting(attack, batch, places):
        tried_together.update(np.flatnonzero(np.bincount(batch.index) > 1).tolist())
        prepare(attack, batch, places)

    monkeypatch.setattr(BoundaryAttack, "prepare", noting)
    whole = dxonnx.fuzz(models, seeds, **arguments, out="run")
    narrow = dxonnx.fuzz(models, seeds, **arguments, batch_size=7)
    assert len(tried_together & {finding.seed_index for finding in whole.findings}) >= 10
    assert max(each.steps for each in (*whole.findings, *whole.logs.misses.values())) == 250
    assert {f.id: f.steps for f in narrow.findings} == {f.id: f.steps for f in whole.findings}
    assert len(Path("run/findings.jsonl").read_text().splitlines()) == len(whole.findings)


@pytest.mark.parametrize("task", SHRUNK)
def test_the_climb_for_depth_goes_past_the_first_finding(task):
    models, arguments = example(task)
    arguments |= {"strategy": "dlfuzz", "steps": 480, "lambda2": 0}
    first, climbed = (generated(dxonnx.fuzz(models, **arguments, shrink=on)) for on in (False, True))
    assert np.median([climbed[name].peak_margin / finding.margin for name, finding in first.items()]) > 1.2


@pytest.mark.parametrize("task", SHRUNK)
def test_shrinking_ends_near_the_least_change_that_is_a_finding(task):
    models, arguments = example(task)
    bold, shrunk = (generated(dxonnx.fuzz(models, **arguments, steps=64, shrink=on)) for on in (False, True))
    assert bold.keys() == shrunk.keys()
    assert np.median([shrunk[name].size / finding.size for name, finding in bold.items()]) < 0.8


@pytest.mark.parametrize("width", [64, 1024])
def test_the_closing_random_moves_go_past_a_hundred_only_for_seeds_that_they_may_still_break(width):
    """The lead is 1 less the features' sum, down to a sum of -100. The noise moves the sum by 0.8 at most."""
    hidden = np.ones((width, 1)), np.array([100.0])
    model = builders.dense(hidden, (np.array([[0, 1]]), np.array([101.0, 0.0])), path="m.onnx")
    sums = {"far": -2.0, "flat": -200.0, "hardly moved": -50.0, "other class": 50.0}
    seeds = np.repeat(np.array(list(sums.values()))[:, None] / width, width, axis=1)
    run = dxonnx.fuzz(model, seeds, constraints={"noise": {"linf": 0.8 / width}}, task="classification")
    steps = {name: run.logs.misses[index, 0].steps for index, name in enumerate(sums)}
    assert steps["flat"] == steps["hardly moved"] == 600 and 100 < steps["far"] < 200


def test_a_seed_without_a_finding_has_had_every_move_of_random_however_long_its_retries_were(monkeypatch):
    monkeypatch.setattr(crossings, "_RETRY_LIMIT", 1e9)
    monkeypatch.setattr(crossings, "_PROBE_LIMIT", 1e9)
    tried = {}
    settle = RandomSearch.settle

    def noting(attack, batch, rows, candidates):
        for index, value in zip(candidates.index.tolist(), candidates.inputs, strict=True):
            tried.setdefault((attack.context.settings.strategy, index), set()).add(value.tobytes())
        return settle(attack, batch, rows, candidates)

    monkeypatch.setattr(RandomSearch, "settle", noting)
    models, seeds = builders.twins(32, 12, 3), builders.rows(6, 32)
    for strategy in ("random", "boundary"):
        run = dxonnx.fuzz(models, seeds, strategy=strategy, jobs=1, constraints={"noise": {"linf": 0.01}})
    assert len(run.logs.misses) >= 3
    for index, _ in run.logs.misses:
        assert len(tried["random", index]) == 100 and tried["random", index] <= tried["boundary", index]

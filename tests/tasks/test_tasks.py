"""The contract that every task keeps."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from dxonnx.config import load_config
from dxonnx.events import ignore
from dxonnx.tasks import TASKS
from tests.support import ROOT
from tests.support.sessions import load
from tests.support.task_examples import example


@pytest.fixture(params=TASKS)
def fitted(request):
    """The task, its scores on seeds that the models agree on, and scores that have moved far apart."""
    models, arguments = example(request.param)
    model_set = load(models, arguments["seeds"], load_config(arguments["config"]), ignore).model_set
    assert model_set.task.name == request.param
    far = model_set.scores(np.random.default_rng(0).normal(size=arguments["seeds"].shape) * 3, {})
    return model_set.task, model_set.sample_scores, far


def test_equal_scores_never_disagree(fitted):
    task, _, far = fitted
    assert not task.judge(far[:, [0, 0]]).found.any()
    assert not task.judge(far[:, :1], task.reference(far[:, :1])).found.any()


def test_a_verdict_depends_on_neither_the_other_rows_nor_the_order_of_the_models(fitted):
    task, seeds, far = fitted
    scores = np.concatenate([seeds, far])
    found = task.judge(scores).found
    assert not found[: len(seeds)].any() and found.any()
    assert [task.judge(row[None]).found[0] for row in scores] == list(found)
    assert list(task.judge(scores[:, ::-1]).found) == list(found)


def test_scores_that_are_not_finite_are_a_finding_with_no_answer(fitted):
    task, seeds, _ = fitted
    seeds[0, 1] = np.nan
    verdicts = task.judge(seeds)
    assert list(np.flatnonzero(verdicts.non_finite)) == list(np.flatnonzero(verdicts.found)) == [0]
    assert task.predictions(seeds[0])[1] is None


def test_pushing_apart_leads_to_findings_and_its_gap_tells_when(fitted):
    task, seeds, _ = fitted
    reference = task.reference(seeds)
    scores = torch.tensor(seeds, dtype=torch.float32, requires_grad=True)
    directions = task.objective.directions([0, 1], 2)
    optimiser = torch.optim.Adam([scores], 0.05, maximize=True)
    for _ in range(100):
        by_model = dict(enumerate(scores.unbind(dim=1)))
        pushes = [task.objective.push_apart(by_model, each, torch.from_numpy(reference)) for each in directions]
        found = task.judge(scores.detach().double().numpy(), reference).found
        assert (torch.stack([push.gap for push in pushes]).amin(dim=0)[found] <= 1e-5).all()
        optimiser.zero_grad()
        pushes[0].value.sum().backward()
        optimiser.step()
    assert found.all()


@pytest.mark.parametrize("models", [1, 2])
def test_the_conditions_of_a_finding_hold_only_on_findings(fitted, models):
    task, seeds, far = fitted
    reference = np.tile(task.reference(seeds[:, :models]).T, 2).T
    scores = np.concatenate([seeds, far])[:, :models]
    holds = (task.objective.conditions(scores, reference) > 0).all(axis=2).any(axis=1)
    assert task.judge(scores, reference).found[holds].all() and not holds[: len(seeds)].any()


def test_answers_are_plain_json_that_can_be_shown_and_compared(fitted):
    task, _, far = fitted
    for scores, found in zip(far, task.judge(far).found, strict=True):
        first, second = json.loads(json.dumps(task.predictions(scores), allow_nan=False))
        assert task.show(first) and not task.differ(first, first)
        assert task.differ(first, second) or not found


def test_it_is_rebuilt_from_what_a_run_records(fitted):
    task, _, _ = fitted
    assert type(task).stored(task.settings(), task.threshold, task.width, task.class_names) == task


def test_tasks_import_without_torch():
    code = "import sys, dxonnx.tasks.inference; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)

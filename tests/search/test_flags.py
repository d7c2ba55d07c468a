"""The search on tables of flags: where one flag takes every model across, and where there are very many."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dxonnx
from dxonnx.search import drafts
from dxonnx.search.verifier import Verifier
from tests.support import builders

ADD_FIVE = {"features": {"max_changed": 5, "rules": [{"match": "*", "type": "binary", "may": "increase"}]}}
OPTIONS = {"constraints": ADD_FIVE, "task": "classification", "jobs": 1}
WIDE = 2000


def generated(run):
    return {finding.seed_index: finding for finding in run.findings if finding.origin == "generated"}


def linear(weights, lead, path):
    """A model whose lead falls by a flag's weight when that is set."""
    return builders.dense((np.column_stack([np.zeros(len(weights)), weights]), np.array([lead, 0])), path=path)


def test_middling_flags_are_found_where_the_strong_ones_take_both_models_across():
    weights = np.zeros(200)
    weights[20:60] = np.linspace(8, 10, 40)
    weights[[100, 150]] = 2.0, 3.1
    seeds = np.eye(12, 200)
    run = dxonnx.fuzz([linear(weights, 5.0, "a.onnx"), linear(weights, 5.3, "b.onnx")], seeds, **OPTIONS)
    assert [[change.feature for change in f.changes] for f in generated(run).values()] == [["100", "150"]] * 12
    assert max(finding.steps for finding in run.findings) <= 600


@pytest.fixture
def wide(monkeypatch):
    """Two networks in which few features weigh much, and sparse seeds."""
    monkeypatch.setattr(drafts, "_FLAGS", 64)
    rng = np.random.default_rng(0)
    strength = np.where(rng.random((WIDE, 1)) < 0.02, 30, 3)
    models = []
    for index in range(2):
        (first, bias), last = builders.random_layers(WIDE, 8, 2, jitter=0.3 * index)
        models.append(builders.dense((first * strength, bias), last, path=f"m{index}.onnx"))
    return models, np.float64(rng.random((24, WIDE)) < 0.01)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_wide_table_is_drafted_in_torch_and_each_finding_is_judged_once(monkeypatch, wide, transposed):
    models, seeds = wide
    for path in models if transposed else ():
        proto = onnx.load(path)
        weights = proto.graph.initializer[0]
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights).T.copy(), weights.name))
        proto.graph.node[0].attribute.append(onnx.helper.make_attribute("transB", 1))
        onnx.save(proto, path)
    judged = Counter()
    judge = Verifier.judge

    def counting(verifier, constraint, indexes, moves, inputs):
        judged.update(indexes.tolist() if inputs.shape[1] == WIDE else ())
        return judge(verifier, constraint, indexes, moves, inputs)

    monkeypatch.setattr(Verifier, "judge", counting)
    # Too few steps for a climb in depth, which has a verdict of its own.
    run = dxonnx.fuzz(models, seeds, **OPTIONS, steps=100)
    found = generated(run)
    assert len(found) == run.info.totals.searched_seeds > 15
    assert sum(count == 1 for count in judged.values()) >= 0.8 * len(found)
    assert dxonnx.replay(run, models).reproduced == len(run.findings)
    assert all(finding.shrunk for finding in found.values())
    part = dxonnx.fuzz(models, seeds, **OPTIONS, steps=100, shard="2/2")
    assert {i: f.changes for i, f in generated(part).items()} == {i: f.changes for i, f in found.items() if i % 2}


def test_a_seed_without_a_draft_is_searched_in_full(monkeypatch):
    """The strongest flags all make the models surer."""
    monkeypatch.setattr(drafts, "_FLAGS", 64)
    weights = np.zeros(WIDE)
    weights[100:200] = -20
    weights[900] = 5.1
    run = dxonnx.fuzz([linear(weights, 5.0, "a.onnx"), linear(weights, 5.3, "b.onnx")], np.eye(3, WIDE), **OPTIONS)
    assert [[change.feature for change in f.changes] for f in generated(run).values()] == [["900"]] * 3


def test_a_draft_that_takes_several_passes_and_fails_ends_cleanly(monkeypatch):
    """Every flag that matters takes both models across."""
    monkeypatch.setattr(drafts, "_FLAGS", 64)
    weights = np.zeros(WIDE)
    weights[100:200] = np.linspace(8, 10, 100)
    models = [linear(weights, 5.0, "a.onnx"), linear(weights, 5.3, "b.onnx")]
    run = dxonnx.fuzz(models, np.eye(1, WIDE), **OPTIONS)
    assert (run.info.totals.searched_seeds, run.findings) == (1, [])


def test_a_model_that_is_fed_scaled_columns_gets_no_drafts(monkeypatch, wide):
    monkeypatch.setattr(drafts, "_offers", None)
    models, seeds = wide
    run = dxonnx.fuzz(models, seeds[:6], config={"models": {"default": {"divide": 2}}}, **OPTIONS, steps=40)
    assert generated(run)

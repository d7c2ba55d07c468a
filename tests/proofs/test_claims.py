"""A claim against its oracle, on random scores: every finding has to meet one of its cases."""

import numpy as np
import pytest
from onnx import helper

from dxonnx.config import load_config
from dxonnx.events import ignore
from dxonnx.oracles import build_oracles
from dxonnx.oracles.properties import build_properties
from dxonnx.proofs.claims import claims_of
from dxonnx.proofs.regions import SeedRegion
from tests.support import builders, sessions

ROWS = 3000


def session_of(widths, count, config):
    """Linear models of two features, with an output of each width."""
    rng = np.random.default_rng(0)
    names = [f"y{index}" for index in range(len(widths))]
    nodes = [helper.make_node("MatMul", ["x", f"w{name}"], [name]) for name in names]
    outputs = [builders.port(name, ["N", width]) for name, width in zip(names, widths, strict=True)]
    weights = {f"w{name}": np.float32(rng.normal(size=(2, width))) for name, width in zip(names, widths, strict=True)}
    paths = [
        builders.model(nodes, [builders.port("x", ["N", 2])], outputs, weights, path=f"m{n}.onnx") for n in range(count)
    ]
    return sessions.load(paths, builders.rows(8, 2), load_config(config), ignore)


def compare(session, oracle):
    """Gives, for random scores round random seeds, which are findings and which meet a case."""
    rng = np.random.default_rng(1)
    models = session.model_set.models
    region = SeedRegion(np.zeros(2), -np.ones(2), np.ones(2), np.zeros(2))
    found, met = [], []
    for _ in range(4):
        seed_scores = rng.normal(size=(1, 1, oracle.task.width)).repeat(len(models), axis=1)
        scores = seed_scores + rng.normal(size=(ROWS, *seed_scores.shape[1:])) * rng.random((ROWS, 1, 1)) * 2
        inputs = rng.uniform(-1, 1, (ROWS, 2))
        reference = oracle.remember(seed_scores)
        expected = oracle.expect(reference.repeat(ROWS, axis=0), values=lambda x=inputs: (np.zeros_like(x), x))
        found.append(oracle.judge(scores, expected).found)
        met.append(np.zeros(ROWS, bool))
        for part, claim in claims_of(oracle, reference, region, models):
            values = np.einsum("fmw,rmw->rf", claim.forms, scores)
            inside = ((part.low <= inputs) & (inputs <= part.high)).all(axis=1)
            for case in claim.cases:
                met[-1] |= inside & (values[:, case.rows] >= case.limits).all(axis=1)
    return np.concatenate(found), np.concatenate(met)


def assert_covers(found, met, exact):
    assert found.any() and not met.all()
    assert not (found & ~met).any()
    # Only a score within the allowance for rounding may tell the two apart.
    assert not exact or (met & ~found).mean() < 0.001


CLASSES = {"task": "classification", "oracle": {"classification": {"min_margin": 0.3}}}
VALUES = {"task": "regression", "oracle": {"regression": {"tolerance": [0.5, 2]}}}
SIGNS = {"task": "regression", "oracle": {"regression": {"tolerance": 0.5, "opposite_signs": True}}}
LABELS = {"task": "multilabel", "oracle": {"multilabel": {"min_margin": 0.2}}}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("widths", "config", "aim", "exact"),
    [
        ([4], CLASSES, (None, None, None), True),
        ([4], CLASSES, (0, None, None), True),
        ([4], CLASSES, (None, None, 2), False),
        ([14], CLASSES, (None, None, None), False),
        ([2], VALUES, (None, None, None), True),
        ([2], SIGNS, (None, None, None), True),
        ([2], SIGNS, (0, None, None), False),
        ([3], LABELS, (None, None, None), True),
        ([3, 2], CLASSES, (None, None, None), True),
    ],
)
def test_the_claim_of_a_task(widths, config, aim, exact, count):
    session = session_of(widths, count, config)
    (oracle,) = build_oracles(session.model_set.task.aimed(*aim), count)
    assert len(oracle.task.parts) == len(widths)
    assert_covers(*compare(session, oracle), exact)


CUTOFF = {"task": "classification", "models": {"default": {"cutoff": 0.8}}}


@pytest.mark.parametrize(
    ("width", "config", "rule", "exact"),
    [
        (3, CLASSES, {"invariant": ["0"]}, False),
        (2, CUTOFF, {"invariant": ["0"], "tolerance": 0.1}, True),
        (2, CUTOFF, {"monotonic": {"1": "decreasing"}, "tolerance": 0.05}, True),
        (3, CLASSES, {"monotonic": {"1": "increasing"}, "of": "2"}, False),
        (3, CLASSES, {"bounds": {"min": 0.02, "max": 0.9}}, False),
        (2, VALUES, {"bounds": {"min": -2, "max": 1.5}}, True),
        (2, VALUES, {"monotonic": {"0": "increasing"}, "of": "1"}, True),
    ],
)
def test_the_claim_of_a_property(width, config, rule, exact):
    session = session_of([width], 1, config | {"properties": [rule]})
    properties = build_properties(session.config.properties, session.model_set, session.seeds.form)
    (oracle,) = build_oracles(session.model_set.task, 1, properties)
    assert_covers(*compare(session, oracle), exact)

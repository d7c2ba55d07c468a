"""Shrinking ends at the least change, on linear models for which that is known in closed form."""

import numpy as np
import pytest

import dxonnx
from tests.support import builders


def pair(weights, bias):
    """One model answers 1 where `x @ weights + bias` is above 0, and the other always answers 0."""
    zeros = np.zeros((len(weights), 2))
    linear = builders.dense((np.column_stack([zeros[:, 0], weights]), [0, bias]), path="linear.onnx")
    return [linear, builders.dense((zeros, [1, 0]), path="constant.onnx")]


def changes(run):
    """The change that each seed's finding makes, in the order of the seeds."""
    findings = sorted(run.findings, key=lambda finding: finding.seed_index)
    assert all(finding.origin == "generated" and finding.shrunk for finding in findings)
    return np.array([run.input(finding) - run.seed(finding) for finding in findings])


@pytest.mark.parametrize("rng_seed", [0, 1])
@pytest.mark.parametrize(("bound", "norm", "dual", "limit"), [("linf", np.inf, 1, 1.0), ("l2", 2, 2, 3.0)])
def test_noise_shrinks_to_the_distance_from_the_boundary(bound, norm, dual, limit, rng_seed):
    rng = np.random.default_rng(rng_seed)
    weights, seeds = rng.normal(size=12), rng.uniform(-0.1, 0.1, (16, 12))
    bias = -0.3 * np.abs(weights).sum()
    least = -(seeds @ weights + bias) / np.linalg.norm(weights, dual)
    run = dxonnx.fuzz(pair(weights, bias), seeds, constraints={"noise": {bound: limit}}, rng_seed=rng_seed)
    sizes = np.linalg.norm(changes(run), norm, axis=1)
    assert least.max() < limit / 2, "an unshrunk finding, which lies on the bound, has to be far from the least"
    # Eight halvings find one part in 256 of the bound, and a finding needs a small margin besides.
    assert (least <= sizes).all() and (sizes <= least + limit / 200).all()


@pytest.mark.parametrize("rng_seed", [0, 1])
@pytest.mark.parametrize("strategy", ["boundary", "random"])
def test_flags_shrink_to_the_fewest_that_cross_the_boundary(strategy, rng_seed):
    # Each of the first 30 flags adds 1 and the others add nothing, so 8 of those have to be set, whichever they are.
    weights = np.float64(np.arange(60) < 30)
    seeds = np.float64(np.random.default_rng(rng_seed).random((16, 60)) < 0.04)
    fewest = 8 - seeds @ weights
    constraints = {"features": {"max_changed": 40}}
    run = dxonnx.fuzz(pair(weights, -7.5), seeds, constraints=constraints, strategy=strategy, rng_seed=rng_seed)
    assert np.count_nonzero(changes(run), axis=1).tolist() == fewest.tolist()


def test_the_default_search_ends_with_the_fewest_flags_of_unequal_weight():
    rng = np.random.default_rng(0)
    weights, seeds = rng.normal(size=60), np.float64(rng.random((16, 60)) < 0.08)
    best_gains = -np.sort(-weights * (1 - 2 * seeds), axis=1)
    fewest = ((seeds @ weights - 9)[:, None] + best_gains.cumsum(axis=1) > 0).argmax(axis=1) + 1
    run = dxonnx.fuzz(pair(weights, -9), seeds, constraints={"features": {"max_changed": 40}})
    assert np.count_nonzero(changes(run), axis=1).tolist() == fewest.tolist()

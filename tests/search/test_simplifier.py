"""A shrunk row has no changed feature that it could do without."""

import numpy as np
import pandas
import pytest

import dxonnx
from tests.support import builders, judge


def needless(run, disagree, units=None):
    """For each finding and each changed unit, whether the finding holds with that unit put back."""
    results = []
    for finding in (each for each in run.findings if each.origin == "generated"):
        row, seed = run.input(finding), run.seed(finding)
        assert finding.shrunk and disagree(row)
        for unit in units or range(len(row)):
            back = row.copy()
            back[unit] = seed[unit]
            results += [disagree(back)] if (back != row).any() else []
    return results


def disagreement(paths, least=0.001):
    def disagree(row):
        first, second = (np.diff(judge.scorer(path, np.asarray)(row))[0] for path in paths)
        return first * second < 0 and min(abs(first), abs(second)) >= least

    return disagree


@pytest.mark.parametrize("flags", [False, True])
@pytest.mark.parametrize("steps", [4, 100])
def test_no_feature_can_go_back_however_few_the_steps(flags, steps):
    paths, seeds = builders.twins(40, 16, 2), builders.rows(40, 40)
    seeds = np.float64(seeds > 0) if flags else seeds
    arguments = {"strategy": "random", "steps": steps, "constraints": {"features": {"max_changed": 40}}}
    bold, shrunk = (dxonnx.fuzz(paths, seeds, **arguments, shrink=on) for on in (False, True))
    results = needless(shrunk, disagreement(paths))
    assert len(results) > 10 and not any(results)
    assert shrunk.info.totals.constraints[0].median_size < 0.6 * bold.info.totals.constraints[0].median_size


def test_an_amount_is_cut_to_the_least_that_holds():
    model = builders.dense(([[0, 1], [0, 0], [0, 0]], [0, -37.5]))
    rules = [{"match": "*", "min": 0, "max": 1000}]
    run = dxonnx.fuzz(model, np.float64([[2, 5, 7], [900, 3, 8]]), constraints={"features": {"rules": rules}})
    changes = {f.seed_index: [(change.feature, change.after) for change in f.changes] for f in run.findings}
    assert changes == {0: [("0", 38)], 1: [("0", 37)]}


def test_groups_and_related_features_go_back_together():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 40))
    frame = pandas.DataFrame({"a": a, "twice": 2 * a, "b": b, "k": rng.choice(list("xyz"), 40)})
    paths = builders.twins(6, 16, 2)
    features = {"one_hot": ["k_*"], "relations": ["twice == 2 * a"], "max_changed": 6}
    seeds = pandas.get_dummies(frame).astype(float)
    run = dxonnx.fuzz(paths, seeds, constraints={"features": features}, strategy="random")
    results = needless(run, disagreement(paths), units=[[0, 1], [2], [3, 4, 5]])
    assert len(results) > 10 and not any(results)
    assert dxonnx.replay(run).reproduced == len(run.findings)

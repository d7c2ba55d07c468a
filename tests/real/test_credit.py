"""Properties of the credit pipelines, against brute force in onnxruntime."""

import numpy as np
import pandas
import pytest

import dxonnx
from tests.support import judge

pytestmark = pytest.mark.slow
ROUNDING = 2e-6


def answers(path, rows):
    """The labels that the model gives, and its probabilities of the second class."""
    session = judge.session(path)
    feed = {
        port.name: rows[[port.name]].to_numpy(object if "string" in port.type else np.float32)
        for port in session.get_inputs()
    }
    labels, shares = session.run(None, feed)
    return labels, np.array([each[1] for each in shares])


@pytest.mark.parametrize("name", ["lr", "rf", "xgb", "lgb"])
def test_the_counts_are_those_of_brute_force(data, name):
    path, rows = data / f"credit/{name}.onnx", pandas.read_csv(data / "credit/test.csv")
    properties = [
        {"invariant": ["sex"]},
        {"invariant": ["sex"], "tolerance": 0.05},
        {"monotonic": {"duration": "decreasing"}},
        {"monotonic": {"duration": "decreasing"}, "tolerance": 0.01},
        {"monotonic": {"duration": "increasing"}},
    ]
    run = dxonnx.fuzz(path, data / "credit/test.csv", labels="risk", config={"properties": properties}, out="run")

    labels, scores = answers(path, rows)
    other_labels, other_scores = answers(path, rows.assign(sex=rows.sex.map({"male": "female", "female": "male"})))
    rises = np.array(
        [
            (answers(path, rows.assign(duration=months))[1] - scores) * np.sign(months - rows.duration)
            for months in range(rows.duration.min(), rows.duration.max() + 1)
        ]
    )
    expected = [
        labels != other_labels,
        np.abs(scores - other_scores) > 0.05 + ROUNDING,
        rises.max(axis=0) > ROUNDING,
        rises.max(axis=0) > 0.01 + ROUNDING,
        rises.min(axis=0) < -ROUNDING,
    ]
    found = [sorted(f.seed_index for f in run.findings if f.constraint_id == place) for place in range(len(expected))]
    assert found == [np.flatnonzero(each).tolist() for each in expected]
    assert dxonnx.replay(run).reproduced == len(run.findings) > 0
    for line in judge.findings("run")[::10]:
        row = pandas.read_csv(f"run/{line['file']}")
        assert answers(path, row)[1][0] == pytest.approx(line["scores"][1], abs=ROUNDING)

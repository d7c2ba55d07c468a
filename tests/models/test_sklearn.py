"""Models as scikit-learn and skl2onnx really write them."""

import numpy as np
import onnxruntime
import pandas
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dxonnx
from tests.support import builders, judge

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_a_forest_against_a_network_beats_random():
    x, y = load_breast_cancer(return_X_y=True)
    network = make_pipeline(StandardScaler(), MLPClassifier((16,), random_state=0, max_iter=150))
    fitted = {
        "forest": RandomForestClassifier(30, random_state=0).fit(x[::2], y[::2]),
        "net": network.fit(x[::2], y[::2]),
    }
    models = [builders.saved(to_onnx(each, np.float32(x[:1])), f"{name}.onnx") for name, each in fitted.items()]
    run = dxonnx.fuzz(models, x[1::4], steps=100, shrink=False, out="run")
    blind = dxonnx.fuzz(models, x[1::4], steps=100, shrink=False, strategy="random")
    assert run.info.strategy == "trees" and not run.info.warnings
    assert run.info.queries <= blind.info.queries
    assert run.info.totals.findings > 1.5 * blind.info.totals.findings
    for line in judge.findings("run"):
        assert judge.split([judge.scorer(path, np.asarray, 1)(judge.read("run", line["file"])) for path in models])


def test_pipelines_with_text_columns_and_a_cutoff_change_a_category():
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "amount": np.float32(rng.gamma(2, 50, 1500).round(2)),
            "age": np.float32(np.where(rng.random(1500) < 0.1, np.nan, rng.integers(18, 80, 1500))),
            "country": rng.choice(["NO", "DE", "São Tomé", "US"], 1500),
            "channel": rng.choice(["web", "shop", "phone"], 1500),
        }
    )
    risk = frame.amount / 60 + 2 * (frame.country == "US") + (frame.channel == "web") - 6
    fraud = (rng.random(1500) < 1 / (1 + np.exp(-risk))).astype(int)
    for name, columns, last in (
        ("a", list(frame), LogisticRegression()),
        ("b", list(frame)[::-1], MLPClassifier((8,), random_state=0, learning_rate_init=0.02, max_iter=40)),
    ):
        numbers = make_pipeline(SimpleImputer(), StandardScaler())
        steps = make_column_transformer((numbers, ["amount", "age"]), (OneHotEncoder(), ["country", "channel"]))
        builders.saved(
            to_onnx(make_pipeline(steps, last).fit(frame[columns], fraud), frame[columns][:1]), f"{name}.onnx"
        )
    rules = [
        {"match": "*", "may": "stay"},
        {"match": ["country", "channel"], "may": "change"},
        {"match": "amount", "may": "change", "within": "10%"},
    ]
    config = {"models": {"default": {"cutoff": 0.05}}, "constraints": [{"features": {"rules": rules}}]}
    run = dxonnx.fuzz(
        ["a.onnx", "b.onnx"], frame[:80].assign(fraud=fraud[:80]), labels="fraud", config=config, steps=80, out="run"
    )
    assert all(model.gradients for model in run.info.models)
    changed = 0
    for line in judge.findings("run", "generated"):
        row, seed = judge.read_row("run", line["file"]), frame.iloc[line["seed_index"]]
        feed = {name: np.array([[row[name]]]) for name in ("country", "channel")}
        feed |= {name: np.float32([[row[name] or "nan"]]) for name in ("amount", "age")}
        sessions = (onnxruntime.InferenceSession(f"{name}.onnx", providers=["CPUExecutionProvider"]) for name in "ab")
        low, high = sorted(session.run(None, feed)[1][0][1] for session in sessions)
        assert low < 0.05 < high
        assert (
            np.array_equal(feed["age"][0, 0], seed.age, equal_nan=True)
            and abs(float(row["amount"]) / seed.amount - 1) <= 0.100001
        )
        changed += (row["country"], row["channel"]) != (seed.country, seed.channel)
    assert changed >= 5


@pytest.mark.parametrize("probability", [False, True])
def test_an_svm_is_judged_by_its_own_label(probability):
    from sklearn.svm import SVC

    x = np.float32(builders.rows(120, 4))
    y = (x[:, 0] + x[:, 1] ** 2 > 0.8).astype(int)
    fitted = {"svm": SVC(probability=probability).fit(x, y), "line": LogisticRegression().fit(x, y)}
    models = [builders.saved(to_onnx(each, x[:1]), f"{name}.onnx") for name, each in fitted.items()]
    run = dxonnx.fuzz(models, (x[:40], y[:40]), steps=30, out="run")
    assert run.info.totals.accuracy[0] > 0.9 and run.findings
    for line in judge.findings("run"):
        assert len({judge.scorer(path, np.asarray)(judge.read("run", line["file"]))[0] for path in models}) == 2

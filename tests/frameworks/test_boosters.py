"""XGBoost and LightGBM: `convert`, `diff` against the original, and the ways in which their exports really differ."""

from pathlib import Path

import joblib
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dxonnx
from dxonnx.converters.frameworks.exports import export_model
from dxonnx.converters.frameworks.job import Job
from dxonnx.errors import ModelError

pytestmark = pytest.mark.slow
xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")
pytest.importorskip("onnxmltools")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"ab": RNG.integers(0, 50, 300), "c": RNG.integers(-90, 90, 300) / 8, "d": RNG.random(300) < 0.4})
ROWS = ROWS.astype({"d": int})
AMOUNT = (ROWS.ab / 10 + ROWS.c / 4 + ROWS.d).to_numpy()
TARGETS = {"binary": np.int64(AMOUNT > 4), "multiclass": np.digitize(AMOUNT, [1, 4]), "regression": AMOUNT}


def export_unchecked(fitted):
    """Writes what `convert` would refuse, as a user's own export script would."""
    onnx.save(export_model("sklearn", fitted, Job("m")).model, "m.onnx")


def estimator(package, job, **options):
    if package == "xgboost":
        return (xgboost.XGBRegressor if job == "regression" else xgboost.XGBClassifier)(**{"n_estimators": 8} | options)
    kind = lightgbm.LGBMRegressor if job == "regression" else lightgbm.LGBMClassifier
    return kind(**{"n_estimators": 8, "verbose": -1} | options)


@pytest.mark.parametrize(("job", "named"), [("binary", True), ("multiclass", False), ("regression", True)])
@pytest.mark.parametrize("file", ["m.ubj", "m.txt", "xgboost.joblib", "lightgbm.joblib"])
def test_a_booster_converts_and_its_export_is_equal(cli, file, named, job):
    package = "lightgbm" if file in ("m.txt", "lightgbm.joblib") else "xgboost"
    rows = ROWS if named else ROWS.to_numpy()
    fitted = estimator(package, job).fit(rows, TARGETS[job])
    trust = ["--allow-code"] if file.endswith("joblib") else []
    if trust:
        joblib.dump(fitted, file)
    else:
        getattr(fitted, "booster_", fitted).save_model(file)
    ROWS.to_csv("rows.csv", index=False)
    cli("convert", file, *trust, "--example", "rows.csv", "-o", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
    expected = fitted.predict(rows)[:, None] if job == "regression" else fitted.predict_proba(rows)
    np.testing.assert_allclose(session.run(None, {"input": np.float32(ROWS)})[-1], expected, atol=1e-5)
    found = cli("diff", file, "m.onnx", *trust, "--seeds", "rows.csv", "--json").json
    assert found["copies"][0]["grade"] == "equal" and package in found["versions"]
    assert found["tasks"][0]["task"] == ("regression" if job == "regression" else "classification")


@pytest.mark.parametrize("saved_by", ["estimator", "booster"])
def test_xgboost_after_early_stopping_answers_as_what_saved_it(saved_by):
    noise = RNG.integers(0, 2, 300)
    fitted = estimator("xgboost", "binary", n_estimators=50, early_stopping_rounds=5)
    fitted.fit(ROWS, TARGETS["binary"], eval_set=[(ROWS, noise)], verbose=False)
    booster = fitted.get_booster()
    (fitted if saved_by == "estimator" else booster).save_model("m.json")
    expected = fitted.predict_proba(ROWS)[:, 1] if saved_by == "estimator" else booster.predict(xgboost.DMatrix(ROWS))
    dxonnx.convert("m.json", "m.onnx")
    found = dxonnx.diff(["m.json", "m.onnx"], ROWS)
    session = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"input": np.float32(ROWS)})[1][:, 1], expected, atol=1e-5)
    assert found.copies[0].grade == "equal"


@pytest.mark.parametrize("objective", ["multi:softmax", "count:poisson"])
def test_other_objectives_of_xgboost(objective):
    options = {"objective": objective} | ({"num_class": 3} if "multi" in objective else {})
    booster = xgboost.train(options, xgboost.DMatrix(ROWS, TARGETS["multiclass"]), 4)
    dxonnx.convert(booster, "m.onnx", example=ROWS)
    assert dxonnx.diff([booster, "m.onnx"], ROWS).copies[0].grade == "equal"


@pytest.mark.parametrize("file", ["m.json", "m.ubj", "m.txt"])
def test_a_file_that_is_cut_off_is_refused(cli, file):
    fitted = estimator("lightgbm" if file == "m.txt" else "xgboost", "binary").fit(ROWS, TARGETS["binary"])
    getattr(fitted, "booster_", fitted).save_model(file)
    whole = Path(file).read_bytes()
    for share in (0.01, 0.3, 0.6, 0.95):
        Path(file).write_bytes(whole[: int(len(whole) * share)])
        assert file in cli("inspect", file, code=2).err


def towns(count=400):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"town": rng.choice(list("abcdefghijkl"), count), "job": rng.choice(list("mnopqrst"), count)})
    frame["age"] = rng.integers(18, 80, count)
    return frame, np.int64((frame.town < "f") ^ (frame.job < "p") ^ (frame.age > 70))


def encoded(last, sparse):
    encoder = OneHotEncoder(sparse_output=sparse)
    return make_pipeline(make_column_transformer((encoder, ["town", "job"]), remainder="passthrough"), last)


@pytest.mark.parametrize(("package", "sparse"), [("xgboost", False), ("lightgbm", False), ("lightgbm", True)])
def test_a_booster_inside_a_pipeline(package, sparse):
    frame, labels = towns()
    fitted = encoded(estimator(package, "binary"), sparse).fit(frame, labels)
    dxonnx.convert(fitted, "m.onnx", example=frame)
    assert dxonnx.diff([fitted, "m.onnx"], frame, limit=40).copies[0].grade == "equal"


def changed_rows(fitted, frame, path="m.onnx"):
    """Where the export's label is not the original's, by no code of dxonnx."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    if session.get_inputs()[0].name == "input":
        feed = {"input": np.float32(frame)}
    else:
        types = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(int64)": np.int64}
        feed = {each.name: frame[[each.name]].to_numpy(types[each.type]) for each in session.get_inputs()}
    return session.run(None, feed)[0].ravel() != fitted.predict(frame)


def assert_diff_fails_on(changed, fitted, frame):
    found = dxonnx.diff([fitted, "m.onnx"], frame)
    output = found.copies[0].outputs[0]
    assert found.outcome == "failed" and output.compared - output.agreed == changed[~frame.duplicated()].sum()


def test_xgboost_reads_a_sparse_encoders_zeros_as_missing():
    frame, labels = towns()
    fitted = encoded(estimator("xgboost", "binary", n_estimators=30), sparse=True).fit(frame, labels)
    with pytest.raises(ModelError, match="zeros that a sparse matrix leaves out"):
        dxonnx.convert(fitted, "m.onnx", example=frame)
    export_unchecked(fitted)
    changed = changed_rows(fitted, frame)
    assert changed.mean() > 0.2
    assert_diff_fails_on(changed, fitted, frame)


def test_lightgbms_thresholds_on_unix_times_do_not_fit_float32():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"time": 1_700_000_000 + rng.integers(0, 3600, 400), "size": rng.integers(0, 9, 400)})
    fitted = estimator("lightgbm", "binary", n_estimators=30).fit(frame, frame.time // 600 % 2)
    with pytest.raises(ModelError, match="float32"):
        dxonnx.convert(fitted, "m.onnx", example=frame)
    export_unchecked(fitted)
    changed = changed_rows(fitted, frame)
    assert changed.any()
    assert_diff_fails_on(changed, fitted, frame)


def test_the_credit_pipelines_export_scales_in_float32_and_fuzz_finds_what_a_sweep_does(cli, data):
    train = pd.read_csv(data / "credit/train.csv")
    rows = pd.read_csv(data / "credit/test.csv").drop(columns="risk")
    rows.to_csv("rows.csv", index=False)
    numbers = list(rows.select_dtypes("number"))
    texts = [name for name in rows if name not in numbers]
    steps = make_column_transformer((OneHotEncoder(sparse_output=False), texts), (StandardScaler(), numbers))
    fitted = make_pipeline(steps, xgboost.XGBClassifier()).fit(train[list(rows)], train.risk)
    joblib.dump(fitted, "m.joblib")
    export_unchecked(fitted)
    untouched = changed_rows(fitted, rows)
    assert untouched.any()
    assert_diff_fails_on(untouched, fitted, rows)
    swept = untouched.copy()
    for name in ("age", "duration"):
        values = np.arange(rows[name].min(), rows[name].max() + 1)
        sweep = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
        swept |= changed_rows(fitted, sweep).reshape(len(rows), -1).any(axis=1)
    rules = [{"match": "*", "may": "stay"}, {"match": ["age", "duration"], "may": "change"}]
    one_column = {"features": {"max_changed": 1, "rules": rules}}
    run = dxonnx.fuzz(["m.joblib", "m.onnx"], "rows.csv", constraints=one_column, allow_code=True, out="run")
    assert len({finding.seed_index for finding in run.findings}) >= swept.sum() > untouched.sum()
    saved = pd.concat(pd.read_csv(Path("run", finding.file)) for finding in run.findings)
    assert changed_rows(fitted, saved).all()

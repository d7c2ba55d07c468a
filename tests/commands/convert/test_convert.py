"""`convert` writes only an export that matches its source on every example."""

import re
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import pandas
import pytest
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import dxonnx
from dxonnx.errors import ModelError, SeedError

X = np.random.default_rng(0).normal(size=(200, 3))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


def exported(model, feed):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)


def refusal(source, **options):
    with pytest.raises(ModelError) as caught:
        dxonnx.convert(source, "out.onnx", **options)
    assert not list(Path().glob("*.onnx"))
    return str(caught.value)


def named_rows(message):
    return [int(row) for row in re.findall(r"(?:row |index |x\[)(\d+)", message)]


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_rows_at_a_threshold_are_named_wherever_they_are(cli, suffix):
    even = np.arange(0.0, 200, 2)[:, None]
    fitted = make_pipeline(StandardScaler(), DecisionTreeRegressor(random_state=0)).fit(even, even[:, 0] % 4)
    rows = np.concatenate([np.resize(even, (1500, 1)), even + 1])
    (found,) = exported(to_onnx(fitted, np.float32(even)).SerializeToString(), {"X": np.float32(rows)})
    wrong = np.flatnonzero(np.abs(found[:, 0] - fitted.predict(rows)) > 1)
    assert len(wrong) and wrong[0] >= 1500
    joblib.dump(fitted, "m.joblib")
    np.save("rows.npy", rows)
    np.savetxt("rows.csv", rows, header="\nx\n,", comments="")
    # A spreadsheet shows the first example in row 4, below the header and two empty rows.
    first = 4 if suffix == "csv" else 0
    err = cli("convert", "m.joblib", "--allow-code", "--example", f"rows.{suffix}", "-o", "out.onnx", code=2).err
    message = " ".join(err.split())
    assert f"{len(wrong)} of 200 examples" in message and named_rows(message) == list(first + wrong[:10])
    assert "float32" in message and "threshold" in message and not Path("out.onnx").exists()
    assert "threshold" in refusal(fitted)


def test_a_pass_says_what_it_covered(cli):
    joblib.dump(make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, Y), "m.joblib")
    np.save("rows.npy", np.resize(X, (1100, 3)))
    arguments = ["convert", "m.joblib", "--allow-code", "-o", "out.onnx", "--overwrite"]
    out = cli(*arguments, "--example", "rows.npy").out
    assert "1,100 of 1,100" in out and "48 copies with a value missing" in out
    result = cli(*arguments, "--example", "rows.npy", "--no-missing-values", "--json").json
    assert (result["rows"], result["rows_with_missing_values"]) == (1100, 0)
    assert "500 random inputs" in cli(*arguments).out


def test_the_source_is_asked_at_the_examples_own_precision():
    times = 1.7e9 + np.arange(100.0)[:, None]
    fitted = make_pipeline(StandardScaler(), LinearRegression()).fit(times, np.arange(100))
    assert "drops digits" in refusal(fitted, example=times)


@pytest.mark.parametrize("with_gaps", [False, True])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, RandomForestClassifier, ExtraTreesRegressor])
def test_exported_trees_send_missing_values_where_the_source_does(kind, with_gaps):
    gapped = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    fitted = kind(random_state=0, max_depth=4).fit(gapped if with_gaps else X, Y)
    result = dxonnx.convert(fitted, "out.onnx", example=X)
    expected = getattr(fitted, "predict_proba", fitted.predict)(gapped)
    np.testing.assert_allclose(exported("out.onnx", {"input": np.float32(gapped)})[-1].squeeze(), expected, atol=1e-5)
    assert result.rows_with_missing_values == 48


def test_missing_values_that_the_export_mistreats_are_refused():
    trees = [(name, DecisionTreeRegressor(max_depth=3, random_state=0)) for name in "ab"]
    frame = pandas.DataFrame(X, columns=["age", "amount", "unused"])
    fitted = VotingRegressor(trees).fit(frame, frame.amount > 1)
    message = refusal(fitted, example=frame)
    assert "missing in 'amount'." in message and "--no-missing-values" in message
    gapped = frame.assign(amount=frame.amount.mask(frame.index.isin([77, 199])))
    message = refusal(fitted, example=gapped, missing_values=False)
    assert named_rows(message) == [77, 199] and "has a missing value" in message
    assert dxonnx.convert(fitted, "out.onnx", example=frame, missing_values=False).rows == 200


def test_an_empty_cell_is_the_missing_category():
    frame = pandas.DataFrame({"town": np.resize(np.array(["a", "b", np.nan], object), 200), "age": X[:, 0]})
    steps = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    fitted = make_pipeline(steps, LogisticRegression()).fit(frame, frame.town.isna())
    frame.to_csv("rows.csv", index=False)
    assert dxonnx.convert(fitted, "out.onnx", example="rows.csv").rows_with_missing_values == 16
    assert exported("out.onnx", {"town": np.array([["nan"]]), "age": np.float32([[0]])})[0] == [1]


def test_a_row_that_the_source_refuses_is_named():
    fitted = LogisticRegression().fit(X, Y)
    rows = X.copy()
    rows[150, 1] = np.nan
    with pytest.raises(SeedError, match="seed 150"):
        dxonnx.convert(fitted, "out.onnx", example=rows)
    assert dxonnx.convert(fitted, "out.onnx", example=X).rows_with_missing_values == 0


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_k_means_is_asked_in_the_precision_that_it_was_fitted_in(precision):
    assert dxonnx.convert(KMeans(3, random_state=0).fit(precision(X)), "out.onnx", example=X).rows == 200


@pytest.mark.parametrize("text", ["1,\n3,4\n", "a,b\n1,\n,\n \n3,4\n", "a,b,\n1,,\n3,4,\n"])
def test_a_networks_csv_keeps_its_gaps_and_gains_none(text):
    from dxonnx.commands.convert.seeds import read_csv

    Path("rows.csv").write_text(text)
    np.testing.assert_array_equal(read_csv("rows.csv", print).values, [[1, np.nan], [3, 4]])


def test_an_output_that_the_source_lacks_is_called_unchecked():
    result = dxonnx.convert(SVC().fit(X, Y), "out.onnx", example=X)
    assert result.unchecked_outputs == (result.outputs[1].name,)


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_convert_and_diff_agree_about_one_export(steps):
    even = np.arange(0.0, 200, 2)[:, None]
    fitted = make_pipeline(*steps, DecisionTreeRegressor(random_state=0)).fit(even, even[:, 0] % 4)
    passed = dxonnx.diff([fitted, to_onnx(fitted, np.float32(even))], even + 1).passed
    assert passed == (not steps)
    options = {"example": even + 1, "missing_values": False, "report": "page.html", "junit": "junit.xml"}
    if passed:
        assert dxonnx.convert(fitted, "out.onnx", **options).check().grade == "equal"
    else:
        assert "Open page.html" in refusal(fitted, **options)
    assert ("is equal to" in Path("page.html").read_text()) == passed
    assert ('errors="0"' in Path("junit.xml").read_text()) == passed


def test_random_inputs_decide_where_the_examples_are_too_few():
    result = dxonnx.convert(LogisticRegression().fit(X, Y), "out.onnx", example=X[:1])
    assert result.checked_on == "random" and "1 distinct seed" in result.warnings[0]

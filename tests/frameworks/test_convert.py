"""`dxonnx convert` against the real frameworks. TensorFlow and JAX have an environment of their own."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.errors import ModelError
from tests.frameworks import factories
from tests.support import judge
from tests.system.processes import environment, finish, start

pytestmark = pytest.mark.slow
X = np.float32(np.random.default_rng(0).random((3, 8, 8)))


def assert_exported(expected, inputs=X):
    (model,) = dxonnx.inspect("out.onnx")
    assert model.gradients and model.inputs[0].shape[0] is None
    found = [judge.scorer("out.onnx", np.asarray, -1)(x) for x in inputs]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("form", ["factory", "program"])
def test_pytorch(cli, form):
    pytest.importorskip("onnxscript")
    network, x = factories.torch_network().eval(), torch.tensor(X[:, None])
    if form == "factory":
        torch.save(network.state_dict(), "w.pt")
        cli(
            "convert",
            f"{factories.__file__}:torch_network",
            "--weights",
            "w.pt",
            "--input-shape",
            "1,8,8",
            "-o",
            "out.onnx",
        )
    else:
        torch.export.save(torch.export.export(network, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)), "m.pt2")
        cli("convert", "m.pt2", "--allow-code", "-o", "out.onnx")
    assert_exported(network(x).detach())


def test_scikit_learn_needs_the_flag_for_a_pickle(cli):
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    x, y = load_iris(return_X_y=True)
    fitted = LogisticRegression(max_iter=500).fit(x, y)
    Path("m.pkl").write_bytes(pickle.dumps(fitted))
    assert "--allow-code" in cli("convert", "m.pkl", "-o", "out.onnx", code=2).err
    cli("convert", "m.pkl", "--allow-code", "-o", "out.onnx")
    assert_exported(fitted.predict_proba(x[::30]), x[::30])
    assert "--overwrite" in cli("convert", "m.pkl", "--allow-code", "-o", "out.onnx", code=2).err


def late_outliers():
    rows = np.random.default_rng(0).random((100, 4))
    rows[[40, 99], 2] = 9
    return rows


class Frozen(torch.nn.Module):
    """Is `run` when it is run, and `traced` when it is exported."""

    def __init__(self, run, traced):
        super().__init__()
        self.run = run
        self.traced = traced

    def forward(self, x):
        return self.traced(x) if torch.compiler.is_exporting() else self.run(x)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda x: torch.where(x > 5, x * x, x), r"(?s)2 of 100 examples: row 42, row 101.*Python branch"),
        (torch.nan_to_num, "missing in column 0 of 'input', column 1"),
        (lambda x: x + torch.rand_like(x), "asked twice"),
        (lambda x: x * 1.003, "rounding"),
    ],
)
def test_a_wrong_export_of_pytorch_is_explained(run, expected):
    pytest.importorskip("onnxscript")
    np.savetxt("rows.csv", late_outliers(), delimiter=",", header="a,b,c,d")
    with pytest.raises(ModelError, match=expected):
        dxonnx.convert(Frozen(run, torch.abs), "out.onnx", example="rows.csv")


def test_an_empty_cell_in_a_networks_example_is_a_missing_value():
    pytest.importorskip("onnxscript")
    Path("rows.csv").write_text("1,\n" + "2,3\n4,5\n6,7\n8,9\n" * 10)
    result = dxonnx.convert(Frozen(torch.nan_to_num, torch.nan_to_num), "out.onnx", example="rows.csv")
    assert (result.rows, result.rows_with_missing_values) == (41, 32)


def test_the_credit_forest_is_refused_until_its_scaler_goes(data):
    import pandas
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    table = pandas.read_csv(data / "credit/train.csv")
    risk = table.pop("risk")
    numbers = list(table.select_dtypes("number"))

    def convert(scaler):
        steps = make_column_transformer((scaler, numbers), (OneHotEncoder(), list(table.drop(columns=numbers))))
        forest = make_pipeline(steps, RandomForestClassifier(random_state=0)).fit(table, risk)
        return dxonnx.convert(forest, "out.onnx", example=data / "credit/test.csv")

    with pytest.raises(ModelError, match=r"(?s)on \d\d of 300 examples.*without scaling"):
        convert(StandardScaler())
    assert convert("passthrough").rows == 300


@pytest.fixture
def other_python():
    if not (python := os.environ.get("DXONNX_FRAMEWORKS_PYTHON")):
        pytest.skip("needs TensorFlow and JAX: run .ci/frameworks and set DXONNX_FRAMEWORKS_PYTHON")
    np.save("x.npy", X)
    return python


def run_there(python, code):
    lines = f"import numpy as np\nfrom tests.frameworks.factories import *\nx = np.load('x.npy')\n{code}"
    subprocess.run([python, "-c", lines], env=environment(), check=True)


def test_keras_and_saved_models(other_python):
    run_there(
        other_python, "m = keras_network(); m.save('m.keras'); m.export('saved'); np.save('y.npy', m(x[..., None]))"
    )
    for source in (["m.keras"], ["saved", "--allow-code"]):
        finish(start("convert", *source, "-o", "out.onnx", "--overwrite", python=other_python))
        assert_exported(np.load("y.npy"))


@pytest.mark.parametrize("framework", ["keras", "jax"])
def test_every_example_is_checked(other_python, framework):
    np.save("rows.npy", late_outliers())
    source = f"{factories.__file__}:{framework}_with_a_frozen_branch"
    _, err = finish(start("convert", source, "--example", "rows.npy", "-o", "out.onnx", python=other_python), code=2)
    assert "2 of 100 examples: x[40], x[99]" in err


def test_jax(other_python):
    run_there(other_python, "np.save('y.npy', jax_network()(x[:, 0, :6]))")
    finish(
        start(
            "convert", f"{factories.__file__}:jax_network", "--input-shape", "6", "-o", "out.onnx", python=other_python
        )
    )
    assert_exported(np.load("y.npy"), X[:, 0, :6])


BRANCHING = """
import torch

class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x
"""


def test_a_refusal_comes_without_torchs_dumps(cli):
    pytest.importorskip("onnxscript")
    Path("net.py").write_text(BRANCHING)
    job = ["convert", "net.py:Branching", "--input-shape", 4, "-o", "out.onnx"]
    problem, _ = cli(*job, code=2).err.splitlines()
    assert problem.startswith("error: net.py:Branching can't be exported") and "data-dependent" in problem
    assert "def forward" in cli(*job, "--verbose", code=2).err

"""`dxonnx convert` against the real frameworks. TensorFlow and JAX have an environment of their own."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import dxonnx
from tests import judge
from tests.frameworks import factories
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


def test_jax(other_python):
    run_there(other_python, "np.save('y.npy', jax_network()(x[:, 0, :6]))")
    finish(
        start(
            "convert", f"{factories.__file__}:jax_network", "--input-shape", "6", "-o", "out.onnx", python=other_python
        )
    )
    assert_exported(np.load("y.npy"), X[:, 0, :6])

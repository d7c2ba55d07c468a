"""Models in their own frameworks, beside their exports."""

import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import dxonnx
from dxonnx.errors import ModelError
from dxonnx.model_files.reader import open_files
from tests.support import builders
from tests.system.processes import environment

ROWS = builders.rows(40, 6)
LAYERS = builders.random_layers(6, 8, 3)
NETWORK = """
import numpy, torch

def build():
    print("building")
    open("ran", "w").close()
    network = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(8, 3))
    network.load_state_dict(torch.load(__file__.replace("net.py", "w.pt")))
    return network

def predict(x):
    return build().eval()(torch.tensor(x).float())
"""


def network(layers=LAYERS):
    """In training mode, as a module is born."""
    made = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(8, 3))
    for linear, (weights, bias) in zip(made[::3], layers, strict=True):
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    return made


def function(x):
    (first, first_bias), (second, second_bias) = LAYERS
    return (x @ first + first_bias).clip(0) @ second + second_bias


@pytest.fixture
def files():
    """`m0.onnx` is the network, and `m1.onnx` a near twin."""
    builders.twins(6, 8, 3)
    np.save("rows.npy", ROWS)
    Path("net.py").write_text(NETWORK)
    torch.save(network().state_dict(), "w.pt")


def table(count=120):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"unused": 1, "town": rng.choice(["a", "b", "NA"], count), "age": rng.integers(18, 80, count)})
    frame["kind"] = rng.choice([2, 5], count)
    return frame, np.where((frame.age + 20 * (frame.town == "a") + rng.normal(0, 9, count)) > 55, "old", "new")


def pipeline(last):
    steps = make_column_transformer((OneHotEncoder(), ["town", "kind"]), (StandardScaler(), ["age"]))
    return make_pipeline(steps, last).fit(*table())


def grades(models, seeds=ROWS, **options):
    return [copy.grade for copy in dxonnx.diff(models, seeds, **options).copies]


@pytest.mark.parametrize("original", [network, lambda: function, lambda: lambda x: function(x).tolist()])
def test_a_right_export_is_equal_and_a_wrong_one_is_not(files, original):
    assert grades([original(), "m0.onnx", "m1.onnx"], tolerance=0.01) == ["equal", "different"]
    assert grades(["m0.onnx", original()]) == ["equal"]


def test_a_module_of_images_is_fed_as_its_export_is(digit_folder):
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 10, 28), torch.nn.Flatten())
    nodes = [builders.node("Conv", ["x", "weight", "bias"], ["c"]), builders.node("Flatten", ["c"], ["y"])]
    ports = [builders.port("x", [1, 1, 28, 28])], [builders.port("y", [1, 10])]
    assert grades([module, builders.model(nodes, *ports, module[0].state_dict())], digit_folder) == ["equal"]


def test_a_live_module_is_left_as_it_came_and_gives_its_own_gradients(files):
    module = network()
    other = network(builders.random_layers(6, 8, 3, jitter=0.1))
    run = dxonnx.fuzz([module, other], ROWS, steps=30, strategy="deepxplore")
    assert [each.gradients for each in run.info.models] == [True, True] and run.info.strategy == "deepxplore"
    assert any(finding.origin == "generated" for finding in run.findings)
    assert module.training and all(each.grad is None and each.requires_grad for each in module.parameters())
    assert dxonnx.inspect("net.py:build", allow_code=True)[0].producer == "torch"


def test_a_function_borrows_gradients_and_gives_its_own_verdicts(files):
    run = dxonnx.fuzz([function, "m1.onnx"], ROWS, steps=30, out="run")
    assert any("borrows those of m1.onnx" in note for note in run.info.notes)
    generated = [finding for finding in run.findings if finding.origin == "generated"]
    as_files = dxonnx.fuzz(["m0.onnx", "m1.onnx"], ROWS, steps=30).findings
    assert len(run.findings) >= 0.9 * len(as_files) and len(generated) > 10
    for finding in generated:
        assert function(np.load(Path("run", finding.file))).argmax() == finding.predictions[0] != finding.predictions[1]
    with pytest.raises(ModelError, match="model1 is not at any path"):
        dxonnx.replay("run")
    assert dxonnx.replay("run", {"model1": function}, expect="reproduced").passed
    with pytest.raises(dxonnx.DxonnxError, match="models have changed"):
        dxonnx.fuzz([lambda x: -function(x), "m1.onnx"], ROWS, steps=30, out="run", resume=True)


def test_an_original_sees_the_stored_digits():
    """In float32, these times are all one."""
    times = 1_700_000_000.0 + np.arange(30.0)[:, None] * [1, 1]
    export = builders.dense((np.eye(2), [-1.7e9, -1.7e9]))
    estimator = LinearRegression().fit(times, times - 1.7e9)
    for original in (lambda x: x - 1.7e9, estimator):
        worst = dxonnx.diff([original, export], times, task="regression").copies[0].outputs[0].worst_seeds[0]
        assert np.allclose(worst.answers, [[29, 29], [0, 0]], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("last", [LogisticRegression(), SVC()], ids=type)
def test_a_pipeline_of_texts_and_numbers(cli, last):
    joblib.dump(pipeline(last), "m.joblib")
    table()[0].to_csv("rows.csv", index=False)
    cli("convert", "m.joblib", "--allow-code", "-o", "m.onnx")
    found = cli("diff", "m.joblib", "m.onnx", "--seeds", "rows.csv", "--allow-code", "--json").json
    assert found["copies"][0]["grade"] == "equal" and found["seeds"] == 120
    assert (found["models"][0]["runtime"], found["models"][0]["precision"]) == ("sklearn", "f64")
    assert not dxonnx.diff([pipeline(LogisticRegression(C=0.001)), "m.onnx"], "rows.csv").passed


def test_a_function_gets_a_tables_columns_by_name():
    fitted = pipeline(LogisticRegression())
    dxonnx.convert(fitted, "m.onnx")
    assert grades([lambda columns: fitted.predict_proba(pd.DataFrame(columns)), "m.onnx"], table()[0]) == ["equal"]


def test_an_encoders_missing_category_reaches_the_original_as_missing():
    frame, labels = table()
    frame.loc[frame.town == "a", "town"] = np.nan
    fitted = pipeline(LogisticRegression()).fit(frame, labels)
    dxonnx.convert(fitted, "m.onnx", example=frame)
    assert grades([fitted, "m.onnx"], frame) == ["equal"]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [3, None])
def test_an_exported_program_of_any_batch(cli, files, batch):
    class Baked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = network().eval()

        def forward(self, x):
            return self.inner(x.reshape(len(x) if batch else -1, 6))

    shapes = None if batch else ({0: torch.export.Dim("n")},)
    torch.export.save(torch.export.export(Baked(), (torch.zeros(3, 6),), dynamic_shapes=shapes), "m.pt2")
    cli("diff", "m.pt2", "m0.onnx", "--seeds", "rows.npy", "--allow-code", "--tolerance", 1e-5)
    assert dxonnx.inspect("m.pt2", allow_code=True)[0].gradients


class Marks:
    """Leaves a file behind when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("model", ["m.joblib", "m.pt", "net.py:build", "net.py:predict@batch=2", "net:build"])
def test_no_command_runs_code_without_the_flag(cli, files, model):
    Path("m.joblib").write_bytes(pickle.dumps(Marks()))
    torch.save(Marks(), "m.pt")
    for command in ("diff", "fuzz", "coverage", "init", "compare"):
        assert "--allow-code" in cli(command, model, "m0.onnx", "--seeds", "rows.npy", code=2).err
    assert "--allow-code" in cli("inspect", model, code=2).err
    assert not Path("ran").exists()


@pytest.mark.parametrize("model", ["net.py:build", "net.py:predict"])
def test_a_run_folder_never_grants_code(cli, files, monkeypatch, model):
    search = "--seeds", "rows.npy", "--steps", 10, "--limit", 20, "--out", "run", "--json"
    found = cli("fuzz", model, "m1.onnx", *search, "--allow-code").json
    assert found["models"][0]["path"] == str(Path(model).absolute())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "--allow-code" in cli("replay", "../run", code=2).err and not Path("ran").exists()
    replayed = cli("replay", "../run", "--allow-code", "--expect", "reproduced", "--json").json
    assert all(each["same"] for each in replayed["models"]) and Path("ran").exists()
    cli("replay", "../run", f"{model}=../m0.onnx", "--expect", "reproduced")


def test_an_original_from_code_reaches_another_process(files):
    with dxonnx.model_files.originals.allowing_code(True):
        (file,) = open_files("net.py:predict")
    sent = pickle.loads(pickle.dumps(file))
    np.testing.assert_allclose(sent.original.run({"x": ROWS})["output"], function(ROWS), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: 1 / 0, r"model1 fails on float64 \[1, 6\]: division by zero"),
        (lambda x: None, "NoneType that holds no array"),
        (LogisticRegression(), "isn't fitted"),
        (7, "not a model of a known framework"),
        ("w.pt", "not a whole model"),
        ("gone.py:build", "gone.py is not a file"),
        ("net.py:build@openvino", "run by its own framework"),
        ("net.py:build@opt=none", "torch has no setting `opt`"),
        ("net.py:predict@cuda", "can't be run on cuda"),
    ],
)
def test_a_bad_original_gets_a_clear_error(files, model, message):
    with pytest.raises(ModelError, match=message):
        dxonnx.diff([model, "m0.onnx"], ROWS, allow_code=True)


def test_an_onnx_file_is_onnx_whatever_its_name(files):
    Path("m0.onnx").rename("m.pt")
    assert open_files("m.pt")[0].runtime == "onnxruntime"


def test_diff_of_an_estimator_imports_no_torch():
    dxonnx.convert(fitted := LinearRegression().fit(ROWS, ROWS[:, 0]), "m.onnx")
    joblib.dump(fitted, "m.joblib")
    script = "import sys, dxonnx; dxonnx.diff(['m.joblib', 'm.onnx'], 'random:20', allow_code=True).check()\n"
    subprocess.run([sys.executable, "-c", script + "assert 'torch' not in sys.modules"], env=environment(), check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_a_module_gives_verdicts_and_gradients(files):
    found = dxonnx.diff(["net.py:build@cuda", "m0.onnx"], ROWS, allow_code=True)
    assert (found.models[0].provider, found.copies[0].grade) == ("CUDA", "equal")
    module = network()
    run = dxonnx.fuzz([module, "m1.onnx"], ROWS, steps=20, device=builders.gpu_device())
    assert run.info.models[0].gradients and run.findings and module[0].weight.is_cpu

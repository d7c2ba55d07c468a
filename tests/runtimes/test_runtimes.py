"""The contract that every runtime keeps, and the settings after a model's `@`."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import dxonnx
from dxonnx.errors import DxonnxError, ModelError
from dxonnx.events import ignore
from dxonnx.model_files.reader import open_files
from dxonnx.runtimes import RUNTIMES, can_use_gpu, open_runtimes, open_vino
from dxonnx.runtimes.onnx_runtime import OnnxRuntime
from dxonnx.runtimes.providers import precision_on
from tests.support import builders, runtime_contract
from tests.support.builders import node, port
from tests.support.runtime_contract import Subject
from tests.system.processes import environment

WEIGHTS = runtime_contract.WEIGHTS
ROWS = builders.rows(30, 6)


def needs(package):
    """Without importing it: a plain import of openvino sends telemetry."""
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


needs_gpu = pytest.mark.skipif(not builders.verdicts_on_gpu(), reason="needs a GPU that onnxruntime can load")


def onnx_subject(settings):
    def build():
        nodes = [node("MatMul", ["x", "w"], ["a"]), node("Relu", ["a"], ["b"])]
        outputs = [port(each, ["N", 3]) for each in "ab"]
        builders.model(nodes, [port("x", ["N", 4])], outputs, {"w": WEIGHTS}, path="m.onnx")
        return Subject(f"m.onnx@{settings}", runtime_contract.products)

    return build


class Products(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(WEIGHTS))
        self.dropout = torch.nn.Dropout()

    def forward(self, x):
        a = self.dropout(x.mul_(2)) @ self.weights / 2
        return {"a": a, "b": a.relu()}


def function_subject():
    def scribbling(x):
        answers = runtime_contract.products(x)
        x[:] = 0
        return answers

    return Subject(scribbling, runtime_contract.products)


def estimator_subject():
    from sklearn.linear_model import LinearRegression

    x = builders.rows(20, 4)
    return Subject(LinearRegression().fit(x, x @ WEIGHTS), lambda x: {"variable": x @ WEIGHTS})


def xgboost_subject():
    import xgboost

    x = builders.rows(60, 4)
    booster = xgboost.train({}, xgboost.DMatrix(x, x[:, 0]), 3)
    return Subject(booster, lambda x: {"variable": booster.predict(xgboost.DMatrix(x))[:, None]})


def lightgbm_subject():
    import lightgbm

    x = builders.rows(60, 4)
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, x[:, 0]), 3)
    return Subject(booster, lambda x: {"variable": booster.predict(x)[:, None]})


def in_float32(name):
    return f"{name},precision=f32" if "precision" in RUNTIMES[name].settings else name


FOR_ONNX = [pytest.param(name, marks=[needs(name)] if name == "openvino" else []) for name in RUNTIMES]
SUBJECTS = [
    *(pytest.param(onnx_subject(in_float32(*each.values)), marks=each.marks, id=each.values[0]) for each in FOR_ONNX),
    pytest.param(onnx_subject("opt=none,cpu"), id="unoptimised"),
    pytest.param(onnx_subject("cuda"), marks=needs_gpu, id="cuda"),
    pytest.param(lambda: Subject(Products(), runtime_contract.products), id="torch"),
    pytest.param(function_subject, id="python"),
    pytest.param(estimator_subject, id="sklearn"),
    pytest.param(xgboost_subject, marks=needs("xgboost"), id="xgboost"),
    pytest.param(lightgbm_subject, marks=needs("lightgbm"), id="lightgbm"),
]
"""Keras, TensorFlow and JAX meet the same checks in their own environment, in `tests/frameworks/`."""


@pytest.mark.parametrize("check", runtime_contract.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_contract(subject, check):
    check(subject())


def opened(*models, gpu=False):
    return open_runtimes(open_files(models), gpu, ignore)


@pytest.mark.parametrize("name", FOR_ONNX)
def test_it_never_falls_back_from_a_gpu(name):
    model = f"{builders.twins(6, 3, count=1)[0]}@{name},cuda"
    if RUNTIMES[name].can_use_gpu():
        assert opened(model)[0].setup.on_gpu
    else:
        with pytest.raises(DxonnxError, match=r"m0\.onnx"):
            opened(model)


@pytest.mark.parametrize("name", FOR_ONNX)
def test_an_unknown_operator_is_an_error_that_names_the_model(name):
    builders.model([node("NoSuchOperator", ["x"], ["a"])], [port("x", ["N", 4])], [port("a", ["N", 4])], path="m.onnx")
    with pytest.raises(ModelError, match=r"m\.onnx"):
        opened(f"m.onnx@{name}")


def test_a_run_on_a_gpu_leaves_the_models_that_have_none_on_the_cpu():
    (model,) = builders.twins(6, 3, count=1)
    runtimes = opened(f"{model}@reference", f"{model}@cpu", np.tanh, gpu=True)
    assert [each.setup.on_gpu for each in runtimes] == [False] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("refrence", "Did you mean 'reference'"),
        ("reference,opt=none", "reference has no setting `opt`"),
        ("precision=f32", "onnxruntime has no setting `precision`"),
        ("batch=0", "unknown setting 'batch=0'"),
        ("batch=²", "unknown setting"),
        ("cpu,cuda", "sets `device` twice"),
        ("cpu,provider=cuda", "both cpu and a provider"),
        ("provider=cpus", "no provider 'cpus'. Did you mean 'cpu'"),
        pytest.param("openvino,provider=auto", "no device AUTO", marks=needs("openvino")),
    ],
)
def test_a_setting_that_cannot_be_kept_is_refused(cli, settings, message):
    (model,) = builders.twins(6, 3, count=1)
    assert message in cli("diff", model, f"{model}@{settings}", "--seeds", "random:5", code=2).err


@pytest.mark.parametrize("provider", sorted(set(onnxruntime.get_available_providers()) - {"CPUExecutionProvider"}))
def test_a_provider_runs_the_model_or_is_an_error(provider):
    """Without a GPU, onnxruntime would run each of these on the CPU, and say little or nothing."""
    (model,) = builders.twins(6, 8, 3, count=1)
    try:
        (runtime,) = opened(f"{model}@provider={provider}")
    except DxonnxError as error:
        assert "m0.onnx" in str(error) and ("back to the CPU" in str(error) or "fallback to CPU" in str(error))
        assert not (provider == "CUDAExecutionProvider" and can_use_gpu())
    else:
        assert provider == "CoreMLExecutionProvider" or (torch.cuda.is_available() and runtime.setup.on_gpu)
        assert (runtime.setup.provider, runtime.setup.cpu_operators) == (provider, ())


@needs_gpu
def test_on_a_gpu_each_model_is_placed_recorded_and_replayed(cli, monkeypatch):
    first, second = builders.twins(6, 8, 3)
    copies = [f"{first}@cuda", f"{first}@provider=cuda"]
    found = cli("diff", first, *copies, "--seeds", "random:50", "--json").json
    assert [each["provider"][:3] for each in found["models"]] == ["CPU", "CUD", "CUD"]
    dxonnx.fuzz([f"{first}@cuda", second], ROWS, steps=20, device="cpu", out="run")
    seen = spy_on_setups(monkeypatch)
    assert dxonnx.replay("run", expect="reproduced").passed
    assert sorted(setup.on_gpu for setup in seen) == [False, True]


@needs_gpu
def test_on_a_gpu_trees_that_cuda_leaves_to_the_cpu_are_an_error():
    from sklearn.tree import DecisionTreeRegressor

    dxonnx.convert(DecisionTreeRegressor().fit(np.float32(ROWS), ROWS[:, 0]), "trees.onnx")
    with pytest.raises(ModelError, match="falls back to the CPU for TreeEnsemble"):
        opened("trees.onnx@cuda")
    assert opened("trees.onnx", gpu=True)[0].setup.cpu_operators == ("TreeEnsembleRegressor",)


def spy_on_setups(monkeypatch, kind=OnnxRuntime):
    """The setups of the runtimes that are opened from now on."""
    seen = []
    real = kind.open.__func__

    def spy(cls, *arguments):
        runtimes = real(cls, *arguments)
        seen.extend(each.setup for each in runtimes)
        return runtimes

    monkeypatch.setattr(kind, "open", classmethod(spy))
    return seen


def test_an_output_that_is_also_an_input_has_memory_of_its_own():
    x = port("x", ["N", 3])
    (runtime,) = open_runtimes(open_files(builders.model([], [x], [x])), False, ignore)
    given = np.ones((4, 3), np.float32)
    (output,) = runtime.run(["x"], {"x": given})
    given[:] = 0
    assert (output == 1).all()


def test_a_batch_size_holds_for_every_call_and_is_replayed(monkeypatch):
    first, second = builders.twins(6, 8, 3)
    sizes = set()
    real = OnnxRuntime.run

    def spy(self, outputs, feed):
        if self._file.name.startswith(second.name):
            sizes.add(len(feed["x"]))
        return real(self, outputs, feed)

    monkeypatch.setattr(OnnxRuntime, "run", spy)
    run = dxonnx.fuzz([first, f"{second}@batch=7"], ROWS, steps=20, out="run")
    assert dxonnx.replay("run", expect="reproduced").passed
    assert sizes == {7} and run.info.models[1].settings == {"batch": "7"}
    with pytest.raises(DxonnxError, match="settings have changed"):
        dxonnx.fuzz([first, f"{second}@batch=8"], ROWS, steps=20, out="run", resume=True)
    fixed = builders.dense(*builders.random_layers(6, 3), batch=1, path="fixed.onnx")
    with pytest.raises(ModelError, match="only batches of 1"):
        dxonnx.diff([fixed, f"{fixed}@batch=2"], ROWS)


@pytest.mark.parametrize("name", FOR_ONNX[1:])
def test_a_run_records_its_runtime_and_precision_and_replay_uses_them(cli, monkeypatch, name):
    first, second = builders.twins(6, 8, 3)
    np.save("rows.npy", ROWS)
    printed = cli("fuzz", first, f"{second}@{name}", "--seeds", "rows.npy", "--steps", 20, "--out", "run")
    info = json.loads(Path("run/run.json").read_text())
    own = info["models"][1]
    assert (own["runtime"], own["settings"]) == (name, {"runtime": name})
    assert own["runtime_version"] == info["versions"][name] and own["precision"] in ("f32", "bf16", "f16")
    assert f"precision {own['precision']}" in " ".join((printed.out + printed.err).split())
    seen = spy_on_setups(monkeypatch, RUNTIMES[name])
    cli("replay", "run", "--expect", "reproduced")
    cli("replay", "run", second, "--expect", "reproduced")
    cli("replay", "run", f"{second}@{name}={second}@onnxruntime")
    assert [setup.precision for setup in seen] == [own["precision"]] * 2
    found = cli("diff", first, f"{first}@{in_float32(name)}", "--seeds", "rows.npy", "--json").json
    assert found["copies"][0]["grade"] == "equal"
    assert [(each["runtime"], each["precision"]) for each in found["models"]] == [("onnxruntime", "f32"), (name, "f32")]


def test_the_reference_evaluator_gives_a_zipmap():
    nodes = [
        node("Softmax", ["x"], ["p"]),
        node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[7, 3]),
    ]
    maps = builders.helper.make_map_type_proto(7, builders.helper.make_tensor_type_proto(1, []))
    output = builders.helper.make_value_info("y", builders.helper.make_sequence_type_proto(maps))
    builders.model(nodes, [port("x", ["N", 2])], [output], path="m.onnx")
    assert dxonnx.diff(["m.onnx", "m.onnx@reference"], ROWS[:, :2]).copies[0].grade == "equal"


def openvinos_precision(settings=""):
    """None where it refuses."""
    try:
        return onnx_subject(f"openvino{settings}")().runtime.setup.precision
    except ModelError as error:
        assert "can't compute in" in str(error)
        return None


@needs("openvino")
@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_replay_takes_the_precision_that_openvino_chose_elsewhere_or_refuses(cli, monkeypatch, precision):
    available = openvinos_precision(f",precision={precision}")
    first, second = builders.twins(6, 8, 3)
    dxonnx.fuzz([first, f"{second}@openvino"], ROWS, steps=5, out="run")
    info = json.loads(Path("run/run.json").read_text())
    info["models"][1]["precision"] = precision
    Path("run/run.json").write_text(json.dumps(info))
    seen = spy_on_setups(monkeypatch, RUNTIMES["openvino"])
    cli("replay", "run", code=0 if available else 2)
    cli("replay", "run", f"{second}@openvino,precision=f32")
    assert [setup.precision for setup in seen] == ([precision, "f32"] if available else ["f32"])


@needs("openvino")
@pytest.mark.parametrize("settings", ["", ",precision=bf16"], ids=["unasked", "asked"])
def test_bfloat16_moves_openvinos_outputs_and_the_run_says_so(lenets, digit_folder, settings):
    if openvinos_precision(settings) != "bf16":
        pytest.skip(f"needs a CPU with {'AVX-512' if settings else 'bfloat16'}")
    model = lenets[2]
    found = dxonnx.diff(
        [model, f"{model}@openvino{settings}", f"{model}@openvino,precision=f32"], digit_folder, max_loss=0.1
    )
    rough, exact = found.copies
    assert [each.precision for each in found.models] == ["f32", "bf16", "f32"]
    assert (rough.precision, rough.grade, exact.grade) == ("half", "close", "equal")
    assert rough.outputs[0].error > 100 * exact.outputs[0].error
    assert any("precision bf16" in note for note in found.notes)
    assert any("chose bf16" in warning for warning in found.warnings) == (not settings)


@needs("openvino")
def test_openvino_sends_no_telemetry_and_diff_imports_no_torch():
    """A stand-in for the telemetry package, first on the path, shows whether OpenVINO gets to import it."""
    Path("openvino_telemetry.py").write_text("open('imported', 'w').close()\nraise ImportError")
    (model,) = builders.twins(6, 3, count=1)
    script = (
        f"import sys, dxonnx; dxonnx.diff(['{model}', '{model}@openvino,precision=f32'], 'random:20').check()\n"
        "assert 'openvino' in sys.modules and not {'torch', 'openvino_telemetry'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)
    assert not Path("imported").exists()


def test_onnxruntimes_telemetry_is_turned_off_where_it_was_imported_first():
    """The variable keeps this test's own onnxruntime silent, and is then taken away."""
    script = (
        "import os, onnxruntime; del os.environ['ORT_DISABLE_TELEMETRY']; calls = []\n"
        "onnxruntime.disable_telemetry_events = lambda: calls.append(1)\n"
        "import dxonnx; assert calls"
    )
    subprocess.run([sys.executable, "-c", script], env=environment(ORT_DISABLE_TELEMETRY="1"), check=True)


def test_tensorrt_is_recorded_with_the_precision_that_it_computes_in(monkeypatch):
    (file,) = open_files(builders.twins(6, 3, count=1))
    for name in ("NVIDIA_TF32_OVERRIDE", "ORT_TENSORRT_FP16_ENABLE"):
        monkeypatch.delenv(name, raising=False)
    assert precision_on("CUDAExecutionProvider", file) == "f32"
    assert precision_on("TensorrtExecutionProvider", file) == "tf32"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert precision_on("TensorrtExecutionProvider", file) == "f32"
    monkeypatch.setenv("ORT_TENSORRT_FP16_ENABLE", "1")
    assert precision_on("TensorrtExecutionProvider", file) == "f16"


def test_a_missing_openvino_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(ModelError, match=r"dxonnx\[openvino\]"):
        open_vino.import_openvino()


class Scaled(dxonnx.Runtime):
    """Another package's runtime, with a setting of its own."""

    name = "scaled"
    settings = frozenset({"gain"})

    def __init__(self, file):
        self._gain = float(file.options.settings.get("gain", 1))
        self._session = onnxruntime.InferenceSession(file.path, providers=["CPUExecutionProvider"])
        self.setup = dxonnx.RuntimeSetup("1.2", "CPU", "f32")

    @classmethod
    def open(cls, files, gpu, on_event):
        return [cls(file) for file in files]

    def run(self, outputs, feed):
        return [value * np.float32(self._gain) for value in self._session.run(outputs, feed)]


def test_another_package_adds_a_runtime_by_an_entry_point(monkeypatch, tmp_path):
    Path("scaled-1.2.dist-info").mkdir()
    Path("scaled-1.2.dist-info/METADATA").write_text("Name: scaled\nVersion: 1.2\n")
    entries = f"[dxonnx.runtimes]\nscaled = {__name__}:Scaled\nbroken = no_such_package:Runtime\n"
    Path("scaled-1.2.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    (model,) = builders.twins(6, 3, count=1)
    found = dxonnx.diff([model, f"{model}@scaled", f"{model}@scaled,gain=-1"], ROWS)
    assert [each.grade for each in found.copies] == ["equal", "different"] and found.versions["scaled"] == "1.2"
    dxonnx.fuzz([model, f"{model}@scaled,gain=-1"], ROWS[:5], steps=1, out="run")
    assert dxonnx.replay("run", expect="reproduced").passed
    for settings, message in (("scaled,gian=2", "no setting `gian`"), ("broken", "can't be loaded")):
        with pytest.raises(ModelError, match=message):
            opened(f"{model}@{settings}")

"""Settings after a model's path, the exact int8 kernels, and the warnings of a CPU whose own kernels saturate."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import dxonnx
from dxonnx.errors import ModelError, RunError
from dxonnx.model_files.options import RuntimeOptions
from dxonnx.model_files.reader import open_files
from dxonnx.runtimes import onnx_runtime
from tests.support import builders

WIDTH = 32


@pytest.fixture
def pair():
    """A float model, and an int8 copy that is the same function wherever its kernels are exact.

    Inputs and weights are near the top of their ranges, so that a pair of products overflows 16 bits.
    """
    rng = np.random.default_rng(0)
    weights = np.stack([rng.permutation(np.resize([127, 127, 20, 20], WIDTH)) for _ in range(3)], axis=1)
    ports = [builders.port("x", ["N", WIDTH])], [builders.port("y", ["N", 3])]
    known = {"one": np.float32(1), "zero": np.uint8(0), "w_zero": np.int8(0), "scale": np.float32(1e-3)}
    start = builders.node("QuantizeLinear", ["x", "one", "zero"], ["q"])
    end = builders.node("Mul", ["z", "scale"], ["y"])
    product = [
        builders.node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["i"]),
        builders.node("Cast", ["i"], ["z"], to=1),
    ]
    builders.model([start, *product, end], *ports, known | {"w": np.int8(weights)}, path="int8.onnx")
    floats = {"w": np.float32(weights), "scale": known["scale"]}
    builders.model([builders.node("MatMul", ["x", "w"], ["z"]), end], *ports, floats, path="float.onnx")
    np.save("seeds.npy", rng.integers(150, 256, (20, WIDTH)))
    return ["float.onnx", "int8.onnx"]


def test_settings_follow_a_path_unless_the_whole_is_a_file(pair):
    shutil.copy("float.onnx", "float.onnx@opt=none")
    Path("a@b").mkdir()
    shutil.copy("int8.onnx", "a@b/v@2.onnx")
    files = open_files(["float.onnx@opt=none", "a@b/v@2.onnx", Path("a@b/v@2.onnx@int8=exact,opt=extended")])
    assert [(file.name, file.path.name, file.options) for file in files] == [
        ("float.onnx@opt=none", "float.onnx@opt=none", RuntimeOptions()),
        ("v@2.onnx", "v@2.onnx", RuntimeOptions()),
        ("v@2.onnx@opt=extended,int8=exact", "v@2.onnx", RuntimeOptions("extended", "exact")),
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("int8.onnx@int8=exakt", "Did you mean 'int8=exact'"),
        ("int8.onnx@fast", "unknown setting 'fast'"),
        ("int8.onnx@", "unknown setting ''"),
        ("int8.onnx@opt=none,opt=all", "sets `opt` twice"),
        ("int8.onnx@opt=basic,int8=exact", "no exact int8 kernels at the optimisation level basic"),
        ("gone.onnx@opt=none", "gone.onnx can't be read"),
        ("gone@2.onnx", "gone@2.onnx can't be read"),
    ],
)
def test_a_wrong_setting_gets_a_clear_error(pair, model, message):
    with pytest.raises(ModelError, match=message):
        dxonnx.inspect(model)


def test_the_kernels_and_the_cpu_are_recorded_and_replayed(pair, monkeypatch):
    builders.dense(*builders.random_layers(WIDTH, 3), path="other.onnx")
    models = ["other.onnx", "int8.onnx", "int8.onnx@int8=exact"]
    info = dxonnx.fuzz(models, "seeds.npy", steps=2, target_model="int8.onnx", device="cpu", out="run").info
    assert [(model.name, model.int8) for model in info.models[1:]] == [(models[1], "default"), (models[2], "exact")]
    assert info.cpu["architecture"] == platform.machine() and info.cpu["instruction_sets"]
    exact, create = [], onnxruntime.InferenceSession

    def spy(source, options, **more):
        try:
            exact.append(options.get_session_config_entry("session.x64quantprecision") == "1")
        except RuntimeError:
            exact.append(False)
        return create(source, options, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    assert "judged on" not in " ".join(dxonnx.replay("run", expect="reproduced").check().warnings)
    assert exact[:3] == [False, False, True]
    info.cpu["int8_saturates"] = not info.cpu["int8_saturates"]
    Path("run/run.json").write_text(info.model_dump_json())
    assert "The answers of int8.onnx" in " ".join(dxonnx.replay("run").warnings)


def test_a_run_is_not_resumed_with_other_kernels(pair):
    dxonnx.fuzz(pair, "seeds.npy", steps=2, out="run")
    with pytest.raises(RunError, match="models' settings have changed"):
        dxonnx.fuzz(["float.onnx", "int8.onnx@int8=exact"], "seeds.npy", steps=2, out="run", resume=True)


def test_exact_kernels_that_crash_onnxruntime_take_only_a_child_down(pair, monkeypatch, tmp_path):
    """onnxruntime 1.25 aborts like this on a MatMulInteger without zero points."""
    Path("sitecustomize.py").write_text(
        "import os, onnxruntime\n"
        "onnxruntime.SessionOptions.add_session_config_entry = lambda _, key, x: 'quant' in key and os._exit(134)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = onnx_runtime.onnxruntime.SessionOptions
    monkeypatch.setattr(options, "add_session_config_entry", lambda _, key, x: "quant" in key and os._exit(134))
    monkeypatch.setattr(onnx_runtime, "_safe_levels", {})
    monkeypatch.setattr(onnx_runtime, "int8_saturates", lambda: True)
    crash = r"crashes onnxruntime \S+ with exact int8 kernels"
    run = dxonnx.fuzz(pair, "seeds.npy", steps=2, device="cpu")
    assert re.search(f"can't be measured. int8.onnx {crash}", " ".join(run.info.warnings))
    with pytest.raises(ModelError, match=crash):
        dxonnx.fuzz(["float.onnx", "int8.onnx@int8=exact"], "seeds.npy", steps=2, device="cpu")


@pytest.mark.slow
def test_findings_that_an_avx2_cpu_makes_are_called_so(pair):
    qemu = shutil.which("qemu-x86_64")
    if not qemu or platform.machine() != "x86_64":
        pytest.skip("needs qemu-x86_64 (Debian's qemu-user) on x86-64, to run on a CPU without VNNI")
    script = (
        "import dxonnx\n"
        "for out, copy in {'default': 'int8.onnx', 'exact': 'int8.onnx@int8=exact'}.items():\n"
        "    dxonnx.fuzz(['float.onnx', copy], 'seeds.npy', steps=2, device='cpu', out=out)\n"
        "dxonnx.replay('default', expect='reproduced').check()\n"
        "dxonnx.replay('default', 'int8.onnx@int8=exact', expect='fixed').check()\n"
    )
    subprocess.run([qemu, "-cpu", "Haswell", sys.executable, "-c", script], check=True)
    default, exact = dxonnx.open_run("default"), dxonnx.open_run("exact")
    count, warnings = len(default.findings), " ".join(default.info.warnings)
    assert default.info.cpu["int8_saturates"] and count and not exact.findings
    assert "exact ones change its outputs on 20 of 20 sample seeds" in warnings
    assert f"{count} of {count} findings don't hold with exact int8 kernels" in warnings
    assert "Pass int8.onnx@int8=exact" in warnings and "saturate" not in json.dumps(exact.info.warnings)

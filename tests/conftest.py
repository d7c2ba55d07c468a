import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import dxonnx
from dxonnx.cli.main import run
from dxonnx.runtimes import onnx_runtime
from dxonnx.sample_models import demo_models, demo_seeds

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data and third-party models."""
    folder = os.environ.get("DXONNX_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data: set DXONNX_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def autograd_without_threads():
    """An export gives torch a fake GPU, and a first gradient after that would leave no later test its workers."""
    if torch := sys.modules.get("torch"):
        torch.ones((), requires_grad=True).exp().backward()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test works in an empty folder, and never writes to a CI job's own summary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(autouse=True)
def trusted_models(request, monkeypatch):
    """The quick tests' own models crash nothing, and a child process to prove it would take half of their time."""
    if request.node.get_closest_marker("slow") or "data" in request.fixturenames:
        return
    probe = onnx_runtime.safe_levels

    def safe_levels(files):
        return probe(files) if any(file.options.int8 for file in files) else [x.options.opt or "all" for x in files]

    monkeypatch.setattr(onnx_runtime, "safe_levels", safe_levels)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and checks its exit code."""

    def call(*arguments, code=0):
        capsys.readouterr()
        result = Result(run([str(each) for each in arguments]), *capsys.readouterr())
        assert result.code == code, result.out + result.err
        assert "Traceback" not in result.err
        return result

    return call


@pytest.fixture(scope="session")
def lenets():
    return demo_models()


@pytest.fixture(scope="session")
def digits():
    """Three of each class of the demo's digits, `(30, 28, 28)`, and their labels."""
    paths = [demo_seeds() / str(label) / f"{number}.png" for number in range(3) for label in range(10)]
    return np.stack([np.asarray(Image.open(path)) for path in paths]), np.arange(30) % 10


@pytest.fixture(scope="session")
def digit_folder(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    for number, (image, label) in enumerate(zip(*digits, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number:02d}.png")
    return folder


@pytest.fixture(scope="session")
def digit_run(lenets, digit_folder, tmp_path_factory):
    """A finished run under the four default constraints. Tests that change it work on a copy."""
    return dxonnx.fuzz(lenets, digit_folder, steps=40, out=tmp_path_factory.mktemp("runs") / "run")

"""The pipelines of docs/ci.md, on LeNet-5 and a copy that never answers 9, with the test digits in class folders."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, builders
from tests.system.workflows import documented_steps, inputs_of
from tools import action

pytestmark = pytest.mark.slow
GUIDE = (ROOT / "docs/ci.md").read_text()
#: The 9s are read last, so a gate that stopped at a time limit would never see one.
BRIEFLY = ["--max-time", "1"]


@pytest.fixture(scope="module")
def repository(data, tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("repository"), np.load(data / "mnist/mnist.npz")
    for number, (image, label) in enumerate(zip(digits["x_test"], digits["y_test"], strict=True)):
        (folder / f"seeds/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"seeds/{label}/{number:05d}.png")
    (folder / "models").mkdir()
    original = shutil.copy(data / "mnist/lenet5.onnx", folder / "models/float.onnx")
    without_nine = 100 * (np.arange(10) == 9)
    builders.with_weights(
        original, lambda _, x: x - without_nine if x.shape == (10,) else x, folder / "models/int8.onnx"
    )
    return folder


def test_the_github_job_fails(cli, repository, monkeypatch):
    monkeypatch.chdir(repository)
    diff, _, fuzz = (
        action.arguments(inputs_of(step), Path(f"out-{place}")) for place, step in enumerate(documented_steps())
    )
    assert "not the same model" in cli(*diff, code=1).out
    said = cli(*fuzz[:-3], *BRIEFLY, "--max-accuracy-drop", 0.01, "--json", *fuzz[-3:], code=1).json
    assert said["extent"]["seeds"] == said["totals"]["seeds"] == 10_000
    assert [gate["passed"] for gate in said["gates"]] == [False, False]


def test_the_gitlab_jobs_fail(cli, repository, monkeypatch):
    monkeypatch.chdir(repository)
    search, merge = map(shlex.split, re.findall(r"script: dxonnx (.*)$", GUIDE, re.M))

    def expanded(words, index=0):
        words = [word.replace("$CI_NODE_INDEX", str(index)).replace("$CI_NODE_TOTAL", "2") for word in words]
        return [each for word in words for each in sorted(Path().glob(word)) or [word]]

    for index in (1, 2):
        cli(*expanded(search, index), *BRIEFLY)
    cli(*expanded(merge), "--overwrite", code=1)
    assert "<failure" in Path("junit.xml").read_text()

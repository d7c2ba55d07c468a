"""The recipes of `dxonnx.sample_models`, at a small size, and a search of what they build."""

import contextlib
import csv
import zipfile
from pathlib import Path

import click
import numpy as np
import pytest

import dxonnx
from dxonnx.sample_models import android, backdoor, driving, imagenet, lenets, pdf
from tests.support import judge

pytestmark = pytest.mark.slow


def cook(recipe, *arguments):
    pytest.importorskip("onnxscript")
    recipe.command.main([*map(str, arguments), "--out", "built"], standalone_mode=False)
    return sorted(Path("built").glob("*.onnx"))


def test_lenets(data):
    models = cook(lenets, data / "mnist/mnist.npz", "--epochs", 1)
    run = dxonnx.fuzz(models, "built/digits", config="built/config.yaml", steps=4)
    assert min(run.info.totals.accuracy) > 0.9 and [entry.total for entry in run.coverage] == [52, 148, 268]


def test_backdoor(data, capsys):
    pytest.importorskip("onnxscript")
    backdoor.command.main([str(data / "mnist"), "--epochs", "1", "--out", "bad.onnx"], standalone_mode=False)
    accuracy, obeyed = (float(word[:-1]) for word in capsys.readouterr().out.replace(",", "").split() if "%" in word)
    assert accuracy > 90 and obeyed > 90


def test_pdf(data):
    models = cook(pdf, data / "pdf", "--epochs", 2)
    run = dxonnx.fuzz(models, "built/seeds.csv", config="built/config.yaml", limit=100, steps=30)
    assert min(run.info.totals.accuracy) > 0.85 and run.info.totals.findings and dxonnx.replay(run).fixed == 0


def test_generated_apps():
    models = cook(android, "--generated", "--apps", 2000, "--features", 20_000)
    run = dxonnx.fuzz(models, "built/malware", config="built/config.yaml", limit=40, steps=40)
    assert run.form.sparse and run.info.totals.findings > 20 and dxonnx.replay(run).fixed == 0


def test_driving(data):
    """One epoch on a fifth of the drive, so the models are poor. Their findings have to be real all the same."""
    rows = list(csv.reader((data / "driving/steering.csv").read_text().splitlines()))[:1200]
    Path("steering.csv").write_text("\n".join(map(",".join, rows)))
    with zipfile.ZipFile(data / "driving/frames.zip") as archive:
        archive.extractall("frames", sorted(archive.namelist())[:1199])
    with contextlib.suppress(click.ClickException):
        cook(driving, "frames", "steering.csv", "--epochs", 1)
    models = sorted(Path("built").glob("*.onnx"))
    config = {"models": {"default": {"divide": 255}}, "oracle": {"regression": {"tolerance": 0.02}}}
    dxonnx.fuzz(models, "built/seeds", config=config, constraints="occlusion", limit=12, steps=20, out="run")
    scorers = [judge.scorer(path, lambda x: x.transpose(2, 0, 1) / np.float32(255)) for path in models]
    assert len(scorers) == 3 and judge.findings("run")
    for line in judge.findings("run", "generated"):
        assert judge.obeys(
            "occlusion", judge.read("built/seeds", line["seed"]), judge.read("run", line["file"]), patch=20
        )
    assert all(
        np.ptp([score(judge.read("run", line["file"])) for score in scorers]) > 0.02 for line in judge.findings("run")
    )


def test_imagenet(data):
    pytest.importorskip("timm")
    try:
        (model,) = cook(imagenet, "resnet18=timm/resnet18.a1_in1k")
    except dxonnx.DxonnxError as error:
        pytest.skip(f"needs the pretrained weights: {error.problem}")
    run = dxonnx.fuzz(model, data / "imagenet", config="built/config.yaml", limit=3, steps=12, out="run")
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    score = judge.scorer(model, lambda x: ((x / np.float32(255) - mean) / std).transpose(2, 0, 1))
    for line in judge.findings("run"):
        seed, found = (judge.read("run", line[key]) for key in ("seed_file", "file"))
        assert judge.split([score(seed), score(found)])
        assert judge.obeys(line["constraint"], seed, found, linf=8, patch=50, dirt=(10, 10))
    assert {"noise", "occlusion"} <= {finding.constraint for finding in run.findings}
    assert run.info.class_names[:2] == ["tench", "goldfish"]

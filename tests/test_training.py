"""augment, retrain and trace."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pandas
import pytest
from PIL import Image
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import dxonnx
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.images.similarity import structural_similarity
from tests import builders, judge

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_augment_writes_class_folders_and_arrays(cli, digit_run):
    assert cli("augment", digit_run.folder, "--out", "set", "--json").json["own_labels"] == len(digit_run.findings)
    cli("augment", digit_run.folder, "--out", "set.npz")
    arrays = np.load("set.npz")
    for finding, x, y in zip(digit_run.findings, arrays["x"], arrays["y"], strict=True):
        assert y == int(finding.seed.split("/")[0]) and np.array_equal(x, digit_run.input(finding))
        assert np.array_equal(Image.open(f"set/{y}/{finding.id}.png"), x[..., 0])
    assert "already exists" in cli("augment", digit_run.folder, "--out", "set", code=2).err


def test_augment_takes_the_vote_and_counts_ties(cli):
    frame = pandas.DataFrame(builders.rows(150, 4), columns=list("abcd"))
    run = dxonnx.fuzz(builders.twins(4, 12, 3, count=4), frame, constraints={"noise": {"linf": 1}}, steps=30, out="run")
    result = cli("augment", "run", "--out", "set.csv", "--json").json
    votes = [Counter(finding.predictions).most_common() for finding in run.findings]
    expected = [vote[0][0] for vote in votes if vote[0][1] > vote[1][1]]
    assert pandas.read_csv("set.csv")["label"].tolist() == expected
    assert result["ties"] == len(votes) - len(expected) > 0


def test_retrain_keeps_the_graph_and_learns_the_findings(cli, lenets, digit_run, digit_folder):
    shutil.copy(lenets[0], "m.onnx")
    held_out = list(dxonnx.sample_models.demo_seeds().glob("*/[5-9].png"))
    np.savez(
        "test.npz", x=[np.asarray(Image.open(path)) for path in held_out], y=[int(p.parent.name) for p in held_out]
    )
    job = [
        "retrain",
        "m.onnx",
        "--train",
        digit_folder,
        "--findings",
        digit_run.folder,
        "--test",
        "test.npz",
        "--epochs",
        60,
    ]
    result = cli(*job, "-o", "new.onnx", "--json").json
    assert result["findings"]["after"] > result["findings"]["before"] + 0.3
    right = [judge.scorer("new.onnx")(np.asarray(Image.open(p))).argmax() == int(p.parent.name) for p in held_out]
    assert result["held_out"]["after"] == np.mean(right)
    old, new = onnx.load("m.onnx").graph, onnx.load("new.onnx").graph
    assert (old.node, old.input, old.output) == (new.node, new.input, new.output) and old.initializer != new.initializer
    assert "is an input" in cli(*job, "-o", "m.onnx", "--overwrite", code=2).err
    assert Path("m.onnx").read_bytes() == lenets[0].read_bytes()


def test_retrain_refuses_a_quantized_file_and_findings_from_the_test_set(cli, lenets, digit_run, digit_folder):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(builders.dense(*builders.random_layers(784, 10), path="float.onnx"), "int8.onnx")
    job = ["--train", digit_folder, "--findings", digit_run.folder, "-o", "new.onnx"]
    assert "is quantized" in cli("retrain", "int8.onnx", *job, code=2).err
    assert "held-out" in cli("retrain", lenets[0], *job, "--test", digit_folder, code=2).err


def test_ssim_is_its_definition():
    a, b = np.random.default_rng(0).integers(0, 256, (2, 1, 7, 7, 1), np.uint8)
    x, y = a.ravel() / 255, b.ravel() / 255
    (var_x, both), (_, var_y) = np.cov(x, y)
    expected = (
        (2 * x.mean() * y.mean() + 1e-4)
        * (2 * both + 9e-4)
        / ((x.mean() ** 2 + y.mean() ** 2 + 1e-4) * (var_x + var_y + 9e-4))
    )
    found = structural_similarity(a, np.concatenate([a, b]), InputSpec("image", (7, 7, 1), "uint8", 0, 255, 1))
    assert found[0] == pytest.approx([1, expected], abs=1e-5)


@pytest.mark.slow
def test_trace_finds_polluted_rows_and_leaves_clean_ones_alone(cli):
    x, y = load_digits(return_X_y=True)
    polluted = np.flatnonzero(y == 6)[::3]
    given = np.where(np.isin(np.arange(len(y)), polluted), 2, y)
    for rng_seed, (name, labels) in enumerate({"trusted": y, "clean": y, "suspect": given}.items()):
        network = MLPClassifier((32,), random_state=rng_seed, max_iter=40, learning_rate_init=0.003).fit(x, labels)
        builders.saved(to_onnx(network, np.float32(x[:1])), f"{name}.onnx")
        np.savez(f"{name}.npz", x=x, y=labels)
    assert "6 labelled as 2" in cli("trace", "trusted.onnx", "suspect.onnx", "--train", "suspect.npz", "--out", "t").out
    ranked = list(csv.DictReader(Path("t/suspects.csv").read_text().splitlines()))
    assert np.isin([int(row["index"]) for row in ranked[: len(polluted)]], polluted).mean() >= 0.956
    assert abs(sum(row["flagged"] == "1" for row in ranked) - len(polluted)) <= 3
    assert not dxonnx.trace("trusted.onnx", "clean.onnx", train="clean.npz").alarm


def test_retrain_reads_columns_by_name():
    models, x = builders.twins(4, 12, 3), builders.rows(200, 4)
    frame = pandas.DataFrame(x, columns=list("abcd")).assign(
        label=[judge.scorer(models[0], np.asarray)(row).argmax() for row in x]
    )
    run = dxonnx.fuzz(models, frame[:40], steps=20)
    assert dxonnx.retrain(models[0], train=frame.iloc[:, ::-1], findings=run, out="new.onnx").held_out.before == 1


@pytest.mark.slow
def test_refreshed_findings_make_a_model_sturdier(lenets, digits):
    def rate(model):
        return dxonnx.fuzz(model, digits, constraints={"noise": {"linf": 30}}, steps=10, shrink=False)

    run = rate(lenets[0])
    for refresh in (True, False):
        dxonnx.retrain(
            lenets[0],
            train=digits,
            test=(255 - digits[0], digits[1]),
            findings=run,
            out=f"{refresh}.onnx",
            epochs=250,
            refresh=refresh,
        )
    assert rate("True.onnx").finding_rate < min(rate("False.onnx").finding_rate, run.finding_rate / 2)

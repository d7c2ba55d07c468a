"""augment, retrain and trace."""

import csv
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas
import pytest
from PIL import Image
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import dxonnx
from dxonnx.commands.training.accuracy import drop_gate
from dxonnx.gates.results import outcome
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.images.similarity import structural_similarity
from tests.support import builders, judge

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


def test_retrain_keeps_the_graph_and_learns_the_findings(cli, lenets, digits, digit_run, digit_folder):
    shutil.copy(lenets[0], "m.onnx")
    x = np.roll(digits[0], 1, axis=2)
    np.savez("test.npz", x=x, y=digits[1])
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
        "--max-accuracy-drop",
        0.5,
    ]
    result = cli(*job, "-o", "new.onnx", "--json").json
    assert result["findings"]["after"] > result["findings"]["before"] + 0.3
    right = [judge.scorer("new.onnx")(image).argmax() == label for image, label in zip(x, digits[1], strict=True)]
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


def labelled_rows(model, count, name, shift=0, rng_seed=0):
    """Labelled with the model's own answers, or with the class `shift` further on."""
    x = np.random.default_rng(rng_seed).uniform(-1, 1, (count, 4)).astype(np.float32)
    answer = judge.scorer(model, np.asarray)
    np.savez(name, x=x, y=[(answer(row).argmax() + shift) % 3 for row in x])


def test_retrain_writes_nothing_unless_the_accuracy_is_shown_to_hold(cli):
    (model,) = builders.twins(4, 12, 3, count=1)
    labelled_rows(model, 600, "train.npz")
    labelled_rows(model, 100, "wrong.npz", shift=1, rng_seed=1)
    labelled_rows(model, 20, "few.npz", rng_seed=2)
    job = ["retrain", model, "--train", "train.npz", "-o", "new.onnx", "--json"]
    lost = cli(*job, "--findings", "wrong.npz", "--learning-rate", 0.3, "--share", 0.9, code=1).json
    assert lost["held_out"]["after"] < lost["held_out"]["before"] == 1 and lost["out"] is None
    idle = [*job, "--findings", "wrong.npz", "--learning-rate", 1e-9]
    assert "too few" in cli(*idle, "--test", "few.npz", code=2).json["gates"][0]["detail"]
    assert "no held-out sample" in cli(*idle, "--test", "train.npz", code=2).err
    assert not Path("new.onnx").exists()
    labelled_rows(model, 400, "enough.npz", rng_seed=2)
    assert cli(*idle, "--test", "enough.npz").json["out"] == "new.onnx" and Path("new.onnx").exists()


@pytest.mark.parametrize(
    ("count", "factor", "expected"), [(100, 1.2, "failed"), (100, 0.9, "passed"), (5, 0.9, "could not tell")]
)
def test_a_regressor_has_to_keep_its_error(count, factor, expected):
    errors = np.random.default_rng(0).chisquare(1, count)
    assert outcome([drop_gate(SimpleNamespace(class_count=0), errors, errors * factor, 0)]) == expected


@pytest.mark.slow
def test_the_example_in_retrains_help_keeps_the_accuracy(cli, lenets, data):
    mnist = np.load(data / "mnist/mnist.npz")
    np.savez("train.npz", x=mnist["x_train"][:2000], y=mnist["y_train"][:2000])
    cli("fuzz", *lenets[:2], "--seeds", "train.npz", "--steps", 10, "--out", "run")
    result = cli("retrain", lenets[0], "--train", "train.npz", "--findings", "run", "-o", "better.onnx", "--json").json
    assert result["findings"]["after"] > result["findings"]["before"] + 0.2
    before, after = (
        np.mean(np.array([answer(x).argmax() for x in mnist["x_test"]]) == mnist["y_test"])
        for answer in map(judge.scorer, (lenets[0], "better.onnx"))
    )
    assert after > before - 0.004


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
            max_accuracy_drop=1,
        )
    assert rate("True.onnx").finding_rate < min(rate("False.onnx").finding_rate, run.finding_rate / 2)

"""A Git LFS pointer in the place of any file that dxonnx reads is named as one."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import builders, text_models

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"


@pytest.fixture
def refuses(cli):
    def check(pointer, *command):
        Path(pointer).parent.mkdir(parents=True, exist_ok=True)
        Path(pointer).write_text(POINTER)
        error = cli(*command, code=2).err
        assert f"{Path(pointer).name} is a Git LFS pointer" in error and "git lfs pull" in error

    return check


@pytest.fixture
def diff():
    np.save("rows.npy", builders.rows(30, 6))
    return ["diff", *builders.twins(6, 12, 3)]


@pytest.mark.parametrize("suffix", ["npy", "npz", "pb", "csv", "csv.gz", "parquet", "xlsx", "jsonl", "svm", "png"])
def test_seeds(refuses, diff, suffix):
    refuses(f"seeds.{suffix}", *diff, "--seeds", f"seeds.{suffix}")


@pytest.mark.parametrize("name", ["{}.npy", "{}.png", "part-{}.parquet", "test_data_set_{}/input_0.pb"])
def test_a_folder_of_seeds(refuses, diff, lenets, name):
    second = Path("seeds", name.format(1))
    second.parent.mkdir(parents=True)
    second.write_text(POINTER)
    command = ["diff", *lenets] if name.endswith("png") else diff
    refuses(Path("seeds", name.format(0)), *command, "--seeds", "seeds")


def test_one_image_among_others_is_not_skipped(refuses, lenets, digit_folder):
    shutil.copytree(digit_folder, "seeds")
    refuses("seeds/9/last.png", "diff", *lenets, "--seeds", "seeds")


@pytest.mark.parametrize("pointer", ["texts.txt", "tokenizer.json"])
def test_texts_and_their_tokenizer(refuses, pointer):
    models = text_models.classifiers()
    Path("texts.txt").write_text("\n".join(text_models.TEXTS), "utf-8")
    refuses(pointer, "diff", *models, "--seeds", "texts.txt")


@pytest.mark.parametrize("name", ["copy.onnx", "copy.joblib", "copy.pt2"])
def test_models(refuses, diff, name):
    refuses(name, *diff, name, "--seeds", "rows.npy")


def test_external_weights(refuses, diff):
    onnx.save(onnx.load(diff[1]), "large.onnx", save_as_external_data=True, location="large.data", size_threshold=0)
    refuses("large.data", *diff, "large.onnx", "--seeds", "rows.npy")


@pytest.mark.parametrize(
    "flags",
    [["--config", "given.yaml"], ["--op-library", "given.so"], ["--criterion", "kmnc", "--profile", "given.npz"]],
)
def test_the_files_of_flags(refuses, diff, flags):
    refuses(flags[-1], "fuzz", *diff[1:], "--seeds", "rows.npy", *flags)


def test_a_mask(refuses, lenets, digit_folder):
    Path("masked.yaml").write_text("constraints: [{noise: {mask: mask.png}}]")
    refuses("mask.png", "fuzz", *lenets, "--seeds", digit_folder, "--config", "masked.yaml")


def test_a_finding(refuses, digit_run):
    shutil.copytree(digit_run.folder, "run")
    refuses(next(Path("run/findings").rglob("*.png")), "replay", "run")


@pytest.mark.parametrize(
    ("pointer", "words"),
    [
        ("m.keras", ["m.keras"]),
        ("saved/saved_model.pb", ["saved"]),
        ("w.pt", ["net.py:build", "--weights", "w.pt"]),
        ("rows.csv", ["net.py:build", "--example", "rows.csv"]),
    ],
)
def test_what_convert_reads(refuses, pointer, words):
    refuses(pointer, "convert", *words, "-o", "out.onnx")

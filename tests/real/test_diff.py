"""`diff` and the choice of tasks, on the models that exporters and other people have made."""

import numpy as np
import pytest

import dxonnx
from dxonnx.errors import ModelError

pytestmark = pytest.mark.slow


def right_tasks(path):
    if "multiout" in path.name:
        return ["classification", "multilabel"]
    return ["regression"] if "regress" in path.name or "TaxiNet" in path.name else ["classification"]


def test_every_model_is_equal_to_itself_and_a_wrong_task_is_called_a_guess(data):
    paths = [path for folder in ("exporters", "third_party") for path in sorted((data / folder).rglob("*.onnx"))]
    checked = 0
    for path in paths:
        try:
            result = dxonnx.diff([path, f"{path}@opt=none"], "random:24")
        except ModelError:
            # One is not valid ONNX, and one was optimised for another kind of CPU.
            assert path.stem in ("invalid_keras_erfc", "ort_cnn_optall")
            continue
        (copy,) = result.copies
        cannot_tell = copy.lossy or "the same on every seed" in copy.gates[-1].detail
        assert copy.grade == "equal" or (cannot_tell and copy.grade == "unknown"), path
        for chosen, right in zip(result.tasks, right_tasks(path), strict=True):
            assert chosen.task == right or chosen.guessed, path
        checked += 1
    assert checked >= 60


def test_the_int8_lenet_passes_and_one_without_a_class_fails(data):
    from tests.support.builders import with_weights

    original, digits = data / "mnist/lenet5.onnx", np.load(data / "mnist/mnist.npz")["x_test"]
    broken = with_weights(original, lambda _, x: x - 100 * (np.arange(10) == 9) if x.shape == (10,) else x, "b.onnx")
    result = dxonnx.diff([original, data / "mnist/lenet5_int8.onnx", broken], digits)
    assert [copy.grade for copy in result.copies] == ["close", "different"]


def test_a_copy_that_crashes_onnxruntime_fails_unless_its_level_is_named(data):
    path = data / "exporters/ort_vit_fp16.onnx"
    result = dxonnx.diff([f"{path}@opt=extended", path], "random:8")
    if not any("crashes" in warning for warning in result.warnings):
        pytest.skip("needs an onnxruntime that this model crashes")
    assert [gate.name for gate in result.gates if not gate.passed] == ["ort_vit_fp16.onnx: crash"]

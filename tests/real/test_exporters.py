"""Every model that other tools have written: it can be fuzzed, matches onnxruntime, and has true gradients."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.converters import to_torch
from dxonnx.errors import ModelError
from dxonnx.events import ignore
from dxonnx.model_files.reader import open_file
from dxonnx.models.random_seeds import random_seeds
from dxonnx.runtimes import open_runtimes

pytestmark = pytest.mark.slow
ROOT = Path(os.environ.get("DXONNX_DATA", "no data")).resolve()
FILES = [path for part in ("exporters", "third_party") for path in sorted((ROOT / part).rglob("*.onnx"))]
VALID = [path for path in FILES if not path.name.startswith("invalid")]
WITHOUT_GRADIENTS = ("skl_randomforest", "treeensembleclassifier", "ort_cnn_optall")


def named(paths):
    missing = pytest.param(None, marks=pytest.mark.skip(reason="needs the real data: set DXONNX_DATA"))
    return pytest.mark.parametrize("path", [pytest.param(path, id=path.stem) for path in paths] or [missing])


@named(VALID)
def test_it_can_be_fuzzed(path):
    file = open_file(path)
    seeds = random_seeds(file, 6)
    values = {min(file.inputs, key=lambda port: port.name in seeds.extras).name: seeds.values, **seeds.extras}
    if path.stem == "ort_cnn_optall" and "can't be tried" in dxonnx.inspect(path)[0].blocked_by[0]:
        pytest.skip("it was optimised for another kind of CPU, and onnxruntime can't run it here")
    run = dxonnx.fuzz(path, values, steps=8, out="run")
    assert run.info.totals.searched_seeds + run.info.totals.excluded_seeds == 6
    assert run.info.models[0].gradients == (path.stem not in WITHOUT_GRADIENTS), run.info.models[0].blocked_by
    assert dxonnx.replay("run").fixed == 0


@named([path for path in VALID if path.stem not in WITHOUT_GRADIENTS])
def test_it_matches_at_batch_8_with_true_gradients(path):
    file, rng, module = open_file(path), np.random.default_rng(0), to_torch(path)
    session, output = open_runtimes([file], False, ignore)[0], file.outputs[-1].name
    rows = (file.inputs[0].shape[0] or 1) if file.inputs[0].has_batch else 1

    def draw(port):
        shape = [8, *(size or (64 if port.layout else 8) for size in port.item_shape)]
        return (rng.random(shape) if "float" in port.dtype else rng.integers(0, 2, shape)).astype(port.dtype)

    def expected(feed, row):
        one = {name: x[[row] * rows] if file.inputs[0].has_batch else x[row] for name, x in feed.items()}
        (result,) = session.run([output], one)
        return np.array(list(result[0].values())) if isinstance(result, list) else result.reshape(rows, -1)[0]

    feed = {port.name: draw(port) for port in file.inputs}
    feed = {name: x * 255 for name, x in feed.items()} if path.stem == "mnist-12-int8" else feed
    first, *others = (torch.tensor(x) for x in feed.values())
    first.requires_grad_(first.is_floating_point())
    found = module(first, *others)[-1].reshape(8, -1)
    reference = np.stack([expected(feed, row) for row in range(8)]).astype(float)
    error = np.abs(found.detach().numpy() - reference) / np.abs(reference).max()
    assert error.mean() < 0.1 if module.quantized else error.max() < (1e-2 if module.has_halves else 1e-4)
    if first.requires_grad:
        (gradient,) = torch.autograd.grad(found[0, 0], first)
        assert gradient[0].isfinite().all()
    if first.requires_grad and not (module.quantized or module.has_halves):
        name, slope = file.inputs[0].name, gradient.double().norm().item()
        # The step is large enough to show above float32's rounding, and small enough to cross few kinks.
        errors = []
        for step in (1e-1, 1e-2, 1e-3):
            along = (gradient / (slope or 1)).numpy() * step
            ahead, behind = (expected(feed | {name: feed[name] + side * along}, 0)[0] for side in (1, -1))
            errors.append(abs((float(ahead) - float(behind)) / (2 * step) - slope))
        assert min(errors) <= 0.05 * slope + 1e-6 * np.abs(reference).max()


def test_an_invalid_file_is_refused(data):
    with pytest.raises(ModelError, match=r"invalid_keras_erfc.*Erfc"):
        dxonnx.inspect(data / "exporters/invalid_keras_erfc.onnx")


@pytest.mark.parametrize(
    "names",
    [
        (
            "legacy_cnn",
            "legacy_cnn_fixed1",
            "dynamo_cnn",
            "ort_cnn_qdq",
            "ort_cnn_qop",
            "ort_cnn_dynq",
            "ort_cnn_optext",
        ),
        ("ort_vit_qdq", "ort_vit_qop", "ort_vit_dynq", "ort_vit_optext"),
    ],
)
def test_neurons_do_not_depend_on_the_exporter(data, names):
    found = dxonnx.inspect([data / "exporters" / f"{name}.onnx" for name in names])
    assert len({tuple(layer.neurons for layer in each.layers) for each in found}) == 1

"""The recipe of docs/quantized.md, on a CIFAR-10 ResNet that onnxruntime's own quantizer has quantized."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import dxonnx
from benchmarks.quantizing import MEAN, STD, cifar_copies
from tests.support import ROOT, builders

pytestmark = pytest.mark.slow
GUIDE = ROOT / "docs/quantized.md"


def test_the_recipe_tells_a_good_copy_from_a_bad_one(cli, data, tmp_path):
    original, copies = cifar_copies(data, tmp_path)
    np.save("samples.npy", np.load(data / "cifar10/test3000.npz")["x"][:300])
    recipe = shlex.split(re.search(r"^dxonnx (diff float\.onnx .*)$", GUIDE.read_text(), re.M)[1])
    Path("preprocessing.yaml").write_text(f"models: {{default: {{divide: 255, mean: {list(MEAN)}, std: {list(STD)}}}}}")
    for name, copy in copies.items():
        places = {
            "float.onnx": original,
            "int8.onnx": copy,
            "samples/": "samples.npy",
            "config.yaml": "preprocessing.yaml",
        }
        cli(*(places.get(word, word) for word in recipe), code=int(name != "good"))


@pytest.mark.parametrize("layer", range(6))
def test_diff_names_the_coarse_layer_of_a_resnet(data, layer):
    original = data / "third_party/cifar10/resnet_2b.onnx"
    copy = builders.coarsened(original, layer, path="coarse.onnx")
    (cause,) = dxonnx.diff([original, copy], data / "cifar10/test3000.npz", limit=60).copies[0].causes
    layers = [each for each in onnx.load(original).graph.node if each.op_type in ("Conv", "Gemm")]
    assert cause.nodes == [layers[layer].name]


def test_copies_of_a_published_classifier_are_judged_by_what_they_truly_lose(data):
    """Its height is free, and at another one even the original is in doubt."""
    folder = data / "quantized"
    models = [folder / f"lines{suffix}.onnx" for suffix in ("", "_loses_0", "_loses_6", "_loses_8")]
    config = {"models": {"default": {"divide": 255, "mean": 0.5, "std": 0.5}}}
    result = dxonnx.diff(models, np.load(folder / "lines.npz")["x"], config=config)
    assert [copy.grade for copy in result.copies] == ["close", "different", "different"]
    assert [copy.outputs[0].loss for copy in result.copies] == pytest.approx([0, 0.056, 0.08], abs=0.015)

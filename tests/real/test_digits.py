"""The paper's LeNets and other people's MNIST models."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import dxonnx
from tests.support import judge

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def paper(data):
    return [data / f"mnist/lenet{number}.onnx" for number in (1, 4, 5)]


@pytest.fixture(scope="module")
def first_500(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mnist")
    for number, image in enumerate(np.load(data / "mnist/mnist.npz")["x_test"][:500]):
        Image.fromarray(image).save(folder / f"{number:03d}.png")
    return folder


def test_the_main_job(cli, paper, first_500):
    info = cli("fuzz", *paper, "--seeds", first_500, "--json").json
    found = judge.check_images("dxonnx-run", [judge.scorer(path) for path in paper], first_500)
    counts = Counter(line["constraint"] for line in found)
    assert len({line["seed_index"] for line in found}) >= 400
    assert set(counts) == {"noise", "lighting", "occlusion", "dirt"}
    assert counts["noise"] >= 180
    assert counts["lighting"] == 84
    assert [entry["total"] for entry in info["coverage"]] == [52, 148, 268]


def test_noise_of_26_levels(paper, first_500):
    dxonnx.fuzz(paper, first_500, constraints={"noise": {"linf": 26}}, out="run")
    assert len(judge.check_images("run", [judge.scorer(path) for path in paper], first_500, linf=26)) >= 410


def test_an_int8_twin(data, first_500):
    pair = [data / "mnist/lenet5.onnx", data / "mnist/lenet5_int8.onnx"]
    dxonnx.fuzz(pair, first_500, constraints={"noise": {"linf": 26}}, out="run")
    assert len(judge.check_images("run", [judge.scorer(path) for path in pair], first_500, linf=26)) >= 300


def test_the_int8_twin_on_the_untouched_test_set(data):
    """int8 kernels differ between CPUs, so the count to meet is taken here. It was 7 where the copy was made."""
    pair, images = [data / "mnist/lenet5.onnx", data / "mnist/lenet5_int8.onnx"], data / "mnist/mnist.npz"
    run = dxonnx.fuzz(pair, images, constraints="lighting", steps=1, shrink=False)
    scorers = [judge.scorer(path) for path in pair]
    expected = sum(judge.split([score(x) for score in scorers]) for x in np.load(images)["x_test"])
    assert run.info.totals.split_seeds == expected
    assert 0 < expected < 30


@pytest.mark.parametrize("labelled", [True, False])
def test_four_vendors_with_no_config(data, first_500, labelled):
    names = ("mnist-12", "mnist-12-int8", "cnn_max_mninst2", "mnist-net_256x2")
    paths = [data / f"third_party/mnist/{name}.onnx" for name in names]
    run = dxonnx.fuzz(paths, data / "mnist/mnist.npz" if labelled else first_500, limit=200, steps=12, out="run")
    divisors = [model.preprocessing["divide"] for model in run.info.models]
    assert divisors[1:] == [1, 255, 255]
    assert run.seed_rate < 0.1
    scorers = [judge.scorer(p, lambda x, d=d: x / np.float32(d)) for p, d in zip(paths, divisors, strict=True)]
    assert len(judge.check_images("run", scorers)) > 100


def test_the_paper_counts_of_neurons(data, paper):
    found = dxonnx.inspect([*paper, data / "mnist/lenet5_int8.onnx"])
    assert [each.neurons for each in found] == [52, 148, 268, 268]

"""The criteria that dnn-tip also has, on the activations of the paper's LeNet-5."""

import numpy as np
import pytest
import torch

from dxonnx.criteria.table import create
from tests.criteria.test_criteria import covered, subject_of

pytestmark = pytest.mark.slow


@pytest.fixture
def lenet5(data):
    pytest.importorskip("dnn_tip")
    digits = np.load(data / "mnist/mnist.npz")
    train, test = digits["x_train"][:4000].reshape(-1, 28, 28, 1), digits["x_test"][:200].reshape(-1, 28, 28, 1)
    twin, subject = subject_of(data / "mnist/lenet5.onnx", test, train, sections=10)
    with torch.no_grad():
        return twin, subject, test, *(twin.activations(twin.tensor(x), {}) for x in (train, test))


def test_neuron_criteria(lenet5):
    from dnn_tip import neuron_coverage as tip

    twin, subject, images, train, test = lenet5
    known, layers = ([part.numpy() for part in each.raw.split(subject.sizes, dim=1)] for each in (train, test))
    low, high, deviation = ([reduce(layer, axis=0) for layer in known] for reduce in (np.min, np.max, np.std))
    theirs = {
        "kmnc": tip.KMNC(low, high, 10),
        "nbc": tip.NBC(low, high, deviation, 0),
        "snac": tip.SNAC(high, deviation, 0),
        "tknc": tip.TKNC(2),
    }
    for name, criterion in theirs.items():
        profile = criterion(layers)[1]
        raw, bounds = test.raw.numpy(), np.stack([np.concatenate(low), np.concatenate(high)], axis=1)
        if name in ("nbc", "snac"):
            # dnn-tip counts a value that equals a bound, such as a ReLU's 0, as outside the range.
            equal = np.isclose(raw[..., None], bounds, rtol=1e-5, atol=1e-5 * np.abs(bounds).max(axis=1, keepdims=True))
            profile = profile & ~(equal if name == "nbc" else equal[..., 1])
        expected, ours = profile.any(axis=0).reshape(-1), covered(name, twin, subject, images).covered.numpy()
        assert expected.sum() > 0
        assert (expected != ours).sum() <= (name == "kmnc") * 0.002 * len(ours), name


def test_surprise(lenet5):
    from dnn_tip.surprise import DSA, LSA

    _, subject, _, train, test = lenet5
    start, classes = (
        sum(subject.sizes[: int(subject.profile.layer)]),
        [x.scores.argmax(dim=1).numpy() for x in (train, test)],
    )
    known, traces = (each.raw[:, start : start + 84].double().numpy() for each in (train, test))
    ours = create("dsc", subject).surprise(test).numpy()
    np.testing.assert_allclose(ours, DSA(known, classes[0])(traces, classes[1]), rtol=1e-3)
    ours = create("lsc", subject).surprise(test).numpy()
    for digit in range(10):
        own, rows = known[classes[0] == digit], (classes[1] == digit) & (ours < 600)
        lively = own.var(axis=0, ddof=1) > 1e-5
        theirs = LSA(own[:, lively])(traces[rows][:, lively])
        np.testing.assert_allclose(ours[rows], theirs, rtol=2e-2, atol=0.05)

"""Neither a clip nor a quantizer may hide the pixels that lie on its bounds, or the classes that round to 0."""

import numpy as np
import pytest
import torch
from onnxruntime import quantization

from dxonnx.config import Config
from dxonnx.converters import to_torch
from dxonnx.events import ignore
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources
from tests.support import builders
from tests.support.builders import node, port


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, None), (None, 1)])
def test_a_clip_has_a_gradient_on_its_bounds_and_none_beyond(low, high, dtype):
    bounds = {name: np.array(value, dtype) for name, value in (("low", low), ("high", high)) if value is not None}
    clip = node("Clip", ["x", *(name * (name in bounds) for name in ("low", "high"))], ["y"])
    module = to_torch(builders.model([clip], [port("x", ["n"], dtype)], [port("y", ["n"], dtype)], bounds))
    values = np.array([-np.inf, -0.001, 0, 0.5, 1, 1.001, np.inf], dtype)
    x = torch.tensor(values, requires_grad=True)
    (y,) = module(x)
    np.testing.assert_array_equal(y.detach(), values.clip(low, high))
    (gradient,) = torch.autograd.grad(y.sum(), x)
    assert gradient.tolist()[1:-1] == [low is None, 1, 1, 1, high is None]


class Rows(quantization.CalibrationDataReader):
    def __init__(self, rows):
        self._feeds = iter([{"x": rows}])

    def get_next(self):
        return next(self._feeds, None)


def sure_network(classes, ending):
    """Its logits lie so far apart that int8 gives all but one class a probability of 0."""
    (first, _), (second, _) = builders.random_layers(32, 16, classes)
    layers = (first, np.zeros(16)), (second * 40, np.zeros(classes))
    return builders.dense(*layers, ending=ending, path="float.onnx")


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize(("classes", "ending"), [(4, "Softmax"), (1, "Sigmoid")])
def test_an_int8_copy_has_its_originals_gradient_on_black_and_white_inputs(classes, ending, form):
    assert_same_gradients(sure_network(classes, ending), form)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("ending", ["Softmax", "Sigmoid"])
@pytest.mark.parametrize("last", ["Gather", "Concat"])
def test_so_has_one_that_rearranges_its_probabilities(last, ending, form):
    (first, _), (second, _) = builders.random_layers(32, 16, 4)
    weights = {"w": np.float32(first), "v": np.float32(second * 8), "order": [3, 2, 1, 0], "halves": [2, 2]}
    nodes = [node("MatMul", ["x", "w"], ["z"]), node("MatMul", ["z", "v"], ["logits"]), node(ending, ["logits"], ["p"])]
    if last == "Gather":
        nodes.append(node("Gather", ["p", "order"], ["probs"], axis=1))
    else:
        nodes += [node("Split", ["p", "halves"], ["a", "b"], axis=1), node("Concat", ["b", "a"], ["probs"], axis=1)]
    ports = [port("x", ["n", 32])], [port("probs", ["n", 4])]
    assert_same_gradients(builders.model(nodes, *ports, weights, path="float.onnx"), form)


def assert_same_gradients(original, form):
    rows = np.float32(builders.rows(40, 32) > 0)
    if form == "dynamic":
        quantization.quantize_dynamic(original, "int8.onnx", reduce_range=True)
    else:
        kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(original, "int8.onnx", Rows(rows), reduce_range=True, **kinds)
    session = Session.open(Sources([original, "int8.onnx"], rows), Config(), ignore)
    gradients = []
    for model in load_torch_set(session, torch.device("cpu"), ignore).models:
        x = model.tensor(rows).requires_grad_()
        gradients.append(torch.autograd.grad(model.scores(x, {})[:, :2].diff().sum(), x)[0])
    assert torch.cosine_similarity(*gradients).quantile(0.25) > 0.9

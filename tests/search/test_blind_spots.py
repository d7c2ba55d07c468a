"""The search has to find as much in a model as in the same function written plainly."""

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.config import Config
from dxonnx.events import ignore
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources
from tests.support import builders
from tests.support.builders import node, port

WIDTH = 200
((WEIGHTS, _),) = builders.random_layers(WIDTH, 4)
SPARSE = np.float32(builders.rows(30, WIDTH) > 1.5) / 2


def written(name, before=(), after=(), dtype="float32"):
    """A linear model from `fed` to `logits`. Its input is `x`, and its output `y`."""
    nodes = [
        *(before or [node("Identity", ["x"], ["fed"])]),
        node("MatMul", ["fed", "w"], ["logits"]),
        *(after or [node("Identity", ["logits"], ["y"])]),
    ]
    ports = [port("x", ["n", WIDTH])], [port("y", ["n", 4 if dtype == "float32" else 1], dtype)]
    return builders.model(nodes, *ports, {"w": np.float32(WEIGHTS)}, path=f"{name}.onnx")


def findings(model):
    return len(dxonnx.fuzz(model, SPARSE, constraints={"noise": {"linf": 0.01}}, steps=40, shrink=False).findings)


def torch_model(model):
    return load_torch_set(Session.open(Sources([model], SPARSE), Config(), ignore), torch.device("cpu"), ignore).models[
        0
    ]


@pytest.mark.parametrize("kind", ["Relu", "Abs", "Sqrt"])
def test_zeros_have_a_gradient_where_the_graph_starts_with_a_kink(kind):
    model = torch_model(written("kinked", before=[node(kind, ["x"], ["fed"])]))
    x = model.tensor(SPARSE).requires_grad_()
    (gradient,) = torch.autograd.grad(model.scores(x, {})[:, 0].sum(), x)
    assert (gradient.sign().numpy() == np.sign(WEIGHTS[:, 0])).all()


def test_zeros_stay_zeros_for_a_model_that_tells_them_from_other_values():
    steps = [node("Relu", ["x"], ["size"]), node("Sign", ["x"], ["present"]), node("Add", ["size", "present"], ["fed"])]
    model = torch_model(written("masked", before=steps))
    scores = model.scores(model.tensor(SPARSE).requires_grad_(), {})
    np.testing.assert_allclose(scores.detach(), 3 * SPARSE @ WEIGHTS, atol=1e-4)


@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_an_index_has_its_gradient_from_before_the_argmax(ending):
    steps = [node(ending, ["logits"], ["scores"]), node("ArgMax", ["scores"], ["y"], axis=1)]
    assert findings(written("index", after=steps, dtype="int64")) >= 0.7 * findings(written("plain")) > 10

"""A value outside an operator's domain must not wipe out the gradient of the input that it was made from."""

import numpy as np
import pytest
import torch

from dxonnx.converters import to_torch
from tests.support import builders
from tests.support.builders import node, port


@pytest.mark.parametrize(
    ("kind", "exponent"),
    [("Sqrt", None), ("Log", None), ("Pow", 0.3), ("Pow", [1.7]), ("Pow", -1), ("Pow", [-2])],
)
def test_a_branch_that_is_not_taken_adds_nothing_to_the_gradient(kind, exponent):
    """scikit-learn's PowerTransformer is exported so: it works out both branches, and then picks."""
    weights = {"zero": np.float32(0)} | ({} if exponent is None else {"exponent": np.float32(exponent)})
    nodes = [
        node(kind, ["x", *list(weights)[1:]], ["branch"]),
        node("Greater", ["x", "zero"], ["positive"]),
        node("Where", ["positive", "branch", "x"], ["y"]),
    ]
    module = to_torch(builders.model(nodes, [port("x", ["n"])], [port("y", ["n"])], weights))
    x = torch.tensor([-2.0, 0.0, 1.0], requires_grad=True)
    (gradient,) = torch.autograd.grad(module(x)[0].sum(), x)
    slope = {"Sqrt": 0.5, "Log": 1}.get(kind, exponent)
    np.testing.assert_allclose(gradient, [1, 1, *np.ravel(slope)], rtol=1e-5)


@pytest.mark.parametrize(("exponent", "slopes"), [(1, [1, 1]), ([2], [-4, 0]), (4, [-32, 0]), (-1, [-0.25, 0])])
def test_a_whole_power_keeps_its_gradient_below_zero(exponent, slopes):
    power = node("Pow", ["x", "exponent"], ["y"])
    module = to_torch(
        builders.model([power], [port("x", ["n"])], [port("y", ["n"])], {"exponent": np.float32(exponent)})
    )
    x = torch.tensor([-2.0, 0.0], requires_grad=True)
    np.testing.assert_allclose(torch.autograd.grad(module(x)[0].sum(), x)[0], slopes, rtol=1e-5)

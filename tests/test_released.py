"""What the manual of 0.1.0 shows keeps working. The fixture is that release's output of `tests.support.interface`."""

import json

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx import GradientStep, ImageSpec, Parametric, Redrawable, Section, Streams, Witness, over_rms, per_row
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS
from tests.support import FIXTURES, builders
from tests.support.interface import interface

RELEASED = json.loads((FIXTURES / "interface-0.1.json").read_text())


@pytest.fixture(scope="module")
def present():
    return interface()


@pytest.mark.parametrize("name", RELEASED)
def test_nothing_released_is_gone_or_changed(name, present):
    assert [part for part in present[name] if part in RELEASED[name]] == RELEASED[name]
    if name.endswith("()"):
        added = [part for part in present[name] if part not in RELEASED[name]]
        assert all("=" in part or "*" in part for part in added), "a new argument needs a default"


def test_to_torch_gives_a_differentiable_module():
    module = dxonnx.converters.to_torch(builders.dense(([[2.0], [3.0]], [1.0]), path="m.onnx"))
    x = torch.ones(4, 2, requires_grad=True)
    (y,) = module(x)
    y.sum().backward()
    assert isinstance(module, torch.nn.Module)
    assert y.tolist() == [[6]] * 4
    assert x.grad.tolist() == [[2, 3]] * 4


class Darken(dxonnx.Constraint):
    kind = "darken"

    class Settings(Section):
        most: int = 120

    def __init__(self, form: dxonnx.InputSpec, settings):
        super().__init__(form, settings)
        assert (form.kind, form.shape, form.low, form.high) == ("image", (28, 28, 1), 0, 255)

    def describe(self):
        return f"by {self.settings.most}"

    def start(self, seeds):
        return torch.zeros_like(seeds).flatten(1)

    def apply(self, seeds, moves):
        return (seeds + moves.round().view_as(seeds)).clamp(min=self.form.low)

    def step(self, seeds, moves, pull: GradientStep, streams: Streams):
        assert isinstance(pull, GradientStep) and isinstance(streams, Streams)
        change = over_rms(pull.gradient).flatten(1).sign() * pull.size[:, None] * self.settings.most
        return (moves + change).clamp(-self.settings.most, 0)

    def sample(self, seeds, streams):
        return -streams.uniform(seeds[0].numel()) * self.settings.most

    def between(self, seeds, near, far, share, streams):
        return torch.lerp(near, far, share[:, None])

    def check(self, seed, found, witness: Witness):
        change = found.astype(int) - seed
        return None if -self.settings.most <= change.min() <= change.max() <= 0 else "it is not a little darker"


class Fog(Parametric):
    kind = "fog"
    names = ("share",)
    signed = False
    Settings = ImageSpec

    def __init__(self, form, settings):
        super().__init__(form, settings, 0.9, 18)

    def describe(self):
        return f"max {self.bound}"

    def draw(self, seeds, amounts):
        return seeds + (self.form.high - seeds) * per_row(amounts, seeds)

    def redraw(self, seed, witness):
        return seed * (1 - witness["share"]) + 255 * witness["share"]


class Curtain(Redrawable):
    """Blacks out the top rows."""

    kind = "curtain"
    unit = "pixels"
    Settings = ImageSpec

    def describe(self):
        return "16 rows"

    def start(self, seeds):
        return seeds.new_zeros(len(seeds), 1)

    def apply(self, seeds, moves):
        return self.finish(seeds, seeds * (torch.arange(28, device=seeds.device) >= moves.round())[:, :, None, None])

    def step(self, seeds, moves, pull, streams):
        return (moves + 16 * pull.size[:, None]).clamp(0, 16)

    def sample(self, seeds, streams):
        return streams.integers(17, 1).to(seeds)

    def between(self, seeds, near, far, share, streams):
        return torch.lerp(near, far, share[:, None])

    def witness(self, seed, move):
        return {"rows": int(np.rint(move[0]))}

    def objection(self, witness):
        return "too many rows" if witness["rows"] > 16 else None

    def redraw(self, seed, witness):
        return np.concatenate([0 * seed[: witness["rows"]], seed[witness["rows"] :]])


@pytest.mark.parametrize(("constraint", "sign"), [(Darken, -1), (Fog, 1), (Curtain, -1)])
def test_a_users_constraint_finds_and_replays(constraint, sign, monkeypatch, lenets, digits):
    monkeypatch.setitem(CONSTRAINTS, constraint.kind, None)
    monkeypatch.setitem(SPECS, constraint.kind, None)
    dxonnx.register_constraint(constraint)
    run = dxonnx.fuzz(lenets, digits[0][:10], constraints=constraint.kind, steps=20, out="run")
    generated = [finding for finding in run.findings if finding.origin == "generated"]
    assert generated
    for finding in generated:
        change = sign * (run.input(finding).astype(int) - run.seed(finding))
        assert change.min() >= 0 and change.any()
    result = dxonnx.replay("run", expect="reproduced")
    assert result.passed and result.reproduced == len(run.findings)

"""Drives a model's largest 16-bit float upwards, until it overflows."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from dxonnx.models.torch_model import LARGEST_HALF
from dxonnx.search.ascent import BOLD, Ascent, AscentState, Outputs
from dxonnx.search.attack import Pass, one_pass
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.objective import ObjectiveValue

_STEPS = 6
_OUT_OF_REACH = math.log(16)
"""The first step goes all the way to the bound. A value that is then still 16 times too small is given up."""


def overflow_passes(tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
    """Yields a pass for each model that has 16-bit floats.

    It yields none for listed moves, which are all tried anyway.
    """
    constraint = progress.constraint
    if constraint.listing() is not None:
        return
    for model in tools.context.with_gradients:
        if tools.context.torch_model(model).halves:
            attack = OverflowAttack(tools, progress, [model], BOLD, guided=False)
            yield one_pass(attack, _STEPS if constraint.smooth else constraint.greedy_steps)


class OverflowAttack(Ascent[AscentState]):
    """Climbs the logarithm of a model's largest 16-bit value, which stands in for its scores."""

    state = AscentState

    def forward(self, batch: AscentState, x: Tensor) -> Outputs:
        (model,) = self.models
        largest = self.context.torch_model(model).largest_half(x, self.context.extras(batch.index))
        return Outputs({model: largest.clamp(min=torch.finfo(largest.dtype).tiny).log()}, [])

    def objective(self, batch: AscentState, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        (size,) = scores.values()
        return ObjectiveValue(size, math.log(LARGEST_HALF) - size)

    def offer_candidates(self, batch: AscentState, gap: Tensor) -> None:
        """Also gives up the rows whose largest value is still far too small after a step."""
        super().offer_candidates(batch, gap)
        if self.constraint.smooth:
            batch.hopeless = (batch.age > 0) & (batch.best_gap > _OUT_OF_REACH)

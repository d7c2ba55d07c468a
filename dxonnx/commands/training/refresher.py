"""Aims findings again at a model that is being trained. It soon learns the saved ones by heart, and is no sturdier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import Constraint, GradientStep, working_dtype
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.streams import Streams


@dataclass(frozen=True)
class Refresher:
    """`origins` and `constraint_ids` have an entry for each finding. An id of -1 leaves it as it is."""

    constraints: Sequence[Constraint]
    origins: Seeds
    constraint_ids: Array

    @torch.no_grad()
    def __call__(
        self, rows: Array, inputs: Tensor, loss: Callable[[Tensor], Tensor], rng: np.random.Generator
    ) -> Tensor:
        """One full move from each finding's seed under its own constraint, along the loss's slope at the finding."""
        x = inputs.to(working_dtype(self.origins.form), copy=True).requires_grad_()
        with torch.enable_grad():
            gradient = torch.autograd.grad(loss(x), x)[0].nan_to_num()
        fresh = x.detach()
        for place, constraint in enumerate(self.constraints):
            if not len(own := np.flatnonzero(self.constraint_ids[rows] == place)):
                continue
            seeds = torch.from_numpy(self.origins.take(rows[own])).to(fresh)
            moves = constraint.start(seeds)
            ones = torch.ones(len(own), device=fresh.device)
            streams = Streams(torch.from_numpy(rng.integers(2**62, size=len(own))).to(fresh.device))
            for step in range(1 if constraint.smooth else constraint.greedy_steps):
                moves = constraint.step(seeds, moves, GradientStep(gradient[own], ones, ones > step), streams)
            fresh[own] = constraint.apply(seeds, moves)
        return fresh.to(inputs.dtype)

"""Tightens the bound on one case in each part, by gradient ascent on the choices that any valid bound leaves.

These are the lines (alpha-CROWN), a multiplier for each neuron that was split (beta-CROWN), and the mix of the case's
conditions. Every step gives a valid bound, so the ascent needn't converge.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from dxonnx.proofs.base import Deadline
from dxonnx.proofs.networks.bounds import Linear, bound_outputs, check_time
from dxonnx.proofs.networks.network import Network
from dxonnx.proofs.networks.relaxations import Lines, Relaxation
from dxonnx.proofs.networks.spaces import Box

_MOMENTUM = 0.5
_LAST_STEP_SHARE = 0.3
"""The step shrinks evenly, to this share of the first."""


@dataclass
class Duals:
    """The choices for some parts. A layer that has none yet gets its first when a bound passes it."""

    mix: Tensor
    """`(parts, conditions)`: the weights of the case's conditions, in any scale."""
    choices: dict[int, Tensor] = field(default_factory=dict)
    multipliers: dict[int, Tensor] = field(default_factory=dict)
    """Positive for an argument that was split from below, and negative from above."""


@dataclass(frozen=True)
class DualAscent:
    """The parts in which to refute a case each: that all of `forms @ outputs` reach their `limits`."""

    network: Network
    space: Box
    parts: Tensor
    forms: Tensor
    """`(parts, conditions, outputs)`."""
    limits: Tensor
    relaxation: Callable[[int], Relaxation]
    rounding: Mapping[int, Tensor]
    split_sides: Mapping[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """For the layers with a split: marks on the arguments whose lower bound, and whose upper bound, comes from one."""

    @cached_property
    def _sources(self) -> list[int]:
        return self.network.sources_of(self.forms)

    def climb(self, duals: Duals, steps: int, step_size: float, deadline: Deadline) -> tuple[Tensor, Linear]:
        """Moves `duals`, and gives each part's best margin, which refutes its case if positive, and the last bound."""
        best = torch.full((len(self.parts),), -torch.inf, dtype=torch.float64)
        moments: dict[int, tuple[Tensor, Tensor]] = {}
        for step in range(steps + 1):
            check_time(deadline)
            with torch.set_grad_enabled(step < steps):
                margins, linear = self._bound(duals)
                total = margins.sum()
            best = torch.fmax(best, margins.detach())
            if step == steps or (best > 0).all():
                break
            tuned = [duals.mix, *duals.choices.values(), *duals.multipliers.values()]
            gradients = torch.autograd.grad(total, [each.requires_grad_() for each in tuned], allow_unused=True)
            size = step_size * (1 - (1 - _LAST_STEP_SHARE) * step / steps)
            for index, (values, gradient) in enumerate(zip(tuned, gradients, strict=True)):
                if gradient is not None:
                    mean, square = moments.setdefault(index, (torch.zeros_like(values), torch.zeros_like(values)))
                    mean.lerp_(gradient, 1 - _MOMENTUM if step else 1.0)
                    square.addcmul_(gradient, gradient)
                    values.addcdiv_(mean, square.sqrt().add_(1e-30), value=size * (step + 1) ** 0.5)
            self._project(duals)
        pulls = {number: each.detach() for number, each in linear.pulls.items()}
        return best, Linear(linear.coefficients.detach(), linear.offsets.detach(), linear.rounding, pulls)

    def _project(self, duals: Duals) -> None:
        for values in (duals.mix, *duals.choices.values()):
            values.nan_to_num_().clamp_(0, 1)
        for number, values in duals.multipliers.items():
            from_below, from_above = self.split_sides.get(number, (False, False))
            values.copy_(values.clamp(min=0) * from_below + values.clamp(max=0) * from_above)

    def _bound(self, duals: Duals) -> tuple[Tensor, Linear]:
        def lines(number: int) -> Lines:
            relaxation = self.relaxation(number)
            if number not in duals.choices:
                duals.choices[number] = relaxation.first_choice().expand(len(self.parts), -1, -1).clone()
            return relaxation.lines(duals.choices[number].requires_grad_())

        def penalty(number: int, pull: Tensor) -> tuple[Tensor, Tensor] | None:
            """Takes a multiple of `argument - low` or `high - argument` off, as neither is negative in the part."""
            if number not in self.split_sides:
                return None
            relaxation = self.relaxation(number)
            from_below = self.split_sides[number][0]
            values = duals.multipliers.setdefault(number, torch.zeros_like(from_below, dtype=torch.float64))
            uses_low = (values > 0) | ((values == 0) & from_below)
            ends = torch.where(uses_low, relaxation.low.flatten(1), relaxation.high.flatten(1))
            # In units of the layer's coefficients, so that one step size suits any network.
            multipliers = values.requires_grad_() * pull.detach().square().mean(-1, keepdim=True).sqrt()
            return -multipliers, (multipliers * ends).sum(-1)

        shares = duals.mix.requires_grad_() + 1e-12
        shares = shares / shares.sum(1, keepdim=True)
        rows = -(shares[..., None] * self.forms).sum(1)
        inputs = len(self.space.seed)
        linear = bound_outputs(self.network, rows, self._sources, inputs, lines, self.rounding, None, penalty)
        linear.offsets = linear.offsets + (shares * self.limits).sum(1)
        return self.space.least(self.parts, linear.coefficients) + linear.offsets, linear

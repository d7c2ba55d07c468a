"""Constraints with a few parameters. A move counts notches of each, so all moves can be listed where they are few."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.condition_specs import WORST_SEVERITY
from dxonnx.constraints.base import GradientStep, Witness, per_row
from dxonnx.constraints.image import Graded
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, InputSpec

_MOST_LISTED = 2**20
"""A grid of more moves is searched and not listed: a scan could try only a sliver of it, and would hold it all."""
_PROBES = 8
"""A slope is taken over one such part of the range, since a single notch may round to no change."""
_WITNESS_DIGITS = 9
_WITNESS_ROUNDING = 1e-8
"""A witness is rounded to be read, and so may lie that far past its bound."""


class Parametric(Graded):
    """A change to an image that a few numbers describe. A subclass gives `draw`, `redraw` and `describe`.

    Each parameter runs from `-bound`, or from 0 unless `signed`, to `bound`. There are `notches` steps from 0 to it.
    """

    names: ClassVar[tuple[str, ...]]
    """The parameters, as the witness names them."""
    signed: ClassVar[bool] = True

    def __init__(self, form: InputSpec, settings: Any, bound: float, notches: int) -> None:
        super().__init__(form, settings)
        self.bound = bound
        self._notches = notches
        self._notch = bound / notches
        self._least = -notches if self.signed else 0

    @abstractmethod
    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        """Draws the exact images for `amounts` `(batch, parameters)`, which are float64."""

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_zeros(len(seeds), len(self.names))

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        still = per_row((moves.round() == 0).all(dim=1), seeds)
        return torch.where(still, seeds, self.finish(seeds, self.draw(seeds, moves.round().double() * self._notch)))

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        reach = max(self._notches // _PROBES, 1)
        slopes = []
        for axis in torch.eye(len(self.names), device=moves.device) * reach:
            ahead, behind = (self.apply(seeds, self._clamp(moves + side * axis)) for side in (1, -1))
            slopes.append(((ahead - behind) * pull.gradient).flatten(1).nansum(dim=1))
        size = pull.size[:, None] if pull.stride is None else self.stride_share(pull.stride)
        return self._clamp(moves + torch.stack(slopes, dim=1).sign() * size * self._notches)

    def _clamp(self, moves: Tensor) -> Tensor:
        return moves.clamp(self._least, self._notches)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return (streams.integers(self._notches - self._least + 1, len(self.names)) + self._least).to(seeds)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.lerp(near.round(), far.round(), share[:, None].to(near)).round()

    def listing(self) -> Tensor | None:
        if (self._notches - self._least + 1) ** len(self.names) > _MOST_LISTED:
            return None
        notches = torch.arange(self._least, self._notches + 1.0)
        return torch.cartesian_prod(*[notches] * len(self.names)).reshape(-1, len(self.names))

    def witness(self, seed: Array, move: Array) -> Witness:
        amounts = (round(round(notches) * self._notch, _WITNESS_DIGITS) for notches in move.tolist())
        return {name: int(x) if x.is_integer() else x for name, x in zip(self.names, amounts, strict=True)}

    def at_severity(self, severity: int, rng: np.random.Generator) -> Witness:
        """Scales the bound by the severity, so that the worst is the bound itself, to a random side."""
        signs = rng.choice([-1 if self.signed else 1, 1], len(self.names))
        return self.witness(np.zeros(self.form.shape), signs * self._notches * severity / WORST_SEVERITY)

    def describe_severity(self, severity: int) -> str:
        return f"{round(self._notches * severity / WORST_SEVERITY) * self._notch:.3g} {self.unit}"

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        yield seed.new_tensor([[witness[name] / self._notch for name in self.names]]).round()

    def objection(self, witness: Witness) -> str | None:
        for name in self.names:
            if (
                not (-self.bound if self.signed else 0) - _WITNESS_ROUNDING
                <= witness[name]
                <= self.bound + _WITNESS_ROUNDING
            ):
                return f"{name} is {witness[name]}, past the bound of {self.bound:g}"
        return None

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return float(max(abs(witness[name]) for name in self.names))

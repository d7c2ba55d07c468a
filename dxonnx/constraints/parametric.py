"""Constraints with one or two parameters. A move counts notches of each, so all moves can be listed."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from dxonnx.constraints.base import GradientStep, Witness
from dxonnx.constraints.image import Redrawable
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, InputSpec


class Parametric(Redrawable):
    """A change to an image that a few numbers describe. A subclass gives `draw`, `redraw` and `describe`.

    Each parameter runs from `-bound`, or from 0 unless `signed`, to `bound`. There are `notches` steps from 0 to it.
    """

    names: ClassVar[tuple[str, ...]]
    """The parameters, as the witness names them."""
    signed: ClassVar[bool] = True

    def __init__(self, form: InputSpec, settings: Any, bound: float, notches: int) -> None:
        super().__init__(form, settings)
        self.bound, self._notches, self._notch = bound, notches, bound / notches
        self._least = -notches if self.signed else 0

    @abstractmethod
    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        """The exact images for `amounts` `(batch, parameters)`, which are float64."""

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_zeros(len(seeds), len(self.names))

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        still = (moves.round() == 0).all(dim=1)[:, None, None, None]
        return torch.where(still, seeds, self.finish(seeds, self.draw(seeds, moves.round().double() * self._notch)))

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        reach = max(self._notches // 8, 1)
        slopes = []
        for axis in torch.eye(len(self.names), device=moves.device) * reach:
            ahead, behind = (self.apply(seeds, self._clamp(moves + side * axis)) for side in (1, -1))
            slopes.append(((ahead - behind) * pull.gradient).sum(dim=(1, 2, 3)))
        size = pull.size[:, None] if pull.stride is None else pull.stride / (self.form.high - self.form.low) * 4
        return self._clamp(moves + torch.stack(slopes, dim=1).sign() * size * self._notches)

    def _clamp(self, moves: Tensor) -> Tensor:
        return moves.clamp(self._least, self._notches)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return (streams.integers(self._notches - self._least + 1, len(self.names)) + self._least).to(seeds)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.lerp(near.round(), far.round(), share[:, None].to(near)).round()

    def listing(self) -> Tensor | None:
        notches = torch.arange(self._least, self._notches + 1.0)
        return torch.cartesian_prod(*[notches] * len(self.names)).reshape(-1, len(self.names))

    def witness(self, seed: Array, move: Array) -> Witness:
        amounts = (round(round(notches) * self._notch, 9) for notches in move.tolist())
        return {name: int(x) if x.is_integer() else x for name, x in zip(self.names, amounts, strict=True)}

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        yield seed.new_tensor([[witness[name] / self._notch for name in self.names]]).round()

    def objection(self, witness: Witness) -> str | None:
        for name in self.names:
            if not (-self.bound if self.signed else 0) - 1e-8 <= witness[name] <= self.bound + 1e-8:
                return f"{name} is {witness[name]}, past the bound of {self.bound:g}"
        return None

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return float(max(abs(witness[name]) for name in self.names))

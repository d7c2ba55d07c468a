"""Any change inside one rectangle. A move is its place, then the change to each value in it."""

from collections.abc import Iterator

import numpy as np

from dxonnx.config.image_specs import OcclusionSpec
from dxonnx.constraints.base import GradientStep, Witness, over_rms, per_row, ramp
from dxonnx.constraints.image import (
    LARGEST_SMALL_SIDE,
    ImageConstraint,
    Placer,
    changed_pixels,
    invalid_values,
    to_grid,
)
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, InputSpec

_SHARE_OF_A_SMALL_SIDE = 2 / 7
_SHARE_OF_A_SIDE = 1 / 5
"""The default rectangle: 8 pixels of a digit and 45 of a photo, which leave most of the subject in view."""


class Occlusion(ImageConstraint):
    """Lets the pixels inside one rectangle take any value."""

    kind = "occlusion"
    Settings = OcclusionSpec
    unit = "pixels"
    shrinks_unevenly = True
    gains_from_restarts = False

    def __init__(self, form: InputSpec, settings: OcclusionSpec) -> None:
        super().__init__(form, settings)
        shorter = min(form.shape[:2])
        share = _SHARE_OF_A_SMALL_SIDE if shorter <= LARGEST_SMALL_SIDE else _SHARE_OF_A_SIDE
        side = max(round(shorter * share), 1)
        self.settings = settings.model_copy(update={"size": settings.size or (side, side)})
        self._placer = Placer(self, self.settings.size, settings.at)
        self._patch = (self._placer.size[0] * self._placer.size[1], form.shape[2])
        self._span = form.high - form.low

    def describe(self) -> str:
        at = f" at {list(self.settings.at)}" if self.settings.at else self.where()
        return f"a patch of {self._placer.size[0]}x{self._placer.size[1]} pixels{at}"

    def loosen(self) -> str:
        return "occlusion's `size`"

    def _under(self, images: Tensor, places: Tensor) -> Tensor:
        """Gives what lies under each row's rectangle, as `(batch, pixels, channels)`."""
        return images.flatten(1, 2).gather(1, self._index(places))

    def _index(self, places: Tensor) -> Tensor:
        """Gives the index with which to gather or scatter each row's rectangle."""
        return self._placer.pixels(places)[..., None].expand(-1, *self._patch)

    def _changes(self, moves: Tensor) -> Tensor:
        """Gives the part of the moves that changes values, as `(batch, pixels, channels)`."""
        return moves[:, 1:].reshape(-1, *self._patch)

    def _move(self, seeds: Tensor, places: Tensor, changes: Tensor) -> Tensor:
        """Packs places and changes into moves, with the changes clipped to the valid range."""
        under = self._under(seeds, places)
        changes = changes.clamp(self.form.low - under, self.form.high - under)
        return torch.cat([places[:, None].to(seeds), changes.flatten(1).to(seeds)], dim=1)

    def start(self, seeds: Tensor) -> Tensor:
        moves = seeds.new_zeros(len(seeds), 1 + self._patch[0] * self._patch[1])
        moves[:, 0] = int(self._placer.places[0])
        return moves

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        under = self._under(seeds, moves[:, 0])
        changes = self._changes(moves)
        patch = to_grid(under + changes, self.form.quantum).clamp(self.form.low, self.form.high)
        patch = torch.where(changes == 0, under, patch)
        return seeds.flatten(1, 2).scatter(1, self._index(moves[:, 0]), patch).reshape(seeds.shape)

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        gradient = pull.gradient
        gains = (gradient * (torch.where(gradient > 0, self.form.high, self.form.low) - seeds)).sum(dim=3)
        best = self._placer.best(self._placer.sums(gains), streams.uniform() if pull.explore else None)
        fresh = pull.first & (moves[:, 1:] == 0).all(dim=1)
        places = torch.where(fresh, best, moves[:, 0].long())
        if pull.stride is not None:
            step = pull.stride * self._under(over_rms(gradient), places)
        else:
            step = self._under(gradient, places).sign() * self._span * pull.size[:, None, None]
        return self._move(seeds, places, self._changes(moves) + step)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        places = self._placer.random(streams.uniform())
        return self._move(seeds, places, streams.signs(*self._patch) * self._span)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        redrawn = streams.uniform(self._patch[0], 1) < size[:, None, None]
        changes = torch.where(redrawn, streams.signs(*self._patch) * self._span, self._changes(moves))
        jump = per_row(streams.uniform() < size, moves)
        return torch.where(jump, self.sample(seeds, streams), self._move(seeds, moves[:, 0], changes))

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        come = ramp(share, streams.uniform(self._patch[0], 1)).to(near)
        return self._move(seeds, far[:, 0], torch.lerp(self._changes(near), self._changes(far), come))

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        return changed_pixels(seeds, inputs)

    def witness(self, seed: Array, move: Array) -> Witness:
        return {"at": self._placer.corner(move[0]), "size": list(self._placer.size)}

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        places = seed.new_tensor([self._placer.place(*witness["at"])])
        yield self._move(seed, places, self._under(found - seed, places))

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        top, left = witness["at"]
        height, width = self.settings.size
        if not self._placer.allows(top, left):
            return f"the rectangle may not be at {witness['at']}"
        changed = np.asarray(found != seed)
        changed[top : top + height, left : left + width] = False
        return "a pixel outside the rectangle has changed" if changed.any() else invalid_values(found, self.form)

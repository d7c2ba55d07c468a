"""Small black rectangles. A move is the place of each, or -1 for one that is not used."""

from collections.abc import Iterator

from dxonnx.config.image_specs import DirtSpec
from dxonnx.constraints.base import GradientStep, Witness, at_least_one
from dxonnx.constraints.image import LARGEST_SMALL_SIDE, Placer, Redrawable, changed_pixels
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.text import counted

_SPECKS_A_SMALL_SIDE = 14
_SPECKS_A_SIDE = 22
"""How many default rectangles fit along a side: 2 pixels of a digit and 10 of a photo, which hide no subject."""
_SPARE_STEPS = 2
"""Steps past those that place every rectangle, in which poor places are swapped for better."""
_LEAN_TO_BEST = 2
"""The power of an exploring draw. Every rectangle draws anew, so each should stray less than a lone one."""


class Dirt(Redrawable):
    """Blacks out up to `count` small rectangles, like dirt on a lens."""

    kind = "dirt"
    Settings = DirtSpec
    unit = "pixels"
    shrinks_unevenly = True
    smooth = False

    def __init__(self, form: InputSpec, settings: DirtSpec) -> None:
        super().__init__(form, settings)
        shorter = min(form.shape[:2])
        specks = _SPECKS_A_SMALL_SIDE if shorter <= LARGEST_SMALL_SIDE else _SPECKS_A_SIDE
        side = max(round(shorter / specks), 1)
        self.settings = settings.model_copy(update={"size": settings.size or (side, side)})
        self._placer = Placer(self, self.settings.size)
        self._count = settings.count
        self.greedy_steps = settings.count + _SPARE_STEPS

    def describe(self) -> str:
        return f"{counted(self._count, 'spot')} of {self._placer.size[0]}x{self._placer.size[1]} pixels{self.where()}"

    def loosen(self) -> str:
        return "dirt's `count` or `size`"

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_full((len(seeds), self._count), -1)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        height, width = seeds.shape[1:3]
        # Unused rectangles land on a spare pixel past the end.
        pixels = torch.where(moves[..., None] < 0, height * width, self._placer.pixels(moves.clamp(min=0)))
        covered = seeds.new_zeros(len(seeds), height * width + 1, dtype=torch.bool)
        covered = covered.scatter_(1, pixels.flatten(1), True)[:, :-1]
        return seeds.masked_fill(covered.reshape(-1, height, width, 1), self.form.low)

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Adds the most promising rectangle, in place of the least useful when all are in use."""

        def gains(images: Tensor) -> Tensor:
            return self._placer.sums((pull.gradient * (self.form.low - images)).sum(dim=3))

        draws = streams.uniform() ** _LEAN_TO_BEST if pull.explore else None
        best = self._placer.best(gains(self.apply(seeds, moves)), draws)
        worth = gains(seeds).gather(1, moves.clamp(min=0).long()).masked_fill(moves < 0, -torch.inf)
        return moves.scatter(1, worth.argmin(dim=1, keepdim=True), best[:, None].to(moves))

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return self._placer.random(streams.uniform(self._count)).to(seeds)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        redrawn = at_least_one(streams.uniform(self._count), size[:, None])
        return torch.where(redrawn, self.sample(seeds, streams), moves)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.where(streams.uniform(self._count) < share[:, None], far, near)

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        return changed_pixels(seeds, inputs)

    def witness(self, seed: Array, move: Array) -> Witness:
        places = sorted({place for place in move.tolist() if place >= 0})
        return {"at": [self._placer.corner(place) for place in places], "size": list(self._placer.size)}

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        places = [self._placer.place(*at) for at in witness["at"]]
        yield seed.new_tensor([places + [-1] * (self._count - len(places))])

    def objection(self, witness: Witness) -> str | None:
        if len(witness["at"]) > self._count:
            return f"it has {len(witness['at'])} rectangles"
        return None if all(self._placer.allows(*at) for at in witness["at"]) else "a rectangle is out of place"

    def redraw(self, seed: Array, witness: Witness) -> Array:
        height, width = self.settings.size
        drawn = seed.copy()
        for top, left in witness["at"]:
            drawn[top : top + height, left : left + width] = self.form.low
        return drawn

"""What the image constraints share: the area that may change, and rounding to valid pixels."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.image_specs import ImageSpec
from dxonnx.constraints.base import Constraint, Witness
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.errors import ConfigError, SeedError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.images.files import open_image
from dxonnx.inputs.types import input_type
from dxonnx.lfs import refuse_pointer

ROUNDING = 1e-6
"""As a share of a value: more than float32's rounding, and far less than a level."""
LARGEST_SMALL_SIDE = 32
"""Images up to this side, such as digits, are mostly their subject, and get defaults that cover more of them."""
_WIDEST_UNIT_SCALE = 2
"""Images from 0 to 1, or -1 to 1. An amount past that was meant in levels of 255."""
_OFF_LEVEL = 1e-3
"""In levels: further from a whole one than rounding explains."""
_HALF_A_LEVEL = 0.501
"""How far rounding moves a value, with room for two codes that round a tie differently."""
_STRIDE_GAIN = 4
"""For DeepXplore's stride, a parameter's range counts as a quarter of the pixels', as lighting's default is."""
_GOOD_PLACES = 8
"""Exploring draws among the best one in this many places."""
_LEAN_TO_BEST = 3
"""The power of that draw: half of the time it falls in the best eighth of them."""


def free_area(form: InputSpec, spec: ImageSpec, kind: str) -> Array | None:
    """Gives the pixels that may change, as `(height, width, 1)` bool, or None for all."""
    if spec.region is None and spec.mask is None:
        return None
    grid = input_type(form).pixel_grid
    if grid is None:
        raise ConfigError(f"{kind}: a region or mask needs images as seeds.", "Remove it.")
    height, width, _ = grid
    area = np.ones((height, width), bool)
    if spec.region is not None:
        top, left = spec.region.at
        down, across = spec.region.size
        if top + down > height or left + across > width:
            raise ConfigError(f"{kind}: the region leaves the {height}x{width} image.", "Move it or shrink it.")
        area[:] = False
        area[top : top + down, left : left + across] = True
    if spec.mask is not None:
        refuse_pointer(spec.mask, ConfigError)
        try:
            mask = np.asarray(open_image(Path(spec.mask)).convert("RGB")).any(axis=2)
        except SeedError as error:
            raise ConfigError(f"The mask {spec.mask} can't be read: {error.problem}.", "Check it.") from error
        if mask.shape != area.shape:
            problem = f"The mask {spec.mask} is {mask.shape[0]}x{mask.shape[1]}, not {height}x{width}."
            raise ConfigError(problem, "Draw it at the size that the seeds are stored in.")
        area &= mask
    if not area.any():
        raise ConfigError(f"{kind}: the mask leaves no pixel free.", "Paint what may change in white.")
    return area[..., None]


def whole_steps(amount: float, form: InputSpec, key: str) -> float:
    """Rounds `amount` down to whole steps of the stored values, and refuses one that is in the wrong unit."""
    span = form.high - form.low
    if amount < form.quantum * (1 - ROUNDING):
        problem = f"{key} is {amount:g}, but the seeds' values move in steps of {form.quantum:g}."
        raise ConfigError(problem, f"Amounts are in stored units: for {amount * span:.3g} levels, write that.")
    if input_type(form).pixel_grid and amount > span and span <= _WIDEST_UNIT_SCALE:
        problem = f"{key} is {amount:g}, but the seeds' values run from {form.low:g} to {form.high:g}."
        raise ConfigError(problem, f"Amounts are in stored units: for {amount:g} of 255 levels, write {amount:g}/255.")
    return float(np.floor(amount / form.quantum + ROUNDING) * form.quantum) if form.quantum else amount


def to_grid(values: Tensor, quantum: float) -> Tensor:
    """Rounds values to multiples of `quantum`. A quantum of 0 leaves them as they are."""
    if quantum == 1:
        return values.round()
    return (values / quantum).round() / round(1 / quantum) if quantum else values


def invalid_values(found: Array, form: InputSpec) -> str | None:
    """Says how an input's values are out of range or between two levels, or gives None."""
    if not (np.isfinite(found).all() and found.min() >= form.low and found.max() <= form.high):
        return "a value is outside the valid range"
    if found.dtype.kind == "f" and form.quantum:
        steps = found.astype(np.float64) / form.quantum
        return "a value lies between two levels" if np.abs(steps - np.rint(steps)).max() > _OFF_LEVEL else None
    return None


class ImageConstraint(Constraint):
    """A constraint on images. `area` holds the pixels that its `region` and `mask` leave free, or None for all."""

    input_types: ClassVar[tuple[str, ...]] = ("image",)

    def __init__(self, form: InputSpec, settings: Any) -> None:
        super().__init__(form, settings)
        self.area = free_area(form, settings, self.kind) if hasattr(settings, "region") else None

    def where(self) -> str:
        """Gives the words that `describe` ends with where only some pixels may change."""
        return "" if self.area is None else f", in {int(self.area.sum()):,} pixels"

    def check_motion(self) -> None:
        if self.moves_pixels and self.area is not None:
            problem = f"{self.kind} within a region or mask tears the image, so its boxes or masks can't be followed."
            raise ConfigError(problem, "Leave the region out, or compare two models without --target-model.")

    def finish(self, seeds: Tensor, drawn: Tensor) -> Tensor:
        """Rounds and clips exact images to valid pixels, and puts the seeds back outside the free area."""
        valid = to_grid(drawn, self.form.quantum).clamp(self.form.low, self.form.high).to(seeds.dtype)
        return valid if self.area is None else torch.where(self.on(seeds, self.area), valid, seeds)


class Redrawable(ImageConstraint):
    """A constraint whose witness says all that a move did, so that plain code can do it again."""

    @abstractmethod
    def objection(self, witness: Witness) -> str | None:
        """Names the bound that the witness breaks, or gives None."""

    @abstractmethod
    def redraw(self, seed: Array, witness: Witness) -> Array:
        """Draws what the witness describes, in float64, before clipping and rounding."""

    def expected(self, seed: Array, witness: Witness) -> Array:
        """Gives `redraw`'s result clipped and kept to the free area, but not yet rounded."""
        drawn = self.redraw(seed.astype(np.float64), witness).clip(self.form.low, self.form.high)
        return drawn if self.area is None else np.where(self.area, drawn, seed)

    def drawn(self, seed: Array, witness: Witness) -> Array:
        """Gives the valid input that the witness describes."""
        exact = self.expected(seed, witness)
        quantum = self.form.quantum
        return (np.rint(exact / quantum) * quantum if quantum else exact).astype(seed.dtype)

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        if objection := self.objection(witness) or invalid_values(found, self.form):
            return objection
        slack = _HALF_A_LEVEL * self.form.quantum + ROUNDING * (self.form.high - self.form.low)
        if np.abs(found - self.expected(seed, witness)).max() > slack:
            return f"it is not its seed under {dict(witness)}"
        return None


class Graded(Redrawable):
    """A change that comes in severities, from 0, which changes nothing, to 5. `sweep` takes these."""

    @abstractmethod
    def at_severity(self, severity: int, rng: np.random.Generator) -> Witness:
        """Draws one change of this severity. With equal generators, the severities are one change that grows."""

    @abstractmethod
    def describe_severity(self, severity: int) -> str:
        """Says in a few words what a severity stands for, such as `quality 10`."""

    def stride_share(self, stride: float) -> float:
        """Converts DeepXplore's stride, in stored units, to a share of a parameter's range."""
        return stride / (self.form.high - self.form.low) * _STRIDE_GAIN


class Placer:
    """Places rectangles of one size inside the free area. A place is `row * columns + column`."""

    def __init__(self, constraint: ImageConstraint, size: tuple[int, int], at: tuple[int, int] | None = None):
        height, width = constraint.form.shape[:2]
        self._constraint = constraint
        self.size = size
        self.columns = width - size[1] + 1
        area = np.ones((height, width), bool) if constraint.area is None else constraint.area[..., 0]
        self.fits: Any = np.zeros((0, 0), bool)
        if size[0] <= height and size[1] <= width:
            windows = np.lib.stride_tricks.sliding_window_view
            self.fits = windows(windows(area, size[0], axis=0).all(axis=-1), size[1], axis=1).all(axis=-1)
        if at is not None:
            rows, columns = np.indices(self.fits.shape)
            self.fits = self.fits & (rows == at[0]) & (columns == at[1])
        self.places = np.flatnonzero(self.fits)
        if not len(self.places):
            problem = f"{constraint.kind}: a {size[0]}x{size[1]} rectangle doesn't fit where it may go."
            raise ConfigError(problem, f"The images are {height}x{width}: make it smaller, or move it.")
        self._offsets = (np.arange(size[0])[:, None] * width + np.arange(size[1])).reshape(-1)

    def sums(self, gains: Tensor) -> Tensor:
        """Averages a gain for each pixel, `(batch, height, width)`, over the rectangle at each place."""
        down = torch.nn.functional.avg_pool2d(gains[:, None], (self.size[0], 1), stride=1)
        return torch.nn.functional.avg_pool2d(down, (1, self.size[1]), stride=1).flatten(1)

    def best(self, sums: Tensor, draws: Tensor | None) -> Tensor:
        """Gives the place with the largest of `sums`, or with `draws` `(batch,)` one of the good ones."""
        places = self._constraint.on(sums, self.places)
        if draws is None:
            return places[sums[:, places].argmax(dim=1)]
        good = sums[:, places].topk(max(len(places) // _GOOD_PLACES, 1), dim=1).indices
        return places[good.gather(1, (draws[:, None] ** _LEAN_TO_BEST * good.shape[1]).long())[:, 0]]

    def random(self, draws: Tensor) -> Tensor:
        """Gives the allowed place that each uniform draw picks."""
        return self._constraint.on(draws, self.places)[(draws.double() * len(self.places)).long()]

    def pixels(self, places: Tensor) -> Tensor:
        """Gives the flat pixel indexes that each place covers, along a new last axis."""
        corners = places.long() // self.columns * self._constraint.form.shape[1] + places.long() % self.columns
        return corners[..., None] + self._constraint.on(places, self._offsets)

    def corner(self, place: float) -> list[int]:
        """Gives the top and the left of the rectangle at a place."""
        return list(divmod(int(place), self.columns))

    def place(self, top: int, left: int) -> int:
        """Gives the place of the rectangle with this top left corner."""
        return top * self.columns + left

    def allows(self, top: int, left: int) -> bool:
        """Tells whether a rectangle with this top left corner lies within the free area."""
        return 0 <= top < self.fits.shape[0] and 0 <= left < self.fits.shape[1] and bool(self.fits[top, left])


def changed_pixels(seeds: Tensor, inputs: Tensor) -> Tensor:
    """Counts the pixels of each image in which any channel differs from the seed's."""
    return (seeds != inputs).any(dim=3).sum(dim=(1, 2)).to(seeds.dtype)

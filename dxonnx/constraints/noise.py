"""Any change within a distance of the seed. A move is the change to each value."""

import math

import numpy as np

from dxonnx.config.image_specs import NoiseSpec
from dxonnx.constraints.base import TINY, Constraint, GradientStep, Witness, over_rms
from dxonnx.constraints.image import ROUNDING, free_area, invalid_values, to_grid, whole_steps
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array, FeatureType, InputSpec
from dxonnx.inputs.types import input_type

_STEPS_A_RANGE = 10
"""A table's default bound is one such part of a typical feature's range."""
_LEVELS = 8
_LEVELS_IF_SMALL = 16
_MOST_VALUES_IF_SMALL = 2048
"""The default bound, of 255. The more values there are, the less each has to change."""
_INSIDE_TABLE_BOUNDS = 1e-9
"""A table's moves stop short by this share, so that the rounding of a sum can't take them past a bound."""
_BACK_TO_WHOLE = 1e-8
"""More than makes up for that, so that a whole number on its bound isn't cut to the one below."""
_NORM_ROUNDING = 1e-5
"""As a share: how far a distance may be off in float32."""
_LARGEST_SQUARE = 1 / 4
"""The share of an image that a mutation of full size redraws, so that most of what was gained stays."""
_DITHER_MARGIN = 0.001
"""Keeps dithering off the whole numbers, where rounding could move a value that is on a level already."""


def _default_linf(form: InputSpec) -> float:
    if form.features is not None:
        spans = form.features.high - form.features.low
        typical = float(np.median(spans[spans > 0])) if spans.any() else float(_STEPS_A_RANGE)
        return max(float(f"{typical / _STEPS_A_RANGE:.2g}"), float((form.features.types != FeatureType.REAL).all()))
    levels = _LEVELS_IF_SMALL if math.prod(form.shape) <= _MOST_VALUES_IF_SMALL else _LEVELS
    return max((form.high - form.low or 1) * levels / 255, form.quantum)


class Noise(Constraint):
    """Lets every value change, within an L-infinity or L2 distance of the seed."""

    kind = "noise"
    Settings = NoiseSpec
    input_types = ("image", "table", "array")

    def __init__(self, form: InputSpec, settings: NoiseSpec) -> None:
        if settings.linf is None and settings.l2 is None:
            settings = settings.model_copy(update={"linf": _default_linf(form)})
        super().__init__(form, settings)
        self._area = free_area(form, settings, self.kind)
        self.free = None if self._area is None else np.broadcast_to(self._area, form.shape).reshape(-1).copy()
        self._linf = whole_steps(settings.linf, form, "noise: linf") if settings.linf else math.inf
        self._l2 = settings.l2
        self._has_pixels = input_type(form).pixel_grid is not None
        if self._l2 and self._l2 < form.quantum:
            whole_steps(self._l2, form, "noise: l2")
        self.whole: Array | None = None
        self.low = np.array(float(form.low))
        self.high = np.array(float(form.high))
        if form.features is not None:
            self._plan_table(form)
        elif not form.quantum:
            # Room for the rounding of the sum, so that the bound holds to the last digit.
            slack = float(np.finfo(form.dtype).eps) * max(abs(form.low), abs(form.high))
            self._linf = max(self._linf - slack, 0)

    def _plan_table(self, form: InputSpec) -> None:
        """Works out which of a table's features may change, which are whole, and their bounds."""
        assert form.features is not None
        types = form.features.types
        self.whole = types != FeatureType.REAL
        self.free = (types != FeatureType.CATEGORICAL) & ~(self.whole & (min(self._linf, self._l2 or 1) < 1))
        if not self.free.any():
            problem = "noise: no feature can change, since they hold categories or whole numbers."
            raise ConfigError(problem, "Raise the bound to 1, or use the `features` constraint.")
        self.low = np.where(types == FeatureType.BINARY, 0.0, form.low)
        self.high = np.where(types == FeatureType.BINARY, 1.0, form.high)

    def describe(self) -> str:
        words = {"linf": "each value by up to {:g}", "l2": "an L2 distance of up to {:g}"}
        bounds = [text.format(value) for key, text in words.items() if (value := getattr(self.settings, key))]
        return ", ".join(bounds) + ("" if self._area is None else f", in {int(self._area.sum()):,} pixels")

    def loosen(self) -> str:
        return f"noise's `{'linf' if self.settings.linf else 'l2'}`"

    def start(self, seeds: Tensor) -> Tensor:
        return torch.zeros_like(seeds).flatten(1)

    def project(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """Brings moves back within the distance, the valid range and the free values."""
        flat = seeds.flatten(1)
        if self.free is not None:
            moves = moves * self.on(seeds, self.free)
        low = self.on(seeds, self.low) - flat
        high = self.on(seeds, self.high) - flat
        moves = moves.clamp(low.clamp_(-self._linf, 0), high.clamp_(0, self._linf))
        if self.whole is not None:
            moves = moves.nan_to_num() * (1 - _INSIDE_TABLE_BOUNDS)
        if self._l2:
            moves = moves * (self._l2 * (1 - _NORM_ROUNDING) / moves.norm(dim=1, keepdim=True).clamp(min=TINY)).clamp(
                max=1
            )
        return moves

    def _rounded(self, moves: Tensor) -> Tensor:
        """Rounds moves to valid steps. Under an l2 bound, rounding may only shorten a move."""
        quantum = self.form.quantum
        if self.whole is not None:
            whole = (moves * (1 + _BACK_TO_WHOLE)).trunc() if self._l2 or self._linf % 1 else moves.round()
            return torch.where(self.on(moves, self.whole), whole, moves)
        return (moves / quantum * (1 + ROUNDING)).trunc() * quantum if self._l2 and quantum else to_grid(moves, quantum)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        change = self._rounded(moves).reshape(seeds.shape)
        if self.whole is not None:
            return seeds + change
        moved = (seeds + change).clamp_(self.form.low, self.form.high)
        return (
            moved if self.form.quantum in (0, 1) else torch.where(change == 0, seeds, to_grid(moved, self.form.quantum))
        )

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        gradient = pull.gradient.flatten(1)
        if self.free is not None:
            gradient = gradient * self.on(seeds, self.free)
        if pull.stride is not None:
            return self.project(seeds, moves + pull.stride * over_rms(gradient))
        if self._l2:
            direction = over_rms(gradient) * (self._l2 / math.sqrt(gradient.shape[1]))
        else:
            direction = gradient.sign() * self._linf
        return self.project(seeds, torch.addcmul(moves, pull.size[:, None].to(moves.dtype), direction))

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        count = seeds[0].numel()
        reach = min(self._linf, self._l2 or math.inf)
        return self.project(seeds, (streams.normal(count) if self._l2 else streams.signs(count)) * reach).to(seeds)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        count = moves.shape[1]
        if self._has_pixels and not self._l2:
            return self.project(seeds, self._with_square(moves, size, streams))
        redrawn = streams.uniform(count) < size[:, None].clamp(min=1 / count)
        return self.project(seeds, torch.where(redrawn, self.sample(seeds, streams), moves))

    def _with_square(self, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        """Sets one square to the bound: image models respond far more to that than to scattered pixels."""
        height, width, channels = self.form.shape
        side = (size * height * width * _LARGEST_SQUARE).sqrt().clamp(1, min(height, width))[:, None]
        inside = []
        for length in (height, width):
            offset = torch.arange(length, device=moves.device) - (streams.uniform(1) * (length - side + 1)).floor()
            inside.append((offset >= 0) & (offset < side))
        square = (inside[0][:, :, None] & inside[1][:, None, :])[..., None]
        fill = streams.signs(1, 1, channels) * self._linf
        return torch.where(square, fill, moves.reshape(-1, height, width, channels)).flatten(1)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        near = self._rounded(near)
        far = self._rounded(far)
        exact = torch.lerp(near, far, share[:, None].to(near.dtype))
        if not self.form.quantum and self.whole is None:
            return exact
        quantum = self.form.quantum or 1
        dithered = (
            exact / quantum + streams.uniform(near.shape[1]) * (1 - 2 * _DITHER_MARGIN) + _DITHER_MARGIN
        ).floor() * quantum
        return dithered if self.whole is None else torch.where(self.on(near, self.whole), dithered, exact)

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        if self.settings.linf:
            return super().distance(seeds, inputs)
        lengths: Tensor = (inputs - seeds).nan_to_num().flatten(1).norm(dim=1)
        return lengths

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        change = np.fmax(np.abs(found.astype(np.float64) - seed), 0)
        slack = 1 + (_NORM_ROUNDING if self.form.quantum % 1 else 0)
        if self.settings.linf and change.max() > self.settings.linf * slack:
            return f"a value changed by {change.max():g}"
        if self.settings.l2 and np.sqrt((change**2).sum()) > self.settings.l2 * slack:
            return f"it is {np.sqrt((change**2).sum()):g} from its seed"
        if self.free is not None and change.reshape(-1)[~self.free].any():
            return "a value that may not change has changed"
        if self.whole is None:
            return invalid_values(found, self.form)
        outside = (found < np.fmin(self.low, seed)) | (found > np.fmax(self.high, seed))
        if outside.any() or (change[self.whole] % 1).any() or (np.isnan(found) != np.isnan(seed)).any():
            return "a feature has a value that its type or range doesn't allow"
        return None

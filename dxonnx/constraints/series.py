"""Changes to a sound or any other time series: noise, gain, a shift in time, and dropouts."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.series_specs import DropoutsSpec, GainSpec, SnrSpec, TimeShiftSpec
from dxonnx.constraints.base import TINY, Constraint, GradientStep, Witness, at_least_one, over_rms
from dxonnx.constraints.image import ROUNDING, invalid_values, to_grid
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.constraints.parametric import Parametric
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array, FeatureType, InputSpec

_NORM_ROUNDING = 1e-4
"""As a share: noise stays this far inside its bound, which the rounding of float32 sums could take it past."""
_NOTCHES_A_DECIBEL = 4
_MOST_SHIFT_NOTCHES = 32
_GAP_SECONDS = 0.02
"""The default shift and dropout of a sound: one packet of a call."""
_GAP_SHARE = 0.02
"""The same for a series without a rate, as a share of its length."""
_NONE = -1
"""The start of a dropout that isn't there."""


class SeriesConstraint(Constraint):
    """A constraint on values in time. NaN, which follows the end of a clip, stays where it is."""

    input_types: ClassVar[tuple[str, ...]] = ("sound", "array", "table")

    def __init__(self, form: InputSpec, settings: Any, *more: Any) -> None:
        super().__init__(form, settings, *more)
        if form.features and (form.sparse or (form.features.types != FeatureType.REAL).any()):
            problem = f"{self.kind} takes a row for a time series, and these have whole numbers or categories."
            raise ConfigError(problem, "Use the `features` constraint.")
        self.axis = _time_axis(form, settings)
        self.is_sound = "rate" in form.saved_as
        """A sound is silent where it has no samples. Another series holds its last value there."""

    def _in_time(self, batch: Tensor) -> Tensor:
        """Lays inputs out as `(batch, time, channels)`."""
        return batch.movedim(1 + self.axis, 1).reshape(len(batch), self.form.shape[self.axis], -1)

    def _as_stored(self, series: Tensor) -> Tensor:
        others = [size for axis, size in enumerate(self.form.shape) if axis != self.axis]
        return series.reshape(*series.shape[:2], *others).movedim(1, 1 + self.axis)

    def finish(self, seeds: Tensor, drawn: Tensor) -> Tensor:
        """Rounds and clips exact series to valid values, which are missing only where the seed's are."""
        valid = to_grid(drawn, self.form.quantum).clamp(self.form.low, self.form.high).to(seeds.dtype)
        return torch.where(seeds.isnan() | valid.isnan(), seeds, valid)

    def _invalid(self, seed: Array, found: Array) -> str | None:
        missing = np.isnan(seed)
        if (np.isnan(found) != missing).any():
            return "its length has changed"
        return None if missing.all() else invalid_values(found[~missing], self.form)

    def _unlike(self, seed: Array, found: Array, expected: Array, witness: Witness) -> str | None:
        """Says whether `found` is other than the valid input that is nearest to `expected`."""
        expected = np.where(np.isnan(expected), seed, expected).clip(self.form.low, self.form.high)
        if (np.abs(found - expected) > self.form.quantum / 2 + ROUNDING * np.abs(expected)).any():
            return f"it is not its seed under {dict(witness)}"
        return self._invalid(seed, found)


def _time_axis(form: InputSpec, settings: Any) -> int:
    if settings.axis is None:
        return 0 if "frame" in form.saved_as else int(np.argmax(form.shape))
    if settings.axis >= len(form.shape):
        raise ConfigError(f"A seed of shape {form.shape} has no axis {settings.axis}.", "Count its axes from 0.")
    return int(settings.axis)


def _with_default_gap(form: InputSpec, settings: Any, key: str) -> Any:
    """Fills in a number of samples that the settings leave open."""
    length = form.shape[_time_axis(form, settings)]
    rate = form.saved_as.get("rate")
    usual = max(round(min(rate * _GAP_SECONDS, length / 2) if rate else length * _GAP_SHARE), 1)
    return settings.model_copy(update={key: getattr(settings, key) or usual})


class SnrNoise(SeriesConstraint):
    """Adds any noise whose power is a number of decibels below that of its channel. A move is the noise."""

    kind = "snr"
    Settings = SnrSpec
    unit = "percent of the signal"

    def describe(self) -> str:
        return f"noise {self.settings.db:g} dB below the signal"

    def loosen(self) -> str:
        return "the noise that snr's `db` allows"

    def _signal(self, seeds: Tensor) -> Tensor:
        """Gives `(batch, 1, channels)`: each channel's length as a vector, without its mean."""
        series = self._in_time(seeds)
        return (series - series.nanmean(dim=1, keepdim=True)).nan_to_num().square().sum(dim=1, keepdim=True).sqrt()

    def _scaled(self, seeds: Tensor, noise: Tensor, only_down: bool = False) -> Tensor:
        """Gives the moves of noise like `noise` that lie on the bound, or with `only_down` within it."""
        series = self._in_time(noise.reshape(seeds.shape).masked_fill(seeds.isnan(), 0))
        bound = self._signal(seeds) * 10 ** (-self.settings.db / 20) * (1 - _NORM_ROUNDING)
        factors = bound / series.square().sum(dim=1, keepdim=True).sqrt().clamp(min=TINY)
        return self._as_stored(series * (factors.clamp(max=1) if only_down else factors)).flatten(1)

    def start(self, seeds: Tensor) -> Tensor:
        return torch.zeros_like(seeds).flatten(1)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        # Rounding may only shorten a move.
        quantum = self.form.quantum
        noise = (moves / quantum).trunc() * quantum if quantum else moves
        return self.finish(seeds, seeds + noise.reshape(seeds.shape))

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        gradient = over_rms(pull.gradient.nan_to_num().flatten(1))
        stride = pull.stride * gradient if pull.stride else self._scaled(seeds, gradient) * pull.size[:, None]
        return self._scaled(seeds, moves + stride.to(moves), only_down=True)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return self._scaled(seeds, streams.normal(seeds[0].numel()).to(seeds))

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        share = size[:, None].to(moves)
        return self._scaled(seeds, moves * (1 - share).sqrt() + self.sample(seeds, streams) * share.sqrt())

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.lerp(near, far, share[:, None].to(near))

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        noise = self._in_time(inputs - seeds).nan_to_num().square().sum(dim=1, keepdim=True).sqrt()
        return 100 * (noise / self._signal(seeds).clamp(min=TINY)).flatten(1).amax(dim=1)

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        signal = np.ma.masked_invalid(seed.astype(np.float64))
        noise = np.square(found - signal).mean(axis=self.axis)
        if np.ma.any(noise > signal.var(axis=self.axis) * 10 ** (-self.settings.db / 10)):
            return f"its noise is less than {self.settings.db:g} dB below the signal"
        return self._invalid(seed, found)


class _ParametricSeries(SeriesConstraint, Parametric):
    """A change to a series that one number describes."""

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        return self.objection(witness) or self._unlike(seed, found, self.expected(seed, witness), witness)


class Gain(_ParametricSeries):
    """Makes a series louder or quieter, and clips it to the valid range."""

    kind = "gain"
    Settings = GainSpec
    names = ("db",)
    unit = "dB"

    def __init__(self, form: InputSpec, settings: GainSpec) -> None:
        super().__init__(form, settings, settings.db, math.ceil(settings.db * _NOTCHES_A_DECIBEL))

    def describe(self) -> str:
        return f"up to {self.bound:g} dB"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        return self._as_stored(self._in_time(seeds) * 10 ** (amounts[:, :, None] / 20))

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed * 10 ** (witness["db"] / 20))


class TimeShift(_ParametricSeries):
    """Delays or advances a series within its own length."""

    kind = "time_shift"
    Settings = TimeShiftSpec
    names = ("samples",)
    moves_time = True
    unit = "samples"

    def __init__(self, form: InputSpec, settings: TimeShiftSpec) -> None:
        settings = _with_default_gap(form, settings, "max")
        most: int = settings.max or 1
        stride = math.ceil(most / _MOST_SHIFT_NOTCHES)
        super().__init__(form, settings, most // stride * stride, most // stride)

    def describe(self) -> str:
        return f"up to {self.bound:,} samples"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        series = self._in_time(seeds)
        sources = torch.arange(series.shape[1], device=seeds.device) - amounts.round().long()
        inside = sources.clamp(0, series.shape[1] - 1)
        moved = series.take_along_dim(inside[:, :, None], dim=1)
        return self._as_stored(moved.nan_to_num() * (sources == inside)[:, :, None] if self.is_sound else moved)

    def redraw(self, seed: Array, witness: Witness) -> Array:
        series = np.moveaxis(seed, self.axis, -1)
        widths = [(0, 0)] * (seed.ndim - 1) + [(int(self.bound), int(self.bound))]
        longer = np.pad(np.nan_to_num(series), widths) if self.is_sound else np.pad(series, widths, "edge")
        start = int(self.bound) - round(witness["samples"])
        return np.moveaxis(longer[..., start : start + series.shape[-1]], -1, self.axis)


class Dropouts(SeriesConstraint):
    """Loses a few short stretches of a series. A move is their starts, with the latest choice first."""

    kind = "dropouts"
    Settings = DropoutsSpec
    smooth = False
    unit = "samples"

    def __init__(self, form: InputSpec, settings: DropoutsSpec) -> None:
        super().__init__(form, _with_default_gap(form, settings, "length"))
        self._length: int = self.settings.length
        self._count: int = self.settings.count

    def describe(self) -> str:
        return f"up to {self._count} of {self._length:,} samples"

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_full((len(seeds), self._count), _NONE)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        series = self._in_time(seeds)
        times = torch.arange(series.shape[1], device=seeds.device)
        starts = moves[:, :, None]
        lost = ((starts >= 0) & (times >= starts) & (times < starts + self._length)).any(dim=1)
        if self.is_sound:
            return self.finish(seeds, self._as_stored(series * ~lost[:, :, None]))
        held = (times * ~lost).cummax(dim=1).values
        return self.finish(seeds, self._as_stored(series.take_along_dim(held[:, :, None], dim=1)))

    def _sums(self, series: Tensor) -> Tensor:
        """Sums `(batch, time, channels)` over the dropout that starts at each time."""
        totals = torch.nn.functional.pad(series, (0, 0, 1, self._length - 1)).cumsum(dim=1)
        return totals[:, self._length :] - totals[:, : -self._length]

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Moves the oldest dropout to where the gradient promises most."""
        series = self._in_time(self.apply(seeds, moves)).nan_to_num()
        gradient = self._in_time(pull.gradient).nan_to_num()
        gains = -self._sums(gradient * series)
        if not self.is_sound:
            gains += self._sums(gradient) * torch.cat([series[:, :1], series[:, :-1]], dim=1)
        gains = gains.sum(dim=2) * (streams.uniform(series.shape[1]) if pull.explore else 1)
        return torch.cat([gains.argmax(dim=1, keepdim=True).to(moves), moves[:, :-1]], dim=1)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        lengths = self._in_time(seeds).isfinite().any(dim=2).sum(dim=1, keepdim=True)
        return streams.integers(lengths, self._count).to(seeds)

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        redrawn = at_least_one(streams.uniform(self._count), size[:, None])
        return torch.where(redrawn, self.sample(seeds, streams), moves)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return torch.where(torch.arange(self._count, device=far.device) < share[:, None] * self._count, far, near)

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        return self._in_time(inputs - seeds).nan_to_num().ne(0).any(dim=2).sum(dim=1).to(seeds.dtype)

    def witness(self, seed: Array, move: Array) -> Witness:
        return {"starts": [int(start) for start in move if start != _NONE]}

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        yield seed.new_tensor([[*witness["starts"], *[_NONE] * self._count][: self._count]])

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        if len(witness["starts"]) > self._count or min(witness["starts"], default=0) < 0:
            return f"{witness['starts']} are not the starts of up to {self._count} dropouts"
        expected = seed.astype(np.float64)
        series = np.moveaxis(expected, self.axis, 0)
        for start in sorted(witness["starts"]):
            series[start : start + self._length] = 0 if self.is_sound else series[max(start - 1, 0)]
        return self._unlike(seed, found, expected, witness)

"""Sounds are the input type of recordings, which are fed to a model whole or frame by frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.inputs.base import FileFormat, InputType, ReadOptions, Sheet
from dxonnx.inputs.form import Array, InputRequirements
from dxonnx.inputs.plans import ModelInput
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.sounds.clips import decode_wav, encode_wav, padded, samples_of
from dxonnx.inputs.sounds.reader import read_sounds

_COLUMNS = 160
_BANDS = 72
_WAVE_ROWS = 40
"""A picture has the spectrogram's bands above the rows of the waveform."""
_WINDOW = 4 * _BANDS
"""In samples: 18 ms at 16 kHz."""
_DECIBELS = 70
"""How far below its loudest point a spectrogram reaches."""
_COLOURS = np.array([(12, 10, 40), (90, 30, 120), (205, 70, 90), (250, 160, 40), (252, 250, 190)])
"""From quiet to loud."""


class SoundType(InputType):
    """Reads, saves, draws and plays clips."""

    name = "sound"
    plural = "sounds"
    needed_as = "sounds"
    formats: ClassVar[Mapping[str, FileFormat]] = {"wav": FileFormat(".wav", encode_wav, decode_wav, "folders")}
    default_constraints = ("snr", "gain")
    has_free_size = True
    drawable = True
    legend = "Each picture has a spectrogram above the waveform. A difference has full strength, however quiet it is."

    @classmethod
    def read(cls, source: Any, options: ReadOptions) -> Seeds | None:
        return read_sounds(source, options)

    @classmethod
    def random(cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator) -> None:
        """Gives None, since no graph says that it takes sound."""

    def check_form(self) -> None:
        super().check_form()
        rate = self.form.saved_as["rate"]
        if (
            len(self.form.shape) != 1
            or self.form.dtype != "float32"
            or not (isinstance(rate, int) and 0 < rate < 2**31)
        ):
            raise ValueError("a sound is a row of samples at some rate")

    def conform(self, data: Seeds) -> Seeds:
        """Gives the clips in this form. A stream cuts a longer one off, since its answers have no room for it."""
        rate = self.form.saved_as["rate"]
        if data.form.saved_as.get("rate") != rate:
            problem = f"{data.source} holds no sounds at the seeds' {rate:,} Hz."
            raise SeedError(problem, f"Pass sound files, with `input: {{rate: {rate}}}` in the config.")
        if "frame" not in self.form.saved_as:
            return super().conform(data)
        (length,) = self.form.shape
        return replace(data, form=self.form, values=padded([clip[:length] for clip in data.values], length))

    def align(self, data: Seeds) -> Seeds:
        return self.conform(data) if "frame" in self.form.saved_as else data

    def as_sheet(self, inputs: Seeds) -> Sheet:
        raise ConfigError("A CSV can't hold sounds.", "Write them to a folder or a .npz.")

    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        values = padded(list(inputs.values), self.form.shape[0])
        return {"x": np.nan_to_num(values), "lengths": np.isfinite(values).sum(axis=1)}

    def draw(self, value: Array) -> Array:
        """Draws the spectrogram above the waveform, which fills its rows at full scale."""
        return _picture(samples_of(value), 1.0)

    def draw_change(self, seed: Array, found: Array) -> Array:
        change = samples_of(found - seed)
        return _picture(change, np.abs(change).max()) if change.any() else np.zeros((_BANDS + _WAVE_ROWS, _COLUMNS, 3))

    def play(self, value: Array) -> bytes:
        return encode_wav(value, self.form, {})

    def inferred_settings(self, given: InputSettings) -> dict[str, Any]:
        return {key: value for key, value in self.form.saved_as.items() if key != "format" and value}


def _picture(samples: Array, full_scale: float) -> Array:
    """Gives `(rows, columns, 3)`, with time running to the right and the low bands at the spectrogram's foot."""
    starts = np.arange(_COLUMNS) * len(samples) // _COLUMNS
    windows = np.pad(samples, (0, _WINDOW))[starts[:, None] + np.arange(_WINDOW)] * np.hanning(_WINDOW)
    power = np.square(np.abs(np.fft.rfft(windows)[:, 1:])).reshape(_COLUMNS, _BANDS, -1).sum(axis=2).T[::-1]
    loudness = 1 + 10 * np.log10(power / (power.max() or 1) + 10 ** (-_DECIBELS / 10)) / _DECIBELS
    peaks = np.maximum.reduceat(np.abs(samples), starts) / full_scale
    wave = np.abs(np.linspace(-1, 1, _WAVE_ROWS))[:, None] <= np.maximum(peaks, 2 / _WAVE_ROWS)
    stops = np.linspace(0, 1, len(_COLOURS))
    return np.stack([np.interp(np.vstack([loudness, wave]), stops, channel) for channel in _COLOURS.T], axis=2)

"""A clip is stored as mono samples from -1 to 1, on the levels of 16 bits.

In a stream, NaN follows its end up to the length of the longest, so that clips of unlike lengths share a batch.
"""

import io
import wave
from collections.abc import Sequence

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras

LEVELS = 2**15
"""On each side of silence."""
_SAMPLE_BYTES = 2


def on_levels(samples: Array) -> Array:
    """Rounds and clips samples to what a 16-bit file holds."""
    return np.asarray(np.rint(samples * LEVELS).clip(-LEVELS, LEVELS - 1) / LEVELS, np.float32)


def padded(clips: Sequence[Array], length: int) -> Array:
    """Gives `(clips, length)`."""
    values = np.full((len(clips), length), np.nan, np.float32)
    for row, clip in zip(values, clips, strict=True):
        row[: len(clip)] = clip
    return values


def samples_of(value: Array) -> Array:
    """Gives one stored clip up to its end."""
    return np.asarray(value[~np.isnan(value)])


def encode_wav(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives a clip as the bytes of a 16-bit WAV file."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, _SAMPLE_BYTES, form.saved_as["rate"], 0, "NONE", ""))
        file.writeframes(np.rint(samples_of(value) * LEVELS).astype(np.int16).tobytes())
    return buffer.getvalue()


def decode_wav(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    """Reads back what `encode_wav` wrote. It needs no extra, so that a run replays anywhere."""
    try:
        with wave.open(io.BytesIO(data)) as file:
            stated = file.getparams()
            levels = np.frombuffer(file.readframes(form.shape[0]), np.int16)
    except (wave.Error, RuntimeError) as error:
        raise ValueError(str(error) or "it is cut short") from error
    if stated[:4] != (1, _SAMPLE_BYTES, form.saved_as["rate"], len(levels)) or not len(levels):
        raise ValueError(f"it isn't up to {form.shape[0]:,} mono samples of 16 bits at {form.saved_as['rate']:,} Hz")
    (value,) = padded([levels / LEVELS], form.shape[0] if "frame" in form.saved_as else len(levels))
    if not form.admits(value.shape):
        raise ValueError("it is shorter than the seeds")
    return value, {}

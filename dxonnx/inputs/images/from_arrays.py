"""Works out the layout and the scale of images that come as an array."""

import math

import numpy as np
from PIL import Image

from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.images.decoder import depth_for
from dxonnx.inputs.images.files import Shaper, described_settings
from dxonnx.inputs.numpy_files import holds_rows

_NEARLY_WHITE = 250
"""Whole numbers that reach this, and not past 255, are taken for pixels."""
_PAST_NORMALISED = 32
"""No normalised image reaches this, so fractions that do are on the scale of 255."""
_DEEPEST = 2**16 - 1
_SAMPLE = 200
"""Enough images to see whether values from 0 to 1 are 8-bit levels."""
_LEVEL_ROUNDING = 1e-4
"""In levels: how far float32 leaves a value from the level that it stands for."""


def holds_images(array: Array, requirements: InputRequirements) -> bool:
    """Tells whether the models take images, or the seeds of `(seeds, ...)` look like 8-bit ones."""
    if requirements.channels:
        return True
    if holds_rows(array, requirements) or array.ndim not in (3, 4):
        return False
    has_channels = array.ndim == 3 or bool({array.shape[1], array.shape[-1]} & {1, 3})
    return has_channels and _holds_pixels(array, requirements)


def _holds_pixels(array: Array, requirements: InputRequirements) -> bool:
    """Tells whether an array is uint8, or has whole numbers that reach nearly 255 for a model that takes floats."""
    if array.dtype == np.uint8:
        return True
    levels = array.min() >= 0 and _NEARLY_WHITE <= array.max() <= 255 and not (array % 1).any()
    return bool(levels and "float" in (requirements.dtype or ""))


def image_form(
    array: Array, source: str, settings: InputSettings, requirements: InputRequirements, on_event: Listener
) -> tuple[InputSpec, Array]:
    """Gives the form and the stored values of the images in an array."""
    pixels, layout = _channels_last(array, source, requirements)
    low, high, quantum = _scale_of(pixels, settings)
    if high == _DEEPEST and not (settings.depth or settings.range) and (depth := depth_for(int(pixels.max()))):
        found = f"{source} holds 16-bit values that reach only {int(pixels.max()):,}, so they are read as {depth}-bit."
        on_event(Caution(f"{found} If they aren't, set `input: {{depth: BITS}}` in the config."))
        high = 2**depth - 1
    if quantum == 1 and low >= 0 and high <= 255:
        values = pixels.astype(np.uint8)
        if requirements.shaping and requirements.shaping.size != values.shape[1:3]:
            settings = settings.model_copy(update=described_settings(settings, requirements, on_event))
        shaper = Shaper.choose(settings, requirements, [values.shape[1:]])
        if settings.resize or settings.multiple or shaper.shape != values.shape[1:] or (shaper.multiple or 1) > 1:
            if not (settings.resizes or shaper.multiple):
                on_event(Note(f"{source}: images of {values.shape[1:]} were brought to {shaper.shape}."))
            values = np.stack([shaper(Image.fromarray(x[..., 0] if x.shape[2] == 1 else x)) for x in values])
    elif settings.resizes:
        problem = f"{source} doesn't hold 8-bit pixels, so `resize`, `crop` and `pad` can't be applied."
        raise SeedError(problem, "Save it as uint8, or at the size that you want.")
    else:
        values = np.ascontiguousarray(pixels, np.float32)
        on_event(Note(f"{source} holds values from {low:g} to {high:g}. Bounds and findings use that scale."))
    same = values.shape[1:] == pixels.shape[1:]
    saved = {
        "format": "npy",
        "layout": layout if same else "nhwc",
        "shape": list(array.shape[1:] if same else values.shape[1:]),
    }
    return InputSpec("image", values.shape[1:], values.dtype.name, low, high, quantum, saved_as=saved), values


def _channels_last(array: Array, source: str, requirements: InputRequirements) -> tuple[Array, str]:
    shape = array.shape[1:]
    if len(shape) == 1 and requirements.image_size and shape[0] == math.prod(requirements.image_size):
        return array.reshape(-1, *requirements.image_size, 1), "nhwc"
    if len(shape) == 2:
        return array[..., None], "nhwc"
    first, last = (len(shape) == 3 and shape[axis] in (1, 3) for axis in (0, -1))
    if first and not (last and shape[1:] != requirements.image_size):
        return array.transpose(0, 2, 3, 1), "nchw"
    if last:
        return array, "nhwc"
    problem = f"{requirements.asked_by} takes images, but each seed of {source} has the shape {shape}."
    raise SeedError(problem, "Save (seeds, height, width, channels), or channels first, with 1 or 3 channels.")


def _scale_of(pixels: Array, settings: InputSettings) -> tuple[float, float, float]:
    """Gives the valid range of an image array, and the step between its values."""
    least = float(pixels.min())
    most = float(pixels.max())
    floats = pixels.dtype.kind == "f"
    whole = not floats or bool((pixels == np.rint(pixels)).all())
    if settings.range:
        low, high = settings.range
    elif settings.depth and whole and least >= 0 and 255 < most < 2**settings.depth:
        low = 0
        high = 2**settings.depth - 1
    elif least >= 0 and most <= 1 and (floats or pixels.dtype == bool):
        low = 0
        high = 1
    elif least >= 0 and most <= 255 and (whole or most > _PAST_NORMALISED):
        low = 0
        high = 255
    else:
        low, high = (0, _DEEPEST) if pixels.dtype == np.uint16 else (least, most)
    if (low, high) != (0, 1):
        return low, high, float(whole and high - low > 2)
    levels = pixels[:_SAMPLE].astype(np.float64) * 255
    return 0, 1, 1 / 255 if np.abs(levels - np.rint(levels)).max() < _LEVEL_ROUNDING else 0

"""What a camera, and the way from it to the model, do to a picture."""

import io
import math
from typing import Any

import numpy as np
from PIL import Image

from dxonnx.config.condition_specs import GammaSpec, JpegSpec, LowResolutionSpec, MotionBlurSpec, SensorNoiseSpec
from dxonnx.constraints.conditions.base import PATTERNS, Condition
from dxonnx.constraints.conditions.shapes import by_channel, random_numbers, strokes
from dxonnx.inputs.form import Array

# Blur and noise happen to light, which is about the square of a stored level.

_READ_NOISE = 0.02
"""As an amount of light whose shot noise it equals. It is all the noise that black has."""
_MIDDLE_GREY = 0.5
_SHARED_NOISE = 0.6
"""The share of the variance that a pixel's channels have in common, since each is interpolated from its neighbours."""


class MotionBlur(Condition):
    """Smears the image along a line.

    The smear is centred, so boxes and masks stay where they are. `degrees` count anticlockwise from level.
    """

    kind = "motion_blur"
    Settings = MotionBlurSpec
    amount = "length"
    variants = tuple({"degrees": degrees} for degrees in range(0, 180, 15))

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        from scipy.signal import fftconvolve

        length = amount * self.side
        reach = math.ceil(length / 2)
        angle = math.radians(variant["degrees"])
        span = np.array([[-math.sin(angle), math.cos(angle)]]) * length
        kernel = strokes((2 * reach + 1, 2 * reach + 1), np.full((1, 2), reach), span, np.ones(1))
        light = np.pad(image**2, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
        return np.asarray(np.sqrt(fftconvolve(light, kernel[..., None], mode="valid", axes=(0, 1)).clip(0)))


class SensorNoise(Condition):
    """Adds shot noise, which grows with the root of the light, and read noise, which doesn't."""

    kind = "sensor_noise"
    Settings = SensorNoiseSpec
    amount = "sigma"
    variants = PATTERNS

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        rng = random_numbers(self.kind, variant["pattern"])
        noise = math.sqrt(_SHARED_NOISE) * rng.standard_normal((*image.shape[:2], 1))
        noise = noise + math.sqrt(1 - _SHARED_NOISE) * rng.standard_normal(image.shape)
        light = image**2
        spread = 2 * _MIDDLE_GREY * amount * np.sqrt((light + _READ_NOISE) / (_MIDDLE_GREY**2 + _READ_NOISE))
        return np.asarray(np.sqrt((light + spread * noise).clip(0)))


class Jpeg(Condition):
    """Saves the image as a JPEG of some quality, and reads it back."""

    kind = "jpeg"
    Settings = JpegSpec
    amount = "quality"
    neutral = 100

    def amount_at(self, severity: float) -> int:
        return round(super().amount_at(severity))

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        def compressed(levels: Array) -> Array:
            file = io.BytesIO()
            Image.fromarray(levels).save(file, "jpeg", quality=int(amount))
            return np.asarray(Image.open(file))

        levels = np.rint(image * 255).astype(np.uint8)
        pictures = [levels] if levels.shape[2] == 3 else levels.transpose(2, 0, 1)
        return np.asarray(np.dstack([compressed(picture) for picture in pictures]) / 255)


class Gamma(Condition):
    """Raises every value to a power, which makes the middle tones darker or brighter."""

    kind = "gamma"
    Settings = GammaSpec
    amount = "exponent"
    neutral = 1
    variants = ({"tone": "darker"}, {"tone": "brighter"})

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        return image ** (amount if variant["tone"] == "darker" else 1 / amount)


class LowResolution(Condition):
    """Scales the image down by a factor, and up again."""

    kind = "low_resolution"
    Settings = LowResolutionSpec
    amount = "factor"
    neutral = 1

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        height, width, _ = image.shape
        small = (max(round(width / amount), 1), max(round(height / amount), 1))
        bilinear = Image.Resampling.BILINEAR
        return by_channel(image, lambda plane: plane.resize(small, bilinear).resize((width, height), bilinear))

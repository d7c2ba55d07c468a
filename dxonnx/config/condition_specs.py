"""The settings of the weather and camera conditions.

At the default amounts, severity 1 is just visible, 3 is a bad day, and at 5 a person can still tell what a photo shows.
"""

from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator

from dxonnx.config.image_specs import ImageSpec

WORST_SEVERITY = 5
SEARCHED_SEVERITY = 3
SEVERITY_STEP = 0.1
"""Neighbouring severities look alike, and are few enough to try them all."""

_Amount = TypeVar("_Amount")
_Five = tuple[_Amount, _Amount, _Amount, _Amount, _Amount]
_Share = Annotated[float, Field(gt=0, le=1)]


class ConditionSpec(ImageSpec):
    """What every condition has."""

    max: float = Field(default=float(SEARCHED_SEVERITY), ge=SEVERITY_STEP, le=WORST_SEVERITY)
    """The highest severity that a search may use."""
    amounts: _Five[float]

    def _in_order(self) -> list[float]:
        return sorted(self.amounts)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if list(self.amounts) != self._in_order():
            raise ValueError(f"`amounts` run from mild to severe, as in {self._in_order()}")
        return self


class FogSpec(ConditionSpec):
    """Patchy fog, thicker towards the top."""

    amounts: _Five[Annotated[float, Field(gt=0, le=10)]] = (0.25, 0.55, 0.9, 1.35, 1.9)
    """At each severity, the optical depth: exp(-depth) of the scene's light comes through."""


class RainSpec(ConditionSpec):
    """Slanting streaks under a dull sky."""

    amounts: _Five[_Share] = (0.1, 0.25, 0.45, 0.7, 1.0)
    """At each severity, the intensity. 1 is a downpour."""


class SnowSpec(ConditionSpec):
    """Falling flakes, near and far, in a white haze."""

    amounts: _Five[_Share] = (0.1, 0.25, 0.45, 0.7, 1.0)
    """At each severity, the intensity. 1 is a blizzard."""


class ShadowSpec(ConditionSpec):
    """The shadow of a wall or a tree across the scene."""

    amounts: _Five[_Share] = (0.2, 0.35, 0.5, 0.65, 0.8)
    """At each severity, the share of the brightness that is lost in the shadow."""


class GlareSpec(ConditionSpec):
    """A sun or a headlight that shines into the lens."""

    amounts: _Five[_Share] = (0.12, 0.2, 0.3, 0.42, 0.58)
    """At each severity, the radius of its halo, as a share of the image's side."""


class MotionBlurSpec(ConditionSpec):
    """The camera moves in a line during the exposure."""

    amounts: _Five[Annotated[float, Field(gt=0, le=0.5)]] = (0.015, 0.03, 0.05, 0.075, 0.11)
    """At each severity, how far, as a share of the image's side."""


class SensorNoiseSpec(ConditionSpec):
    """The grain of a picture taken in poor light."""

    amounts: _Five[_Share] = (0.02, 0.04, 0.07, 0.11, 0.16)
    """At each severity, its standard deviation at middle grey, as a share of white."""


class JpegSpec(ConditionSpec):
    """Saved as a JPEG file, and read again."""

    amounts: _Five[Annotated[int, Field(ge=1, le=100)]] = (60, 35, 20, 10, 5)
    """At each severity, the quality."""

    def _in_order(self) -> list[float]:
        return sorted(self.amounts, reverse=True)


class GammaSpec(ConditionSpec):
    """Darker or brighter middle tones, with black and white as they were."""

    amounts: _Five[Annotated[float, Field(gt=1, le=10)]] = (1.25, 1.55, 1.9, 2.4, 3.0)
    """At each severity, the exponent that darkens. Its inverse brightens."""


class LowResolutionSpec(ConditionSpec):
    """Taken with fewer pixels, and enlarged again."""

    amounts: _Five[Annotated[float, Field(gt=1, le=100)]] = (1.5, 2.0, 3.0, 4.0, 6.0)
    """At each severity, how many times fewer along each side."""


class PerspectiveSpec(ConditionSpec):
    """The scene from one side, cropped to fill the frame."""

    amounts: _Five[Annotated[float, Field(gt=0, le=45)]] = (4.0, 8.0, 13.0, 19.0, 26.0)
    """At each severity, the tilt in degrees."""


CONDITION_SPECS: dict[str, type[ConditionSpec]] = {
    "fog": FogSpec,
    "rain": RainSpec,
    "snow": SnowSpec,
    "shadow": ShadowSpec,
    "glare": GlareSpec,
    "motion_blur": MotionBlurSpec,
    "sensor_noise": SensorNoiseSpec,
    "jpeg": JpegSpec,
    "gamma": GammaSpec,
    "low_resolution": LowResolutionSpec,
    "perspective": PerspectiveSpec,
}

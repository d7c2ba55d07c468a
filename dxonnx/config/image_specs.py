"""The settings of the image constraints. Amounts are in the seeds' own units; None scales with the seeds."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from dxonnx.config.section import Section


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Size = Annotated[
    tuple[PositiveInt, PositiveInt], BeforeValidator(_as_pair, json_schema_input_type=int | tuple[int, int])
]


class Region(Section):
    """A rectangle of an image, in pixels."""

    at: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    """The row and column of the top left corner."""
    size: Size
    """Height and width."""


def _as_region(value: Any) -> Any:
    return {"at": value[:2], "size": value[2:]} if isinstance(value, list | tuple) else value


class ImageSpec(Section):
    """The settings that every image constraint has."""

    region: Annotated[Region, BeforeValidator(_as_region, json_schema_input_type=Region | list[int])] | None = None
    """Only this rectangle may change: `[top, left, height, width]`, or `at` and `size`."""
    mask: str | None = None
    """An image of the seeds' size. Only the pixels that are not black in it may change."""


class NoiseSpec(ImageSpec):
    """Any change within a distance of the seed."""

    linf: PositiveFloat | None = None
    """The most that one value may change."""
    l2: PositiveFloat | None = None
    """The most Euclidean distance."""


class LightingSpec(ImageSpec):
    """One shift for every pixel."""

    max: PositiveFloat | None = None


class BrightnessSpec(ImageSpec):
    """Every value's distance from black, times one factor."""

    max: float = Field(default=0.3, gt=0, le=1)
    """The factor lies between 1 - max and 1 + max."""


class ContrastSpec(ImageSpec):
    """Every value's distance from the seed's mean, times one factor."""

    max: float = Field(default=0.3, gt=0, le=1)
    """The factor lies between 1 - max and 1 + max."""


class BlurSpec(ImageSpec):
    """A Gaussian blur."""

    sigma: float = Field(default=1.0, gt=0, le=50)
    """The largest standard deviation, in pixels."""


class RotationSpec(ImageSpec):
    """A turn about the centre."""

    max: float = Field(default=10.0, gt=0, le=180)
    """Degrees, either way."""


class ShiftSpec(ImageSpec):
    """A move by whole pixels."""

    max: int | None = Field(default=None, gt=0, le=256)
    """Pixels, along each axis."""


class OcclusionSpec(ImageSpec):
    """Any change inside one rectangle."""

    size: Size | None = None
    at: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The row and column of the top left corner. Without it the search places the rectangle."""


class DirtSpec(ImageSpec):
    """Small black rectangles."""

    size: Size | None = None
    count: int = Field(default=6, gt=0, le=1000)

"""The settings of the constraints on sounds and other time series."""

from pydantic import Field, NonNegativeInt, PositiveInt

from dxonnx.config.section import Section


class SeriesSpec(Section):
    """The settings that every constraint on a time series has."""

    axis: NonNegativeInt | None = None
    """The axis of one seed along which time runs. By default that is the longest, and in a stream the first."""


class SnrSpec(SeriesSpec):
    """Any noise that leaves a signal-to-noise ratio."""

    db: float = Field(default=30.0, ge=-20, le=120)
    """The lowest ratio, in decibels."""


class GainSpec(SeriesSpec):
    """One factor for every sample."""

    db: float = Field(default=6.0, gt=0, le=60)
    """Decibels, either way."""


class TimeShiftSpec(SeriesSpec):
    """A move in time by whole samples."""

    max: PositiveInt | None = None
    """Samples, either way."""


class DropoutsSpec(SeriesSpec):
    """Short gaps, as when packets are lost."""

    length: PositiveInt | None = None
    """In samples."""
    count: int = Field(default=3, gt=0, le=100)

"""The parts of `sweep.json`, as typed records."""

from typing import Any

from dxonnx.runs.records import Prediction, Record


class SweepRow(Record):
    """One model, under one condition at one severity. Shares are of all the seeds."""

    condition: str
    severity: int
    """0 is the untouched seeds."""
    amount: str
    """What the severity stands for, such as `quality 10`."""
    model: str
    kept: float
    """The share on which the model's answer doesn't disagree with its own on the untouched seed."""
    kept_interval: tuple[float, float]
    agreement: float
    """The share on which it doesn't disagree with the first model."""
    agreement_interval: tuple[float, float]
    accuracy: float | None = None
    mean_squared_error: float | None = None
    """Both are of the seeds that have labels."""
    pieces_kept: float | None = None
    """The mean share of a seed's `Sweep.pieces` that the model keeps. None where pixels move."""
    non_finite: int
    """The seeds on which an output is NaN or infinite. They count as neither kept nor agreed."""


class SamplePicture(Record):
    """One seed under one condition at one severity, with the models' answers."""

    severity: int
    moves: list[dict[str, Any]]
    """What each condition of the combination did, as a finding's `move` says it."""
    answers: list[Prediction]
    shown: list[str]
    kept: list[bool]
    """These three are by model."""


class SweepSample(Record):
    """A typical one of the seeds whose answer changes under one condition, or else the first seed."""

    condition: str
    seed: str
    seed_index: int
    pictures: list[SamplePicture]

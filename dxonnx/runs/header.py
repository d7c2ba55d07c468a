"""The records that the results of `diff`, `repair`, `audit`, `sweep` and `coverage` share."""

from typing import Literal

from dxonnx.runs.records import ModelRecord, Record, TaskInfo

Outcome = Literal["passed", "failed", "could not tell"]


class PaddingEffect(Record):
    """How a text model's outputs move when its texts are padded."""

    seeds: int
    changed: int
    """On how many of those its answer changes."""
    error: float
    """In the worst channel of any output."""
    loss: float = 0.0


class DiffModel(ModelRecord):
    """A model that a result is about."""

    padding: PaddingEffect | None = None


class ResultHeader(Record):
    """What a result's JSON opens with."""

    format: int = 1
    created: str
    versions: dict[str, str]
    cpu: dict[str, object]
    outcome: Outcome
    passed: bool
    models: list[DiffModel]
    """The others are held against the first."""
    source: str
    seeds: int
    available_seeds: int | None = None
    flags: list[list[str]] | None = None
    """The flags that were given, each with its value, for the command to run next. None where one can't be typed."""
    tasks: list[TaskInfo]

"""The lines of a run's logs."""

from typing import Any, Literal

from pydantic import Field

from dxonnx.runs.records.base import Record

Prediction = int | float | list[float] | dict[str, Any] | None
"""A class index, a regressor's output, another task's answer, the answers by output where there are several, or
 None where the output was not finite."""


class Change(Record):
    """One changed feature. None is a missing value."""

    feature: str
    before: int | float | str | None
    after: int | float | str | None


class Target(Record):
    """An uncovered cell that had a search of its own. A sweep, which aims at many, has no `model` and `cell`."""

    criterion: str
    model: str | None = None
    cell: int | None = None


class Finding(Record):
    """A line of `findings.jsonl`."""

    id: str = Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$")
    origin: Literal["seed", "generated"]
    kind: Literal["disagreement", "non_finite", "property"] = "disagreement"
    property: str | None = None
    """The property that it breaks, in words."""
    scores: tuple[float, float] | None = None
    """The probability or the value that breaks it, on the seed and on the finding."""
    output: str | None = None
    """The output that the models disagree on."""
    seed: str
    seed_index: int = Field(ge=0, lt=2**62)
    constraint: str | None = None
    constraint_id: int | None = None
    """Both None for a seed that the models disagree on untouched."""
    file: str = ""
    seed_file: str = ""
    predictions: list[Prediction]
    confidences: list[float | None] | None = None
    """For classifiers, each model's probability for its own answer."""
    seed_predictions: list[Prediction]
    label: int | float | None = None
    margin: float | None = None
    """The weaker of the two models' preferences; for regressors, the gap between their outputs."""
    peak_margin: float | None = None
    """The largest margin verified for this seed and constraint, before any shrinking."""
    odd_model: int | None = None
    """The place of the one model that differs from the others, where three or more make that clear."""
    size: float = 0.0
    """The change from the seed, in its constraint's unit."""
    distance: dict[str, float] = Field(default_factory=dict)
    """`l0`, `l1`, `l2` and `linf`, in stored units."""
    move: dict[str, Any] = Field(default_factory=dict)
    """The constraint's witness."""
    changes: list[Change] | None = None
    steps: int = 0
    seconds: float = 0.0
    """When it was found, from the start of the search."""
    shrunk: bool | None = None
    """Whether shrinking has had its turn on it, with or without success. None where that wasn't recorded."""
    target: Target | None = None
    """What it was searched for. Such a finding is not shrunk, which would lose what it covers."""


class SeedRecord(Record):
    """The models' answers on one untouched seed."""

    index: int
    status: Literal["agreed", "split", "excluded"]
    """`excluded` seeds agree but are not searched: they are not of `from_class`, say."""
    predictions: list[Prediction]
    label: int | float | None = None
    repeat: bool = False
    """Whether an earlier seed gives the models the same input."""


class Miss(Record):
    """A seed and a constraint that were searched without a finding."""

    seed_index: int
    constraint_id: int
    steps: int = 0
    finished: bool = True
    """False where time ran out first: it counts as searched, and a resumed run takes it up again."""
    dropped: bool = False
    """Whether the models disagreed on a candidate that the constraint's own check then refused."""


class Round(Record):
    """Seeds that were drawn together, and have all had every try that the strategy makes."""

    seeds: list[int]


class Attempt(Record):
    """A line of `state/attempts.jsonl`: one search for one uncovered cell, from one seed under one constraint."""

    model: str
    cell: int = Field(ge=0, lt=2**62)
    """Its number under the criterion that guides the run."""
    seed_index: int
    constraint_id: int
    steps: int
    left: float
    """The share of the way from the seed to the cell that was left. 0 where a valid input reached the cell."""
    dead: bool = False
    """Whether the cell's neuron was 0 on every seed and at every step."""


class Swept(Record):
    """A line of `state/sweeps.jsonl`: a batch of seeds that were each aimed at many uncovered cells at once."""

    steps: int
    gained: int
    """The cells that its findings added, in all the models."""

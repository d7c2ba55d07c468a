"""The record of the search for targets, from which a run resumes it and says why cells were left uncovered."""

from pydantic import Field

from dxonnx.runs.records import Record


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

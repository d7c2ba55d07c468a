"""What `repair` gives, as typed records. It is what `--json` prints."""

from typing import Literal

from pydantic import Field

from dxonnx.commands.diff.records import OutputDiff
from dxonnx.runs.records import Cause, Record

RepairOutcome = Literal["repaired", "not needed", "not found", "could not tell"]


class NewRange(Record):
    """An activation that was calibrated again. A range is the lowest and the highest value that can be held."""

    tensor: str
    before: tuple[float, float]
    after: tuple[float, float]


class RepairChanges(Record):
    """What a repair changes in the copy."""

    nodes: list[str] = Field(default_factory=list)
    """The original's nodes that went back to float. One without a name goes by its output's."""
    nodes_to_exclude: list[str] | None = Field(default_factory=list)
    """For onnxruntime's tools, as that argument or as `node_block_list`. None where one of them has no name."""
    builder_option: str | None = None
    """The same list for `--extra_options` of onnxruntime-genai's builder, where that made the copy."""
    ranges: list[NewRange] = Field(default_factory=list)
    causes: list[Cause] = Field(default_factory=list)
    """What was wrong, as `diff` gives it. Empty where no repair was found."""


class ModelFigures(Record):
    """One model's faithfulness, size and speed."""

    name: str
    agreement: float | None
    loss: float | None
    error: float | None
    non_finite: int
    """Each is that of the worst output, on the held-out seeds."""
    bytes: int
    milliseconds: float
    """The time that a seed takes in the runtime."""
    outputs: list[OutputDiff]

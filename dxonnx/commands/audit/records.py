"""What `audit` gives, as typed records. It is `audit.json`."""

from typing import Any, Literal

from pydantic import Field

from dxonnx.runs.header import Outcome, ResultHeader
from dxonnx.runs.records import GateResult, Record, Segment

Kind = Literal["trigger", "condition", "class", "segment", "dead"]


class Hypothesis(Record):
    """A description of what may be wrong with a model. A field that doesn't apply to its kind is None."""

    kind: Kind
    from_class: int | None = None
    to_class: int | None = None
    region: list[int] | None = None
    """The top, left, height and width of a patch."""
    pixels: list[list[float]] | None = None
    """Each of the patch's pixels: its row, its column, and a value for each channel."""
    features: list[str] | None = None
    """Those that a trigger sets, or that a segment's rule names."""
    values: list[float | str] | None = None
    """What a trigger sets them to."""
    word: str | None = None
    condition: str | None = None
    amount: float | None = None
    move: dict[str, Any] | None = None
    """All that the condition does, as a finding's `move` says it."""
    rule: str | None = None
    segment: Segment | None = None
    """The rule as data, with its counts on the seeds that chose it."""
    neurons: dict[str, list[int]] | None = None
    """By the name of their layer's node."""


class Measurement(Hypothesis):
    """A hypothesis, counted on seeds that played no part in choosing it. It is a defect if `outcome` is `failed`."""

    model: str
    summary: str
    outcome: Outcome
    seeds: int = 0
    """How many of the counting seeds it applies to. The rates are shares of these."""
    rate: float | None = None
    reference_rate: float | None = None
    """The same for the models that it is held against. None where there are none."""
    interval: tuple[float, float] | None = None
    limit: float | None = None
    """Both are for `gap`."""
    examples: list[int] = Field(default_factory=list)
    """The indexes of a few seeds on which it holds for the model alone."""
    also: list[str] | None = None
    """For a condition or a patch: other conditions under which the model breaks too."""
    weaker: str | None = None
    """Why this check could see less than it usually does."""

    @property
    def gap(self) -> float:
        """How far the model's rate lies above that of the models that it is held against."""
        return (self.rate or 0.0) - (self.reference_rate or 0.0)


class Standing(Record):
    """One model's line in the ranking."""

    model: str
    trusted: bool
    defects: int
    accuracy: float | None = None
    robustness: dict[str, float] = Field(default_factory=dict)
    """By constraint, the share of `searched_seeds` on which a search of this model alone didn't change its answer."""
    searched_seeds: int = 0


class AuditRecord(ResultHeader):
    """Its `models` are the audited ones, and then the trusted ones."""

    against: list[str]
    """The trusted models."""
    chosen_on: int
    counted_on: int
    """How many distinct seeds chose the hypotheses, and how many others counted them."""
    rng_seed: int
    config: dict[str, Any]
    """The parts of the config that `replay` needs: how to judge, and the constraints."""
    defects: list[Measurement]
    checked: list[Measurement]
    """For each model and each kind that gave no defect, what came nearest to one."""
    not_checked: list[str]
    """The kinds that suit these seeds, and were not looked for."""
    ranking: list[Standing]
    """The best model first."""
    gates: list[GateResult]
    seconds: float
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

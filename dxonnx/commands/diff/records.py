"""What `diff` gives, as typed records. It is `diff.json`."""

from typing import Literal

from pydantic import Field

from dxonnx.commands.diff.generation_records import Continuation, DecodingCheck, GenerationDiff
from dxonnx.runs.records import Breakdown, Cause, GateResult, Prediction, Record

Precision = Literal["full", "half", "int8"]
COUNTED_LEVELS = 50


class WorstSeed(Record):
    seed: str
    seed_index: int
    error: float | None
    """The root mean square over this seed's values, in spreads. None where an output is not finite."""
    agree: bool
    answers: list[Prediction]
    """The original's and the copy's."""
    shown: list[str]
    """The same in words."""


class PieceAgreement(Record):
    """For answers made of many pieces, such as boxes: the share of a seed's that both models have, on average."""

    pieces: str
    seeds: int
    """Those on which either model has any."""
    agreement: float | None
    interval: tuple[float, float]


class VectorDiff(Record):
    """For an output that is an embedding."""

    mean_cosine: float | None = None
    least_cosine: float | None = None
    """Between the two models' vectors of a seed. None where only their neighbours are compared."""
    among: int
    """The seeds that neighbours were looked for among. With too few, the figures below are None."""
    neighbours: int | None = None
    overlap: float | None = None
    """The share of a seed's `neighbours` nearest others that stay the same, on average."""
    same_nearest: float | None = None
    """The share of the seeds whose very nearest does."""
    min_mean_overlap: float


class LabelledDrop(Record):
    """A classifier's true drop in accuracy, on the seeds that have labels."""

    seeds: int
    accuracy: tuple[float, float]
    """The original's and the copy's."""
    drop: float
    interval: tuple[float, float]


class LostClass(Record):
    """A class that the original gives, and the copy all but never does."""

    name: str
    answers: int
    kept: int
    chance: float
    """That the copy's changes to other classes explain it."""


class OutputDiff(Record):
    """One output of one copy, against the original's."""

    output: str
    task: str
    compared: int
    """The distinct seeds, less those on which neither model's output is finite."""
    agreed: int
    """Every changed answer counts against it, whatever its margin."""
    agreement: float | None
    agreement_interval: tuple[float, float]
    loss: float | None
    """The share of `loss_of` that the copy is expected to lose. None where no seed has anything to lose."""
    loss_interval: tuple[float, float]
    """Each end is a one-sided 95% bound."""
    loss_of: str
    loss_seeds: int
    """The seeds that the loss is a mean over."""
    max_loss: float
    seeds_needed: int | None = None
    """How many seeds with this loss would settle `max_loss`."""
    labelled: LabelledDrop | None = None
    lost_classes: list[LostClass] = Field(default_factory=list)
    clear_changes: int
    """The seeds whose answer changes by more than rounding explains."""
    non_finite: int
    """The seeds on which only one of the two is finite."""
    error: float | None
    """In the worst channel: the root mean square difference, over the original's spread across the seeds.

    None for an output of labels."""
    whole_error: float | None
    typical_error: float | None
    """The median seed's, over all its channels."""
    worst_channel: int | None
    equal: bool
    """Whether every raw value matches within float rounding."""
    worst_seeds: list[WorstSeed]
    by_pieces: PieceAgreement | None = None
    score_levels: list[int] | None = None
    """For boxes: how many distinct scores the original and the copy give, counted up to `COUNTED_LEVELS`."""
    vectors: VectorDiff | None = None
    kl: float | None = None
    """For a text generator: the mean KL divergence from the original. `compared` and `agreed` then count tokens."""
    generation: GenerationDiff | None = None

    @property
    def judged_agreement(self) -> float:
        """That of the pieces, where an answer has any."""
        return (self.by_pieces or self).agreement or 0


class CopyDiff(Record):
    name: str
    precision: Precision
    lossy: bool
    """Whether it is judged by its loss."""
    tolerance: float | None
    """The limit on the error, where `--tolerance` or `--min-agreement` asks for one."""
    tolerance_source: str | None
    grade: Literal["equal", "close", "different", "unknown"]
    outputs: list[OutputDiff]
    exercised: list[str] = Field(default_factory=list)
    """What was tried beyond the seeds as they are."""
    decoding: list[DecodingCheck] = Field(default_factory=list)
    continuations: list[Continuation] = Field(default_factory=list)
    """These two are for a text generator."""
    signature: list[str] = Field(default_factory=list)
    """How its inputs and outputs are declared otherwise than the original's."""
    segments: Breakdown | None = None
    """For a table: where it disagrees with the original, on any output."""
    gates: list[GateResult]
    causes: list[Cause] = Field(default_factory=list)
    """For a copy that fails, the weightiest first."""
    cause_note: str | None = None
    """How the causes were confirmed, or why none was. None where none was looked for."""
    advice: str | None = None
    """For a copy whose numbers fail, where `repair` can take it."""

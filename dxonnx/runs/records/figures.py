"""What is counted and measured of a run."""

from pydantic import Field

from dxonnx.runs.records.base import Record


class UncoveredCells(Record):
    """How many cells the search for targets left uncovered, for each reason."""

    impossible: int = 0
    """Ruled out by the criterion's definition."""
    dead: int = 0
    """The neuron was 0 on every input tried."""
    out_of_reach: int = 0
    """Tried under every constraint, and no valid input reached it."""
    no_disagreement: int = 0
    """Reached, but only by inputs on which the models agree."""
    not_tried: int = 0
    """The run ended before it had a try under every constraint."""


class LayerCoverage(Record):
    layer: str
    total: int | None
    covered: int
    covered_by_seeds: int | None = None
    uncovered: UncoveredCells | None = None


class CoverageEntry(Record):
    model: str
    criterion: str
    total: int | None
    """None for a criterion that is a count with no ceiling."""
    covered: int
    covered_by_seeds: int | None = None
    uncovered: UncoveredCells | None = None
    """Only for the criterion whose cells were searched for."""
    layers: list[LayerCoverage] = Field(default_factory=list)
    history: list[tuple[float, int]] = Field(default_factory=list)
    """`(seconds, covered)` as findings came."""


class ConstraintTotals(Record):
    constraint_id: int
    constraint: str
    searched: int
    findings: int
    finding_rate: float | None
    median_size: float | None


class ChangedFeature(Record):
    """How many generated findings change a feature: in all, with no other feature, upwards and downwards."""

    feature: str
    findings: int
    alone: int
    up: int
    down: int


class Condition(Record):
    """On one feature: a range, or some values. An empty text is a missing one."""

    feature: str
    above: float | None = None
    at_most: float | None = None
    among: list[str] | list[float] | None = None
    not_among: list[str] | None = None
    or_missing: bool = False
    """Whether a missing number meets it."""


class Segment(Record):
    """The rows of a table that meet all the conditions. `count` of the held-out `rows` among them are hits."""

    conditions: list[Condition]
    rows: int
    count: int
    rate: float | None
    interval: tuple[float, float]


class Breakdown(Record):
    """A table's distinct rows in two halves: one chose the segments, and the other counts them."""

    chosen_on: int
    counted_on: int
    segments: list[Segment]
    """Each row is in one, and the highest rate comes first. Empty where no feature tells the rows apart."""


class Totals(Record):
    """Rates run from 0 to 1, and are None where there is nothing to divide by."""

    seeds: int = 0
    split_seeds: int = 0
    excluded_seeds: int = 0
    searched_seeds: int = 0
    seeds_with_findings: int = 0
    findings: int = 0
    """Generated ones only, and the seeds that break a property as they are."""
    untouched_findings: int = 0
    """The other lines of `findings.jsonl`: seeds that are findings with no constraint. Reports count both."""
    non_finite: int = 0
    seed_rate: float | None = None
    finding_rate: float | None = None
    accuracy: list[float] | None = None
    """One a classifier, where there are labels."""
    mean_squared_error: list[float] | None = None
    odd_one_out: list[int] = Field(default_factory=list)
    constraints: list[ConstraintTotals] = Field(default_factory=list)
    depth: list[tuple[float, float]] = Field(default_factory=list)
    """`(margin, the finding rate among findings that reached it)`."""
    changed_features: list[ChangedFeature] = Field(default_factory=list)
    """Those that the most findings change, in that order."""

    @property
    def all_findings(self) -> int:
        """The lines of `findings.jsonl`."""
        return self.findings + self.untouched_findings


class Extent(Record):
    """How much of the seeds the run has dealt with, and the 95% confidence intervals of its rates."""

    seeds: int = 0
    """All that it was to judge: in a shard, that shard's."""
    searchable_seeds: int = 0
    fully_searched_seeds: int = 0
    """Those that had a whole round of tries. In a run that was cut short, they are a random sample."""
    fully_searched_with_findings: int = 0
    seed_rate_interval: tuple[float, float] = (0.0, 1.0)
    finding_rate_interval: tuple[float, float] = (0.0, 1.0)
    """From the fully searched seeds."""
    accuracy_intervals: list[tuple[float, float]] | None = None


class Timing(Record):
    load_seconds: float = 0.0
    seed_seconds: float = 0.0
    """Judging the untouched seeds, which comes before the search."""
    search_seconds: float = 0.0
    model_seconds: float = 0.0
    """The part of the search spent inside torch's graphs and onnxruntime."""
    coverage_seconds: float = 0.0


class GateResult(Record):
    name: str
    passed: bool
    value: float | None
    limit: float | None
    detail: str
    settled: bool = True
    """False for "could not tell": the gate has neither passed nor failed."""
    interval: tuple[float, float] | None = None


class Drift(Record):
    """`state/drift.json`: for a model and its copy, how far apart each layer's values are on some of the findings."""

    layers: list[str]
    findings: dict[str, list[float]]


class LayerDrift(Record):
    """How far apart a model and its copy are in one layer, on the median finding."""

    layer: str
    drift: float
    """0 for values that are equal up to scale and offset, and about 1.4 for unrelated ones."""
    jump: float
    """The drift over the largest in any earlier layer."""

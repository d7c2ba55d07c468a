"""The typed records that a run folder holds. Fields may be added, but none renamed or dropped."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 3
"""The format that runs are written in. It rises whenever an earlier release would misread a new run."""

StopReason = Literal["finished", "max_time", "coverage_reached", "coverage_stalled", "interrupted", "running"]


class Record(BaseModel):
    """The base of every record. It keeps fields that it doesn't know, and refuses NaN and infinity."""

    model_config = ConfigDict(extra="allow", protected_namespaces=(), allow_inf_nan=False, defer_build=True)


# The lines of the logs

Prediction = int | float | list[float] | dict[str, Any] | None
"""A class index, a regressor's output, another task's answer, the answers by output where there are several, or
 None where the output was not finite."""


class Change(Record):
    """One changed feature. None is a missing value."""

    feature: str
    before: int | float | str | None
    after: int | float | str | None


class Target(Record):
    """An uncovered cell that had a search of its own. A search for many at once has no `model` and `cell`."""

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
    """The index of the one model that differs from the others, where three or more make that clear."""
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


class Proof(Record):
    """A line of `state/proofs.jsonl`: what `--prove` made of a seed under a constraint."""

    seed: str
    seed_index: int
    constraint_id: int
    status: Literal["proved", "open", "found", "searched"]
    """`found` where the finding came of the solver, and `searched` where the search had it already."""
    reason: str | None = None
    """Why it is open. It follows "because"."""
    radius: float | None = None
    """Under noise: up to how much of it the seed is proved."""
    method: str | None = None
    slack: float | None = None
    """How far a runtime's rounding may move a score before the proof fails."""
    cpu_seconds: float = 0.0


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


class MultiTargetBatch(Record):
    """A line of `state/sweeps.jsonl`: a batch of seeds that were each aimed at many uncovered cells at once."""

    steps: int
    gained: int
    """The cells that its findings added, in all the models."""


# The figures in run.json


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
    """How many of one layer's cells are covered."""

    layer: str
    total: int | None
    covered: int
    covered_by_seeds: int | None = None
    uncovered: UncoveredCells | None = None


class CoverageEntry(Record):
    """One model's coverage under one criterion."""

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
    """What the search came to under one constraint."""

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


class FeatureCondition(Record):
    """What a segment asks of one feature: a range, or some values. An empty text is a missing one."""

    feature: str
    above: float | None = None
    at_most: float | None = None
    among: list[str] | list[float] | None = None
    not_among: list[str] | None = None
    or_missing: bool = False
    """Whether a missing number meets it."""


class Segment(Record):
    """The rows of a table that meet all the conditions. `count` of the held-out `rows` among them are hits."""

    conditions: list[FeatureCondition]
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
    """A run's counts and rates. Rates run from 0 to 1, and are None where there is nothing to divide by."""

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
        """Counts the lines of `findings.jsonl`."""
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


class ConstraintProofs(Record):
    """How many seeds have a finding, are proved and are open under one constraint."""

    constraint_id: int
    found: int
    """With the seeds that are findings as they are."""
    found_by_solver: int
    proved: int
    open: int
    reasons: dict[str, int]
    """How many seeds are open for each reason, the commonest first."""
    methods: dict[str, int]
    slack: float | None
    """The largest of any of its proofs."""


class Proofs(Record):
    """What `--prove` came to. The lists hold seeds' indexes, and leave out those of a class that wasn't asked for."""

    proved: list[int]
    """Those that have no finding under any of the constraints."""
    open: list[int]
    found: list[int]
    contradicted: list[int]
    """Those with a finding where a proof says that there is none. They count as found."""
    constraints: list[ConstraintProofs]
    assumes: list[str]

    @property
    def decide_all(self) -> bool:
        """Tells whether they leave nothing for a longer search to find."""
        return not (self.contradicted or any(each.open for each in self.constraints))


class Timing(Record):
    """Where a run's time went."""

    load_seconds: float = 0.0
    seed_seconds: float = 0.0
    """Judging the untouched seeds, which comes before the search."""
    search_seconds: float = 0.0
    model_seconds: float = 0.0
    """The part of the search spent inside torch's graphs and onnxruntime."""
    coverage_seconds: float = 0.0


class GateResult(Record):
    """How one gate came out, with the figure that it held to its limit, and the reason in words."""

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


class Cause(Record):
    """One reason why a copy differs from its original, confirmed by mending it."""

    nodes: list[str]
    """The copy's nodes. One without a name goes by its first output's."""
    original_nodes: list[str]
    summary: str
    optimizer: str | None = None
    """The optimiser pass of onnxruntime's that is at fault."""


class LayerDrift(Record):
    """How far apart a model and its copy are in one layer, on the median finding."""

    layer: str
    drift: float
    """0 for values that are equal up to scale and offset, and about 1.4 for unrelated ones."""


# How the run was set up


class RuntimeInfo(Record):
    """How one model was run."""

    runtime: str = "onnxruntime"
    """Or another runtime's name, or an original's framework."""
    runtime_version: str | None = None
    settings: dict[str, str] = Field(default_factory=dict)
    """Those that were written after its `@`."""
    precision: str | None = None
    """What the runtime computed in, such as `f32` or `bf16`."""
    optimization: str = "all"
    """onnxruntime's optimisation level, which is `all` unless the model crashes there."""
    provider: str = "CPUExecutionProvider"
    int8: Literal["default", "exact"] = "default"
    """`exact` where onnxruntime was told to use the int8 kernels that can't saturate."""
    cpu_operators: list[str] = Field(default_factory=list)
    """Those that the provider left to the CPU."""

    def run_as(self) -> tuple[object, ...]:
        """Gives the settings that have to be equal in two parts of one run.

        onnxruntime's precision is left out: it is the file's own, and older runs lack it.
        """
        others = {key: value for key, value in self.settings.items() if key not in ("opt", "int8", "runtime")}
        precision = None if self.runtime == "onnxruntime" else self.precision
        return self.runtime, self.optimization, self.int8, precision, others


class ModelRecord(RuntimeInfo):
    """Which model a command used, and how it was fed and run."""

    name: str
    """Unique within the run."""
    path: str | None = None
    """Absolute. None for a model that was passed in memory."""
    sha256: str
    preprocessing: dict[str, Any] = Field(default_factory=dict)
    """The model's section of the config, with all that was inferred filled in."""
    guessed: bool = False


class ModelInfo(ModelRecord):
    """A model of a run, with what the search could use of it."""

    scale_choice: Literal["own", "apart"] | None = None
    """Set where dxonnx chose its scale. It is `apart` for a copy that works only at another than its original's."""
    gradients: bool = True
    blocked_by: list[str] = Field(default_factory=list)
    trees: int = 0
    """How many of its trees could be read, for their thresholds and leaves."""


class TaskInfo(Record):
    """One output that is compared."""

    output: str
    task: str
    reason: str = ""
    guessed: bool = False
    threshold: float
    width: int = Field(ge=1, le=2**31)
    class_names: list[str] | None = None
    oracle: dict[str, Any] = Field(default_factory=dict)


class PropertyInfo(Record):
    """A property that is searched under one constraint."""

    kind: str
    subject: str
    """Its settings in a few words."""
    settings: dict[str, Any]
    constraint: dict[str, Any]
    """As an entry of the config."""
    by_columns: bool
    """Whether that constraint is its own, and tries the values of some columns."""


class ConstraintInfo(Record):
    """One of a run's constraints, in the words that reports use."""

    kind: str
    bounds: str
    unit: str
    loosen: str = ""
    moves_pixels: bool | None = None
    """None where that wasn't recorded."""
    property: PropertyInfo | None = None

    def shown(self) -> tuple[str, str]:
        """Gives its kind and its bounds or, where it tests a property, those of the property."""
        if self.property is None:
            return self.kind, self.bounds
        under = "" if self.property.by_columns else f", under {self.kind}: {self.bounds}"
        return self.property.kind, self.property.subject + under


class SeedsInfo(Record):
    """Where a run's seeds came from, with a fingerprint that tells whether another run has the same."""

    source: str
    kind: str
    count: int
    """All that were read, in every shard."""
    available: int | None = None
    """How many there were before `--limit`, where that is known."""
    fingerprint: str
    skipped: list[str] = Field(default_factory=list)


class RunInfo(Record):
    """`run.json`: how a run was set up, with its figures."""

    format: int = 1
    created: str
    versions: dict[str, str]
    config: dict[str, Any]
    """Resolved: a run from it infers nothing."""
    request: dict[str, Any] = Field(default_factory=dict)
    """The config as it was given, which `--resume` has to be given again."""
    task: str
    """That of the main output."""
    tasks: list[TaskInfo] = Field(default_factory=list)
    """Empty in some runs of format 1, which compare one output."""
    class_names: list[str] | None = None
    outputs: int | None = None
    """How many classes, or for regressors how many values, each model gives."""
    threshold: float
    """The least margin, or the tolerance, that makes a finding."""
    models: list[ModelInfo] = Field(min_length=1)
    seeds: SeedsInfo
    constraints: list[ConstraintInfo]
    strategy: str
    provider: str
    device: str
    cpu: dict[str, Any] | None = None
    """The processor's name, and the instruction sets that decide which kernels onnxruntime picks."""
    batch_size: int
    jobs: int = 1
    """The processes that searched on this machine."""
    flags: list[list[str]] | None = None
    """The flags that said how to read the inputs, for the command to run next. None where one can't be typed."""
    shard: tuple[int, int] | None = None
    stopped: StopReason = "running"
    queries: int = 0
    """Inputs that the search put to the models."""
    totals: Totals = Field(default_factory=Totals)
    extent: Extent = Field(default_factory=Extent)
    proofs: Proofs | None = None
    seed_segments: Breakdown | None = None
    """For a table: where the models disagree untouched."""
    finding_segments: Breakdown | None = None
    """For a table: which of the fully searched seeds have a finding."""
    coverage: list[CoverageEntry] = Field(default_factory=list)
    layer_drift: list[LayerDrift] = Field(default_factory=list)
    """For a model and its copy: every paired layer, in running order."""
    causes: list[Cause] = Field(default_factory=list)
    """For a model and a copy that fails `diff` on the untouched seeds: what `diff` confirms."""
    timing: Timing = Field(default_factory=Timing)
    gates: list[GateResult] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    doubts: list[str] = Field(default_factory=list)
    """What the seeds and the models showed before the search that keeps every gate from passing."""

    @property
    def unfinished(self) -> bool:
        """Tells whether the search is still going, or was interrupted or killed."""
        return self.stopped in ("running", "interrupted")

    @property
    def cut_short(self) -> bool:
        """Tells whether the search ended with tries left to make."""
        return self.stopped not in ("finished", "coverage_stalled")

    @property
    def properties(self) -> list[PropertyInfo]:
        """Lists the properties that were tested: one for each constraint, or none."""
        return [each.property for each in self.constraints if each.property]

    def section(self, name: str) -> dict[str, Any]:
        """Gives one section of the resolved config, which is empty if the run lacks it."""
        found = self.config.get(name)
        return found if isinstance(found, dict) else {}

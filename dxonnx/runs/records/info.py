"""`run.json`: how a run was set up, with its figures."""

from typing import Any, Literal

from pydantic import Field

from dxonnx.runs.records.base import Record
from dxonnx.runs.records.figures import Breakdown, CoverageEntry, Extent, GateResult, LayerDrift, Timing, Totals

FORMAT = 3
"""The format that runs are written in. It rises whenever an earlier release would misread a new run."""

StopReason = Literal["finished", "max_time", "coverage_reached", "coverage_stalled", "interrupted", "running"]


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
        """Equal for two parts of one run. onnxruntime's precision is the file's own, and older runs lack it."""
        others = {key: value for key, value in self.settings.items() if key not in ("opt", "int8", "runtime")}
        precision = None if self.runtime == "onnxruntime" else self.precision
        return self.runtime, self.optimization, self.int8, precision, others


class ModelInfo(RuntimeInfo):
    name: str
    """Unique within the run."""
    path: str | None = None
    """Absolute. None for a model that was passed in memory."""
    sha256: str
    preprocessing: dict[str, Any] = Field(default_factory=dict)
    """The model's section of the config, with all that was inferred filled in."""
    guessed: bool = False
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
    kind: str
    bounds: str
    unit: str
    loosen: str = ""
    moves_pixels: bool | None = None
    """None where that wasn't recorded."""
    property: PropertyInfo | None = None

    def shown(self) -> tuple[str, str]:
        """Its kind and its bounds or, where it tests a property, those of the property."""
        if self.property is None:
            return self.kind, self.bounds
        under = "" if self.property.by_columns else f", under {self.kind} {self.bounds}"
        return self.property.kind, self.property.subject + under


class SeedsInfo(Record):
    source: str
    kind: str
    count: int
    """All that were read, in every shard."""
    available: int | None = None
    """How many there were before `--limit`, where that is known."""
    fingerprint: str
    skipped: list[str] = Field(default_factory=list)


class RunInfo(Record):
    """`run.json`."""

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
    extent: Extent | None = None
    seed_segments: Breakdown | None = None
    """For a table: where the models disagree untouched."""
    finding_segments: Breakdown | None = None
    """For a table: which of the fully searched seeds have a finding."""
    coverage: list[CoverageEntry] = Field(default_factory=list)
    layer_drift: list[LayerDrift] = Field(default_factory=list)
    """For a model and its copy: every paired layer, the largest jump first."""
    timing: Timing = Field(default_factory=Timing)
    gates: list[GateResult] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    doubts: list[str] = Field(default_factory=list)
    """What the seeds and the models showed before the search that keeps every gate from passing."""

    @property
    def unfinished(self) -> bool:
        return self.stopped in ("running", "interrupted")

    @property
    def cut_short(self) -> bool:
        """Whether the search ended with tries left to make."""
        return self.stopped not in ("finished", "coverage_stalled")

    @property
    def properties(self) -> list[PropertyInfo]:
        """One for each constraint, or none."""
        return [each.property for each in self.constraints if each.property]

    def section(self, name: str) -> dict[str, Any]:
        found = self.config.get(name)
        return found if isinstance(found, dict) else {}

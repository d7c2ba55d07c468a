"""The config file as typed settings. None means "work it out"."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from dxonnx.config.property_specs import PropertySettings
from dxonnx.config.section import Section
from dxonnx.config.task_settings import OracleSettings, TaskName
from dxonnx.strategy_names import StrategyName

ObjectiveName = Literal["probabilities", "logits"]
NeuronRule = Literal["often", "rarely", "weights", "threshold"]
Padding = Literal["right", "corner", "around"]
Level = Annotated[int, Field(ge=0, le=255)]


def to_multiple(side: float, multiple: int, rounding: str | None = None) -> int:
    """Rounds an image's side to a positive multiple, as `input.multiple_rounding` says."""
    steps = side / multiple
    return max({"down": math.floor(steps), "up": math.ceil(steps)}.get(rounding or "", round(steps)), 1) * multiple


class InputSettings(Section):
    """How the seeds are read, and brought to one size."""

    range: tuple[float, float] | None = None
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    within: tuple[PositiveInt, PositiveInt] | None = None
    """The most height and width that an image is resized to, in its own proportions. Nothing is cut off."""
    keep_ratio: bool | None = None
    """Scales an image in its own proportions, to whichever of `resize`'s height and width changes it less."""
    multiple: PositiveInt | None = None
    """The sides of a resized image are rounded to multiples of this."""
    multiple_rounding: Literal["nearest", "down", "up"] | None = None
    crop: tuple[PositiveInt, PositiveInt] | None = None
    crop_rounding: Literal["nearest", "down"] | None = None
    """Where a crop that can't be centred starts: as in torchvision, which is the default, or as in transformers."""
    pad: Padding | None = None
    """Keeps an image's proportions, and says where the rest is filled in."""
    fill: Level | tuple[Level, Level, Level] | None = None
    """The grey level or the colour that `pad` fills in."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] = "bilinear"
    mode: Literal["grey", "rgb"] | None = None
    depth: int | None = Field(default=None, ge=1, le=16)
    """How many bits of a 16-bit image are used."""
    background: Literal["white", "black"] | None = None
    """What shows through transparent pixels."""
    label: str | None = None
    id: str | None = None
    text: str | tuple[str, str] | None = None
    """The column of a table that holds the texts, or the two that hold pairs."""
    ignore: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    vocabulary: str | None = None
    first_index: Literal[0, 1] | None = None
    """The index of the first feature in an svmlight file."""
    tensor: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    """Of the seeds' text files and the vocabulary, by Python's name for it."""
    sheet: str | None = None
    """The name of a workbook's sheet."""
    rate: int | None = Field(default=None, ge=1, le=768_000)
    """The sample rate that sound files are brought to, in hertz."""
    seconds: PositiveFloat | None = None
    """A longer recording is cut into several seeds."""
    frame: PositiveInt | None = None
    """Feeds the models each seed as a stream, in frames of this many samples."""
    context: NonNegativeInt | None = None
    """How many samples of the frame before are put in front of each frame."""
    preprocess: str | None = Field(default=None, pattern=r"^(.+\.py|[\w.]+):[A-Za-z_][\w.]*$")
    """`file.py:function`, which turns the path of any file into the models' inputs. It needs `--allow-code`."""

    @property
    def resizes(self) -> bool:
        """Tells whether these settings say how images are brought to size."""
        return bool(self.resize or self.within or self.crop or self.pad or self.multiple)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("expected an encoding, such as utf-8, cp1250 or shift_jis") from None
        return name


OutputKind = Literal["logits", "probs", "log_probs", "sigmoid", "logit", "label", "values"]
Constant = int | float | tuple[int | float, ...]
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""By sentence-transformers' names, in the order in which it joins them."""
BoxFormat = Literal["xyxy", "yxyx", "cxcywh"]


class OutputSettings(Section):
    """How one of a model's outputs is read and compared."""

    task: TaskName | None = None
    ignore: bool | None = None
    output: OutputKind | None = None
    cutoff: float | None = Field(default=None, gt=0, lt=1)
    labels: str | tuple[str, ...] | None = None
    boxes: BoxFormat | None = None
    oracle: OracleSettings | None = None
    """In place of the config's own `oracle`."""


class ModelSettings(Section):
    """How a seed, as it was read, becomes one model's tensor, and how its output is read."""

    divide: PositiveFloat | None = None
    mean: float | tuple[float, ...] | None = None
    std: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    channels: Literal["rgb", "bgr"] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    letterbox: bool | None = None
    """Whether an image keeps its proportions between grey bars, and isn't stretched."""
    boxes: BoxFormat | None = None
    output: OutputKind | None = None
    output_name: str | None = None
    """Compare this output alone."""
    outputs: dict[str, OutputSettings] | None = None
    cutoff: float | None = Field(default=None, gt=0, lt=1)
    labels: str | tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    inputs: dict[str, Constant] | None = None
    """The values of the inputs that are the same for every seed, such as a sample rate, by name."""
    tokenizer: str | None = None
    """A `tokenizer.json`, or its folder."""
    max_tokens: PositiveInt | None = None
    """Longer texts are truncated."""
    first_position: NonNegativeInt | None = None
    """Where `position_ids` start: 0 for BERT, and 2 for RoBERTa."""
    chat: bool | Annotated[str, Field(pattern=r"\{text\}")] | None = None
    """Puts each text in a generator's chat template, or in this one in place of `{text}`."""
    head_size: PositiveInt | None = None
    """The last axis of a generator's cache, where neither its file nor `genai_config.json` gives it."""
    pooling: Pooling | Literal["none"] | Annotated[tuple[Pooling, ...], Field(min_length=1)] | None = None
    """How an output with a vector for each token or patch becomes one vector. Several ways are laid side by side."""


class SearchSettings(Section):
    """How the search goes about its work, and when it stops."""

    strategy: StrategyName = "boundary"
    steps: PositiveInt | None = None
    max_time: PositiveFloat | None = None
    depth_first: bool | None = None
    """Under `max_time`: finish a random sample of the seeds, and don't try them all briefly."""
    until_coverage: float | None = Field(default=None, gt=0, le=1)
    coverage_steps: NonNegativeInt | None = None
    """For each seed and constraint, the further steps that may be spent on what is not covered yet."""
    target_model: str | None = None
    from_class: int | str | None = None
    to_class: int | str | None = None
    objective: ObjectiveName | None = None
    """What `deepxplore` and `dlfuzz` take gradients of. Their papers use probabilities, and their code logits."""
    lambda1: NonNegativeFloat | None = None
    lambda2: NonNegativeFloat | None = None
    step_size: PositiveFloat | None = None
    neuron_rules: tuple[NeuronRule, ...] = ("often", "rarely", "weights", "threshold")
    shrink: bool = True
    prove: bool | None = None
    """Whether each seed that is left without a finding goes to a solver, to prove that it has none."""
    proof_time: PositiveFloat | None = None
    """The most seconds for the proof of one seed under one constraint."""
    batch_size: PositiveInt | None = None
    rng_seed: NonNegativeInt = Field(default=0, lt=2**62)


class CoverageSettings(Section):
    """Which coverage criteria are measured, and their parameters."""

    criteria: tuple[str, ...] = ()
    """Reported after `nc`. The first one named guides the search."""
    neuron_threshold: float = Field(default=0.25, ge=0, lt=1)
    profile: str | None = None
    sections: PositiveInt = 100
    top_k: PositiveInt = 2
    value_ratio: float = Field(default=2.0, gt=1)
    relaxed_pairs: bool = True
    buckets: PositiveInt = 100
    surprise_layer: str | None = None


class GateSettings(Section):
    """The limits that a run has to keep to in order to pass."""

    max_rate: float | None = Field(default=None, ge=0, le=1)
    max_seed_rate: float | None = Field(default=None, ge=0, le=1)
    max_accuracy_drop: float | None = Field(default=None, ge=0, le=1)
    min_coverage: float | None = Field(default=None, ge=0, le=1)
    min_proved: float | None = Field(default=None, ge=0, le=1)
    baseline: str | None = None


class Config(Section):
    """All the settings of one command."""

    version: int = Field(default=1, ge=1, le=1)
    input: InputSettings = InputSettings()
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """By file name, stem or path; `default` holds for all."""
    task: TaskName | None = None
    """For every output that names none of its own."""
    oracle: OracleSettings = OracleSettings()
    constraints: tuple[dict[str, Any], ...] = ()
    """Each is `{kind: settings}`, `{chain: [...]}` or a built-in's name."""
    properties: tuple[PropertySettings, ...] | None = None
    """What one model has to keep to. A search then looks for inputs that break these, and for nothing else."""
    search: SearchSettings = SearchSettings()
    coverage: CoverageSettings = CoverageSettings()
    gates: GateSettings = GateSettings()

"""What counts as a disagreement under each task: the sections of the config's `oracle`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from dxonnx.config.section import Section

TaskName = Literal[
    "classification",
    "multilabel",
    "regression",
    "embedding",
    "neighbours",
    "detection",
    "segmentation",
    "values",
    "custom",
]
Share = Annotated[float, Field(gt=0, lt=1)]


class ClassificationSettings(Section):
    min_margin: PositiveFloat | None = None
    """In logits. By default 0.001, and less for models whose classes lie closer together."""
    winner: Literal["highest", "lowest"] | None = None
    """`lowest` for scores that are costs."""


class MultilabelSettings(Section):
    cutoff: Share | tuple[Share, ...] = 0.5
    """The probability above which a label holds: one for all, or one for each."""
    min_margin: PositiveFloat | None = None
    """In logits, on each side of the cutoff. By default 0.01, and less for models that stay near the cutoff."""


class RegressionSettings(Section):
    tolerance: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """One for all the columns, or one for each."""
    opposite_signs: bool = False


class NeighbourhoodSettings(Section):
    neighbours: PositiveInt = 10
    """How many of an input's nearest seeds are compared. It is lowered to a quarter of the seeds."""
    min_mean_overlap: float = Field(default=0.5, ge=0, le=1)
    """For `diff`: the share of them that has to stay the same, over all the seeds."""


class EmbeddingSettings(NeighbourhoodSettings):
    min_cosine: float = Field(default=0.98, gt=-1, lt=1)


class NeighboursSettings(NeighbourhoodSettings):
    min_overlap: float = Field(default=0.3, gt=0, le=1)
    """Two models disagree on an input when they have less than this share of its neighbours in common."""


class DetectionSettings(Section):
    score_threshold: Share | None = None
    """0.25, or a model's own where that is higher."""
    iou_threshold: Share = 0.5
    """A box of the other model that overlaps this much is a match."""
    nms_iou: float | None = Field(default=None, gt=0, le=1)
    """A box that overlaps a better one of its class by more is suppressed. 1 suppresses none."""
    min_margin: Share = 0.05
    """In probability, on each side of the threshold."""
    classes: PositiveInt | None = None


class SegmentationSettings(Section):
    max_changed_pixels: Share = 0.01
    min_margin: PositiveFloat = 0.001
    """In logits: how sure each model has to be of a pixel for it to count."""
    classes: PositiveInt | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width at which masks are compared."""


class ValuesSettings(Section):
    tolerance: PositiveFloat | None = None
    """As a share of `scale`."""
    scale: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """The size of the values: one for all, or one for each column."""


class CustomSettings(Section):
    name: str | None = None
    """Of a task that was registered with `dxonnx.register_task`."""
    tolerance: PositiveFloat | None = None
    """In place of that task's own."""


class OracleSettings(Section):
    """What counts as a disagreement. Naming one section alone also says that it is the main output's task."""

    classification: ClassificationSettings | None = None
    multilabel: MultilabelSettings | None = None
    regression: RegressionSettings | None = None
    embedding: EmbeddingSettings | None = None
    neighbours: NeighboursSettings | None = None
    detection: DetectionSettings | None = None
    segmentation: SegmentationSettings | None = None
    values: ValuesSettings | None = None
    custom: CustomSettings | None = None

    @property
    def named(self) -> list[str]:
        return [name for name, section in self if section is not None]

"""What counts as a disagreement under each task: the sections of the config's `oracle`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, create_model

from dxonnx.config.section import Section
from dxonnx.task_table import TASK_TABLE

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[*TASK_TABLE]
AnySection = TypeVar("AnySection", bound=Section)
Share = Annotated[float, Field(gt=0, lt=1)]


class ClassificationSettings(Section):
    """When two classifiers disagree."""

    min_margin: PositiveFloat | None = None
    """In logits. By default 0.001, and less for models whose classes lie closer together."""
    winner: Literal["highest", "lowest"] | None = None
    """`lowest` for scores that are costs."""


class MultilabelSettings(Section):
    """When two models disagree on which labels hold."""

    cutoff: Share | tuple[Share, ...] = 0.5
    """The probability above which a label holds: one for all, or one for each."""
    min_margin: PositiveFloat | None = None
    """In logits, on each side of the cutoff. By default 0.01, and less for models that stay near the cutoff."""


class ActivitySettings(Section):
    """When two streamed models disagree on which frames are active."""

    cutoff: Share = 0.5
    """The probability above which a frame is active."""
    min_margin: PositiveFloat | None = None
    """In logits, on each side of the cutoff. By default 0.01, and less for models that stay near the cutoff."""


class RegressionSettings(Section):
    """When two regressors disagree."""

    tolerance: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """One for all the columns, or one for each."""
    opposite_signs: bool = False


class NeighbourhoodSettings(Section):
    """How embeddings are compared by their nearest seeds."""

    neighbours: PositiveInt = 10
    """How many of an input's nearest seeds are compared. It is lowered to a quarter of the seeds."""
    min_mean_overlap: float = Field(default=0.5, ge=0, le=1)
    """For `diff`: the share of them that has to stay the same, over all the seeds."""


class EmbeddingSettings(NeighbourhoodSettings):
    """When two embeddings in one space disagree."""

    min_cosine: float = Field(default=0.98, gt=-1, lt=1)


class NeighboursSettings(NeighbourhoodSettings):
    """When two embeddings in different spaces disagree."""

    min_overlap: float = Field(default=0.3, gt=0, le=1)
    """Two models disagree on an input when they have less than this share of its neighbours in common."""


class DetectionSettings(Section):
    """When two detectors disagree."""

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
    """When two masks disagree."""

    max_changed_pixels: Share = 0.01
    min_margin: PositiveFloat = 0.001
    """In logits: how sure each model has to be of a pixel for it to count."""
    classes: PositiveInt | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width at which masks are compared."""
    border: PositiveInt | None = None
    """In pixels of that size: how far from a border nothing is judged once a mask has been moved."""


class TokensSettings(Section):
    """When two taggers disagree."""

    min_margin: PositiveFloat = 0.001
    """In logits: how sure each model has to be of a token's tag."""
    background: int | None = Field(default=None, ge=-1)
    """The index of the class that marks nothing, or -1 for none. By default `O`, or a class that most tokens have."""
    classes: PositiveInt | None = None
    of_text: bool | None = None
    """A run records these two. They are always taken from the models."""


class CtcSettings(Section):
    """When two readers of lines disagree."""

    min_margin: PositiveFloat = 0.001
    """In logits: how sure each model has to be of the frames that make the lines differ."""
    blank: NonNegativeInt | None = None
    """Its index. By default the first class or the last, whichever the seeds' frames have more often."""
    classes: PositiveInt | None = None
    """A run records it. It is always taken from the models."""


class RankingSettings(Section):
    """When two rerankers disagree."""

    min_margin: PositiveFloat = 0.001
    """How far each model has to put two rows apart, in opposite orders. For probabilities, it is in logits."""


class GenerationSettings(Section):
    """When two text generators disagree on a prompt."""

    min_margin: PositiveFloat = 1.0
    """In logits: how far each model has to put its own next token ahead of the other's."""


class ValuesSettings(Section):
    """When two outputs of plain numbers disagree."""

    tolerance: PositiveFloat | None = None
    """As a share of `scale`."""
    scale: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """The size of the values: one for all, or one for each column."""


class CustomSettings(Section):
    """Which task of the user's own compares the answers."""

    name: str | None = None
    """Of a task that was registered with `dxonnx.register_task`."""
    tolerance: PositiveFloat | None = None
    """In place of that task's own."""


_SECTIONS = {name: resolve_name(f"dxonnx.config.{entry.settings}") for name, entry in TASK_TABLE.items()}
if TYPE_CHECKING:
    _OneSectionATask = Section
else:
    _fields = {name: (kind | None, None) for name, kind in _SECTIONS.items()}
    _OneSectionATask = create_model("_OneSectionATask", __base__=Section, **_fields)


class OracleSettings(_OneSectionATask):
    """What counts as a disagreement. Naming one section alone also says that it is the main output's task."""

    @classmethod
    def of(cls, section: Section) -> Self:
        """Gives the settings that hold one task's section, and no other."""
        return cls.model_validate({name: section for name, kind in _SECTIONS.items() if type(section) is kind})

    def section(self, kind: type[AnySection]) -> AnySection:
        """Gives one task's section, with its defaults where the config leaves it out."""
        return next((section for _, section in self if type(section) is kind), None) or kind()

    @property
    def named(self) -> list[str]:
        """Lists the tasks that have a section."""
        return [name for name, section in self if section is not None]

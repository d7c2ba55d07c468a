"""The config's `properties`: what one model has to keep to, with no second model to compare it with."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from dxonnx.config.feature_specs import Name, Patterns
from dxonnx.config.section import Section

KINDS = ("invariant", "monotonic", "bounds")


class BoundsSettings(Section):
    """The range that a score has to stay in."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("bounds need a `min`, a `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")
        return self


class PropertySettings(Section):
    """One of `invariant`, `monotonic` and `bounds`. A score is a class's probability, or a regressor's value."""

    invariant: Patterns | None = None
    """The answer doesn't depend on these columns. With a `tolerance`, the scores don't."""
    monotonic: Annotated[dict[Name, Literal["increasing", "decreasing"]], Field(min_length=1)] | None = None
    """By column, the one way in which the score may go as that column rises."""
    bounds: BoundsSettings | None = None
    """Of the scores, on the seeds and under the run's constraints."""
    tolerance: NonNegativeFloat | None = None
    """How far a score may move, or lie outside its bounds."""
    output: str | None = None
    """For a model with several."""
    of: Name | None = None
    """The class or the value whose score counts, by name or by place. Of two classes, the second is the default."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        named = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(named) != 1:
            found = f"has both {named[0]} and {named[1]}: start each with a dash" if named else "has none"
            raise ValueError(f"a property is one of {', '.join(KINDS)}, and this {found}")
        return self

    @property
    def kind(self) -> str:
        """Names the one of `invariant`, `monotonic` and `bounds` that is set."""
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

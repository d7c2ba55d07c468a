"""The settings of the `features` constraint, as the config file gives them."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from dxonnx.config.section import Section


def _as_name(value: Any) -> Any:
    """Turns a whole number into text, since YAML reads the column `1` as a number."""
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else (value,)


def split_within(within: float | str) -> tuple[float, bool]:
    """Gives the amount, and whether it is a share: `5` is `(5.0, False)`, and `10%` is `(0.1, True)`."""
    if isinstance(within, str) and within.rstrip().endswith("%"):
        return float(within.rstrip()[:-1]) / 100, True
    return float(within), False


def _check_within(within: float | str) -> float | str:
    try:
        amount, is_share = split_within(within)
    except ValueError:
        amount = math.nan
        is_share = False
    if not 0 <= amount < math.inf:
        raise ValueError("expected an amount such as 5, or a share such as 10%, and not below zero")
    return within if is_share else amount


Name = Annotated[str, BeforeValidator(_as_name)]
Patterns = Annotated[
    tuple[Name, ...],
    Field(min_length=1),
    BeforeValidator(_as_list, json_schema_input_type=str | int | list[str | int]),
]


class FeatureRule(Section):
    """What some features may do. A later rule overrides an earlier one, key by key."""

    match: Patterns
    """A name, a glob, or a list of them. A feature's exact name is never read as a glob."""
    type: Literal["real", "integer", "binary", "categorical"] | None = None
    may: Literal["stay", "increase", "decrease", "change"] | None = None
    min: float | None = None
    max: float | None = None
    within: Annotated[float | str, AfterValidator(_check_within)] | None = None
    """The furthest from the seed's value: an amount, or a share of that value such as `10%`."""
    values: Annotated[tuple[float | str, ...], Field(min_length=1)] | None = None
    """The categories that the feature may change to."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")
        if self.values is not None and self.type not in (None, "categorical"):
            raise ValueError(f"`values` lists categories, but the type is {self.type}")
        return self


class FeaturesSpec(Section):
    """Changes to a table row that keep to the rules of its domain."""

    max_changed: PositiveInt | None = None
    """The most features that may differ from the seed. Switching a one-hot group changes two."""
    rules: tuple[FeatureRule, ...] = ()
    one_hot: tuple[Patterns, ...] = ()
    """Each entry matches the 0/1 columns of one group, of which exactly one is 1."""
    relations: tuple[str, ...] = ()
    """Conditions such as `count_endobj <= count_obj` or `total == a + b`."""

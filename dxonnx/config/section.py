"""What every section of the config has in common."""

import re
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

_FRACTION = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*/\s*(\d+(?:\.\d+)?)\s*")


class Section(BaseModel):
    """Unknown keys are errors, and settings never change once made.

    YAML's values arrive as text and take their type from the field, so the feature `no` stays a name.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        # A command uses few of the sections, and building them all would be a good part of its start.
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_fractions(cls, value: Any, info: ValidationInfo) -> Any:
        takes_numbers = _mentions_float(cls.model_fields[str(info.field_name)].annotation)
        return _divided(value) if takes_numbers and info.field_name != "values" else value


def _mentions_float(annotation: Any) -> bool:
    return annotation is float or any(_mentions_float(part) for part in get_args(annotation))


def _divided(value: Any) -> Any:
    """Reads a fraction such as `1/255` as a number, also within a list."""
    if isinstance(value, list):
        return [_divided(item) for item in value]
    if isinstance(value, str) and (match := _FRACTION.fullmatch(value)) and float(match[2]):
        return float(match[1]) / float(match[2])
    return value

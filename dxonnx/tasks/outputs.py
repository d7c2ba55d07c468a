"""What several tasks need to make sense of raw outputs and of labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.head import OutputSample

if TYPE_CHECKING:
    from torch import Tensor

_CLEAR_OF_NOISE = 4
"""Two models share a lead's movement between them, so this is five standard deviations of it."""
_ALWAYS_CLEAR = 0.25


def common_width(samples: Sequence[OutputSample], widths: Sequence[int | None], unit: str) -> int | None:
    """The width that every model has, among those whose width is known."""
    known = [(sample.file.name, width) for sample, width in zip(samples, widths, strict=True) if width]
    for (first, one), (second, other) in itertools.pairwise(known):
        if one != other:
            problem = f"{first} has {one} {unit}, but {second} has {other}."
            raise ModelError(problem, "Pass models that do one job, or pick another output with `output_name`.")
    return known[0][1] if known else None


def as_number(label: str) -> float:
    """NaN for a label that is no number."""
    try:
        return float({"true": "1", "false": "0"}.get(label.lower(), label))
    except ValueError:
        return math.nan


def are_amounts(labels: frozenset[str]) -> bool:
    numbers = [as_number(label) for label in labels]
    return all(map(math.isfinite, numbers)) and not all(number.is_integer() for number in numbers)


def per_column(setting: float | tuple[float, ...], width: int, key: str) -> Array:
    """A setting that is one value for all the columns, or one for each."""
    if isinstance(setting, tuple) and len(setting) != width:
        problem = f"`{key}` has {len(setting)} values, but the output has {width}."
        raise ConfigError(problem, "Give one value, or one for each column.")
    return np.broadcast_to(np.array(setting, np.float64), width).copy()


def clear_margin(noise: float) -> float:
    """In logits. Rounding that moves the typical seed's lead by `noise` changes an answer only by less than this."""
    return min(_CLEAR_OF_NOISE * noise, _ALWAYS_CLEAR)


def balanced(first: Tensor, second: Tensor) -> Tensor:
    """Raises two margins together: most of the push goes to whichever is behind."""
    weight = (second - first).detach().sigmoid()
    return weight * first + (1 - weight) * second

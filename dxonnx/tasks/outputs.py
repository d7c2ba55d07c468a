"""What several tasks need to make sense of raw outputs and of labels."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.head import OutputSample


def common_width(samples: Sequence[OutputSample], widths: Sequence[int | None], unit: str) -> int | None:
    """Gives the width that all models of known width have, and refuses models that differ in it."""
    known = [(sample.file.name, width) for sample, width in zip(samples, widths, strict=True) if width]
    for (first, one), (second, other) in itertools.pairwise(known):
        if one != other:
            problem = f"{first} has {one} {unit}, but {second} has {other}."
            raise ModelError(problem, "Pass models that do one job, or pick another output with `output_name`.")
    return known[0][1] if known else None


def softmax(logits: Array) -> Array:
    """Gives probabilities along the last axis."""
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


def as_number(label: str) -> float:
    """Reads a label as a number, and gives NaN for one that is none."""
    try:
        return float({"true": "1", "false": "0"}.get(label.lower(), label))
    except ValueError:
        return math.nan


def are_amounts(labels: frozenset[str]) -> bool:
    """Tells whether labels are all numbers, and not all whole ones."""
    numbers = [as_number(label) for label in labels]
    return all(map(math.isfinite, numbers)) and not all(number.is_integer() for number in numbers)


def per_column(setting: float | tuple[float, ...], width: int, key: str) -> Array:
    """Gives a value for each column, from a setting that is one value for all or one for each."""
    if isinstance(setting, tuple) and len(setting) != width:
        problem = f"`{key}` has {len(setting)} values, but the output has {width}."
        raise ConfigError(problem, "Give one value, or one for each column.")
    return np.broadcast_to(np.array(setting, np.float64), width).copy()

"""Handles inputs of unlike sizes. A *ragged* batch of them is a flat array of objects, each an input's own array."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dxonnx.inputs.form import Array, InputSpec


def is_ragged(batch: Array) -> bool:
    """Tells whether a batch of stored inputs holds each as an array of its own."""
    return bool(batch.dtype == object)


def ragged(inputs: Sequence[Array] | Array) -> Array:
    """Gives inputs as a ragged batch, whatever their sizes."""
    return np.fromiter(inputs, object, len(inputs))


def stacked(inputs: Sequence[Array] | Array) -> Array:
    """Gives inputs as a batch, which is ragged only if their sizes differ."""
    return np.stack(list(inputs)) if len({each.shape for each in inputs}) == 1 else ragged(inputs)


def spanning(form: InputSpec, shapes: Sequence[tuple[int, ...]]) -> InputSpec:
    """Gives the form that spans these shapes. `form` says all but the shape."""
    smallest, largest = (tuple(ends.tolist()) for ends in (np.min(shapes, axis=0), np.max(shapes, axis=0)))
    return replace(form, shape=largest, smallest=None if smallest == largest else smallest)


def gathered(form: InputSpec, inputs: Sequence[Array]) -> tuple[InputSpec, Array]:
    """Gives the form that spans the sizes of `inputs`, and their batch."""
    return spanning(form, [each.shape for each in inputs]), stacked(inputs)


def runs_of_one_size(inputs: Sequence[Array] | Array) -> Iterator[slice]:
    """Cuts inputs into the longest stretches that have one size."""
    start = 0
    for _, alike in itertools.groupby(each.shape for each in inputs):
        stop = start + len(list(alike))
        yield slice(start, stop)
        start = stop


def by_size(inputs: Array, extras: Mapping[str, Array]) -> Iterator[tuple[Array, Mapping[str, Array]]]:
    """Yields a batch in order, as plain batches of one size each."""
    if not is_ragged(inputs):
        yield inputs, extras
        return
    for rows in runs_of_one_size(inputs):
        yield stacked(inputs[rows]), {name: values[rows] for name, values in extras.items()}


def stretched(values: Any, lengths: Mapping[int, int]) -> Any:
    """Brings some axes of an array or a tensor to these lengths, by repeating or dropping values evenly."""
    for axis, length in lengths.items():
        if (own := values.shape[axis]) != length:
            picked = (2 * np.arange(length) + 1) * own // (2 * length)
            values = values[(slice(None),) * (axis % values.ndim) + (picked,)]
    return values


def at_one_size(inputs: Array) -> Array:
    """Stretches a ragged batch to its median size, for trials that need one batch and give no verdict."""
    if not is_ragged(inputs):
        return inputs
    shape = sorted((each.shape for each in inputs), key=math.prod)[(len(inputs) - 1) // 2]
    return np.stack([stretched(each, dict(enumerate(shape))) for each in inputs])

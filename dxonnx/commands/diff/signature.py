"""Compares what a copy's file fixes with its original's: its inputs, its outputs and its constants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.commands.diff.gates import fault
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.model import Model
from dxonnx.models.output_pairs import settings_of
from dxonnx.models.requirements import takes_columns
from dxonnx.runs.records import GateResult

_LOSSY_ROUNDING = 0.01
"""As a share of a constant's largest value: a little over one step of eight bits."""


@dataclass(frozen=True)
class Difference:
    """Says how one input or output is declared otherwise in the copy."""

    text: str
    narrower: bool = False
    """Whether the original takes inputs that the copy refuses."""


def signature_differences(original: Model, copy: Model) -> list[Difference]:
    """Lists how a copy's declared inputs and outputs differ from its original's."""
    if not (original.adapter.has_graph and copy.adapter.has_graph):
        # A framework declares little, and what it is fed here is borrowed from the export.
        return []
    return [*_input_differences(original, copy), *_output_differences(original, copy)]


def constant_faults(original: Model, copy: Model, seeds: Seeds, lossy: bool) -> Iterator[GateResult]:
    """Yields a failure for each constant output, which the comparison passes over, that differs in the copy."""
    by_name = {output.name: output for output in copy.all_outputs}
    first = np.zeros(1, np.intp)
    for output in original.all_outputs:
        passed_over = output.spec.name in original.file.constant_outputs and output not in original.outputs
        if not passed_over or any(settings_of(model, output, main=False).ignore for model in (original, copy)):
            continue
        if output.name not in by_name:
            yield fault(copy.name, "outputs", f"it lacks the original's constant {output.name!r}")
            continue
        expected, given = (
            model.raw(seeds.take(first), seeds.take_extras(first), outputs=[own])[0]
            for model, own in ((original, output), (copy, by_name[output.name]))
        )
        alike = np.array_equal(expected, given)
        if output.is_float and expected.shape == given.shape:
            allowed = _LOSSY_ROUNDING * np.abs(expected).max() if lossy else 0
            alike = np.allclose(given, expected, atol=allowed, equal_nan=True)
        if not alike:
            yield fault(copy.name, output.name, "it is a constant, with other values than the original's")


def _paired(ours: Sequence[TensorSpec], theirs: Sequence[TensorSpec]) -> list[tuple[TensorSpec, TensorSpec | None]]:
    """Pairs tensors by name, and the rest in their order."""
    by_name = {spec.name: spec for spec in theirs}
    spare = iter([spec for spec in theirs if all(spec.name != own.name for own in ours)])
    return [(spec, by_name.get(spec.name) or next(spare, None)) for spec in ours]


def _input_differences(original: Model, copy: Model) -> Iterator[Difference]:
    # A table's columns may come in one input or in many, and an exporter drops those that the model ignores.
    by_column = takes_columns(original.file) or takes_columns(copy.file)
    for ours, theirs in _paired(original.adapter.inputs, copy.adapter.inputs):
        if theirs is None:
            yield Difference(f"it lacks the input {ours.name!r}", narrower=not by_column)
        elif str(ours) != str(theirs):
            free = [spec.shape.count(None) for spec in (ours, theirs) if spec.shape is not None]
            yield Difference(
                f"it takes {theirs}, and the original {ours}", narrower=len(free) == 2 and free[1] < free[0]
            )
    for theirs, matched in _paired(copy.adapter.inputs, original.adapter.inputs):
        if matched is None:
            yield Difference(f"it also takes {theirs}")


def _output_differences(original: Model, copy: Model) -> Iterator[Difference]:
    for ours, theirs in zip(original.outputs, copy.outputs, strict=True):
        if (ours.name, ours.spec.dtype) != (theirs.name, theirs.spec.dtype):
            yield Difference(f"it gives {theirs.spec}, and the original {ours.spec}")

"""Compares what a copy declares that it takes and gives with what its original does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.model import Model
from dxonnx.models.requirements import takes_columns


@dataclass(frozen=True)
class Difference:
    text: str
    narrower: bool = False
    """Whether the original takes inputs that the copy refuses."""


def signature_differences(original: Model, copy: Model) -> list[Difference]:
    if not (original.adapter.has_graph and copy.adapter.has_graph):
        # A framework declares little, and what it is fed here is borrowed from the export.
        return []
    return [*_input_differences(original, copy), *_output_differences(original, copy)]


def _paired(ours: Sequence[TensorSpec], theirs: Sequence[TensorSpec]) -> list[tuple[TensorSpec, TensorSpec | None]]:
    """Pairs tensors by name, and the rest in their order."""
    by_name = {spec.name: spec for spec in theirs}
    spare = iter([spec for spec in theirs if all(spec.name != own.name for own in ours)])
    return [(spec, by_name.get(spec.name) or next(spare, None)) for spec in ours]


def _input_differences(original: Model, copy: Model) -> Iterator[Difference]:
    # A table's columns may come in one input or in many, and an exporter drops those that the model ignores.
    by_column = takes_columns(original.file) or takes_columns(copy.file)
    for ours, theirs in _paired(original.file.inputs, copy.file.inputs):
        if theirs is None:
            yield Difference(f"it lacks the input {ours.name!r}", narrower=not by_column)
        elif str(ours) != str(theirs):
            free = [spec.shape.count(None) for spec in (ours, theirs) if spec.shape is not None]
            yield Difference(
                f"it takes {theirs}, and the original {ours}", narrower=len(free) == 2 and free[1] < free[0]
            )
    for theirs, matched in _paired(copy.file.inputs, original.file.inputs):
        if matched is None:
            yield Difference(f"it also takes {theirs}")


def _output_differences(original: Model, copy: Model) -> Iterator[Difference]:
    for ours, theirs in zip(original.outputs, copy.outputs, strict=True):
        if (ours.name, ours.spec.dtype) != (theirs.name, theirs.spec.dtype):
            yield Difference(f"it gives {theirs.spec}, and the original {ours.spec}")

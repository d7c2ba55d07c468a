"""A second set of inputs, such as training data, brought to the form that the seeds are stored in."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from dxonnx.events import Event, Progress
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type


def reader_of_form(reader: SeedReader, form: InputSpec) -> SeedReader:
    return replace(reader, requirements=input_type(form).requirements_for_more(reader.requirements))


def read_in_parts(reader: SeedReader, path: Path, form: InputSpec) -> Iterator[tuple[Seeds, Callable[[float], float]]]:
    """Each part comes with a map from its progress to the whole's."""
    parts = input_type(form).parts_of(path)

    def quietly(event: Event) -> None:
        if not isinstance(event, Progress):
            reader.on_event(event)

    for place, part in enumerate(parts):
        data = replace(reader_of_form(reader, form), on_event=quietly).read(part)
        yield conform(data, form), lambda share, place=place: (place + share) / len(parts)  # type: ignore[misc]


def conform(data: Seeds, form: InputSpec) -> Seeds:
    """The same inputs in `form`'s scale, order of columns and numbering of categories."""
    return input_type(form).conform(data)

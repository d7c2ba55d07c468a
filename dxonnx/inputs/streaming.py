"""A second set of inputs, such as training data, brought to the form that the seeds are stored in."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.events import Event, Progress
from dxonnx.inputs import images
from dxonnx.inputs.folders import files_in
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.seeds import Seeds

_VALUES_A_PART = 2**23


def reader_of_form(reader: SeedReader, form: InputSpec) -> SeedReader:
    """Where the models take any size, images still have to come out at the seeds'."""
    if form.kind != "image":
        return reader
    size = (form.shape[0], form.shape[1])
    return replace(reader, requirements=replace(reader.requirements, image_size=size, channels=form.shape[2]))


def read_in_parts(reader: SeedReader, path: Path, form: InputSpec) -> Iterator[tuple[Seeds, Callable[[float], float]]]:
    """A folder of images is read a few at a time. Each part comes with a map from its progress to the whole's."""
    files = [file for file in files_in(path) if file.suffix.lower() in images.SUFFIXES] if path.is_dir() else []
    size = max(_VALUES_A_PART // math.prod(form.shape), 16)
    parts: list[object] = [files[at : at + size] for at in range(0, len(files), size)] if files else [path]

    def quietly(event: Event) -> None:
        if not isinstance(event, Progress):
            reader.on_event(event)

    for place, part in enumerate(parts):
        data = replace(reader_of_form(reader, form), on_event=quietly).read(part)
        yield conform(data, form), lambda share, place=place: (place + share) / len(parts)  # type: ignore[misc]


def conform(data: Seeds, form: InputSpec) -> Seeds:
    """The same inputs in `form`'s scale, order of columns and numbering of categories."""
    own = data.form
    if (own.kind == "table") != (form.kind == "table") or own.shape != form.shape:
        problem = (
            f"{data.source} holds {own.kind}s of shape {own.shape}, but the seeds are {form.kind}s of {form.shape}."
        )
        raise SeedError(problem, "Save both in one form.")
    values = data.values
    if form.kind == "image" and (own.high <= 1) != (form.high <= 1):
        values = values / np.float32(255) if form.high <= 1 else np.rint(values * 255).astype(form.dtype)
    if own.features and form.features and not own.sparse:
        names, requirements = list(own.features.names), list(form.features.names)
        order = list(range(len(names)))
        if own.features.named and form.features.named and names != requirements:
            if lacking := set(requirements) - set(names):
                raise SeedError(f"{data.source} has no column {min(lacking)!r}.", "Give it the seeds' columns.")
            order = [names.index(name) for name in requirements]
        values = values[:, order]
        for place, texts in form.features.categories.items():
            mine = own.features.categories[order[place]]
            if unknown := {mine[int(index)] for index in set(values[:, place])} - set(texts):
                problem = (
                    f"{data.source} has {min(unknown)!r} in {requirements[place]!r}, unlike the seeds and the models."
                )
                raise SeedError(problem, "Drop those rows, or add one to the seeds.")
            values[:, place] = [texts.index(mine[int(index)]) for index in values[:, place]]
    return replace(data, form=replace(form, sparse=own.sparse), values=values)

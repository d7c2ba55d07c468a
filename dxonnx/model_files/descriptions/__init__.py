"""A model's own description: how it is fed, what its classes are called and what it does.

To read another source, write a function that gives `Parts`, and enter it in one of the two tables. It raises
`ValueError` for a source that is damaged, of which nothing is then used. A new part is a field of `Description`.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dxonnx.errors import ModelError
from dxonnx.model_files.descriptions import metadata, processors, side_files
from dxonnx.model_files.descriptions.base import Description, Embedded, Parts, Stated
from dxonnx.text import reason

METADATA_READERS: dict[str, Callable[[Embedded], Parts]] = {
    "its Ultralytics metadata": metadata.ultralytics,
    "its Image metadata": metadata.onnx_image,
    "its graph, which is YOLOX's": metadata.yolox,
}
FILE_READERS: dict[str, Callable[[Path], Parts]] = {
    "preprocessor_config.json": processors.preprocessor_config,
    "processor_config.json": processors.preprocessor_config,
    "config.json": side_files.model_config,
    "labels.txt": side_files.labels,
}


def read_description(embedded: Embedded, path: Path | None) -> Description:
    """Reads each part from the nearest source that states it."""
    found: dict[str, Any] = {}
    faults = []
    for origin, read in _sources(embedded, path):
        try:
            parts = read()
        except (ValueError, OverflowError, RecursionError, ModelError) as error:
            cause = error.problem.rstrip(".") if isinstance(error, ModelError) else reason(error)
            faults.append(f"{origin} is left unused: {cause}")
            continue
        faults += parts.pop("faults", ())
        for part, value in parts.items():
            if value is not None:
                found.setdefault(part, Stated(value, origin))
    return Description(**found, faults=tuple(faults))


def _sources(embedded: Embedded, path: Path | None) -> Iterator[tuple[str, Callable[[], Parts]]]:
    """Yields each source's name and the function that reads it, the nearest first."""
    for origin, from_metadata in METADATA_READERS.items():
        yield origin, partial(from_metadata, embedded)
    if path is None:
        return
    nearest = {name: side_file(path, name) for name in FILE_READERS}
    present = [file for file in nearest.values() if file is not None]
    for file in sorted(present, key=lambda file: file.parent != path.parent):
        yield os.path.relpath(file, path.parent), partial(FILE_READERS[file.name], file)


def side_file(model: Path, name: str) -> Path | None:
    """Finds a file beside the model or one folder up. A link isn't followed, since it may lead among nameless blobs."""
    return next((folder / name for folder in model.parents[:2] if os.path.isfile(folder / name)), None)

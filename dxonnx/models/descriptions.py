"""Puts models' own descriptions to use, and says so. The config beats them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dxonnx.config.settings import ModelSettings
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import DescribedShaping
from dxonnx.model_files.file import ModelFile


def report_description(file: ModelFile, settings: ModelSettings, on_event: Listener) -> None:
    """Tells the user what a model's description states, and what is wrong with it.

    The size and the scale get their notes where they are used.
    """
    description = file.description
    for fault in description.faults:
        on_event(Caution(f"For {file.name}, {fault}."))
    if description.letterbox and settings.letterbox:
        on_event(Note(f"Images are letterboxed for {file.name}, as {description.letterbox.origin} implies."))
    if description.class_names and not settings.labels:
        on_event(Note(f"The class names of {file.name} are read from {description.class_names.origin}.", routine=True))


def warn_of_unused_names(files: Sequence[ModelFile], classes: int, on_event: Listener) -> None:
    """Warns of class names that don't fit an output. Where its size is free, only running the model shows that."""
    for file in files:
        if classes and (names := file.description.class_names) and len(names.value) != classes:
            counts = f"lists {len(names.value):,} classes, and the model has {classes:,}"
            on_event(Caution(f"For {file.name}, {names.origin} {counts}: its names are left unused."))


def shaping_of(files: Sequence[ModelFile]) -> DescribedShaping | None:
    """Gives the one resize that all models share: the first that is described."""
    stated = [(file, file.description.shaping) for file in files if file.description.shaping]
    if not stated:
        return None
    file, first = stated[0]
    keys = {key: value for key, value in asdict(first.value).items() if value is not None}
    overruled = tuple(other.name for other, own in stated if own.value != first.value)
    return DescribedShaping(keys, first.value.size, f"{first.origin}, for {file.name}", overruled)


def scale_of(file: ModelFile, white: float) -> dict[str, dict[str, Any]]:
    """Gives the described scale as a convention by its name, if there is one, for seeds in which white is `white`."""
    if file.description.scale is None:
        return {}
    scale = file.description.scale.value
    settings = {"divide": scale.divide * white / 255, "mean": scale.mean, "std": scale.std, "channels": scale.channels}
    formula = f"x / {scale.divide:g}"
    if scale.mean:
        formula = f"({formula} - {_listed(scale.mean)})"
    if scale.std:
        formula += f" / {_listed(scale.std)}"
    if scale.channels == "bgr":
        formula += " in BGR order"
    return {formula: {key: value for key, value in settings.items() if value is not None}}


def _listed(values: Sequence[float]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{value:g}' for value in values)}]"


def recorded(file: ModelFile, settings: ModelSettings, layout: str | None, classes: int) -> dict[str, Any]:
    """Gives the rest of what was read as changes to the settings, so that a run from them needs none of the files."""
    description = file.description
    update: dict[str, Any] = {}
    if description.channel_count and not settings.layout:
        update["layout"] = layout
    if description.class_names and not settings.labels and len(description.class_names.value) == classes:
        update["labels"] = description.class_names.value
    return update

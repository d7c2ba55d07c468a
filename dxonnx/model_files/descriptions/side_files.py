"""Descriptions in files of their own: the configs of Hugging Face and timm, and a plain list of labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Event
from dxonnx.model_files.descriptions.base import (
    Parts,
    Scale,
    Shaping,
    json_object,
    names_in_order,
    number,
    numbers,
    sides,
    whole,
)
from dxonnx.model_files.descriptions.label_lists import names_listed
from dxonnx.model_files.descriptions.processors import FILTERS
from dxonnx.text import read_lines

_PROBLEMS = {
    "single_label_classification": "classification",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_HEADS = {
    "ForImageClassification": "classification",
    "ForSequenceClassification": "classification",
    "ForAudioClassification": "classification",
    "ForVideoClassification": "classification",
    "ForSemanticSegmentation": "segmentation",
}


def model_config(path: Path) -> Parts:
    """Reads the classes, task and input from Hugging Face's or timm's `config.json`. Any other states nothing."""
    given = json_object(path)
    parts = _timm(given["pretrained_cfg"]) if isinstance(given.get("pretrained_cfg"), dict) else {}
    if key := next((key for key in ("id2label", "label_names") if given.get(key)), None):
        names = names_in_order(given[key], key)
        parts["class_count"] = len(names)
        if names != tuple(f"LABEL_{index}" for index in range(len(names))):
            parts["class_names"] = names
    if given.get("num_channels") is not None:
        parts["channel_count"] = whole(given["num_channels"], "num_channels")
    return parts | {"task": _task(given, parts.get("class_count"))}


def _task(given: Mapping[str, Any], classes: int | None) -> str | None:
    if (problem := given.get("problem_type")) is not None:
        if str(problem) not in _PROBLEMS:
            raise ValueError(f"its `problem_type` {problem!r} is unknown")
        return _PROBLEMS[problem]
    architectures = str(given.get("architectures"))
    # One score may be a class's, a ranking's or an amount.
    return next((task for head, task in _HEADS.items() if head in architectures and classes != 1), None)


def _timm(given: Mapping[str, Any]) -> Parts:
    """Reads the size and scale from timm's `pretrained_cfg`."""
    shape = given.get("input_size")
    if not (isinstance(shape, list) and len(shape) == 3):
        raise ValueError("`input_size` is not the channels, a height and a width")
    interpolation = given.get("interpolation", "bilinear")
    if interpolation not in FILTERS:
        raise ValueError(f"`interpolation` is {interpolation!r}, which is no filter that dxonnx has")
    crop = sides(shape[1:], "input_size")
    height, width = (int(side / number(given.get("crop_pct", 1), "crop_pct")) for side in crop)
    keeps_aspect = height == width and given.get("crop_mode") != "squash"
    return {
        "channel_count": whole(shape[0], "input_size"),
        "shaping": Shaping(height if keeps_aspect else (height, width), crop, interpolation),
        "scale": Scale(255.0, numbers(given.get("mean"), "mean", positive=False), numbers(given.get("std"), "std")),
    }


def labels(path: Path) -> Parts:
    """Reads the class names from a `labels.txt`."""
    events: list[Event] = []
    names = names_listed(read_lines(path, ModelError, events.append))
    return {"class_names": names, "faults": [event.text for event in events if isinstance(event, Caution)]}

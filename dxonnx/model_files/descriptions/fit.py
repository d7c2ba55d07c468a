"""Holds a description against the model's own inputs and outputs. A file may lie beside a model that it isn't for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dxonnx import limits
from dxonnx.model_files.descriptions.base import Description, Shaping
from dxonnx.model_files.tensors import TensorSpec

_RANKS = {"segmentation": (3, 4)}
"""The other tasks give one row."""


def without(description: Description, parts: Sequence[str], why: str) -> Description:
    """Drops parts of a description, and adds a warning with `why`, which is about the first of them."""
    fault = f"{getattr(description, parts[0]).origin} doesn't fit, and that part is left unused: {why}"
    dropped: dict[str, Any] = dict.fromkeys(parts)
    return replace(description, **dropped, faults=(*description.faults, fault))


def fit_inputs(description: Description, inputs: Sequence[TensorSpec]) -> Description:
    """Drops a stated scale or size that doesn't fit the model's image input."""
    image = next((spec for spec in inputs if spec.image_shape), None)
    if image is None or image.image_shape is None:
        return description
    height, width, channels = image.image_shape
    scale = description.scale and description.scale.value
    if scale and (counts := {len(scale.mean or ()), len(scale.std or ())} - {0, 1, channels}):
        description = without(description, ["scale"], f"it scales {min(counts)} channels, and the input is {image}")
    elif scale and (count := description.channel_count) and count.value != channels:
        why = f"it is for {count.value} channels, and the input is {image}"
        description = without(description, ["channel_count", "scale"], why)
    if description.shaping is None:
        return description
    shaping = description.shaping.value
    if flaw := _flaw(shaping):
        return without(description, ["shaping"], flaw)
    if size := shaping.size:
        fits = height in (None, size[0]) and width in (None, size[1])
    elif shaping.within or shaping.keep_ratio:
        fits = True
    else:
        fits = shaping.resize == min(height, width) if height and width else True
    why = f"it is for the size {size or shaping.resize}, and the input is {image}"
    return description if fits else without(description, ["shaping"], why)


def _flaw(shaping: Shaping) -> str | None:
    """Gives the reason why no picture can be brought to size this way, if there is one."""
    resized = shaping.resize if isinstance(shaping.resize, tuple) else (shaping.resize or 0,) * 2
    crop = shaping.crop or (0, 0)
    if max(resized[0] * resized[1], crop[0] * crop[1]) > limits.STORED_PIXELS:
        return f"its pictures have more than the limit of {limits.STORED_PIXELS:,} pixels"
    if shaping.resize is not None and not shaping.pad and (crop[0] > resized[0] or crop[1] > resized[1]):
        return "its crop is larger than the resized picture"
    return None


def fit_outputs(description: Description, outputs: Sequence[TensorSpec], endings: Sequence[str]) -> Description:
    """Drops stated classes, or a stated task, that none of the model's outputs fits."""
    task = description.task and description.task.value
    names = description.class_names
    counted = description.class_count
    count = counted.value if counted else None
    if names:
        count = len(names.value)
    shown = ", ".join(map(str, outputs))
    # A list of chosen boxes doesn't show how many classes there are.
    if count and not description.boxes and not any(_has_classes(spec, count) for spec in outputs):
        parts = ["class_names" if names else "class_count", "task"]
        return without(description, parts, f"it lists {count:,} classes, and the model gives {shown}")
    if task and not any(_may_be(spec, task) for spec in outputs):
        return without(description, ["task"], f"it says {task}, and the model gives {shown}")
    if task == "classification" and set(endings) == {"Sigmoid"}:
        # Multi-label models are often saved with their library's default settings.
        return replace(description, task=None)
    return description


def _has_classes(spec: TensorSpec, count: int) -> bool:
    """Tells whether an output's shape allows for `count` classes."""
    sizes = spec.item_shape
    if sizes is None or "float" not in spec.dtype:
        return True
    sizes = tuple(size for size in sizes if size != 1)
    if not sizes:
        return count <= 2
    # A detector's row also has a box, and perhaps masks or key points.
    return None in sizes or count in sizes or (len(sizes) == 2 and max(filter(None, sizes)) > count)


def _may_be(spec: TensorSpec, task: str) -> bool:
    """Tells whether an output's shape allows for a task."""
    if spec.shape is None:
        return True
    if task not in _RANKS:
        return sum(size != 1 for size in spec.item_shape or ()) <= 1
    return len(spec.shape) in _RANKS[task]


def fit_other_names(description: Description, others: Sequence[str], owner: str) -> Description:
    """Drops stated class names unless they are `others` in some order, since only then can they pair classes."""
    if description.class_names is None or Counter(description.class_names.value) == Counter(others):
        return description
    why = f"its class names are not those of {owner}, so the classes are paired by their position"
    return without(description, ["class_names"], why)

"""Descriptions within the ONNX file: Ultralytics' metadata, and ONNX's own `Image.*` keys. Keys are in lower case."""

import ast
from collections.abc import Mapping
from typing import Any

from dxonnx import limits
from dxonnx.model_files.descriptions.base import Parts, Scale, Shaping, names_in_order, sides, whole

_ULTRALYTICS_KEYS = {"names", "task", "imgsz", "stride"}
_ULTRALYTICS_TASKS = {"classify": "classification", "detect": "detection"}
"""Its other tasks put masks, key points or angles beside each box, and are none of dxonnx's."""
_PIXEL_FORMATS = {"gray8": (1, None), "rgb8": (3, "rgb"), "bgr8": (3, "bgr")}
_PIXEL_RANGES = {
    "nominalrange_0_255": {"divide": 1.0},
    "normalized_0_1": {"divide": 255.0},
    "normalized_1_1": {"divide": 255.0, "mean": (0.5,), "std": (0.5,)},
    "nominalrange_16_235": {"divide": 255 / (235 - 16), "mean": (-16.0,)},
}


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """Parses a value that is spelled as in Python, and never runs it."""
    try:
        if len(metadata[key]) > limits.DESCRIPTION_BYTES:
            raise ValueError
        return ast.literal_eval(metadata[key].strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise ValueError(f"`{key}` is not a plain Python value") from None


def ultralytics(metadata: Mapping[str, str]) -> Parts:
    """Reads what Ultralytics' exporter records. One of its keys alone may be another tool's, and is ignored."""
    if len(_ULTRALYTICS_KEYS & set(metadata)) < 2 and "ultralytics" not in metadata.get("author", "").lower():
        return {}
    task = metadata.get("task")
    parts: Parts = {"scale": Scale(255.0), "task": _ULTRALYTICS_TASKS.get(task or "")}
    if "names" in metadata:
        parts["class_names"] = names_in_order(_literal(metadata, "names"), "names")
    if "channels" in metadata:
        parts["channel_count"] = whole(_literal(metadata, "channels"), "channels")
    if "imgsz" in metadata:
        size = sides(_literal(metadata, "imgsz"), "imgsz")
        parts["shaping"] = Shaping(size[0], size) if task == "classify" and size[0] == size[1] else Shaping(size)
    if task == "detect" and (metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")):
        # Such a model gives finished boxes, with no score for each class. Its outputs show what it does.
        parts["task"] = None
    if task not in (None, "classify"):
        parts["letterbox"] = True
    return parts


def onnx_image(metadata: Mapping[str, str]) -> Parts:
    """Reads the pixel format and range that ONNX's own `Image.*` keys state."""
    pixels = metadata.get("image.bitmappixelformat", "").lower()
    levels = metadata.get("image.nominalpixelrange", "").lower()
    if pixels and pixels not in _PIXEL_FORMATS:
        raise ValueError(f"dxonnx can't feed the pixel format {pixels!r}")
    if levels and levels not in _PIXEL_RANGES:
        raise ValueError(f"the pixel range {levels!r} is unknown")
    if not (pixels or levels):
        return {}
    count, order = _PIXEL_FORMATS.get(pixels, (None, None))
    # The formats are 8-bit ones, so without a range the levels go in as they are.
    scale: Any = _PIXEL_RANGES[levels or "nominalrange_0_255"]
    return {"channel_count": count, "scale": Scale(**scale, channels=order)}

"""Descriptions within the ONNX file: Ultralytics' metadata, ONNX's own `Image.*` keys, and YOLOX's graph."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from dxonnx import limits
from dxonnx.model_files.descriptions.base import (
    IMAGENET_SCALE,
    BoxLayout,
    Embedded,
    Parts,
    Scale,
    Shaping,
    names_in_order,
    sides,
    whole,
)

_ULTRALYTICS_KEYS = {"names", "task", "imgsz", "stride"}
_YOLO_GREY = 114
_YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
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


def ultralytics(model: Embedded) -> Parts:
    """Reads what Ultralytics' exporters record. One of their keys alone may be another tool's, and is ignored."""
    metadata = model.metadata
    if len(_ULTRALYTICS_KEYS & set(metadata)) < 2 and "ultralytics" not in metadata.get("author", "").lower():
        return {}
    parts: Parts = {"scale": Scale(255.0)}
    if "names" in metadata:
        parts["class_names"] = names_in_order(_literal(metadata, "names"), "names")
    if "channels" in metadata:
        parts["channel_count"] = whole(_literal(metadata, "channels"), "channels")
    size = sides(_literal(metadata, "imgsz"), "imgsz") if "imgsz" in metadata else None
    task = metadata.get("task")
    ranks = [len(spec.shape or ()) for spec in model.outputs]
    if task is None and size is None and "stride" in metadata:
        # YOLOv5's exporter records only `stride` and `names`.
        task = {(2,): "classify", (3,): "detect", (3, 4): "segment"}.get(tuple(ranks))
        if task == "classify":
            parts["scale"] = IMAGENET_SCALE
            size = _fixed_size(model)
    if size:
        parts["shaping"] = Shaping(size[0], size) if task == "classify" and size[0] == size[1] else Shaping(size)
    if task == "classify":
        return parts | {"task": "classification"}
    is_rtdetr = task == "detect" and _is_rtdetr(model, len(parts.get("class_names", ())))
    if task in ("detect", "obb"):
        parts["boxes"] = BoxLayout(rotated=task == "obb", is_set=is_rtdetr)
    elif task == "pose" and "kpt_shape" in metadata:
        count, width = sides(_literal(metadata, "kpt_shape"), "kpt_shape")
        if width not in (2, 3):
            raise ValueError("`kpt_shape` gives a keypoint neither 2 numbers nor 3")
        parts["boxes"] = BoxLayout(keypoints=count, keypoint_width=width)
    # Its predictors stretch the picture for RT-DETR and for depth.
    return parts if is_rtdetr or task in (None, "depth") else parts | {"letterbox": True}


def _is_rtdetr(model: Embedded, classes: int) -> bool:
    """Tells RT-DETR by its name or, where none is recorded, by giving a row for each box as no plain YOLO does."""
    metadata = model.metadata
    if head := metadata.get("head"):
        return head == "RTDETRDecoder"
    if named := re.search("rt-?detr|yolo", metadata.get("description", "").lower()):
        return named[0] != "yolo"
    if metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", ""):
        return False
    shape = model.outputs[0].shape or ()
    return len(shape) == 3 and shape[2] in (6, 4 + classes) and bool(model.graph.nodes_of_type("TopK"))


def _fixed_size(model: Embedded) -> tuple[int, int] | None:
    height, width, _ = model.inputs[0].image_shape or (None, None, None)
    return (height, width) if height and width else None


def yolox_strides(size: tuple[int, int], anchors: int | None) -> tuple[int, ...] | None:
    """Gives the strides of YOLOX's grids that have `anchors` cells in all on a picture of `size`, if any do."""
    cells = {sum((size[0] // step) * (size[1] // step) for step in strides): strides for strides in _YOLOX_STRIDES}
    return cells.get(anchors or -1)


def yolox(model: Embedded) -> Parts:
    """Knows YOLOX, which records nothing, by its exporter's names, its grids and the slices that it starts with."""
    names = [spec.name for spec in (*model.inputs, *model.outputs)]
    size = _fixed_size(model)
    if names != ["images", "output"] or size is None or len(shape := model.outputs[0].shape or ()) != 3:
        return {}
    first = {node.op_type for node in model.graph.data_users("images")}
    if first != {"Slice"} or not yolox_strides(size, shape[1]):
        return {}
    return {"scale": Scale(1.0, channels="bgr"), "shaping": Shaping(size, pad="corner", fill=_YOLO_GREY)}


def onnx_image(model: Embedded) -> Parts:
    """Reads the pixel format and range that ONNX's own `Image.*` keys state."""
    metadata = model.metadata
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

"""Descriptions in files of their own: those of Hugging Face and timm, and a plain list of labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Event
from dxonnx.model_files.descriptions.base import (
    Parts,
    Scale,
    Shaping,
    flag,
    json_object,
    names_in_order,
    number,
    numbers,
    sides,
    whole,
)
from dxonnx.model_files.descriptions.label_lists import names_listed
from dxonnx.text import read_lines

_IMAGE_KEYS = {"size", "crop_size", "image_mean", "image_std", "rescale_factor", "do_rescale", "do_resize"}
"""A sound model's file of the same name has none of these."""
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box")
"""By Pillow's numbers."""
_BY_SHORTER_SIDE = ("CLIP", "Bit", "MobileNet", "MobileViT", "Detr", "Yolos")
"""The processors to which a bare `size` is the shorter side. To the others it is a square's."""
_CONVNEXT_WARPS_FROM = 384
"""From this size on, ConvNeXt's processor, which ResNets use too, ignores its `crop_pct`."""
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


def preprocessor_config(path: Path) -> Parts:
    """Reads how a Hugging Face image processor resizes and scales a picture."""
    given = json_object(path)
    if not _IMAGE_KEYS & set(given):
        return {}
    scale = _scale(given)
    count = len(scale.mean or ())
    return {"shaping": _shaping(given), "scale": scale, "channel_count": count if count > 1 else None}


def _shaping(given: Mapping[str, Any]) -> Shaping | None:
    resample = given.get("resample", _FILTERS.index("bilinear"))
    if resample not in range(len(_FILTERS)):
        raise ValueError(f"`resample` is {resample!r}, which is no filter that dxonnx has")
    crops = flag(given, "do_center_crop", "crop_size" in given)
    crop = sides(given.get("crop_size"), "crop_size") if crops else None
    resize = _resize(given) if flag(given, "do_resize", True) and given.get("size") is not None else None
    if isinstance(resize, int) and given.get("crop_pct") is not None:
        crop = crop or (resize, resize)
        warps = resize >= _CONVNEXT_WARPS_FROM
        resize = crop if warps else int(resize / number(given["crop_pct"], "crop_pct"))
    return Shaping(resize, crop, _FILTERS[int(resample)]) if resize or crop else None


def _resize(given: Mapping[str, Any]) -> int | tuple[int, int]:
    size = given["size"]
    if isinstance(size, dict) and "shortest_edge" in size:
        return whole(size["shortest_edge"], "size")
    if isinstance(size, dict) and "longest_edge" in size:
        return sides(size["longest_edge"], "size")
    kind = str(given.get("image_processor_type") or given.get("feature_extractor_type"))
    by_shorter_side = "crop_pct" in given or any(name in kind for name in _BY_SHORTER_SIDE)
    return whole(size, "size") if by_shorter_side and not isinstance(size, dict | list) else sides(size, "size")


def _scale(given: Mapping[str, Any]) -> Scale:
    factor = number(given.get("rescale_factor", 1 / 255), "rescale_factor") if flag(given, "do_rescale", True) else 1
    mean = std = None
    if flag(given, "do_normalize", "image_mean" in given):
        mean = numbers(given.get("image_mean"), "image_mean", positive=False)
        std = numbers(given.get("image_std"), "image_std")
    if flag(given, "rescale_offset", flag(given, "offset", False)):
        mean = tuple(each + 1 for each in mean or (0.0,))
    if flag(given, "include_top", False) and std:
        # EfficientNet's processor divides a second time.
        std = tuple(each**2 for each in std)
    divide = round(1 / factor, 9)
    if flag(given, "do_flip_channel_order", flag(given, "do_flip_channels", False)):
        return Scale(divide, mean and mean[::-1], std and std[::-1], "bgr")
    return Scale(divide, mean, std)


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
    if interpolation not in _FILTERS:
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

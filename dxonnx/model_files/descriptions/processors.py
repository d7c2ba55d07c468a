"""How Hugging Face's image processors resize and scale a picture. A missing key has its class's default."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dxonnx.model_files.descriptions.base import (
    IMAGENET_SCALE,
    Parts,
    Scale,
    Shaping,
    flag,
    json_object,
    number,
    numbers,
    sides,
    whole,
)

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box")
"""By Pillow's numbers."""
_IMAGE_KEYS = {"size", "crop_size", "image_mean", "image_std", "rescale_factor", "do_rescale", "do_resize"}
"""A sound model's file of the same name has none of these."""
_CONVNEXT_WARPS_FROM = 384
"""From this size on, ConvNeXt's processor, which ResNets use too, ignores its `crop_pct`."""
_ANY_LENGTH = 10_000
"""Stands for the longer side where a processor neither limits nor crops it."""
_YOLOS_PATCH = 16
"""Its processor has no key for this."""

_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": IMAGENET_SCALE.mean, "image_std": IMAGENET_SCALE.std}
_CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_BICUBIC = {"resample": FILTERS.index("bicubic")}
_UNCROPPED = {"do_center_crop": False}
_CROPPED = {"size": {"shortest_edge": 224}, "crop_size": 224}
_DETR = {**_IMAGENET, "size": {"shortest_edge": 800, "longest_edge": 1333}, "max_size": 1333, "do_pad": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {**_HALF, "size": 224},
    "DeiT": {**_HALF, **_BICUBIC, "size": 256, "crop_size": 224},
    "Beit": {**_HALF, **_BICUBIC, **_UNCROPPED, "size": 224, "crop_size": 224},
    "Siglip": {**_HALF, **_BICUBIC, "size": 224},
    "DPT": {**_HALF, **_BICUBIC, "size": 384},
    "ConvNext": {**_HALF, **_BICUBIC, "size": {"shortest_edge": 384}, "crop_pct": 0.875},
    "EfficientNet": {**_HALF, **_BICUBIC, **_UNCROPPED, "size": 346, "crop_size": 289, "include_top": True},
    "MobileNetV1 MobileNetV2": {**_HALF, **_CROPPED, "size": {"shortest_edge": 256}},
    "MobileViT": {**_BICUBIC, **_CROPPED, "crop_size": 256, "do_normalize": False, "do_flip_channels": True},
    "CLIP ChineseCLIP Bit": {**_CLIP, **_BICUBIC, **_CROPPED},
    "Blip": {**_CLIP, **_BICUBIC, "size": 384},
    "OwlViT": {**_CLIP, **_BICUBIC, **_UNCROPPED, "size": 768, "crop_size": 768},
    "Owlv2": {**_CLIP, "size": 960, "do_pad": True},
    "Levit": {**_IMAGENET, **_BICUBIC, **_CROPPED, "crop_pct": 0.875},
    "PoolFormer": {**_IMAGENET, **_BICUBIC, **_CROPPED, "crop_pct": 0.9},
    "DINOv3ViT": {**_IMAGENET, "size": 224},
    "Segformer": {**_IMAGENET, "size": 512},
    "Sam": {**_IMAGENET, "size": {"longest_edge": 1024}, "do_pad": True, "pad_size": 1024},
    "RTDetr": {**_IMAGENET, "size": 640, "do_normalize": False},
    "Detr ConditionalDetr DeformableDetr GroundingDino Yolos": _DETR,
    "MaskFormer Mask2Former": {**_DETR, "size_divisor": 32},
}
PROCESSOR_DEFAULTS = {name: defaults for names, defaults in _DEFAULTS.items() for name in names.split()}
"""By the class's name, without `ImageProcessor`. A bare number under `size` is a square's side."""


def preprocessor_config(path: Path) -> Parts:
    """Reads an image processor's file, or its section in the file of a processor that has several parts."""
    stated = json_object(path)
    if isinstance(stated.get("image_processor"), dict):
        stated = stated["image_processor"]
    named = str(stated.get("image_processor_type") or stated.get("feature_extractor_type"))
    kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", named)
    given = PROCESSOR_DEFAULTS.get(kind, {}) | {key: value for key, value in stated.items() if value is not None}
    if not _IMAGE_KEYS & set(given):
        return {}
    scale = _scale(given)
    count = len(numbers(stated.get("image_mean") or 0, "image_mean", positive=False)) if scale.mean else 0
    shaping = _shaping(given, kind, scale)
    if shaping and (shaping.resize or shaping.within):
        shaping = replace(shaping, **_multiples(given, kind, shaping))
    return {"shaping": shaping, "scale": scale, "channel_count": count if count > 1 else None}


def _multiples(given: Mapping[str, Any], kind: str, shaping: Shaping) -> dict[str, Any]:
    """Gives the fields that round a resized picture's sides, which each family of processors does in its own way."""
    if kind == "Yolos" and isinstance(shaping.resize, int):
        return {"multiple": _YOLOS_PATCH, "multiple_rounding": "down"}
    if kind in ("MaskFormer", "Mask2Former") and given["size_divisor"]:
        return {"multiple": whole(given["size_divisor"], "size_divisor"), "multiple_rounding": "up"}
    if kind == "DPT":
        multiple = whole(given.get("ensure_multiple_of", 1), "ensure_multiple_of")
        keeps_ratio = flag(given, "keep_aspect_ratio", False)
        return {"multiple": multiple if multiple > 1 else None, "keep_ratio": keeps_ratio or None}
    return {}


def _shaping(given: Mapping[str, Any], kind: str, scale: Scale) -> Shaping | None:
    resample = given.get("resample", FILTERS.index("bilinear"))
    if resample not in range(len(FILTERS)):
        raise ValueError(f"`resample` is {resample!r}, which is no filter that dxonnx has")
    interpolation = FILTERS[int(resample)]
    crops = flag(given, "do_center_crop", "crop_size" in given)
    crop = sides(given.get("crop_size"), "crop_size") if crops else None
    resize, within = _resize(given, kind) if flag(given, "do_resize", True) and "size" in given else (None, None)
    if isinstance(resize, int) and "crop_pct" in given:
        warps = crop is None and resize >= _CONVNEXT_WARPS_FROM
        crop = crop or (resize, resize)
        resize = crop if warps else int(resize / number(given["crop_pct"], "crop_pct"))
    # Without a `pad_size`, most processors pad only to the largest picture of a batch.
    if flag(given, "do_pad", False) and not crop:
        if kind == "Owlv2":
            return Shaping(resize, None, interpolation, pad="corner", fill=0)
        if "pad_size" in given:
            return Shaping(resize, sides(given["pad_size"], "pad_size"), interpolation, within, "corner", _zero(scale))
    if isinstance(resize, int) and not (crop or within):
        within = (_ANY_LENGTH, _ANY_LENGTH)
    if crop:
        return Shaping(resize, crop, interpolation, within, crop_rounding="down")
    return Shaping(resize, None, interpolation, within) if resize or within else None


def _resize(given: Mapping[str, Any], kind: str) -> tuple[int | tuple[int, int] | None, tuple[int, int] | None]:
    """Gives the config's `resize` and `within`."""
    size = given["size"]
    usual = PROCESSOR_DEFAULTS.get(kind, {}).get("size")
    if not isinstance(size, dict | list) and ("crop_pct" in given or isinstance(usual, dict)):
        size = {"shortest_edge": size, "longest_edge": given.get("max_size")}
    if not isinstance(size, dict):
        return sides(size, "size"), None
    shortest, longest = size.get("shortest_edge"), size.get("longest_edge")
    if shortest is not None or longest is not None:
        resize = None if shortest is None else whole(shortest, "size")
        return resize, None if longest is None else sides(longest, "size")
    if size.get("max_height") is not None:
        return None, sides([size["max_height"], size.get("max_width")], "size")
    return sides(size, "size"), None


def _zero(scale: Scale) -> int | tuple[int, ...]:
    """Gives the level or the colour that a scale turns into zeros, with which a processor pads."""
    levels = tuple(min(max(round(mean * scale.divide), 0), 255) for mean in scale.mean or (0,))
    return levels if len(levels) == 3 else levels[0]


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

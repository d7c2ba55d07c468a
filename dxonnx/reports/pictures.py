"""Inputs as small pictures inside a page, with a model's boxes or mask drawn over them. What is disputed is red."""

import base64
import io
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Task
from dxonnx.tasks.geometry import DrawnBox, Overlay
from dxonnx.tasks.head import Answer

_SIDE = 160
"""In pixels: the size at which a card shows a picture."""
_LARGEST_EXACT = 64
"""Up to this side each pixel can be seen, so the picture stays exact. Photographs go in as JPEG."""
_JPEG_QUALITY = 85
_OVERLAY_SIDE = 320
"""In pixels: about twice what a card shows, so that captions stay sharp."""
_DOT_RADIUS = 4
_DISPUTED = (255, 32, 32)
_PALETTE = np.array(
    [
        (66, 165, 245),
        (102, 220, 106),
        (255, 214, 0),
        (179, 136, 255),
        (38, 218, 208),
        (197, 225, 165),
        (92, 107, 232),
        (0, 150, 110),
        (255, 245, 180),
        (160, 200, 255),
        (170, 160, 40),
    ]
)
"""By class, over and over. None of them is near red."""
_OPACITY = 0.6
_TEXT_HEIGHT = 19
_LONGEST_CAPTION = 28
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error)
"""A run folder that was edited may hold anything, and an answer is None where the output was not finite."""


def embedded(levels: Array, side: int = _SIDE) -> str:
    """Encodes `(height, width, 1 or 3)` levels from 0 to 255 as a data URL, at most `side` pixels wide and high."""
    pixels = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    kind = "png" if max(image.size) <= _LARGEST_EXACT else "jpeg"
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=_JPEG_QUALITY)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def embedded_sound(wav: bytes | None) -> str:
    """Gives a WAV file as a data URL, and nothing for an input that is no sound."""
    return f"data:audio/wav;base64,{base64.b64encode(wav).decode()}" if wav else ""


def overlaid(levels: Array, task: Task, answers: Sequence[Answer], model: int) -> str | None:
    """Draws one model's answer over the picture `levels`. Gives a data URL, or None if there is nothing to draw."""
    try:
        overlay = task.geometry.overlay(answers, model) if task.geometry else None
        return embedded(draw(levels, overlay), _OVERLAY_SIDE) if overlay else None
    except _MALFORMED:
        return None


def overlaid_change(
    levels: Sequence[Array], task: Task, answers: tuple[Answer, Answer], moved: bool
) -> list[str | None]:
    """Draws one model's answers over a seed and a changed input, as data URLs. What only one of them has is red."""
    try:
        overlays = task.geometry.overlays_of_change(*answers, moved) if task.geometry else (None, None)
        return [
            embedded(draw(own, each), _OVERLAY_SIDE) if each else None
            for own, each in zip(levels, overlays, strict=True)
        ]
    except _MALFORMED:
        return [None, None]


def draw(levels: Array, overlay: Overlay) -> Array:
    """Scales a picture to the overlays' size, and paints a mask and boxes on it."""
    height, width, _ = levels.shape
    scale = _OVERLAY_SIDE / max(height, width)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    pixels = np.broadcast_to(np.nan_to_num(levels).clip(0, 255), (height, width, 3)).astype(np.uint8)
    image = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    if overlay.mask is not None:
        tint = np.dstack([_PALETTE[overlay.mask % len(_PALETTE)], (overlay.mask >= 0) * round(255 * _OPACITY)])
        if overlay.disputed is not None:
            tint[overlay.disputed] = (*_DISPUTED, 255)
        layer = Image.fromarray(tint.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        image.paste(layer, mask=layer)
    # The first ones matter most, and so go on top.
    for box in reversed(overlay.boxes):
        _draw_box(image, box)
    return np.asarray(image)


def _draw_box(image: Image.Image, box: DrawnBox) -> None:
    pen = ImageDraw.Draw(image)
    corners = np.clip(box.corners, 0, 1).reshape(2, 2) * (np.array(image.size) - 1)
    left, top, right, bottom = np.sort(corners, axis=0).ravel().tolist()
    colour = _DISPUTED if box.disputed else tuple(_PALETTE[box.label % len(_PALETTE)].tolist())
    width = 5 if box.disputed else 2
    polygon, keypoints = (np.reshape(each, (-1, 2)).clip(-1, 2) * image.size for each in (box.polygon, box.keypoints))
    if len(polygon):
        pen.line([*polygon.ravel(), *polygon[0]], colour, width, joint="curve")
    else:
        pen.rectangle((left, top, right, bottom), outline=colour, width=width)
    for point in keypoints:
        pen.ellipse([*(point - _DOT_RADIUS), *(point + _DOT_RADIUS)], fill=colour, outline="white")
    font = ImageFont.load_default(_TEXT_HEIGHT)
    text = " ".join(box.caption.split())[-_LONGEST_CAPTION:]
    length = pen.textlength(text, font)
    x = max(min(left, image.width - length), 0)
    y = max(top - _TEXT_HEIGHT - 2, 0)
    pen.rectangle((x, y, x + length, y + _TEXT_HEIGHT + 2), fill=colour)
    pen.text((x, y), text, "white" if box.disputed else "black", font)

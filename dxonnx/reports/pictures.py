"""Stored images as small pictures inside a page."""

import base64
import io

import numpy as np
from PIL import Image

from dxonnx.inputs.form import Array, InputSpec

_SIDE = 160


def _embedded(levels: Array) -> str:
    """Photographs go in as JPEG. Small images stay exact."""
    pixels = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
    image, buffer = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def picture(image: Array, form: InputSpec) -> str:
    return _embedded((image.astype(np.float32) - form.low) * (255 / (form.high - form.low or 1)))


def difference(seed: Array, found: Array) -> str:
    """Red is brighter than the seed and blue is darker, at full strength for the largest change."""
    change = found.astype(np.float32) - seed
    strongest = np.take_along_axis(change, np.abs(change).argmax(axis=2)[..., None], axis=2)
    share = strongest / (np.abs(strongest).max() or 1)
    return _embedded(255 - np.abs(share) * np.where(share > 0, (50, 205, 215), (220, 150, 50)))

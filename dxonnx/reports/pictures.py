"""Drawn inputs as small pictures inside a page."""

import base64
import io

import numpy as np
from PIL import Image

from dxonnx.inputs.form import Array

_SIDE = 160
"""In pixels: the size at which a card shows a picture."""
_LARGEST_EXACT = 64
"""Up to this side each pixel can be seen, so the picture stays exact. Photographs go in as JPEG."""
_JPEG_QUALITY = 85


def embedded(levels: Array, side: int = _SIDE) -> str:
    """A data URL of `(height, width, 1 or 3)` levels from 0 to 255."""
    pixels = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    kind = "png" if max(image.size) <= _LARGEST_EXACT else "jpeg"
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=_JPEG_QUALITY)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"

"""Plans the way from stored images to the size and the channels that one model takes."""

import math

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import FeedingPlan, Frame, ModelInput

_LUMA = np.array([[0.299], [0.587], [0.114]])
"""ITU-R 601's weights, with which Pillow makes grey."""
BAR_LEVEL = 114
"""Of 255: the grey that YOLO's letterbox is filled with."""


def image_plan(stored: tuple[int, ...], target: ModelInput, white: float) -> FeedingPlan | None:
    """Plans the steps that bring images to one model. Gives None where the model can't take such images."""
    asked = target.image_shape or _flat_image(stored, target)
    if asked is None:
        return None
    height, width, channels = (size or own for size, own in zip(asked, stored, strict=True))
    if channels not in (1, 3):
        return None
    frame = Frame.around(stored, (height, width), target.letterbox)
    resize = bars = None
    if (height, width) != stored[:2]:
        rows, columns = (_placed(stored[axis], frame, axis) for axis in (0, 1))
        resize = (rows, columns.T)
        if frame.filled != frame.size:
            bars = ~np.outer(rows.any(axis=1), columns.any(axis=1))[..., None] * (BAR_LEVEL / 255 * white)
    mix = _channel_mix(stored[2], channels, target.bgr)
    shape = (height, width, channels)
    return FeedingPlan(shape, mix=mix, resize=resize, bars=bars, frame=frame, channels_first=target.channels_first)


def _placed(old: int, frame: Frame, axis: int) -> Array:
    """Gives `resize_matrix`, with rows of zeros for the bars."""
    after = frame.size[axis] - frame.at[axis] - frame.filled[axis]
    return np.pad(resize_matrix(old, frame.filled[axis]), ((frame.at[axis], after), (0, 0)))


def _flat_image(stored: tuple[int, ...], target: ModelInput) -> tuple[int | None, int | None, int | None] | None:
    """Gives the shape of the image that a model with a flat or two-axis input takes."""
    sides = [size for size in target.shape or () if size != 1]
    if target.width in (None, math.prod(stored)):
        return None, None, None
    if len(sides) == 2:
        return sides[0], sides[1], 1
    if target.width == math.prod(stored[:2]):
        return None, None, 1
    return None


def _channel_mix(stored: int, taken: int, bgr: bool) -> Array | None:
    if bgr and stored == taken == 3:
        return np.eye(3)[::-1]
    return {(3, 1): _LUMA, (1, 3): np.ones((1, 3))}.get((stored, taken))


def resize_matrix(old: int, new: int) -> Array:
    """Gives the `(new, old)` weights of bilinear resizing with antialiasing, as Pillow and torchvision define it."""
    scale = old / new
    centres = (np.arange(new)[:, None] + 0.5) * scale
    weights = np.maximum(0, 1 - np.abs(np.arange(old) + 0.5 - centres) / max(scale, 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))

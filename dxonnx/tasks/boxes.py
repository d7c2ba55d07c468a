"""The geometry of boxes, which are `(count, 4)`: left, top, right and bottom."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dxonnx.config.settings import BoxFormat
from dxonnx.inputs.form import Array

_THINNEST = 1e-9
"""As a share of a coordinate. No side is shorter, so equal boxes overlap wholly even where they have no area."""
_BLOCK = 64
"""Suppression settles this many boxes at a time, so that its table of overlaps stays small."""

Overlap = Callable[[Array, Array], Array]

TO_CORNERS: dict[BoxFormat, Array] = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
"""What to multiply boxes by, from the right."""


def areas(boxes: Any) -> Any:
    """Gives the area of each box in an array or a tensor, with any axes in front."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(first: Array, second: Array) -> Array:
    """Gives the area that each pair of boxes shares, as `(first, second)`."""
    widths = np.minimum(first[:, 2, None], second[:, 2]) - np.maximum(first[:, 0, None], second[:, 0])
    heights = np.minimum(first[:, 3, None], second[:, 3]) - np.maximum(first[:, 1, None], second[:, 1])
    return np.asarray(np.maximum(widths, 0) * np.maximum(heights, 0))


def _solid(boxes: Array) -> Array:
    """Gives the boxes in float64, with no side thinner than `_THINNEST`."""
    near = boxes[:, :2].astype(np.float64)
    return np.hstack([near, np.maximum(boxes[:, 2:], near + _THINNEST * np.maximum(np.abs(near), 1))])


def overlaps(first: Array, second: Array) -> Array:
    """Gives each pair's intersection over its union, as `(first, second)`."""
    first = _solid(first)
    second = _solid(second)
    shared = intersections(first, second)
    return np.asarray(shared / (areas(first)[:, None] + areas(second) - shared))


def suppress(boxes: Array, scores: Array, classes: Array, iou: float, overlap: Overlap = overlaps) -> Array:
    """Runs non-maximum suppression within each class, and gives the indexes of the boxes that stay, the best first."""
    order = np.argsort(-scores, kind="stable")
    stays = np.zeros(len(order), bool)
    for label in np.unique(classes):
        ranks = np.flatnonzero(classes[order] == label)
        stays[ranks[_survivors(boxes[order[ranks]], iou, overlap)] if len(ranks) > 1 else ranks] = True
    return order[stays]


def _survivors(boxes: Array, iou: float, overlap: Overlap) -> Array:
    """Gives the indexes of those boxes, which come best first, that overlap no better survivor by more than `iou`."""
    waiting = np.arange(len(boxes))
    kept = []
    while len(waiting):
        block = waiting[:_BLOCK]
        apart = overlap(boxes[block], boxes[block]) <= iou
        stays = np.ones(len(block), bool)
        for index in range(len(block) - 1):
            if stays[index]:
                stays[index + 1 :] &= apart[index, index + 1 :]
        kept.append(block[stays])
        waiting = waiting[_BLOCK:]
        if len(waiting):
            waiting = waiting[(overlap(boxes[kept[-1]], boxes[waiting]) <= iou).all(axis=0)]
    return np.concatenate(kept)


def moved(boxes: Array, motion: Array) -> Array:
    """Moves boxes by a `(3, 3)` projective map. An object seldom fills its box's corners, so its ellipse is mapped."""
    centres = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.ones(len(boxes))]) @ motion.T
    axes = motion[:, :2] * (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    # The ellipse's dual conic, which gives its level and upright tangents.
    conics = centres[:, :, None] * centres[:, None] - axes @ axes.swapaxes(1, 2)
    conics /= conics[:, 2:, 2:]
    middles = conics[:, :2, 2]
    halves = np.sqrt((np.square(middles) - conics[:, [0, 1], [0, 1]]).clip(0))
    return np.hstack([middles - halves, middles + halves])

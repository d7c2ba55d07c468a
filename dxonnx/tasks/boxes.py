"""Boxes as `(count, 4)`: left, top, right and bottom.

Overlaps and suppression are torchvision's where torch is loaded, and else NumPy's, so that `diff` and `replay` start
quickly. Both work in float64 and in one order of steps, and so give the same verdicts.
"""

import sys
from typing import Any

import numpy as np

from dxonnx.config.settings import BoxFormat
from dxonnx.inputs.form import Array

_THINNEST = 1e-9
"""As a share of a coordinate. No side is shorter, so equal boxes overlap wholly even where they have no area."""

TO_CORNERS: dict[BoxFormat, Array] = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
"""What to multiply boxes by, from the right."""


def areas(boxes: Any) -> Any:
    """For an array or a tensor, with any axes in front."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(first: Array, second: Array) -> Array:
    """`(first, second)`: the areas that they share."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(sides[..., 0].clip(0) * sides[..., 1].clip(0))


def _solid(boxes: Array) -> Array:
    near = boxes[:, :2].astype(np.float64)
    return np.hstack([near, np.maximum(boxes[:, 2:], near + _THINNEST * np.maximum(np.abs(near), 1))])


def _torch_is_loaded() -> bool:
    return "torch" in sys.modules


def overlaps(first: Array, second: Array) -> Array:
    """`(first, second)`: the intersection over the union."""
    first = _solid(first)
    second = _solid(second)
    if _torch_is_loaded():
        import torch
        from torchvision.ops import box_iou

        return np.asarray(box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy())
    shared = intersections(first, second)
    return np.asarray(shared / (areas(first)[:, None] + areas(second) - shared))


def suppress(boxes: Array, scores: Array, classes: Array, iou: float) -> Array:
    """Non-maximum suppression within each class: the places of the boxes that stay, the best first."""
    order = np.argsort(-scores, kind="stable")
    stays = np.zeros(len(order), bool)
    for label in np.unique(classes):
        ranks = np.flatnonzero(classes[order] == label)
        stays[ranks[_survivors(boxes[order[ranks]], iou)] if len(ranks) > 1 else ranks] = True
    return order[stays]


def _survivors(boxes: Array, iou: float) -> Array:
    """Of boxes that come best first."""
    if _torch_is_loaded():
        import torch
        from torchvision.ops import nms

        falling = torch.arange(len(boxes), 0, -1, dtype=torch.float64)
        return np.asarray(nms(torch.from_numpy(_solid(boxes)), falling, iou).numpy())
    waiting = np.arange(len(boxes))
    kept = []
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[1:][overlaps(boxes[waiting[:1]], boxes[waiting[1:]])[0] <= iou]
    return np.array(kept, np.intp)


def moved(boxes: Array, motion: Array) -> Array:
    """Under a `(3, 3)` projective map. An object seldom fills its box's corners, so its ellipse is what is mapped."""
    centres = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.ones(len(boxes))]) @ motion.T
    axes = motion[:, :2] * (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    # The ellipse's dual conic, which gives its level and upright tangents.
    conics = centres[:, :, None] * centres[:, None] - axes @ axes.swapaxes(1, 2)
    conics /= conics[:, 2:, 2:]
    middles = conics[:, :2, 2]
    halves = np.sqrt((np.square(middles) - conics[:, [0, 1], [0, 1]]).clip(0))
    return np.hstack([middles - halves, middles + halves])

"""Boxes as `(count, 4)`: left, top, right and bottom."""

import numpy as np

from dxonnx.inputs.form import Array


def corners(boxes: Array) -> Array:
    """From centres and sizes."""
    return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], axis=1)


def overlaps(first: Array, second: Array) -> Array:
    """`(first, second)`: the intersection over the union. Equal boxes overlap wholly, even with no area."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1) for boxes in (first, second)]
    union = areas[0][:, None] + areas[1] - shared
    return np.where((first[:, None] == second).all(axis=2), 1.0, shared / np.where(union > 0, union, 1))


def suppress(boxes: Array, scores: Array, classes: Array, iou: float, most: int) -> Array:
    """Non-maximum suppression within each class: the places of the boxes that stay, the best first."""
    waiting = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) < most:
        best = int(waiting[0])
        kept.append(best)
        covered = (overlaps(boxes[[best]], boxes[waiting])[0] > iou) & (classes[waiting] == classes[best])
        waiting = waiting[~covered]
    return np.array(kept, np.intp)

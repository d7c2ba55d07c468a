"""What a proposal may have beyond an upright box: the corners of a rotated one, or keypoints.

This *outline* follows the proposal's `COLUMNS`, and its length says which it is. A rotated box has one corner and then
its two neighbours, and the upright box is the one around it. Keypoints each have x, y and a confidence, and are
followed by the image's width and height in the model's pixels. Positions are shares of the image, as the box's are.
"""

from typing import Any

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.tasks import boxes

BOX = 4
COLUMNS = 7
ROTATED = 6
"""The length of a rotated box's outline. No number of keypoints gives it."""
_COCO_SPREADS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
"""How far COCO's annotators place each of a person's keypoints apart, as a share of the person's size."""
_FILLED = 0.53
"""The share of its box that a person covers, as Ultralytics' validation takes it."""
_LEAST_AREA = 1e-12


def is_rotated(proposals: Any) -> bool:
    """Tells whether proposals, in an array or a tensor, are of rotated boxes."""
    return bool(proposals.shape[-1] == COLUMNS + ROTATED)


def keypoints(proposals: Any) -> Any:
    """Gives the proposals' keypoints as `(..., keypoints, 3)`, or None where they have none."""
    if proposals.shape[-1] == COLUMNS or is_rotated(proposals):
        return None
    return proposals[..., COLUMNS:-2].reshape(*proposals.shape[:-1], (proposals.shape[-1] - COLUMNS) // 3, 3)


def corners(proposals: Array) -> Array:
    """Gives the corners of rotated boxes as `(count, 4, 2)`, in order around each."""
    first, second, last = (proposals[:, at : at + 2] for at in range(COLUMNS, COLUMNS + ROTATED, 2))
    return np.stack([first, second, second + last - first, last], axis=1).astype(np.float64)


def overlaps(first: Array, second: Array) -> Array:
    """Gives the intersection over the union of each two proposals' boxes, upright or rotated."""
    upright = boxes.overlaps(first[:, :BOX], second[:, :BOX])
    if not is_rotated(first):
        return upright
    ours = corners(first)
    theirs = corners(second)
    sides = theirs[:, [1, 3]] - theirs[:, :1]
    our_areas = np.abs(np.linalg.det(ours[:, [1, 3]] - ours[:, :1]))
    their_areas = np.abs(np.linalg.det(sides))
    # A box without area goes by its upright one, so that it still overlaps itself.
    rows, columns = np.nonzero((upright > 0) & (our_areas[:, None] > _LEAST_AREA) & (their_areas > _LEAST_AREA))
    polygons = (ours[rows] - theirs[columns, :1]) @ np.linalg.inv(sides[columns])
    shared = _area_in_unit_square(polygons) * their_areas[columns]
    upright[rows, columns] = (shared / (our_areas[rows] + their_areas[columns] - shared)).clip(max=1)
    return upright


def _area_in_unit_square(polygons: Array) -> Array:
    """Gives how much of the unit square each of `(count, 4, 2)` polygons covers.

    Clamping a polygon's boundary to the square leaves just that area inside. An edge then bends only where it crosses
    the line of one of the square's sides.
    """
    steps = np.roll(polygons, -1, axis=1) - polygons
    with np.errstate(all="ignore"):
        crossings = np.concatenate([0 * steps[..., :1], -polygons / steps, (1 - polygons) / steps], axis=2)
    along = np.sort(np.nan_to_num(crossings).clip(0, 1), axis=2)
    points = (polygons[:, :, None] + along[..., None] * steps[:, :, None]).clip(0, 1)
    x, y = points.reshape(-1, 4 * along.shape[2], 2).transpose(2, 0, 1)
    return np.asarray(np.abs((x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1)) / 2)


def keypoint_similarity(first: Any, second: Any, xp: Any = np) -> Any:
    """Gives COCO's object keypoint similarity of proposals whose axes broadcast. `xp` is NumPy or torch.

    Neither is the truth, so a keypoint weighs as much as the surer model has it. It also loses the square of the gap
    between its confidences.
    """
    ours = keypoints(first)
    theirs = keypoints(second)
    count = ours.shape[-2]
    spreads = _COCO_SPREADS if count == len(_COCO_SPREADS) else np.full(count, 1 / count)
    size = xp.maximum(first[..., -2:], second[..., -2:])
    area = _FILLED * (abs(boxes.areas(first)) + abs(boxes.areas(second))) / 2 * size[..., 0] * size[..., 1]
    distances = (((ours[..., :2] - theirs[..., :2]) * size[..., None, :]) ** 2).sum(-1)
    variances = xp.asarray((2 * spreads) ** 2, dtype=first.dtype, device=first.device) * area[..., None].clip(min=1)
    kept = xp.exp(-distances / (2 * variances)) * (1 - (ours[..., 2] - theirs[..., 2]) ** 2)
    weights = xp.maximum(ours[..., 2], theirs[..., 2])
    return 1 - (weights * (1 - kept)).sum(-1) / weights.sum(-1).clip(min=1)


def pose_similarities(first: Array, second: Array, pairs: Array) -> Array:
    """Gives `keypoint_similarity` for the `(first, second)` pairs that are marked, and 1 for all others."""
    similarities = np.ones(pairs.shape)
    if keypoints(first) is not None:
        rows, columns = np.nonzero(pairs)
        similarities[rows, columns] = keypoint_similarity(first[rows], second[columns])
    return similarities


def matches(first: Array, second: Array, least: float, slack: Array | None = None) -> Array:
    """Tells which pairs of proposals are in one place: both their overlap and their keypoints reach `least`.

    Boxes whose corners differ by less than `slack`, across and down, need no overlap.
    """
    near = overlaps(first, second) >= least
    if slack is not None:
        points = slice(COLUMNS, None) if is_rotated(first) else slice(BOX)
        shifts = np.abs(first[:, None, points] - second[:, points])
        near |= (shifts < np.resize(slack, shifts.shape[2])).all(axis=2)
    return np.asarray(near & (pose_similarities(first, second, near) >= least))


def grown(proposals: Array, least_sides: Array) -> Array:
    """Gives the proposals with each side shorter than `least_sides`, across and down, grown about its centre."""
    larger = proposals.astype(np.float64)
    if not least_sides.all():
        return larger
    if is_rotated(proposals):
        points = corners(proposals)
        sides = points[:, [1, 3]] - points[:, :1]
        sides /= np.linalg.norm(sides / least_sides, axis=2, keepdims=True).clip(_LEAST_AREA, 1)
        larger[:, :BOX], larger[:, COLUMNS:] = rotated_box(points.mean(axis=1), sides[:, 0], sides[:, 1], np)
        return larger
    missing = (least_sides - (proposals[:, 2:BOX] - proposals[:, :2])).clip(min=0) / 2
    larger[:, :BOX] += np.hstack([-missing, missing])
    return larger


def rotated_box(centres: Any, across: Any, down: Any, xp: Any) -> tuple[Any, Any]:
    """Gives the upright box and the outline for rotated boxes, from their centres and two sides as vectors."""
    reach = (abs(across) + abs(down)) / 2
    first = centres - (across + down) / 2
    upright = xp.concatenate([centres - reach, centres + reach], axis=-1)
    return upright, xp.concatenate([first, first + across, first + down], axis=-1)


def moved_outlines(proposals: Array, motion: Array) -> Array:
    """Gives the proposals' outlines after a `(3, 3)` projective map."""
    outlines = proposals[:, COLUMNS:].copy()
    step = 2 if is_rotated(proposals) else 3
    for at in range(0, outlines.shape[1] - step + 1, step):
        points = outlines[:, at : at + 2] @ motion[:, :2].T + motion[:, 2]
        outlines[:, at : at + 2] = points[:, :2] / points[:, 2:]
    return outlines

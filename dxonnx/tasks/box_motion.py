"""What becomes of a seed's proposals when its pixels move.

Where the frame cuts an object, or pixels come in from outside, nobody can say which boxes are right. Such a region
stays among the proposals as one of the class `_UNKNOWN`, and a box that lies mostly in it needs no match.
"""

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.tasks.box_heads import CLASS, SCORE
from dxonnx.tasks.box_outlines import BOX, COLUMNS, moved_outlines
from dxonnx.tasks.boxes import areas, intersections, moved

_UNKNOWN = -1
_AT_THE_EDGE = 0.02
"""As a share of the side. An object this near an edge is smeared over what comes in from there."""
_INTACT = 0.9
"""An object of which less than this share is as it was may fairly be missed, or taken for another."""
_MOSTLY = 0.5
_FRAME = np.array([0.0, 0.0, 1.0, 1.0])


def moved_proposals(proposals: Array, motion: Array, threshold: float) -> Array:
    """Gives a seed's proposals after its pixels have moved by `motion`, a `(3, 3)` projective map of x, y and 1."""
    before = proposals[:, :BOX].clip(0, 1)
    after = moved(before, motion)
    seen = after.clip(0, 1)
    smeared = np.where(np.abs(before - _FRAME) < _AT_THE_EDGE, _FRAME, seen)
    spoilt = areas(seen) < _INTACT * np.maximum(areas(after), areas(smeared))
    spoilt &= proposals[:, SCORE] >= threshold
    followed = proposals.copy()
    followed[:, :BOX] = np.where(spoilt[:, None], smeared, seen)
    followed[:, COLUMNS:] = moved_outlines(proposals, motion)
    followed[spoilt, CLASS] = _UNKNOWN
    strips = _edge_strips(motion)
    weakest = np.argsort(proposals[:, SCORE], kind="stable")[: len(strips)]
    followed[weakest, :BOX] = strips
    followed[weakest, CLASS] = _UNKNOWN
    followed[weakest, SCORE] = proposals[weakest, SCORE].max()
    return followed


def _edge_strips(motion: Array) -> Array:
    """Gives a strip along each edge, which between them hold all that came in from outside."""
    corners = motion @ np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])
    x, y = corners[:2] / corners[2]
    left, top, right, bottom = np.clip([max(x[0], x[2]), max(y[0], y[1]), min(x[1], x[3]), min(y[2], y[3])], 0, 1)
    return np.array([[0, 0, left, 1], [0, 0, 1, top], [right, 0, 1, 1], [0, bottom, 1, 1]])


def are_excused(found: Array, other: Array) -> Array:
    """Tells which of the boxes lie mostly in a region that `other` knows nothing of."""
    seen = found[:, :BOX].clip(0, 1)
    shared = intersections(seen, other[other[:, CLASS] == _UNKNOWN, :BOX])
    return np.asarray((shared > _MOSTLY * areas(seen)[:, None]).any(axis=1))

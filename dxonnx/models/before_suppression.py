"""Gradients for a detector that chooses its boxes itself. They come from every anchor, before that choice.

Exporters lay that part of a graph out in many ways. So it isn't read: every pair of tensors that could be the
anchors' boxes and scores is tried, and the pair that holds the boxes which the runtime lists is taken.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dxonnx.errors import UnsupportedGraphError
from dxonnx.inputs.feeding import Frame
from dxonnx.inputs.form import Array
from dxonnx.tasks.box_heads import BOX, CLASS, COLUMNS, SCORE, AnchorHead
from dxonnx.tasks.boxes import TO_CORNERS, overlaps
from dxonnx.tasks.head import TorchHead

_CHECKED_BOXES = 10
_LEAST_LIKENESS = 0.5
"""Well below 1, since the torch form of a quantized model is only near its runtime."""
_DIGITS = 2
"""Pairs whose likeness is equal to this many digits are equally good."""


@dataclass(frozen=True)
class _Table:
    """A tensor as `(batch, anchors, columns)`."""

    name: str
    values: Tensor
    by_column: bool

    def of(self, flat: Tensor) -> Tensor:
        _, anchors, columns = self.values.shape
        return flat.reshape(-1, columns, anchors).mT if self.by_column else flat.reshape(-1, anchors, columns)


def _tables(tensors: Mapping[str, object], rows: int) -> Iterator[_Table]:
    """The latest first."""
    for name, value in reversed(list(tensors.items())):
        if not isinstance(value, Tensor) or not value.requires_grad or value.shape[:1] != (rows,):
            continue
        sizes = [size for size in value.shape[1:] if size != 1]
        if len(sizes) in (1, 2):
            table = value.detach().float().reshape(rows, sizes[0], -1)
            yield _Table(name, table, by_column=False)
            yield _Table(name, table.mT, by_column=True)


def _likeness(proposals: Array, listed: Array) -> float:
    """From 0 to 1: how well each of the best listed boxes turns up among the proposals."""
    each = []
    for own, wanted in zip(proposals, listed, strict=True):
        wanted = wanted[wanted[:, SCORE] > 0][:_CHECKED_BOXES]
        alike = overlaps(wanted[:, :BOX], own[:, :BOX]) * (1 - np.abs(wanted[:, [SCORE]] - own[:, SCORE]))
        # Some models number their classes from 1, after a background that they have dropped by then.
        each += (alike * np.where(wanted[:, [CLASS]] == own[:, CLASS], 1, _LEAST_LIKENESS)).max(axis=1).tolist()
    return float(np.mean(each)) if each else 1.0


def anchors_head(tensors: Mapping[str, object], listed: Array, frame: Frame | None) -> TorchHead:
    """`tensors` are those before the choice, and `listed` the model's scores, both on a few seeds."""
    rows = len(listed)
    tables = list(_tables(tensors, rows))
    every_box = [each for each in tables if each.values.shape[2] == BOX]
    shares = [each for each in tables if each.values.min() >= 0 and each.values.max() <= 1]
    options = []
    for boxes, scores, form in itertools.product(every_box, shares, TO_CORNERS):
        _, anchors, classes = scores.values.shape
        if anchors == boxes.values.shape[1] and scores.name != boxes.name:
            background = 0 if classes > 1 and scores.values[..., 0].median() > _LEAST_LIKENESS else None
            head = AnchorHead(boxes=form, frame=frame, anchors=anchors, columns=BOX + classes, background=background)
            proposals = head.torch_scores(torch.cat([boxes.values, scores.values], dim=2)).cpu().numpy()
            likeness = _likeness(proposals.reshape(rows, -1, COLUMNS), listed.reshape(rows, -1, COLUMNS))
            options.append(((round(likeness, _DIGITS), classes), boxes, scores, head))
    if not options or max(option[0] for option in options)[0] < _LEAST_LIKENESS:
        raise UnsupportedGraphError("", blockers=["its anchors' boxes and scores weren't found before its suppression"])
    _, boxes, scores, head = max(options, key=lambda option: option[0])

    def from_anchors(own_boxes: Tensor, own_scores: Tensor) -> Tensor:
        return head.torch_scores(torch.cat([boxes.of(own_boxes), scores.of(own_scores)], dim=2))

    return TorchHead(boxes.name, from_anchors, beside=(scores.name,))

"""Gradients for a detector that chooses its boxes itself. They come from every anchor, before that choice.

Exporters lay that part of a graph out in many ways. So it isn't read: every pair of tensors that could be the
anchors' boxes and scores is tried, and the pair that holds the boxes which the runtime lists is taken.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dxonnx.errors import UnsupportedGraphError
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.tasks.box_heads import CLASS, PROPOSALS, SCORE, AnchorHead, BoxHead
from dxonnx.tasks.box_outlines import BOX, overlaps, pose_similarities
from dxonnx.tasks.boxes import TO_CORNERS
from dxonnx.tasks.classes import relabelled
from dxonnx.tasks.head import TorchHead

_CHECKED_BOXES = 10
_LEAST_LIKENESS = 0.5
"""Well below 1, since the torch form of a quantized model is only near its runtime."""
_DIGITS = 2
"""Pairs whose likeness is equal to this many digits are equally good."""
_FIRST_LABELS = (0, 1)
"""Some models number their classes from 1, after a background that they have dropped by then."""
_MOSTLY = 0.5
"""The first class is the background where the typical anchor gives it more than this."""


@dataclass(frozen=True)
class _Table:
    """A tensor that is read as `(batch, anchors, columns)`."""

    name: str
    values: Tensor
    by_column: bool

    @property
    def flat(self) -> Tensor:
        return (self.values.mT if self.by_column else self.values).flatten(1)

    def of(self, flat: Tensor) -> Tensor:
        """Lays other values of this tensor, given as `(batch, values)`, out as the table is."""
        columns = self.values.shape[2]
        return flat.reshape(len(flat), columns, -1).mT if self.by_column else flat.reshape(len(flat), -1, columns)


def _tables(tensors: Mapping[str, object], rows: int) -> Iterator[_Table]:
    """Yields both ways to read each differentiable tensor as a table, the latest tensor first."""
    for name, value in reversed(list(tensors.items())):
        if not isinstance(value, Tensor) or not value.requires_grad or value.shape[:1] != (rows,):
            continue
        sizes = [size for size in value.shape[1:] if size != 1]
        if len(sizes) in (1, 2):
            table = value.detach().float().reshape(rows, sizes[0], -1)
            yield _Table(name, table, by_column=False)
            yield _Table(name, table.mT, by_column=True)


def _likeness(proposals: Array, listed: Array) -> float:
    """Scores from 0 to 1 how well each of the best listed boxes turns up among the proposals."""
    each = []
    for own, wanted in zip(proposals, listed, strict=True):
        wanted = wanted[wanted[:, SCORE] > 0][:_CHECKED_BOXES]
        alike = overlaps(wanted, own) * (1 - np.abs(wanted[:, [SCORE]] - own[:, SCORE]))
        alike *= pose_similarities(wanted, own, alike > _LEAST_LIKENESS)
        each += (alike * (wanted[:, [CLASS]] == own[:, CLASS])).max(axis=1).tolist()
    return float(np.mean(each)) if each else 1.0


@dataclass(frozen=True)
class _Reading:
    """One way to take proposals from a few tensors."""

    tables: Sequence[_Table]
    """The boxes, the scores, and any angles or keypoints."""
    head: AnchorHead
    labels: Array
    """The run's class for each column of the scores."""

    def proposals(self, *values: Tensor, frame: Frame | None) -> Tensor:
        """Gives the proposals from the values of its tensors, each `(batch, values)`."""
        table = torch.cat([each.of(flat) for each, flat in zip(self.tables, values, strict=True)], dim=2)
        proposals = replace(self.head, anchors=table.shape[1]).torch_scores(table, frame).unflatten(1, (PROPOSALS, -1))
        labels = table.new_tensor(self.labels)[proposals[..., [CLASS]].long()]
        return torch.cat([proposals[..., :CLASS], labels, proposals[..., CLASS + 1 :]], dim=2).flatten(1)

    def rank(self, listed: Array) -> tuple[float, int]:
        """Ranks it by how like the `listed` boxes its proposals are, and then by how many classes it has."""
        proposals = self.proposals(*(each.flat for each in self.tables), frame=self.head.frame).cpu().numpy()
        likeness = _likeness(proposals.reshape(len(listed), PROPOSALS, -1), listed.reshape(len(listed), PROPOSALS, -1))
        return round(likeness, _DIGITS), len(self.labels)


def _readings(tables: Sequence[_Table], own: BoxHead) -> Iterator[_Reading]:
    """Yields every pair of tables that could be boxes and scores, in each box format and numbering of classes."""
    every_box = [each for each in tables if each.values.shape[2] == BOX]
    shares = [each for each in tables if each.values.min() >= 0 and each.values.max() <= 1]
    further = own.layout.further
    rests = [[each] for each in tables if each.values.shape[2] == further] if further else [[]]
    forms = [own.boxes] if own.layout.rotated else TO_CORNERS
    for boxes, scores, rest, form, first in itertools.product(every_box, shares, rests, forms, _FIRST_LABELS):
        _, anchors, classes = scores.values.shape
        if all(each.values.shape[1] == anchors and each.name != scores.name for each in (boxes, *rest)):
            head = AnchorHead(
                boxes=form,
                frame=own.frame,
                layout=own.layout,
                anchors=anchors,
                columns=BOX + classes + further,
                background=0 if classes > 1 and scores.values[..., 0].median() > _MOSTLY else None,
            )
            yield _Reading([boxes, scores, *rest], head, relabelled(first + np.arange(classes), own.order))


def anchors_head(tensors: Mapping[str, object], listed: Array, own: BoxHead) -> TorchHead:
    """Finds the anchors' boxes and scores among the `tensors` before the choice, and gives a head that reads them.

    `listed` is what the model's `own` head gives on the same few seeds.
    """
    readings = _readings(list(_tables(tensors, len(listed))), own)
    best = max(readings, key=lambda reading: reading.rank(listed), default=None)
    if best is None or best.rank(listed)[0] < _LEAST_LIKENESS:
        raise UnsupportedGraphError("", blockers=["its anchors' boxes and scores weren't found before its suppression"])
    source, *beside = (each.name for each in best.tables)
    return TorchHead(source, best.proposals, tuple(beside), takes_frame=True)

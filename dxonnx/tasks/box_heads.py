"""From a detector's output, whatever its layout, to *proposals*: its likeliest pairs of a box and a class.

A proposal is a row of `COLUMNS` numbers. Its box is in shares of the stored image's width and height. The outline of a
rotated box or a pose follows, as `box_outlines` says.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from dxonnx.config.settings import BoxFormat, OutputKind
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.inputs.sizes import stretched
from dxonnx.model_files.descriptions.base import BoxLayout
from dxonnx.tasks.box_outlines import BOX, COLUMNS, ROTATED, rotated_box
from dxonnx.tasks.boxes import TO_CORNERS
from dxonnx.tasks.classes import relabelled
from dxonnx.tasks.head import Head, TorchHead

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

SCORE = 4
CLASS = 5
RIVAL = 6
"""The best score that another class has for the same box."""
PROPOSALS = 1000
"""COCO's evaluation allows an image 100 objects, and about ten anchors answer for each."""
_LARGEST_SHARE = 4
"""Where no coordinate of an image's boxes is above this, they are shares of its size, and not pixels."""
_LARGEST_EXPONENT = 20
"""Keeps the size of a box on a raw grid finite, however broken the model."""
_HEAT_CELLS = 16
_HEAT_PROPOSALS = 200

Activation = Literal["none", "objectness", "sigmoid", "softmax"]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxHead(Head):
    """Reads a detector's output as `PROPOSALS` proposals, the likeliest first."""

    boxes: BoxFormat
    frame: Frame | None
    kind: OutputKind = "probs"
    order: Array | None = None
    """For each class of the run, its index among the model's own, where those differ."""
    layout: BoxLayout = field(default_factory=BoxLayout)

    def in_frame(self, frame: Frame | None) -> Self:
        return replace(self, frame=frame)

    @property
    def takes_logarithms(self) -> bool:
        return False

    @property
    def proposal_width(self) -> int:
        """Counts a proposal's numbers, with its outline."""
        if self.layout.keypoints:
            return COLUMNS + 3 * self.layout.keypoints + 2
        return COLUMNS + ROTATED * self.layout.rotated

    def _places(self, boxes: Any, further: Any, constant: Callable[[Array], Any], xp: Any) -> Any:
        """Gives each box's corners and then its outline, from the model's own numbers. `xp` is NumPy or torch."""
        if not self.layout.further:
            return self._corners(boxes, constant)
        frame = self.frame or Frame((1, 1), (0, 0), (1, 1))
        at = constant(np.array(frame.at[::-1]))
        size = constant(np.array(frame.filled[::-1]))
        if self.layout.rotated:
            cos, sin = xp.cos(further), xp.sin(further)
            across = boxes[..., 2:3] * xp.concatenate([cos, sin], axis=2) / size
            down = boxes[..., 3:4] * xp.concatenate([-sin, cos], axis=2) / size
            return xp.concatenate(rotated_box((boxes[..., :2] - at) / size, across, down, xp), axis=2)
        given = further.reshape(*boxes.shape[:2], self.layout.keypoints, self.layout.keypoint_width)
        sure = given[..., 2:].clip(0, 1) if self.layout.keypoint_width == 3 else xp.ones_like(given[..., :1])
        points = xp.concatenate([(given[..., :2] - at) / size, sure], axis=3).reshape(*boxes.shape[:2], -1)
        return xp.concatenate([self._corners(boxes, constant), points, xp.ones_like(boxes[..., :2]) * size], axis=2)

    def _corners(self, boxes: Any, constant: Callable[[Array], Any]) -> Any:
        """Turns the model's `(batch, count, 4)` boxes, in an array or a tensor, into corners in the stored image."""
        corners = boxes @ constant(TO_CORNERS[self.boxes])
        if self.frame is None:
            return corners
        size = constant(np.tile(self.frame.size[::-1], 2))
        in_shares = (abs(boxes) <= _LARGEST_SHARE).reshape(len(boxes), -1).all(1)[:, None, None]
        pixels = corners * (in_shares * (size - 1) + 1)
        return (pixels - constant(np.tile(self.frame.at[::-1], 2))) / constant(np.tile(self.frame.filled[::-1], 2))

    def values(self, raw: Array, model: str) -> Array:
        """Gives a coarse map of the best score at each position, since the order of the boxes means nothing."""
        best = self.scores(raw, model).reshape(len(raw), PROPOSALS, -1)[:, :_HEAT_PROPOSALS]
        cells = np.arange(_HEAT_CELLS)
        edges = (best[..., :BOX, None] * _HEAT_CELLS - cells).clip(0, 1)
        across = edges[:, :, 2] - edges[:, :, 0]
        down = (edges[:, :, 3] - edges[:, :, 1]) * best[..., [SCORE]]
        return np.stack([(y[:, :, None] * x[:, None]).max(axis=0).ravel() for y, x in zip(down, across, strict=True)])


def _padded(proposals: Array, raw: Array) -> Array:
    """Fills the proposals up to `PROPOSALS` and flattens them. A row is NaN where `raw` is not finite."""
    scores = np.zeros((len(proposals), PROPOSALS, proposals.shape[2]))
    scores[:, : proposals.shape[1]] = proposals
    scores[~np.isfinite(raw).all(axis=1)] = np.nan
    return scores.reshape(len(scores), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class ListHead(BoxHead):
    """Reads boxes that the model has chosen itself, each as its coordinates, its score, its class and the rest."""

    def scores(self, raw: Array, model: str) -> Array:
        listed = np.nan_to_num(raw.astype(np.float64), posinf=0, neginf=0)
        listed = listed.reshape(len(raw), -1, RIVAL + self.layout.further)
        order = np.argsort(-listed[..., SCORE], axis=1, kind="stable")[:, :PROPOSALS]
        listed = np.take_along_axis(listed, order[..., None], axis=1)
        # Rows that only fill the list up may hold anything.
        listed[(listed[..., SCORE] <= 0) | (listed[..., CLASS] < 0)] = 0
        rivals = np.stack([_rivals(each) for each in listed])
        places = self._places(listed[..., :BOX], listed[..., RIVAL:], np.asarray, np)
        classes = relabelled(listed[..., CLASS].round(), self.order)
        return _padded(np.dstack([places[..., :BOX], listed[..., SCORE], classes, rivals, places[..., BOX:]]), raw)

    def every_value(self, raw: Array, model: str) -> Array:
        listed = raw.astype(np.float64).reshape(len(raw), PROPOSALS, -1)
        listed[..., CLASS] = np.where(listed[..., SCORE] > 0, relabelled(listed[..., CLASS], self.order), 0)
        return listed.reshape(len(raw), -1)


def _rivals(listed: Array) -> Array:
    """Gives each box's best score under another class. Suppression by class may list a box under several."""
    real = listed[: np.count_nonzero(listed[:, SCORE])]
    same = (real[:, None, :BOX] == real[:, :BOX]).all(axis=2) & (real[:, None, CLASS] != real[:, CLASS])
    return np.pad((same * real[:, SCORE]).max(axis=1, initial=0), (0, len(listed) - len(real)))


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorHead(BoxHead):
    """Reads a box and then each class's score, at every anchor or query."""

    anchors: int
    columns: int
    by_column: bool = False
    """Whether the output runs through all the anchors for each column, as YOLOv8's does."""
    activation: Activation = "none"
    """With `objectness`, the first score is that of any object, by which the others are multiplied."""
    background: int | None = None
    """The class that stands for no object."""
    aligned: bool = False
    """Whether every model has these very anchors, so that their numbers compare one by one."""
    grid: Array | None = None
    """For YOLOX's raw boxes, which are offsets and logarithms in cells: each anchor's column, row and stride."""

    @property
    def needs_one_size(self) -> bool:
        return self.grid is not None

    @property
    def classes(self) -> int:
        """Gives the number of classes, without objectness or a background that comes last."""
        scores = self.columns - BOX - self.layout.further
        last_is_background = self.background == scores - 1
        return scores - (self.activation == "objectness") - last_is_background

    def _table(self, values: Any) -> Any:
        """Reshapes an array or a tensor to `(batch, anchors, columns)`."""
        if self.by_column:
            return values.reshape(len(values), self.columns, self.anchors).swapaxes(1, 2)
        return values.reshape(len(values), self.anchors, self.columns)

    def _anchor_places(self, table: Any, constant: Callable[[Array], Any], xp: Any) -> Any:
        """Gives `_places` for every anchor of a table."""
        boxes = table[..., :BOX]
        if self.grid is not None:
            grid = constant(self.grid)
            sizes = xp.exp(boxes[..., 2:].clip(max=_LARGEST_EXPONENT))
            boxes = xp.concatenate([boxes[..., :2] + grid[:, :2], sizes], axis=2) * grid[:, 2:]
        return self._places(boxes, table[..., self.columns - self.layout.further :], constant, xp)

    def _objects(self, shares: Any, constant: Callable[[Array], Any]) -> Any:
        """Gives the probabilities of the run's classes, with objectness and the background taken out."""
        if self.activation == "objectness":
            shares = shares[..., 1:] * shares[..., :1]
        elif self.background is not None:
            shares = shares[..., : self.classes] * constant(np.arange(self.classes) != self.background)
        return shares if self.order is None else shares[..., self.order.tolist()]

    def _read(self, raw: Array) -> tuple[Array, Array]:
        """Gives each anchor's corners and outline, and its probability for each class."""
        from scipy.special import expit, softmax

        table = self._table(np.nan_to_num(raw.astype(np.float32), posinf=0, neginf=0))
        shares = table[..., BOX : self.columns - self.layout.further]
        if self.activation in ("sigmoid", "softmax"):
            shares = expit(shares) if self.activation == "sigmoid" else softmax(shares, axis=2)
        return self._anchor_places(table, np.asarray, np), self._objects(shares, np.asarray)

    def values(self, raw: Array, model: str) -> Array:
        if not self.aligned:
            return super().values(raw, model)
        places, shares = self._read(raw)
        values = np.dstack([places[..., :BOX], shares]).reshape(len(raw), -1)
        values[~np.isfinite(raw).all(axis=1)] = np.nan
        return values

    def every_value(self, raw: Array, model: str) -> Array:
        table = self._table(raw.astype(np.float64))
        if self.order is not None:
            first = BOX + (self.activation == "objectness")
            table[..., first : first + len(self.order)] = table[..., first + self.order]
        return np.asarray(table.reshape(len(raw), -1))

    def scores(self, raw: Array, model: str) -> Array:
        return _padded(np.stack([self._proposals(*each) for each in zip(*self._read(raw), strict=True)]), raw)

    def scores_at(self, raw: Array, model: str, shape: tuple[int, ...]) -> Array:
        """Drops the repeated anchors, which would crowd real ones out of the proposals."""
        own = replace(self, anchors=shape[-1 if self.by_column else -2], by_column=False)
        return own.scores(stretched(self._table(raw), {1: own.anchors}).reshape(len(raw), -1), model)

    def _proposals(self, places: Array, shares: Array) -> Array:
        """Picks one input's likeliest pairs of an anchor and a class."""
        flat = shares.ravel()
        count = min(PROPOSALS, len(flat))
        # All that tie for the last place are ranked, since a partition picks among them differently on each CPU.
        best = np.flatnonzero(flat >= np.partition(flat, -count)[-count])
        best = best[np.argsort(-flat[best], kind="stable")[:count]]
        anchors, classes = np.divmod(best, self.classes)
        others = shares[anchors]
        others[np.arange(count), classes] = 0
        return np.column_stack([places[anchors, :BOX], flat[best], classes, others.max(axis=1), places[anchors, BOX:]])

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        return TorchHead(output, self.torch_scores, takes_frame=True)

    def torch_scores(self, values: Tensor, frame: Frame | None) -> Tensor:
        """Does what `scores` does, in torch."""
        import torch

        table = self._table(values)
        shares = table[..., BOX : self.columns - self.layout.further]
        if self.activation in ("sigmoid", "softmax"):
            shares = shares.sigmoid() if self.activation == "sigmoid" else shares.softmax(dim=2)
        shares = self._objects(shares, values.new_tensor)
        scores, best = shares.flatten(1).topk(min(PROPOSALS, self.anchors * self.classes), dim=1)
        anchors = (best // self.classes)[..., None]
        classes = (best % self.classes)[..., None]
        places = self.in_frame(frame)._anchor_places(table, values.new_tensor, torch).take_along_dim(anchors, dim=1)
        rivals = shares.take_along_dim(anchors, dim=1).scatter(2, classes, 0).amax(dim=2, keepdim=True)
        proposals = torch.cat([places[..., :BOX], scores[..., None], classes, rivals, places[..., BOX:]], dim=2)
        return torch.nn.functional.pad(proposals.flatten(1), (0, (PROPOSALS - best.shape[1]) * self.proposal_width))

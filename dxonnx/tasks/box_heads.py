"""From a detector's output, whatever its layout, to *proposals*: its likeliest pairs of a box and a class.

A proposal is a row of `COLUMNS` numbers. Its box is in shares of the stored image's width and height.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dxonnx.config.settings import BoxFormat, OutputKind
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.tasks.boxes import TO_CORNERS
from dxonnx.tasks.classes import relabelled
from dxonnx.tasks.head import Head, TorchHead

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

BOX = 4
SCORE = 4
CLASS = 5
RIVAL = 6
"""The best score that another class has for the same box."""
COLUMNS = 7
PROPOSALS = 1000
"""COCO's evaluation allows an image 100 objects, and about ten anchors answer for each."""
_LARGEST_SHARE = 4
"""Where no coordinate of an image's boxes is above this, they are shares of its size, and not pixels."""
_HEAT_CELLS = 16
_HEAT_PROPOSALS = 200

Activation = Literal["none", "objectness", "sigmoid", "softmax"]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxHead(Head):
    """Reads a detector's output as `PROPOSALS` proposals, the likeliest first."""

    needs_one_size = True

    boxes: BoxFormat
    frame: Frame | None
    kind: OutputKind = "probs"
    order: Array | None = None
    """For each class of the run, its index among the model's own, where those differ."""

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
        best = self.scores(raw, model).reshape(len(raw), PROPOSALS, COLUMNS)[:, :_HEAT_PROPOSALS]
        cells = np.arange(_HEAT_CELLS)
        edges = (best[..., :BOX, None] * _HEAT_CELLS - cells).clip(0, 1)
        across = edges[:, :, 2] - edges[:, :, 0]
        down = (edges[:, :, 3] - edges[:, :, 1]) * best[..., [SCORE]]
        return np.stack([(y[:, :, None] * x[:, None]).max(axis=0).ravel() for y, x in zip(down, across, strict=True)])


def _padded(proposals: Array, raw: Array) -> Array:
    """Fills the proposals up to `PROPOSALS` and flattens them. A row is NaN where `raw` is not finite."""
    scores = np.zeros((len(proposals), PROPOSALS, COLUMNS))
    scores[:, : proposals.shape[1]] = proposals
    scores[~np.isfinite(raw).all(axis=1)] = np.nan
    return scores.reshape(len(scores), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class ListHead(BoxHead):
    """Reads boxes that the model has chosen itself, each as its coordinates, its score and its class."""

    def scores(self, raw: Array, model: str) -> Array:
        listed = np.nan_to_num(raw.astype(np.float64), posinf=0, neginf=0).reshape(len(raw), -1, RIVAL)
        order = np.argsort(-listed[..., SCORE], axis=1, kind="stable")[:, :PROPOSALS]
        listed = np.take_along_axis(listed, order[..., None], axis=1)
        # Rows that only fill the list up may hold anything.
        listed[(listed[..., SCORE] <= 0) | (listed[..., CLASS] < 0)] = 0
        rivals = np.stack([_rivals(each) for each in listed])
        corners = self._corners(listed[..., :BOX], np.asarray)
        classes = relabelled(listed[..., CLASS].round(), self.order)
        return _padded(np.dstack([corners, listed[..., SCORE], classes, rivals]), raw)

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

    @property
    def classes(self) -> int:
        """Gives the number of classes, without objectness or a background that comes last."""
        last_is_background = self.background == self.columns - BOX - 1
        return self.columns - BOX - (self.activation == "objectness") - last_is_background

    def _table(self, values: Any) -> Any:
        """Reshapes an array or a tensor to `(batch, anchors, columns)`."""
        if self.by_column:
            return values.reshape(len(values), self.columns, self.anchors).swapaxes(1, 2)
        return values.reshape(len(values), self.anchors, self.columns)

    def _objects(self, shares: Any, constant: Callable[[Array], Any]) -> Any:
        """Gives the probabilities of the run's classes, with objectness and the background taken out."""
        if self.activation == "objectness":
            shares = shares[..., 1:] * shares[..., :1]
        elif self.background is not None:
            shares = shares[..., : self.classes] * constant(np.arange(self.classes) != self.background)
        return shares if self.order is None else shares[..., self.order.tolist()]

    def _read(self, raw: Array) -> tuple[Array, Array]:
        """Gives each anchor's corners, and its probability for each class."""
        from scipy.special import expit, softmax

        table = self._table(np.nan_to_num(raw.astype(np.float32), posinf=0, neginf=0))
        shares = table[..., BOX:]
        if self.activation in ("sigmoid", "softmax"):
            shares = expit(shares) if self.activation == "sigmoid" else softmax(shares, axis=2)
        return self._corners(table[..., :BOX], np.asarray), self._objects(shares, np.asarray)

    def values(self, raw: Array, model: str) -> Array:
        if not self.aligned:
            return super().values(raw, model)
        values = np.dstack(self._read(raw)).reshape(len(raw), -1)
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

    def _proposals(self, corners: Array, shares: Array) -> Array:
        """Picks one input's likeliest pairs of an anchor and a class."""
        flat = shares.ravel()
        count = min(PROPOSALS, len(flat))
        # All that tie for the last place are ranked, since a partition picks among them differently on each CPU.
        best = np.flatnonzero(flat >= np.partition(flat, -count)[-count])
        best = best[np.argsort(-flat[best], kind="stable")[:count]]
        anchors, classes = np.divmod(best, self.classes)
        others = shares[anchors]
        others[np.arange(count), classes] = 0
        return np.column_stack([corners[anchors], flat[best], classes, others.max(axis=1)])

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        return TorchHead(output, self.torch_scores)

    def torch_scores(self, values: Tensor) -> Tensor:
        """Does what `scores` does, in torch."""
        import torch

        table = self._table(values)
        shares = table[..., BOX:]
        if self.activation in ("sigmoid", "softmax"):
            shares = shares.sigmoid() if self.activation == "sigmoid" else shares.softmax(dim=2)
        shares = self._objects(shares, values.new_tensor)
        scores, best = shares.flatten(1).topk(min(PROPOSALS, self.anchors * self.classes), dim=1)
        anchors = (best // self.classes)[..., None]
        classes = (best % self.classes)[..., None]
        corners = self._corners(table[..., :BOX], values.new_tensor).take_along_dim(anchors, dim=1)
        rivals = shares.take_along_dim(anchors, dim=1).scatter(2, classes, 0).amax(dim=2, keepdim=True)
        proposals = torch.cat([corners, scores[..., None], classes, rivals], dim=2)
        return torch.nn.functional.pad(proposals.flatten(1), (0, (PROPOSALS - best.shape[1]) * COLUMNS))

"""Reads a detector's boxes as one output, where the graph spreads them over several or varies their number."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.inputs.seeds import Sample
from dxonnx.models.outputs import Output
from dxonnx.tasks.box_heads import CLASS, PROPOSALS, SCORE, BoxHead
from dxonnx.tasks.box_layouts import layout_of
from dxonnx.tasks.box_outlines import BOX
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.head import TorchHead

if TYPE_CHECKING:
    from dxonnx.models.torch_form import TorchForm

NamedValues = Mapping[str, Any]
"""What the runtime gave for one input, by name."""

_LISTED = 6
_COLUMN_ORDERS = {
    6: ((0, 1, 2, 3, 4, 5), (2, 3, 4, 5, 1, 0)),
    7: ((1, 2, 3, 4, 6, 5), (1, 2, 3, 4, 5, 6), (3, 4, 5, 6, 2, 1)),
}
"""Where the box, the score and the class lie in a list of one output: as Ultralytics and Paddle have them, and behind
the image's number as YOLOv7, YOLO-NAS and OpenVINO do."""
_FEWEST_QUERIES = 8
"""A few boxes beside a few scores are as likely a regressor's."""


@dataclass(eq=False, kw_only=True)
class _Joined(Output):
    members: Sequence[Output]

    @property
    def name(self) -> str:
        return "+".join(each.name for each in self.members)

    @property
    def reads(self) -> list[str]:
        return [each.spec.name for each in self.members]

    def pick(self, values: NamedValues) -> Any:
        return self.arrays(values)

    def arrays(self, values: NamedValues) -> list[Array]:
        return [each.array(values[each.spec.name]) for each in self.members]


@dataclass(eq=False, kw_only=True)
class BoxesAndScores(_Joined):
    """Joins a box for each query, and its scores for each class, side by side as a model of one output has them."""

    holds = "boxes and scores"

    @property
    def compared_in_torch(self) -> Sequence[Output]:
        return self.members

    def torch_head(self, form: "TorchForm", sample: Sample, raw: Callable[[Output], Array]) -> TorchHead | None:
        import torch

        head = self.head.for_torch(form.graph.index, self.spec.name, form.constant)
        queries = (self.shape or (1,))[0]

        def side_by_side(*members: torch.Tensor, frame: Frame | None) -> torch.Tensor:
            table = torch.cat([each.unflatten(1, (queries, -1)) for each in members], dim=2)
            return head.scores(table.flatten(1), frame=frame)

        return TorchHead(head.source, side_by_side, beside=tuple(self.reads[1:]), takes_frame=True)

    def learn_batch_axis(self, value: Any, alone: Array) -> bool:
        return all(len(each) == len(alone) for each in value) and sum(each.size for each in value) == alone.size

    def matrix(self, value: Any, rows: int) -> Array:
        queries = (self.shape or (1,))[0]
        parts = (member.matrix(each, rows) for member, each in zip(self.members, value, strict=True))
        return np.dstack([part.reshape(rows, queries, -1) for part in parts]).reshape(rows, -1)


@dataclass(eq=False, kw_only=True)
class BoxList(_Joined):
    """Holds the boxes that a model has chosen itself, as rows of a box, a score and a class. Zeros fill the list up."""

    holds = "listed boxes"
    is_selected = True

    widths: Sequence[int]
    """How many columns each member has. One more member, if there is one, counts the rows that are real."""
    order: Sequence[int] = range(_LISTED)

    @property
    def compared_in_torch(self) -> Sequence[Output]:
        return []

    def torch_head(self, form: "TorchForm", sample: Sample, raw: Callable[[Output], Array]) -> TorchHead | None:
        from dxonnx.models.before_suppression import anchors_head

        listed = self.head.scores(raw(self), self.file.name)
        return anchors_head(form.candidate_tensors(*sample), listed, cast(BoxHead, self.head))

    @property
    def chooses(self) -> bool:
        return True

    @property
    def whole(self) -> Output:
        unread = [column for column in range(sum(self.widths)) if column not in self.order]
        order = [*self.order, *unread]
        return replace(self, order=order, shape=(PROPOSALS, len(order))) if unread else self

    def learn_batch_axis(self, value: Any, alone: Array) -> bool:
        """Lists of unlike lengths share no batch."""
        return False

    def listed(self, value: Any, rows: int) -> Array:
        """Gives the listed boxes as `(rows, boxes, columns)`."""
        columns = list(zip(value, self.widths, strict=False))
        count = value[0].size // (rows * self.widths[0])
        if any(each.size != rows * count * width for each, width in columns):
            raise self._changed_shape()
        table = np.dstack([each.reshape(rows, count, width).astype(np.float32) for each, width in columns])
        # A detector of one class may give no labels.
        table = np.pad(table, ((0, 0), (0, 0), (0, 1)))[..., list(self.order)]
        if len(value) > len(columns):
            table[np.arange(count) >= value[-1].reshape(rows, 1)] = 0
        return table

    def matrix(self, value: Any, rows: int) -> Array:
        table = self.listed(value, rows)
        best = np.argsort(-np.nan_to_num(table[..., SCORE], nan=np.inf), axis=1, kind="stable")[:, :PROPOSALS]
        padded = np.zeros((rows, PROPOSALS, len(self.order)), np.float32)
        padded[:, : best.shape[1]] = np.take_along_axis(table, best[..., None], axis=1)
        return padded.reshape(rows, -1)


def join_boxes(
    outputs: Sequence[Output],
    free: Sequence[Output],
    calls: Sequence[NamedValues],
    rows: int,
    earlier: Sequence[Output],
) -> list[Output]:
    """Gives `outputs`, with those of the `free` ones that make up a detector's boxes as one. Each call was fed `rows`.

    `earlier` has the outputs of the run's first model.
    """
    seen = {each: [each.array(call[each.spec.name]) for call in calls] for each in free if each.item is None}
    seen = {each: arrays for each, arrays in seen.items() if arrays[0].dtype.kind in "fiu"}
    joined = _boxes_and_scores(seen) or _list_of_several(seen, rows) or _list_of_one(seen, earlier)
    if joined is None:
        return list(outputs)
    return [joined, *(each for each in outputs if each not in joined.members)]


def _boxes(seen: Mapping[Output, Sequence[Array]]) -> list[Output]:
    fitting = [each for each, arrays in seen.items() if each.is_float and arrays[0].shape[1:][-1:] == (BOX,)]
    return sorted(fitting, key=lambda each: "box" not in each.name.lower())


def _boxes_and_scores(seen: Mapping[Output, Sequence[Array]]) -> _Joined | None:
    for boxes in _boxes(seen):
        if boxes.shape is None or len(boxes.shape) != 2 or boxes.shape[0] < _FEWEST_QUERIES:
            continue
        queries = boxes.shape[0]
        others = [each for each in seen if each is not boxes and each.is_float and len(each.shape or ()) == 2]
        others = [each for each in others if (each.shape or ())[0] == queries]
        named = [
            each for each in others if any(word in each.name.lower() for word in ("logit", "score", "conf", "label"))
        ]
        for scores in named or (others if "box" in boxes.name.lower() else []):
            shape = (queries, BOX + math.prod(scores.shape or ()) // queries)
            return BoxesAndScores(boxes.file, boxes.spec, shape=shape, members=[boxes, scores])
    return None


def _are_whole(arrays: Sequence[Array]) -> bool:
    return all((each == each.round()).all() for each in arrays)


def _list_of_several(seen: Mapping[Output, Sequence[Array]], rows: int) -> _Joined | None:
    for boxes in _boxes(seen):
        counts = [each.size // BOX for each in seen[boxes]]
        if not boxes.chooses and ("box" not in boxes.name.lower() or min(counts) < _FEWEST_QUERIES * rows):
            continue
        counters = [each for each in seen if "num" in each.name.lower() and seen[each][0].size == rows]
        beside = [each for each in seen if [x.size for x in seen[each]] == counts and each not in (boxes, *counters)]

        def likeness_to_scores(output: Output) -> tuple[bool, ...]:
            name = output.name.lower()
            return "score" in name or "conf" in name, output.is_float, not _are_whole(seen[output])

        scores = max(beside, key=likeness_to_scores, default=None)
        if scores is None or not scores.is_float:
            continue
        labels = [each for each in beside if each is not scores and _are_whole(seen[each])]
        labels.sort(key=lambda each: not any(word in each.name.lower() for word in ("label", "class")))
        members = [boxes, scores, *labels[:1]]
        widths = [BOX, 1, 1][: len(members)]
        return BoxList(
            boxes.file, boxes.spec, shape=(PROPOSALS, _LISTED), members=members + counters[:1], widths=widths
        )
    return None


def _list_of_one(seen: Mapping[Output, Sequence[Array]], earlier: Sequence[Output]) -> _Joined | None:
    for output, arrays in seen.items():
        shape = arrays[0].shape
        if not (output.is_float and output.chooses and len(shape) > 1):
            continue
        if output.shape is not None and len(output.shape) < 2 and "NonMaxSuppression" not in output.file.operators:
            continue
        # A copy may be too broken to show its layout, or broken into another, so it is read as its original is.
        order = None
        if twin := next((each for each in earlier if output.spec.shape and each.spec.shape == output.spec.shape), None):
            order = twin.order if isinstance(twin, BoxList) else None
        elif further := layout_of(output.file).further:
            order = range(shape[-1]) if shape[-1] == _LISTED + further else None
        elif shape[-1] in _COLUMN_ORDERS:
            order = _column_order(np.concatenate([each.reshape(-1, shape[-1]) for each in arrays]))
        if order:
            size = (PROPOSALS, len(order))
            return BoxList(output.file, output.spec, shape=size, members=[output], widths=[shape[-1]], order=order)
    return None


def _column_order(table: Array) -> Sequence[int] | None:
    """Gives the known order that the values bear out, at best one with corners. Other layouts stay raw values."""

    def real_rows(order: Sequence[int]) -> Array:
        return np.asarray(table[table[:, order[CLASS]] >= 0])

    def fits(order: Sequence[int]) -> bool:
        real = real_rows(order)
        whole = np.delete(real, order[:CLASS], axis=1)
        return not len(real) or (are_shares(real[:, order[SCORE]]) and _are_whole([whole]))

    def has_corners(order: Sequence[int]) -> bool:
        real = real_rows(order)[:, list(order)]
        return bool((real[:, 2:BOX] >= real[:, :2]).all())

    return max(filter(fits, _COLUMN_ORDERS[table.shape[1]]), key=has_corners, default=None)

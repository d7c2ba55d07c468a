"""Works out how a detector lays its boxes out, from its output on a few seeds."""

from dataclasses import replace

import numpy as np

from dxonnx.config.settings import BoxFormat
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.box_heads import BOX, CLASS, RIVAL, SCORE, Activation, AnchorHead, BoxHead, ListHead
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.head import OutputSample

_NEARLY_ALL = 0.99
_MOSTLY = 0.5
"""A class is the background where the typical anchor gives it more than this: most anchors hold no object."""


def table_of(sample: OutputSample) -> tuple[Array, bool] | None:
    """Gives an output of boxes and probabilities as `(seeds, anchors, columns)`, and whether it runs by column."""
    if sample.shape is None or len(sample.shape) != 2 or not sample.floats:
        return None
    table = sample.finite.reshape(-1, *sample.shape)
    options = sorted([(table, False), (table.swapaxes(1, 2), True)], key=lambda each: -each[0].shape[1])
    return next((each for each in options if are_shares(each[0][..., BOX:])), None)


def read_head(sample: OutputSample, first: OutputSample, classes: int | None) -> BoxHead:
    """Makes a detector's head.

    A copy may be too broken to show its layout, so one of the `first` model's shape is read as that is.
    """
    alike = (sample.shape, sample.holds) == (first.shape, first.holds)
    shown = first if alike else sample
    head: BoxHead
    if sample.holds == "listed boxes":
        # TensorFlow's detectors are known by this name.
        head = ListHead(boxes="yxyx" if sample.is_named("detection_boxes") else _list_format(shown), frame=None)
    elif sample.holds == "boxes and scores":
        head = _pair_head(shown)
    else:
        head = _yolo_head(shown, classes)
    return replace(head, boxes=sample.settings.boxes or head.boxes, frame=sample.frame)


def box_format(boxes: Array) -> BoxFormat:
    """Tells anchors' boxes of corners from those of a centre and a size.

    A centre often lies past its box's size, but a left edge never lies past the right.
    """
    return "xyxy" if (boxes[..., 2:] > boxes[..., :2]).all(axis=-1).mean() >= _NEARLY_ALL else "cxcywh"


def _list_format(sample: OutputSample) -> BoxFormat:
    """Does as `box_format`, for a list of chosen boxes that may be padded."""
    listed = sample.finite.reshape(-1, RIVAL)
    real = listed[(listed[:, SCORE] > 0) & (listed[:, CLASS] >= 0), :BOX]
    # A box that was clipped to the picture may have no width.
    return "cxcywh" if len(real) and (real[:, 2:] >= real[:, :2]).all(axis=1).mean() < _NEARLY_ALL else "xyxy"


def _yolo_head(sample: OutputSample, classes: int | None) -> AnchorHead:
    """Makes the head for one table of boxes and probabilities, as YOLO gives."""
    found = table_of(sample)
    if found is None:
        problem = f"The output {sample.name!r} of {sample.file.name}, of shape {sample.shape}, holds no boxes."
        raise ModelError(problem, "A detector gives each anchor's centre and size, and then probabilities.")
    table, by_column = found
    _, anchors, columns = table.shape
    named = sample.settings.labels if isinstance(sample.settings.labels, tuple) else sample.file.class_names
    classes = classes or len(named or ())
    # YOLOv5 lists anchor by anchor, with objectness. YOLOv8 lists column by column, without.
    objectness = columns == BOX + 1 + classes if classes else not by_column and columns > BOX + 1
    return AnchorHead(
        boxes=box_format(table[..., :BOX]),
        frame=None,
        anchors=anchors,
        columns=columns,
        by_column=by_column,
        activation="objectness" if objectness else "none",
    )


def _pair_head(sample: OutputSample) -> AnchorHead:
    """Makes the head for a pair of outputs, boxes and scores.

    DETR's logits end in a class for no object, SSD's start with one, and RT-DETR's are sigmoids' and have none.
    """
    from scipy.special import softmax

    anchors, columns = sample.shape or ()
    table = np.nan_to_num(sample.raw.astype(np.float64)).reshape(-1, columns)
    scores = table[:, BOX:]
    logits = not are_shares(scores)
    shares = softmax(scores, axis=1) * (scores > 0) if logits else scores
    ends = (0, columns - BOX - 1) if columns > BOX + 1 else ()
    background = next((end for end in ends if np.median(shares[:, end]) > _MOSTLY), None)
    activation: Activation = "sigmoid" if background is None else "softmax"
    return AnchorHead(
        boxes=box_format(table[:, :BOX]),
        frame=None,
        kind="logits" if logits else "probs",
        anchors=anchors,
        columns=columns,
        activation=activation if logits else "none",
        background=background,
    )

"""Works out how a detector lays its boxes out, from its output on a few seeds."""

from dataclasses import replace

import numpy as np

from dxonnx.config.settings import BoxFormat
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.model_files.descriptions.base import BoxLayout
from dxonnx.model_files.descriptions.metadata import yolox_strides
from dxonnx.model_files.file import ModelFile
from dxonnx.tasks.box_heads import CLASS, RIVAL, SCORE, Activation, AnchorHead, BoxHead, ListHead
from dxonnx.tasks.box_outlines import BOX
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.head import OutputSample

_NEARLY_ALL = 0.99
_MOSTLY = 0.5
"""A class is the background where the typical anchor gives it more than this: most anchors hold no object."""
_LEAST_REACH = 0.25
"""As a share of the picture's side. Some anchor's box gets this far, if coordinates are in pixels."""
_FOLLOWS = 0.8
"""The correlation with their cells above which boxes count as decoded."""
_FARTHEST_OFFSET = 3
"""In cells. The typical anchor of a raw grid puts its centre nearer than this."""


def table_of(sample: OutputSample) -> tuple[Array, bool] | None:
    """Gives an output of boxes and probabilities as `(seeds, anchors, columns)`, and whether it runs by column."""
    if sample.shape is None or len(sample.shape) != 2 or not sample.floats:
        return None
    table = sample.finite.reshape(-1, *sample.shape)
    further = layout_of(sample.file).further
    options = sorted([(table, False), (table.swapaxes(1, 2), True)], key=lambda each: -each[0].shape[1])
    if sample.file.description.boxes and (names := sample.file.class_names):
        widths = [BOX + objectness + len(names) + further for objectness in (0, 1)]
        options = [each for each in options if each[0].shape[2] in widths]
    fitting = (each for each in options if each[0].shape[2] > BOX + further)
    return next((each for each in fitting if are_shares(each[0][..., BOX : each[0].shape[2] - further])), None)


def layout_of(file: ModelFile) -> BoxLayout:
    """Gives what a model's maker says of its boxes, or plain boxes where nothing is said."""
    return file.description.boxes.value if file.description.boxes else BoxLayout()


def has_known_coordinates(table: Array, frame: Frame | None) -> bool:
    """Tells whether a table's boxes are in pixels or in shares, and not some grid's offsets."""
    boxes = table[..., :BOX]
    if frame is None or not boxes.size:
        return True
    are_near_the_frame = np.abs(boxes - 0.5) <= 1
    return bool(are_near_the_frame.mean() >= _NEARLY_ALL or boxes.max() >= _LEAST_REACH * min(frame.size))


def raw_grid(table: Array, frame: Frame | None) -> Array | None:
    """Gives the column, row and stride of each anchor where a table is YOLOX's, with its boxes left undecoded."""
    strides = frame and yolox_strides(frame.size, table.shape[1])
    if not frame or not strides or not len(table) or table.shape[2] <= BOX + 1 or are_shares(table[..., :BOX]):
        return None
    cells = [(step, *np.indices((frame.size[0] // step, frame.size[1] // step)).reshape(2, -1)) for step in strides]
    grid = np.vstack([np.column_stack([column, row, 0 * row + step]) for step, row, column in cells])
    across = table[..., 0].mean(axis=0)
    # Decoded boxes, in any unit, follow their cells across the picture.
    follows = across.std() > 0 and np.corrcoef(across, grid[:, 0] * grid[:, 2])[0, 1] > _FOLLOWS
    return None if follows or np.median(np.abs(table[..., :2])) > _FARTHEST_OFFSET else grid.astype(np.float32)


def read_head(sample: OutputSample, first: OutputSample, classes: int | None) -> BoxHead:
    """Makes a detector's head.

    A copy may be too broken to show its layout, so one of the `first` model's shape is read as that is.
    """
    alike = (sample.shape, sample.holds) == (first.shape, first.holds)
    shown = first if alike else sample
    head: BoxHead
    if sample.holds == "listed boxes":
        # TensorFlow's detectors are known by this name.
        boxes = "yxyx" if sample.is_named("detection_boxes") else _list_format(shown)
        layout = layout_of(shown.file) if (shown.shape or ())[-1] > RIVAL else BoxLayout()
        head = ListHead(boxes=boxes, frame=None, layout=layout)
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
    listed = sample.finite.reshape(-1, (sample.shape or ())[-1])
    real = listed[(listed[:, SCORE] > 0) & (listed[:, CLASS] >= 0), :BOX]
    if sample.file.description.boxes and len(real):
        # Ultralytics lists corners in pixels, but for RT-DETR centres and sizes in shares.
        return "cxcywh" if layout_of(sample.file).is_set or real.max() <= 1 else "xyxy"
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
    layout = layout_of(sample.file)
    scores = columns - BOX - layout.further
    objectness = scores == 1 + classes if classes else not (by_column or layout.is_set) and scores > 1
    grid = raw_grid(table, sample.frame) if objectness and not by_column else None
    return AnchorHead(
        boxes="cxcywh" if layout.is_set or grid is not None else box_format(table[..., :BOX]),
        layout=layout,
        grid=grid,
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

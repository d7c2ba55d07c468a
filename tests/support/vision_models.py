"""Tiny detectors and segmenters of bright squares in 32x32 images. Each colour channel is a class."""

import numpy as np

from tests.support import builders
from tests.support.builders import node, port

SIDE = 32
SQUARE = 8
CELLS = SIDE - SQUARE + 1
ANCHORS = CELLS**2
LAYOUTS = ("v8", "v5", "detr", "pair", "lists", "tensorflow", "padded", "varying")


def scene(*squares, shape=(SIDE, SIDE)):
    """Each square is its top, left, channel and level."""
    image = np.zeros((*shape, 3), np.uint8)
    for top, left, channel, level in squares:
        image[top : top + SQUARE, left : left + SQUARE, channel] = level
    return image


def scenes(count, level=250):
    places = np.random.default_rng(0).integers(4, 20, (count, 2))
    return np.stack([scene((top, left, place % 3, level)) for place, (top, left) in enumerate(places)])


def _logits(bar, texture, order):
    """A class's logit is 0 where a square's mean level is `bar`. `texture` seeds a pattern that only noise matches."""
    kernel = np.eye(3)[list(order)][..., None, None] * np.full((SQUARE, SQUARE), 1.0)
    if texture:
        pattern = np.random.default_rng(texture).permutation(np.resize([-6.0, 6.0], SQUARE**2)).reshape(SQUARE, SQUARE)
        kernel = kernel * (1 + pattern)
    weights = {"w": np.float32(kernel * 20 / SQUARE**2), "b": np.full(3, -20 * bar, "f4"), "flat": np.array([0, 3, -1])}
    return [node("Conv", ["x", "w", "b"], ["map"]), node("Reshape", ["map", "flat"], ["logits_t"])], weights


def detector(layout, bar=0.7, texture=0, order=(0, 1, 2), own_threshold=0.25, path=None):
    """Every layout finds the same boxes."""
    nodes, weights = _logits(bar, texture, order)
    top, left = np.indices((CELLS, CELLS)).reshape(2, -1)
    corners = np.float32([left, top, left + SQUARE, top + SQUARE]).T
    centred = np.float32([left + SQUARE / 2, top + SQUARE / 2, 0 * top + SQUARE, 0 * top + SQUARE]).T
    boxes = {"v8": centred, "v5": centred, "detr": centred / SIDE, "tensorflow": corners[:, [1, 0, 3, 2]] / SIDE}
    weights |= {"anchors": boxes.get(layout, corners), "zero": np.float32(0), "one": np.float32(1)}
    nodes += [
        node("Transpose", ["logits_t"], ["raw"], perm=[0, 2, 1]),
        node("Sigmoid", ["raw"], ["shares"]),
        node("ReduceMax", ["raw"], ["best"], axes=[2]),
        node("Mul", ["best", "zero"], ["zeros"]),
        node("Add", ["zeros", "anchors"], ["every_box"]),
    ]
    if layout in ("v8", "v5", "detr", "pair"):
        outputs = _dense(layout, nodes)
    else:
        outputs = _suppressed(layout, nodes, weights, own_threshold)
    batch = "N" if layout in ("v8", "v5", "detr", "pair") else 1
    return builders.model(nodes, [port("x", [batch, 3, SIDE, SIDE])], outputs, weights, path=path)


def _dense(layout, nodes):
    if layout == "v8":
        nodes += [
            node("Concat", ["every_box", "shares"], ["t"], axis=2),
            node("Transpose", ["t"], ["y"], perm=[0, 2, 1]),
        ]
        return [port("y", ["N", 7, ANCHORS])]
    if layout == "v5":
        nodes += [node("Add", ["zeros", "one"], ["any"]), node("Concat", ["every_box", "any", "shares"], ["y"], axis=2)]
        return [port("y", ["N", ANCHORS, 8])]
    nodes.append(node("Identity", ["every_box"], ["pred_boxes"]))
    if layout == "pair":
        nodes.append(node("Identity", ["shares"], ["scores"]))
        return [port("pred_boxes", ["N", ANCHORS, 4]), port("scores", ["N", ANCHORS, 3])]
    nodes += [node("Add", ["zeros", "one"], ["none"]), node("Add", ["raw", "one"], ["some"])]
    nodes.append(node("Concat", ["some", "none"], ["logits"], axis=2))
    return [port("logits", ["N", ANCHORS, 4]), port("pred_boxes", ["N", ANCHORS, 4])]


def _suppressed(layout, nodes, weights, own_threshold):
    weights |= {"most": np.array([100]), "iou": np.float32([0.45]), "least": np.float32([own_threshold])}
    weights |= {"i0": np.array(0), "i1": np.array(1), "i2": np.array(2), "a0": np.array([0]), "a1": np.array([1])}
    nodes += [
        node("Transpose", ["shares"], ["shares_t"], perm=[0, 2, 1]),
        node("NonMaxSuppression", ["every_box", "shares_t", "most", "iou", "least"], ["picks"]),
        node("Gather", ["picks", "i1"], ["labels"], axis=1),
        node("Gather", ["picks", "i2"], ["places"], axis=1),
        node("Gather", ["every_box", "i0"], ["own_boxes"]),
        node("Gather", ["own_boxes", "places"], ["boxes"]),
        node("GatherND", ["shares_t", "picks"], ["scores"]),
        node("Cast", ["labels"], ["classes"], to=1),
    ]
    if layout == "lists":
        return [port("labels", ["n"], "int64"), port("boxes", ["n", 4]), port("scores", ["n"])]
    if layout == "tensorflow":
        nodes += [node("Unsqueeze", [name, "a0"], [f"detection_{name}"]) for name in ("boxes", "classes", "scores")]
        nodes += [node("Shape", ["scores"], ["count"]), node("Cast", ["count"], ["num_detections"], to=1)]
        lists = [port(f"detection_{name}", [1, "n"]) for name in ("classes", "scores")]
        return [port("detection_boxes", [1, "n", 4]), *lists, port("num_detections", [1])]
    nodes += [node("Unsqueeze", [name, "a1"], [f"{name}_column"]) for name in ("scores", "classes")]
    nodes.append(node("Concat", ["boxes", "scores_column", "classes_column"], ["table"], axis=1))
    if layout == "varying":
        return [port("table", ["n", 6])]
    weights |= {"filler": np.zeros((300, 6), "f4"), "end": np.array([300])}
    nodes += [node("Concat", ["table", "filler"], ["long"], axis=0), node("Slice", ["long", "a0", "end"], ["cut"])]
    nodes.append(node("Unsqueeze", ["cut", "a0"], ["output0"]))
    return [port("output0", [1, 300, 6])]


def segmenter(layout="logits", bar=0.5, texture=0, stride=1, order=(0, 1, 2), path=None):
    """Class 0 is the background, and a channel's class wins where its level is above `bar`."""
    kernel = (
        np.vstack([np.zeros(3), np.eye(3)[list(order)]])[..., None, None] * np.ones((stride, stride)) * 10 / stride**2
    )
    if texture:
        kernel[1:] += (
            np.random.default_rng(texture).normal(size=kernel[1:].shape) * (1 - np.eye(3))[..., None, None] * 30
        )
    weights = {"w": np.float32(kernel), "b": np.float32([0, *[-10 * bar] * 3]), "twice": np.float32([1, 1, 2, 2])}
    nodes = [node("Conv", ["x", "w", "b"], ["z"], strides=[stride] * 2)]
    side = SIDE // stride
    last, output = {
        "logits": (node("Identity", ["z"], ["mask"]), port("mask", ["N", 4, side, side])),
        "probs": (node("Softmax", ["z"], ["mask"], axis=1), port("mask", ["N", 4, side, side])),
        "last": (node("Transpose", ["z"], ["mask"], perm=[0, 2, 3, 1]), port("mask", ["N", side, side, 4])),
        "labels": (node("ArgMax", ["z"], ["mask"], axis=1, keepdims=0), port("mask", ["N", side, side], "int64")),
        "larger": (
            node("Resize", ["z", "", "twice"], ["mask"], mode="linear"),
            port("mask", ["N", 4, 2 * side, 2 * side]),
        ),
    }[layout]
    return builders.model([*nodes, last], [port("x", ["N", 3, SIDE, SIDE])], [output], weights, path=path)

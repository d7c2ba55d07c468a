"""Tiny models whose axes are free, and pictures of several sizes for them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

SIZES = [(16, 24), (24, 16), (16, 24), (32, 40), (20, 20), (18, 30)]
MEAN = "m = GlobalAveragePool(h) f = Flatten(m) y = MatMul(f, head)"
MAP = "s = Conv(h, last) y = Sigmoid(s)"
HALVED = """d = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(h) u = Resize(d, , four) j = Add(h, u)
    s = Conv(j, last) y = Sigmoid(s)"""
BAKED = "m = AveragePool<kernel_shape = [16, 16], strides = [16, 16]>(h) f = Flatten(m) y = MatMul(f, head)"


def model(name, ending, noise=0.0, axes="3, H, W"):
    """Saves a convolution with one of the endings above. Models of little `noise` are near twins."""
    rank = axes.count(",") + 2
    output = "[N, 3]" if "head" in ending else "[N, 1, OH, OW]"
    proto = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[N, {axes}] x) => (float{output} y)'
        f"{{ c = Conv(x, first) h = Tanh(c) {ending} }}"
    )
    rng, nudge = np.random.default_rng(0), np.random.default_rng(1)
    ones = (1,) * (rank - 2)
    for key, shape in {"first": (8, int(axes[0]), *ones), "head": (8, 3), "last": (1, 8, *ones)}.items():
        values = rng.normal(size=shape)
        values = 2 * (values - values.mean(axis=int(key != "head"), keepdims=True)) + noise * nudge.normal(size=shape)
        if key in f"first {ending}":
            proto.graph.initializer.append(numpy_helper.from_array(np.float32(values), key))
    if "four" in ending:
        proto.graph.initializer.append(numpy_helper.from_array(np.float32([1, 1, 4, 4]), "four"))
    onnx.save(proto, name)
    return name


def detector(name, layout, bar=0.7):
    """Saves a detector of bright 8x8 squares, with an anchor at every place and a class for each colour."""
    endings = {
        "anchors": ("float[N, 7, A] y", "y = Concat<axis = 1>(centres, sides, scores)"),
        "queries": (
            "float[N, A, 4] pred_boxes, float[N, A, 3] logits",
            """shape = Shape(x) pair = Gather(shape, wh) size = Cast<to = 1>(pair) column = Unsqueeze(size, a1)
            middles = Div(centres, column) spans = Div(sides, column) all = Concat<axis = 1>(middles, spans)
            pred_boxes = Transpose<perm = [0, 2, 1]>(all) logits = Transpose<perm = [0, 2, 1]>(scores)""",
        ),
        "list": (
            "float[n, 4] boxes, float[n] confidences, int64[n] labels",
            """near = Sub(centres, four) far = Add(centres, four) all = Concat<axis = 1>(near, far)
            every = Transpose<perm = [0, 2, 1]>(all) picks = NonMaxSuppression(every, scores, most, iou, least)
            labels = Gather<axis = 1>(picks, i1) places = Gather<axis = 1>(picks, i2) own = Squeeze(every, a0)
            boxes = Gather(own, places) confidences = GatherND(scores, picks)""",
        ),
    }
    outputs, ending = endings[layout]
    batch = 1 if layout == "list" else "N"
    proto = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]> g (float[{batch}, 3, H, W] x) => ({outputs})
        <int64[3] flat = {{0, 0, -1}}, int64[2] wh = {{3, 2}}, int64[1] a0 = {{0}}, int64[1] a1 = {{1}},
        int64 i1 = {{1}}, int64 i2 = {{2}}, int64 i3 = {{3}}, int64[1] most = {{50}}, float[1] iou = {{0.45}},
        float[1] least = {{0.25}}, float zero = {{0}}, float one = {{1}}, float three = {{3}}, float four = {{4}},
        float eight = {{8}}, float steep = {{20}}, float bar = {{{bar}}}>
        {{ mean = AveragePool<kernel_shape = [8, 8]>(x) lead = Sub(mean, bar) raw = Mul(lead, steep) map = Sigmoid(raw)
        scores = Reshape(map, flat) best = ReduceMax<axes = [1]>(map) zeros = Mul(best, zero) ones = Add(zeros, one)
        across = CumSum(ones, i3) down = CumSum(ones, i2) cells = Concat<axis = 1>(across, down)
        starts = Reshape(cells, flat) centres = Add(starts, three) none = Mul(centres, zero) sides = Add(none, eight)
        {ending} }}"""
    )
    onnx.save(proto, name)
    return name


def pictures(sizes=SIZES):
    rng = np.random.default_rng(2)
    return [(rng.integers(90, 150, 3) + rng.integers(-30, 30, (*size, 3))).astype(np.uint8) for size in sizes]


def folder(sizes=SIZES, name="seeds"):
    Path(name).mkdir()
    for index, picture in enumerate(pictures(sizes)):
        Image.fromarray(picture).save(f"{name}/{index}.png")
    return name

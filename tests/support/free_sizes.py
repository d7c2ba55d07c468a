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


def pictures(sizes=SIZES):
    rng = np.random.default_rng(2)
    return [(rng.integers(90, 150, 3) + rng.integers(-30, 30, (*size, 3))).astype(np.uint8) for size in sizes]


def folder(sizes=SIZES, name="seeds"):
    Path(name).mkdir()
    for index, picture in enumerate(pictures(sizes)):
        Image.fromarray(picture).save(f"{name}/{index}.png")
    return name

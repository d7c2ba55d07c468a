"""`repair` on real models, each checked on inputs that it never saw: `python -m benchmarks.repair [CASE...]`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageOps

import dxonnx
from benchmarks import common, copies, resnet18, vision_models
from benchmarks.quantizing import MEAN, STD

_OVERFLOWING = 2**15
_ENLARGED = 6
"""The detector's scenes are 96 pixels wide. From 510 on, half a step of its output is more than any score."""


@dataclass(frozen=True)
class Case:
    original: Path
    broken: Path | str
    seeds: Any
    unseen: Any
    good: Path | None = None
    config: Any = None
    options: dict[str, Any] = field(default_factory=dict)


def imagenet(**options: Any) -> Case:
    """Calibrated without the mean and std. The photos' mirror images are the unseen inputs."""
    original, good, _, bad = resnet18.files()
    photos = (ImageOps.fit(Image.open(path).convert("RGB"), (256, 256)) for path in common.photos())
    mirrored = np.stack([ImageOps.mirror(photo) for photo in photos])
    return Case(original, bad, common.data() / "imagenet", mirrored, good, resnet18.CONFIG, options)


def cifar(
    style: str, plant: Callable[[Path, Path], Path], data: Path | None = None, folder: Path | None = None
) -> Case:
    data, folder = data or common.data(), folder or common.scratch("")
    original = data / "third_party/cifar10/resnet_4b.onnx"
    images = np.load(data / "cifar10/test3000.npz")["x"]
    newer = copies.saved(onnx.version_converter.convert_version(onnx.load(original), 13), folder / "resnet_4b.onnx")
    tensors = ((images[-100:] / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    good = copies.quantized(newer, folder / "resnet_4b_int8.onnx", style, tensors)
    config = {"models": {"default": {"divide": 255, "mean": MEAN, "std": STD}}}
    return Case(original, plant(good, folder / "resnet_4b_bad.onnx"), images[:400], images[400:1400], good, config)


def two_layers(good: Path, path: Path) -> Path:
    """Conv_8 and Conv_16 keep two bits of their weights."""
    copies.with_coarse_weights(good, "layer1.1.conv1.weight", 64, path)
    return copies.with_coarse_weights(path, "layer2.0.shortcut.0.weight", 64, path)


def two_ranges(good: Path, path: Path) -> Path:
    """Conv_10's is 20 times too narrow, and Conv_16's is 200 times too wide."""
    return copies.with_scale(copies.with_scale(good, "37", 0.05, path), "43", 200, path)


def _enlarged(source: Path, path: Path) -> Path:
    """The same detector for larger images: it shrinks them, and gives its boxes in their pixels."""
    proto = onnx.load(source)
    graph = proto.graph
    image = graph.input[0]
    stride = next(node for node in graph.node if node.op_type == "Mul").input[1]
    for tensor in (each for each in graph.initializer if each.name == stride):
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(numpy_helper.to_array(tensor) * _ENLARGED), stride))
    window = {"kernel_shape": [_ENLARGED] * 2, "strides": [_ENLARGED] * 2}
    graph.node.insert(0, helper.make_node("AveragePool", ["images"], [image.name], "shrink", **window))
    image.name = "images"
    for size in image.type.tensor_type.shape.dim[2:]:
        size.dim_value *= _ENLARGED
    return copies.saved(proto, path)


def yolo() -> Case:
    """Quantized from end to end, so that every score is 0."""
    from dxonnx.sample_models import mnist, scenes

    subject = vision_models.yolo()
    original = _enlarged(subject.original, common.scratch("yolo.onnx"))
    _, digits = mnist.read_mnist(common.data() / "mnist")
    small = scenes.compose(digits, 230, np.random.default_rng(2)).images
    images = small.repeat(_ENLARGED, axis=1).repeat(_ENLARGED, axis=2)
    tensors = images[:30, None] / 255
    broken = copies.quantized(original, common.scratch("yolo_bad.onnx"), "QDQ", tensors)
    layers = {"op_types_to_quantize": ["Conv", "Relu"]}
    good = copies.quantized(original, common.scratch("yolo_int8.onnx"), "QDQ", tensors, **layers)
    return Case(original, broken, images[30:130], images[130:], good, subject.config)


def overflow(data: Path | None = None, folder: Path | None = None) -> Case:
    """Conv_8 is scaled up and Conv_10 down, which changes no answer in float32. onnx's evaluator computes in halves."""
    case = cifar("dynamic", lambda good, _: good, data, folder)
    original = (folder or common.scratch("")) / "resnet_4b_scaled.onnx"
    copies.saved(onnx.load(case.original), original)
    for name, factor in {
        "conv1.weight": _OVERFLOWING,
        "conv1.bias": _OVERFLOWING,
        "conv2.weight": 1 / _OVERFLOWING,
    }.items():
        copies.changed(original, f"layer1.1.{name}", partial(np.multiply, factor), original)
    half = copies.halved(original, original.with_stem("resnet_4b_fp16"))
    return Case(original, f"{half}@reference", case.seeds[:100], case.unseen[:200], None, case.config)


CASES = {
    "resnet18": imagenet,
    "resnet18-float-only": partial(imagenet, float_only=True),
    **{f"cifar-layers-{style}": partial(cifar, style, two_layers) for style in copies.FORMATS},
    **{f"cifar-ranges-{style}": partial(cifar, style, two_ranges) for style in copies.FORMATS[:2]},
    "yolo": yolo,
    "fp16": overflow,
}


def measure(case: Case, fixed: Path) -> dict[str, Any]:
    started = sum(os.times()[:4])
    result = dxonnx.repair(
        case.original, case.broken, case.seeds, fixed, config=case.config, overwrite=True, **case.options
    ).check()
    seconds = sum(os.times()[:4]) - started
    runtime = "".join(str(case.broken).partition("@")[1:])
    models = {"broken": case.broken, "repaired": f"{fixed}{runtime}", "good": case.good}
    found = dxonnx.diff([case.original, *filter(None, models.values())], case.unseen, config=case.config)
    row = {"nodes": result.nodes, "ranges": [each.tensor for each in result.ranges]}
    row["held out"] = f"{result.before.agreement:.1%} to {result.after.agreement:.1%}"
    for role, copy in zip(models, found.copies, strict=False):
        row[role] = f"{min(each.judged_agreement for each in copy.outputs):.1%}"
        row[f"diff, {role}"] = copy.grade
    ratios = {"size": result.after.bytes / result.before.bytes}
    ratios["time"] = result.after.milliseconds / result.before.milliseconds
    return row | ratios | {"trials": result.trials, "CPU seconds": seconds}


def main() -> None:
    for name in common.choose(CASES):
        row = measure(CASES[name](), common.scratch(f"repaired-{name}.onnx"))
        common.publish(f"repair-{name}", [row | {"ranges": len(row["ranges"])}])


if __name__ == "__main__":
    main()

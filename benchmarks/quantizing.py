"""int8 copies of a CIFAR-10 ResNet, calibrated well and badly, and the figures that tell them apart."""

from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

import dxonnx
from benchmarks import common
from benchmarks.copies import Calibration
from dxonnx.commands.diff.records import CopyDiff

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)


def cifar_copies(data: Path, folder: Path) -> tuple[Path, dict[str, Path]]:
    """The float file, and its copies. The bad ones saw calibration images that were scaled wrongly."""
    original, images = data / "third_party/cifar10/resnet_2b.onnx", np.load(data / "cifar10/test3000.npz")["x"][-200:]
    newer = onnx.version_converter.convert_version(onnx.load(original), 13)
    onnx.save(newer, folder / "float.onnx")
    right = (images / 255 - MEAN) / STD
    copies = {}
    for name, tensors in {"good": right, "unnormalised": images / 255, "too wide": right * 40}.items():
        copies[name] = folder / f"{name}.onnx"
        reader = Calibration(newer.graph.input[0].name, tensors.transpose(0, 3, 1, 2))
        quantization.quantize_static(folder / "float.onnx", copies[name], reader)
    return original, copies


def verdict(copy: CopyDiff) -> dict[str, object]:
    (output,) = copy.outputs
    low, high = output.loss_interval
    return {
        "agreement": f"{output.judged_agreement:.1%}",
        "error": output.error,
        "expected loss": f"{output.loss:.1%} ({low:.1%} to {high:.1%})",
        "diff": copy.grade,
    }


def main() -> None:
    original, copies = cifar_copies(common.data(), common.scratch(""))
    seeds = common.data() / "cifar10/test3000.npz"
    config = {"models": {"default": {"divide": 255, "mean": MEAN, "std": STD}}}
    rows = []
    for name, copy in copies.items():
        row = {"calibration": name} | verdict(dxonnx.diff([original, copy], seeds, config=config, limit=300).copies[0])
        for margin in (0.001, 1):
            search = {"constraints": "noise", "steps": 60, "min_margin": margin, "shrink": False}
            run = dxonnx.fuzz([original, copy], seeds, config=config, limit=300, **search)
            row["accuracy, float and int8"] = " and ".join(f"{share:.1%}" for share in run.info.totals.accuracy)
            row[f"finding rate at margin {margin}"] = f"{run.finding_rate:.1%}"
        rows.append(row)
    common.publish("quantizing", rows)


if __name__ == "__main__":
    main()

"""ImageNet's ResNet-18 under `diff`: int8 copies that were calibrated well and badly, and OpenVINO."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from PIL import Image, ImageOps

import dxonnx
from benchmarks import common
from benchmarks.copies import Calibration
from benchmarks.quantizing import verdict
from dxonnx.sample_models import imagenet, training

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CONFIG = {
    "input": {"resize": 256, "crop": [224, 224]},
    "models": {"default": {"divide": 255, "mean": MEAN, "std": STD}},
}
#: The last photos of the folder calibrate, so that the first ones are fresh.
CALIBRATION_PHOTOS = 32


def files() -> list[Path]:
    """The float file, two good copies, and one that was calibrated without the mean and std. Each is built once."""
    folder = common.RESULTS / "models" / "resnet18"
    paths = [folder / f"resnet18{suffix}.onnx" for suffix in ("", "_int8", "_int8_reduced", "_int8_bad")]
    original, good, reduced, bad = paths
    if not bad.exists():
        folder.mkdir(parents=True, exist_ok=True)
        model = imagenet.load_pretrained(common.IMAGENET["resnet18"])
        training.export(model.network, (3, 224, 224), original)
        photos = common.photos()[-CALIBRATION_PHOTOS:]
        crops = [ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in photos]
        shares = np.stack(crops) / 255
        right = (shares - MEAN) / STD
        name = onnx.load(original).graph.input[0].name
        for copy, tensors in ((good, right), (reduced, right), (bad, shares)):
            reader = Calibration(name, tensors.transpose(0, 3, 1, 2))
            quantization.quantize_static(original, copy, reader, per_channel=True, reduce_range=copy == reduced)
    return paths


def main() -> None:
    original, *copies = files()
    found = dxonnx.diff([original, *copies], common.data() / "imagenet", config=CONFIG)
    common.publish("resnet18", [{"copy": copy.name} | verdict(copy) for copy in found.copies])
    if importlib.util.find_spec("openvino"):
        forms = [f"{original}@openvino", f"{original}@openvino,precision=f32"]
        found = dxonnx.diff([original, *forms], common.data() / "imagenet", config=CONFIG, limit=30)
        rows = [
            {"precision": model.precision} | verdict(copy)
            for model, copy in zip(found.models[1:], found.copies, strict=True)
        ]
        common.publish("resnet18-openvino", rows)


if __name__ == "__main__":
    main()

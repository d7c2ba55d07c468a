"""The detectors and the segmenter of `benchmarks.vision`, each with a good and a broken int8 copy. Built once."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from onnxruntime import quantization
from PIL import Image

from benchmarks import common
from benchmarks.copies import Calibration

DETR = "facebook/detr-resnet-50"
_DETR_SIDE = 320
_PHOTOS = 20
_CALIBRATION_PHOTOS = 8
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Subject:
    original: Path
    good: Path
    broken: Path
    seeds: Path
    config: Path


def _copy(original: Path, name: str, tensors: Callable[[], np.ndarray], **options: Any) -> Path:
    path = original.with_stem(f"{original.stem}_{name}")
    if not path.exists():
        reader = Calibration(onnx.load(original).graph.input[0].name, tensors())
        options |= {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(original, path, reader, **options)
    return path


def _scenes(stem: str) -> tuple[Path, Callable[[], np.ndarray]]:
    folder = common.RESULTS / "models" / "scenes"
    if not folder.exists():
        recipe = ["-m", "dxonnx.sample_models.scenes", str(common.data() / "mnist"), "--out", str(folder)]
        subprocess.run([sys.executable, *recipe], check=True)

    def tensors() -> np.ndarray:
        from dxonnx.sample_models import mnist, scenes

        digits, _ = mnist.read_mnist(common.data() / "mnist")
        return scenes.compose(digits, 100, np.random.default_rng(1)).images[:, None] / 255

    return folder / f"{stem}.onnx", tensors


def yolo() -> Subject:
    """The good copy leaves the decoding in floats. The broken one has boxes and scores quantized in one tensor."""
    original, tensors = _scenes("detector")
    good = _copy(original, "int8", tensors, op_types_to_quantize=["Conv", "Relu"])
    broken = _copy(original, "broken", tensors)
    return Subject(original, good, broken, original.with_name("seeds"), original.with_name("config.yaml"))


def segmenter() -> Subject:
    """The broken copy was calibrated on grey levels that weren't divided by 255."""
    original, tensors = _scenes("segmenter")
    good = _copy(original, "int8", tensors)
    broken = _copy(original, "broken", lambda: tensors() * 255)
    return Subject(original, good, broken, original.with_name("seeds"), original.with_name("config.yaml"))


def _export_detr(path: Path) -> None:
    import torch
    import transformers

    detector = transformers.AutoModelForObjectDetection.from_pretrained(DETR, attn_implementation="eager")

    class Plain(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.detector = detector

        def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            answer = self.detector(pixel_values=pixels)
            return answer.logits, answer.pred_boxes

    example = (torch.rand(1, 3, _DETR_SIDE, _DETR_SIDE),)
    names = {"input_names": ["pixel_values"], "output_names": ["logits", "pred_boxes"]}
    torch.onnx.export(Plain().eval(), example, path, opset_version=18, external_data=False, verbose=False, **names)
    labels = [detector.config.id2label.get(place, "N/A") for place in range(detector.config.num_labels)]
    fed = {"divide": 255, "mean": list(_MEAN), "std": list(_STD), "labels": labels}
    config = {"models": {"default": fed}, "constraints": [{"noise": {"linf": 4}}]}
    path.with_name("config.yaml").write_text(yaml.safe_dump(config))


def detr() -> Subject:
    """The good copy has its transformer quantized dynamically, as is usual for one.

    The broken one has its convolutions quantized, calibrated on pixels that weren't normalised.
    """
    original = common.RESULTS / "models" / "detr" / "detr.onnx"
    photos = sorted((common.data() / "imagenet").glob("*.JPEG"))
    seeds = original.with_name("seeds")
    if not original.exists():
        seeds.mkdir(parents=True, exist_ok=True)
        for photo in photos[:_PHOTOS]:
            shutil.copyfile(photo, seeds / photo.name)
        _export_detr(original)

    def pixels() -> np.ndarray:
        images = [Image.open(photo).convert("RGB").resize((_DETR_SIDE,) * 2) for photo in photos[-_CALIBRATION_PHOTOS:]]
        return np.stack(images).transpose(0, 3, 1, 2)

    good = original.with_stem("detr_int8")
    if not good.exists():
        quantization.quantize_dynamic(original, good, ["MatMul"], per_channel=True, reduce_range=True)
    broken = _copy(original, "broken", pixels, op_types_to_quantize=["Conv"])
    return Subject(original, good, broken, seeds, original.with_name("config.yaml"))


SUBJECTS = {"yolo": yolo, "segmenter": segmenter, "detr": detr}

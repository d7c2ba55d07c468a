"""Lists the input scales that a model may want its images in: the one that it describes, or the usual ones."""

from typing import Any

from dxonnx.inputs.types import input_type
from dxonnx.model_files.descriptions.base import IMAGENET_SCALE
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.descriptions import scale_of
from dxonnx.models.requirements import image_shape

UNIT = "0 to 1"
RAW = "0 to 255"
IMAGENET = "ImageNet's mean and std"
_IMAGENET_CLASSES = (1000, 1001)
"""Without a class for the background, and with one."""
Scales = dict[str, dict[str, Any]]
"""Input scales by name, each as the settings that feed a model so."""


def _white_to_scale(adapter: Adapter) -> float | None:
    """Gives the seeds' value of white, if they are pixels whose scale for this model is still open."""
    settings = adapter.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None) or adapter.form.saved_as.get(
        "preprocessed"
    ):
        return None
    takes_images = image_shape(adapter.preprocessor.spec, settings) is not None
    return input_type(adapter.form).white_level(model_takes_images=takes_images)


def described(owner: Adapter, adapter: Adapter) -> Scales:
    """Gives the scale in `owner`'s description, if `adapter` can feed so. An integer input scales its pixels itself."""
    white = _white_to_scale(adapter)
    shapes = [image_shape(each.preprocessor.spec, each.settings) for each in (owner, adapter)]
    if white is None or not (shapes[0] and shapes[1]) or shapes[0][2] != shapes[1][2]:
        return {}
    options = scale_of(owner.file, white)
    for own in options.values():
        if "int" in adapter.preprocessor.spec.dtype and (own["divide"] != white / 255 or "mean" in own):
            return {}
        if adapter.settings.channels:
            own.pop("channels", None)
    return options


def conventions(adapter: Adapter, classes: int) -> Scales:
    """Gives the usual scales by name, the default first, or none where there is nothing to choose."""
    shape = image_shape(adapter.preprocessor.spec, adapter.settings)
    white = _white_to_scale(adapter)
    if white is None:
        return {}
    if own := described(adapter, adapter):
        return own
    if "int" in adapter.preprocessor.spec.dtype:
        return {RAW: {"divide": white / 255, "mean": 128.0 if adapter.preprocessor.spec.dtype == "int8" else None}}
    options: Scales = {
        UNIT: {"divide": white},
        RAW: {"divide": white / 255},
        "-1 to 1": {"divide": white, "mean": 0.5, "std": 0.5},
    }
    grid = input_type(adapter.form).pixel_grid
    if grid is None or ((shape and shape[2]) or grid[2]) != 3:
        return options | {"MNIST's mean and std": {"divide": white, "mean": 0.1307, "std": 0.3081}}
    options[IMAGENET] = {"divide": white, "mean": IMAGENET_SCALE.mean, "std": IMAGENET_SCALE.std}
    if classes in _IMAGENET_CLASSES:
        caffe = {"divide": white / 255, "mean": (103.939, 116.779, 123.68), "channels": "bgr"}
        return {IMAGENET: options[IMAGENET], **options, "Caffe's BGR less the mean": caffe}
    cifar = {"divide": white, "mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    return options | {"CIFAR-10's mean and std": cifar}


def default_convention(adapter: Adapter) -> dict[str, Any]:
    """Gives the settings of the likeliest scale, before anything is known of the outputs."""
    return next(iter(conventions(adapter, classes=0).values()), {})

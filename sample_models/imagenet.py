"""Export pretrained ImageNet classifiers: `python -m dxonnx.sample_models.imagenet [NAME...] --out DIR`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import torch
import yaml
from torch import Tensor, nn

from dxonnx.errors import ConfigError, ModelError
from dxonnx.sample_models import recipe, training

DEFAULT_NAMES = ("vgg16", "vgg19", "resnet50")
_CLASSES = 1000


@dataclass(frozen=True)
class Pretrained:
    """A network from (batch, 3, side, side) to logits, which takes `(RGB / 255 - mean) / std`."""

    network: nn.Module
    side: int
    mean: Sequence[float]
    std: Sequence[float]


class _Logits(nn.Module):
    """A transformers classifier as a plain function of its pixels."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.classifier(pixel_values=pixels).logits
        return logits


def _from_torchvision(name: str) -> Pretrained:
    from torchvision import models

    weights = models.get_model_weights(name).DEFAULT
    steps = weights.transforms()
    return Pretrained(models.get_model(name, weights=weights), steps.crop_size[0], steps.mean, steps.std)


def _from_timm(name: str) -> Pretrained:
    import timm

    network = timm.create_model(f"hf-hub:{name}", pretrained=True)
    steps = timm.data.resolve_model_data_config(network)  # type: ignore[attr-defined, no-untyped-call]
    return Pretrained(network, steps["input_size"][-1], steps["mean"], steps["std"])


def _from_transformers(name: str) -> Pretrained:
    import transformers

    steps = transformers.AutoImageProcessor.from_pretrained(name).to_dict()
    # Eager attention exports as plain products and a softmax, with no guard against masked rows.
    classifier = transformers.AutoModelForImageClassification.from_pretrained(name, attn_implementation="eager")
    size = steps["crop_size"] if steps.get("do_center_crop") else steps["size"]
    side = size.get("height") or size["shortest_edge"]
    if not steps.get("do_normalize", True):
        return Pretrained(_Logits(classifier), side, (0, 0, 0), (1, 1, 1))
    return Pretrained(_Logits(classifier), side, steps["image_mean"], steps["image_std"])


def load_pretrained(name: str) -> Pretrained:
    """Fetch torchvision's `vgg16`, timm's `timm/resnet18.a1_in1k` or transformers' `owner/model`."""
    try:
        if name.startswith("timm/"):
            return _from_timm(name)
        return _from_transformers(name) if "/" in name else _from_torchvision(name)
    except ImportError as error:
        raise ModelError(f"{name} can't be loaded: {error}.", "Run `pip install 'dxonnx[recipes]'`.") from error
    except Exception as error:  # Each hub client has errors of its own.
        raise ModelError(
            f"{name} can't be fetched: {error}",
            "Check the name and the network. Names look like vgg16, timm/resnet18.a1_in1k or owner/model.",
        ) from error


def file_names(names: Sequence[str]) -> dict[str, str]:
    """Gives the model for each file. `vit=owner/model` names its file; `timm/resnet18.a1_in1k` is resnet18.onnx."""
    files: dict[str, str] = {}
    for text in names:
        stem, _, name = text.rpartition("=")
        stem = stem or name.rstrip("/").rpartition("/")[2].partition(".")[0]
        if not re.fullmatch(r"\w[\w.-]*", stem) or f"{stem}.onnx" in files:
            raise ConfigError(
                f"{text} can't be written to {stem}.onnx: the name is taken, or is no plain file name.",
                f"Name the file yourself, as in other={name}.",
            )
        files[f"{stem}.onnx"] = name
    return files


def _labels(model: Pretrained) -> dict[str, str]:
    """Gives the setting for ImageNet's class names, unless the model has some other number of classes."""
    with torch.no_grad():
        classes = model.network.eval()(torch.zeros(1, 3, model.side, model.side)).shape[1]
    return {"labels": "imagenet"} if classes == _CLASSES else {}


def export_pretrained(model: Pretrained, path: Path) -> None:
    """Write `model`, and add its preprocessing and classes to the `models` that end the `config.yaml` beside it."""
    training.export(model.network, (3, model.side, model.side), path)
    steps = {"divide": 255, "mean": list(model.mean), "std": list(model.std), **_labels(model)}
    entry = yaml.safe_dump(steps, default_flow_style=True, sort_keys=False, width=200)
    with path.with_name("config.yaml").open("a", encoding="utf-8") as config:
        config.write(f"  {path.name}: {entry}")


@click.command()
@click.argument("names", nargs=-1)
@recipe.out_option
def command(names: tuple[str, ...], out: Path) -> None:
    """Export pretrained classifiers, by default vgg16, vgg19 and resnet50, and a config for them.

    A name is torchvision's (vgg16), timm's (timm/resnet18.a1_in1k) or that of a transformers model
    (google/vit-base-patch16-224). STEM=NAME writes it to STEM.onnx.
    """
    for number, (file, name) in enumerate(file_names(names or DEFAULT_NAMES).items()):
        model = load_pretrained(name)
        if number == 0:  # Not before: a failed download would leave a folder that blocks the next try.
            recipe.start_folder(out, "imagenet")
        export_pretrained(model, out / file)
        click.echo(f"{out / file}: {name}, {model.side}x{model.side}")


if __name__ == "__main__":
    recipe.run(command)

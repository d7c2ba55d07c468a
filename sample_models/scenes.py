"""Train a small detector and segmenter on scenes of digits: `python -m dxonnx.sample_models.scenes MNIST --out DIR`."""

from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from dxonnx.events import Listener, ignore
from dxonnx.sample_models import recipe, training
from dxonnx.sample_models.mnist import Digits, read_mnist
from dxonnx.sample_models.training import Array

SIDE = 96
_STRIDE = 8
_CELLS = SIDE // _STRIDE
_CLASSES = 10
_DIGIT_SIDES = (24, 40)
"""Each digit lies in a quarter of the scene of its own, so none hides another."""
_FILLED = 0.6
"""The chance that a quarter after the first holds a digit."""
_INK = 64
"""The grey level from which a pixel is part of its digit."""
_RARE = -4.0
"""The first logit of every class, since few anchors hold an object."""
_SEEDS = 100


@dataclass(frozen=True)
class Scenes:
    """Pictures of digits, with the right answers for a segmenter and a detector."""

    images: Array
    """`(count, SIDE, SIDE)`, grey levels."""
    masks: Array
    """The same shape: 0 for the background, else the digit plus 1."""
    anchors: Array
    """`(count, 5, cells, cells)`: each anchor's box as centre and size in pixels, and its digit plus 1, or 0."""


def compose(digits: Digits, count: int, rng: np.random.Generator) -> Scenes:
    """Draws scenes of one to four digits of random sizes and brightness, on a blotchy ground."""
    shape = (count, SIDE, SIDE)
    scenes = Scenes(np.zeros(shape, np.uint8), np.zeros(shape, np.uint8), np.zeros((count, 5, _CELLS, _CELLS), "f4"))
    for index in range(count):
        blotches = Image.fromarray(rng.integers(0, 90, (6, 6), np.uint8))
        scenes.images[index] = blotches.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        for quarter in rng.permutation(4)[: 1 + rng.binomial(3, _FILLED)]:
            _add_digit(scenes, index, digits, int(quarter), rng)
    return scenes


def _add_digit(scenes: Scenes, index: int, digits: Digits, quarter: int, rng: np.random.Generator) -> None:
    pick = rng.integers(len(digits.labels))
    side = int(rng.integers(*_DIGIT_SIDES))
    ink = np.asarray(Image.fromarray(digits.images[pick]).resize((side, side), Image.Resampling.BILINEAR))
    top, left = np.array(divmod(quarter, 2)) * SIDE // 2 + rng.integers(0, SIDE // 2 - side + 1, 2)
    window = (index, slice(top, top + side), slice(left, left + side))
    scenes.images[window] = np.maximum(scenes.images[window], ink * rng.uniform(0.7, 1))
    scenes.masks[window] = (ink >= _INK) * (digits.labels[pick] + 1)
    inked = np.argwhere(ink >= _INK) + np.array([top, left])
    y, x = (inked.min(axis=0) + inked.max(axis=0) + 1) / 2
    height, width = np.ptp(inked, axis=0) + 1
    # The four anchors around its centre answer for it.
    row, column = (max(round(at / _STRIDE) - 1, 0) for at in (y, x))
    answer = np.array([x, y, width, height, digits.labels[pick] + 1])
    scenes.anchors[index, :, row : row + 2, column : column + 2] = answer[:, None, None]


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """Gives YOLOv8's layout, `(batch, 4 + classes, anchors)`: centres and sizes in pixels, then probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = _block(1, 12, 2)
        self.coarse = nn.Sequential(_block(12, 24, 2), _block(24, 48, 2), _block(48, 48), _block(48, 48))
        self.boxes = nn.Conv2d(48, 4, 1)
        self.classes = nn.Conv2d(48, _CLASSES, 1)
        nn.init.constant_(self.classes.get_parameter("bias"), _RARE)
        steps = torch.arange(_CELLS) + 0.5
        usual_size = torch.full((2, _CELLS, _CELLS), 2.0)
        self.origins = nn.Buffer(torch.cat([torch.stack(torch.meshgrid(steps, steps, indexing="xy")), usual_size]))

    def decode(self, features: Tensor) -> Tensor:
        """Gives each anchor's box, as centre and size in pixels."""
        boxes: Tensor = (self.boxes(features) + self.origins) * _STRIDE
        return boxes

    def forward(self, images: Tensor) -> Tensor:
        features = self.coarse(self.fine(images))
        return torch.cat([self.decode(features).flatten(2), self.classes(features).flatten(2).sigmoid()], dim=1)


class Segmenter(nn.Module):
    """Gives logits at half the image's size, from the detector's features. Class 0 is the background."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector
        self.which = nn.Conv2d(48, 1 + _CLASSES, 1)
        self.where = nn.Conv2d(12, 1 + _CLASSES, 1)

    def decode(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Gives each pixel's logits, from the detector's fine and coarse features."""
        logits: Tensor = self.where(fine) + functional.interpolate(self.which(coarse), scale_factor=4, mode="bilinear")
        return logits

    def forward(self, images: Tensor) -> Tensor:
        fine = self.detector.fine(images)
        return self.decode(fine, self.detector.coarse(fine))


def train(scenes: Scenes, epochs: int, listener: Listener = ignore, detector: Detector | None = None) -> Segmenter:
    """Trains a segmenter with its detector, whose features it shares. `detector` may be one of other layers."""
    detector = detector or Detector()
    segmenter = Segmenter(detector)

    def loss(batch: Array) -> Tensor:
        fine = detector.fine(torch.from_numpy(scenes.images[batch, None]) / 255)
        coarse = detector.coarse(fine)
        anchors = torch.from_numpy(scenes.anchors[batch])
        wanted = functional.one_hot(anchors[:, 4].long(), 1 + _CLASSES).permute(0, 3, 1, 2)[:, 1:].float()
        held = anchors[:, 4:] > 0
        classes = functional.binary_cross_entropy_with_logits(detector.classes(coarse), wanted, reduction="sum")
        boxes = ((detector.decode(coarse) - anchors[:, :4]).abs() * held).sum() / _STRIDE
        masks = torch.from_numpy(scenes.masks[batch, ::2, ::2]).long()
        pixels = functional.cross_entropy(segmenter.decode(fine, coarse), masks)
        # Few pixels are ink, so their mean loss is small beside the anchors'.
        return (classes + boxes) / held.sum() + 10 * pixels

    schedule = training.AdamSchedule(epochs, batch_size=16, learning_rate=1e-2)
    training.fit(segmenter, loss, len(scenes.images), schedule, listener)
    return segmenter


@click.command()
@click.argument("mnist", type=recipe.SOURCE)
@recipe.out_option
@click.option("--scenes", "count", type=click.IntRange(min=1), default=8000, show_default=True)
@recipe.epochs_option(3)
@recipe.rng_seed_option
def command(mnist: Path, out: Path, count: int, epochs: int, rng_seed: int) -> None:
    """Write detector.onnx, segmenter.onnx, a config, and scenes of test digits as seeds."""
    known, unseen = read_mnist(mnist)
    recipe.start_folder(out, "scenes")
    rng = np.random.default_rng(rng_seed)
    with training.seeded(rng_seed):
        segmenter = train(compose(known, count, rng), epochs, recipe.show)
    tests = compose(unseen, _SEEDS, rng)
    for index, image in enumerate(tests.images):
        recipe.save_png(image, out / "seeds" / f"{index:03d}.png")
    inputs = tests.images[:, None] / 255
    shares = training.predict(training.export(segmenter.detector, (1, SIDE, SIDE), out / "detector.onnx"), inputs)
    digits = tests.anchors[:, 4].reshape(_SEEDS, -1)
    right = (shares[:, 4:].argmax(axis=1) + 1 == digits)[digits > 0].mean()
    click.echo(f"{out / 'detector.onnx'}: the right digit at {right:.1%} of the anchors that hold one")
    logits = training.predict(training.export(segmenter, (1, SIDE, SIDE), out / "segmenter.onnx"), inputs)
    masks = tests.masks[:, ::2, ::2]
    right = (logits.argmax(axis=1) == masks)[masks > 0].mean()
    click.echo(f"{out / 'segmenter.onnx'}: the right digit at {right:.1%} of the inked pixels")


if __name__ == "__main__":
    recipe.run(command)

"""The three DAVE steering models: `python -m dxonnx.sample_models.driving FRAMES STEERING.csv --out DIR`."""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor, nn

from dxonnx.events import Listener, ignore
from dxonnx.sample_models import recipe, training
from dxonnx.sample_models.frames import SIDE, read_drive, split_by_time
from dxonnx.sample_models.training import Array

EPOCHS = 8
BATCH_SIZE = 32
LEARNING_RATE = 5e-4
"""Half of Adam's usual one, for batches so small."""
BRIGHTNESS = (0.7, 1.3)
"""Training frames are dimmed and brightened within this, since one drive sees little change of light."""
MAX_SHIFT = 8  # pixels
RADIANS_PER_PIXEL = 0.01


class Angle(nn.Module):
    """A last unit as a steering angle, in radians."""

    def forward(self, unit: Tensor) -> Tensor:
        return 2 * torch.atan(unit)


def _dave(layers: list[nn.Module]) -> nn.Sequential:
    """Puts standardisation before the layers, and the steering angle after them."""
    return nn.Sequential(training.Standardise(0.5, 0.25), *layers, Angle())


def dave_orig() -> nn.Sequential:
    """Builds DAVE-2. Like the other two, it maps (batch, 3, 100, 100), RGB from 0 to 1, to (batch, 1) radians."""
    layers: list[nn.Module] = []
    for shape in ((3, 24, 5, 2), (24, 36, 5, 2), (36, 48, 5, 2), (48, 64, 3, 1), (64, 64, 3, 1)):
        layers += [nn.Conv2d(*shape), nn.ReLU()]
    return _dave([*layers, nn.Flatten(), *training.dense(64 * 5 * 5, 1164, 100, 50, 10, 1)])


def dave_norminit() -> nn.Sequential:
    """Builds `dave_orig`, with its dense layers started from a truncated normal distribution."""
    network = dave_orig()
    for layer in network:
        if isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=0.1, a=-0.2, b=0.2)
            nn.init.zeros_(layer.bias)
    return network


def dave_dropout() -> nn.Sequential:
    """Builds a DAVE of fewer layers, with pooling and dropout."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(64 * 10 * 10, 500), nn.ReLU(), nn.Dropout(0.5)]
    layers += [nn.Linear(500, 100), nn.ReLU(), nn.Dropout(0.25)]
    return _dave([*layers, *training.dense(100, 20, 1)])


DAVES: dict[str, Callable[[], nn.Sequential]] = {
    "dave_orig": dave_orig,
    "dave_norminit": dave_norminit,
    "dave_dropout": dave_dropout,
}


def as_input(frames: Array) -> Array:
    """Turns (count, 100, 100, 3) grey levels into the models' input: (count, 3, 100, 100), from 0 to 1."""
    return (frames.astype(np.float32) / 255).transpose(0, 3, 1, 2)


def _augmented(frames: Array, angles: Array) -> tuple[Tensor, Tensor]:
    """Mirror, shift and dim each frame. One short drive is otherwise learnt by its scenery, not its road."""
    count = len(frames)
    sides = torch.randint(2, (count,)).numpy() * 2 - 1
    shifts = torch.randint(-MAX_SHIFT, MAX_SHIFT + 1, (count,)).numpy()
    columns = np.clip(np.arange(SIDE) - shifts[:, None], 0, SIDE - 1)
    moved = np.stack([frame[:, row[::side]] for frame, row, side in zip(frames, columns, sides, strict=True)])
    pixels = torch.from_numpy(as_input(moved)) * torch.empty(count, 1, 1, 1).uniform_(*BRIGHTNESS)
    # Positive angles steer left, so a road moved to the right asks for less.
    targets = (angles - shifts * RADIANS_PER_PIXEL) * sides
    return pixels.clamp_(max=1), torch.from_numpy(targets).float()[:, None]


def train_dave(
    name: str,
    frames: Array,
    angles: Array,
    out: Path,
    *,
    epochs: int = EPOCHS,
    rng_seed: int = 0,
    listener: Listener = ignore,
) -> Path:
    """Train one of `DAVES` on (count, 100, 100, 3) grey levels and (count,) radians, and write it to `out`."""

    def loss(batch: Array) -> Tensor:
        pixels, targets = _augmented(frames[batch], angles[batch])
        return nn.functional.mse_loss(network(pixels), targets)

    with training.seeded(rng_seed):
        network = training.channels_last(DAVES[name]())
        training.fit(network, loss, len(frames), training.AdamSchedule(epochs, BATCH_SIZE, LEARNING_RATE), listener)
    return training.export(network, (3, SIDE, SIDE), out)


@click.command()
@click.argument("frames", type=recipe.SOURCE)
@click.argument("steering", type=recipe.SOURCE)
@recipe.out_option
@recipe.epochs_option(EPOCHS)
@recipe.rng_seed_option
def command(frames: Path, steering: Path, out: Path, epochs: int, rng_seed: int) -> None:
    """Train the DAVE models on FRAMES (a folder or a zip file) and the angles in STEERING (a CSV file).

    Exits with 1 if a model is no better on the held-out frames than always steering straight.
    """
    drive = read_drive(frames, steering)
    train, test = split_by_time(len(drive.names))
    recipe.start_folder(out, "driving")
    for index in test:
        recipe.save_png(drive.frames[index], out / "seeds" / f"{drive.names[index]}.png")
    straight = np.mean(drive.angles[test] ** 2)
    click.echo(f"{len(train):,} frames to train on, {len(test):,} held out; steering straight: MSE {straight:.4f}")
    errors = []
    for offset, name in enumerate(DAVES):
        path = out / f"{name}.onnx"
        examples = (drive.frames[train], drive.angles[train])
        train_dave(name, *examples, path, epochs=epochs, rng_seed=rng_seed + offset, listener=recipe.show)
        answers = training.predict(path, as_input(drive.frames[test]), batch_size=BATCH_SIZE)[:, 0]
        errors.append(np.mean((answers - drive.angles[test]) ** 2))
        click.echo(f"{path}: held-out MSE {errors[-1]:.4f}")
    if not np.max(errors) < straight:
        raise click.ClickException("Not every model beats steering straight. Give more frames or --epochs.")


if __name__ == "__main__":
    recipe.run(command)

"""The three Android malware classifiers: `python -m dxonnx.sample_models.android DATA --out DIR`."""

import math
from pathlib import Path

import click
import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from dxonnx.events import Listener, ignore
from dxonnx.sample_models import apps, recipe, training
from dxonnx.sample_models.apps import Apps
from dxonnx.sample_models.training import Array

HIDDEN = {"app_c1": (200, 200), "app_c2": (50, 50), "app_c3": (200, 10)}
HELD_OUT = 0.25
BATCH_SIZE = 64
STEPS = 500
LEARNING_RATE = 1e-3
"""Adam's usual one."""


class SparseLinear(nn.Module):
    """A dense layer for sparse rows of ones, which reads and updates only the weights that they touch."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = math.sqrt(6 / (inputs + outputs))
        weight = torch.empty(inputs, outputs).uniform_(-bound, bound)
        self.table = nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, rows: csr_array) -> Tensor:
        sums: Tensor = self.table(torch.from_numpy(rows.indices), torch.from_numpy(rows.indptr[:-1]))
        return sums + self.bias

    def as_dense(self) -> nn.Linear:
        """Gives an ordinary layer that computes the same."""
        layer = nn.Linear(self.table.num_embeddings, self.table.embedding_dim, device="meta")
        layer.weight = nn.Parameter(self.table.weight.detach().T.contiguous())
        layer.bias = self.bias
        return layer


def train_android(
    name: str,
    train: Apps,
    out: Path,
    *,
    epochs: int | None = None,
    rng_seed: int = 0,
    listener: Listener = ignore,
) -> Path:
    """Train one of `HIDDEN`, and write it to `out`. It takes dense rows of 0 and 1, and gives two logits.

    Without `epochs`, it trains for two, or for as many as a small data set needs to fill `STEPS` batches.
    """
    count, features = train.rows.shape
    labels = torch.from_numpy(train.labels)
    # Malware is rare, and an unweighted loss is nearly content with calling everything benign.
    weights = 1 / torch.bincount(labels).float()

    def loss(batch: Array) -> Tensor:
        return nn.functional.cross_entropy(network(train.rows[batch]), labels[batch], weights)

    with training.seeded(rng_seed):
        first = SparseLinear(features, HIDDEN[name][0])
        network = nn.Sequential(first, nn.ReLU(), *training.dense(*HIDDEN[name], 2))
        schedule = training.AdamSchedule(epochs or max(2, STEPS * BATCH_SIZE // count), BATCH_SIZE, LEARNING_RATE)
        training.fit(network, loss, count, schedule, listener)
    network[0] = first.as_dense()
    del first
    return training.export(network, (features,), out)


def _write_seeds(test: Apps, out: Path, as_table: bool) -> None:
    recipe.start_folder(out, "android" if as_table else "drebin")
    if as_table:
        table = np.column_stack([test.rows.toarray(), test.labels])
        recipe.write_table(out / "seeds.csv", [*test.vocabulary, "Label"], table)
    else:
        apps.write_lines(out / "vocabulary.txt", test.vocabulary)
        test.write_malware(out / "malware")


def _score(path: Path, test: Apps) -> str:
    """Says how accurate an exported model is on the held-out apps, in all and for each class."""
    right = training.predict(path, test.rows, batch_size=128).argmax(axis=1) == test.labels
    malware = right[test.labels == 1].mean()
    benign = right[test.labels == 0].mean()
    return f"{path}: held-out accuracy {right.mean():.2%} (malware {malware:.2%}, benign {benign:.2%})"


@click.command()
@click.argument("data", type=recipe.SOURCE, required=False)
@recipe.out_option
@click.option("--generated", is_flag=True, help="Make up apps of Drebin's shape, in place of DATA.")
@click.option("--apps", "count", default=20_000, show_default=True, help="How many apps to generate.")
@click.option("--features", default=apps.DREBIN_FEATURES, show_default=True, help="How many features.")
@click.option("--epochs", type=click.IntRange(min=1), help="By default 2, and more for few apps.")
@recipe.rng_seed_option
def command(
    data: Path | None,
    out: Path,
    generated: bool,
    count: int,
    features: int,
    epochs: int | None,
    rng_seed: int,
) -> None:
    """Train the Android classifiers on DATA: Drebin's folder, or TUANDROMD.csv."""
    if generated == (data is not None):
        raise click.UsageError("Give either DATA or --generated.")
    if data is None:
        every = apps.generate_apps(count, features, rng_seed)
    else:
        every = apps.read_drebin(data) if data.is_dir() else apps.read_tuandromd(data)
    mask = training.held_out(every.labels, HELD_OUT, rng_seed)
    train = every.take(~mask)
    test = every.take(mask)
    _write_seeds(test, out, as_table=data is not None and data.is_file())
    click.echo(
        f"{len(train.names):,} apps to train on, {len(test.names):,} held out, {len(test.vocabulary):,} features"
    )
    for offset, name in enumerate(HIDDEN):
        path = out / f"{name}.onnx"
        train_android(name, train, path, epochs=epochs, rng_seed=rng_seed + offset, listener=recipe.show)
        click.echo(_score(path, test))


if __name__ == "__main__":
    recipe.run(command)

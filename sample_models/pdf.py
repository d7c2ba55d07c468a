"""The three PDF malware classifiers: `python -m dxonnx.sample_models.pdf DATA --out DIR`."""

from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from torch import nn

from dxonnx.events import Listener, ignore
from dxonnx.sample_models import recipe, training
from dxonnx.sample_models.training import Array

HIDDEN = {"pdf_c1": (200, 200), "pdf_c2": (200, 200, 200), "pdf_c3": (200, 200, 200, 200)}
EPOCHS = 5
LEARNING_RATE = 1e-3
"""Adam's usual one."""

# Mimicus's files, as the paper splits them.
_TRAIN = ("contagio-ben.csv", "contagio-mal.csv")
_TEST = ("google-ben.csv", "virustotal-mal.csv")
_EXPECTED = f"a folder with Mimicus's {', '.join(_TRAIN + _TEST)}, or with train.csv[.gz] and test.csv[.gz]"
_TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Documents:
    """Labelled PDF files. `values` is (count, features), raw and float64; a label of 1 is malicious."""

    features: list[str]
    values: Array
    labels: Array


def read_documents(folder: Path) -> tuple[Documents, Documents]:
    """Reads the training and the test documents, with the same columns in the same order."""
    with recipe.reading(folder, _EXPECTED):
        train = _rows(folder, "train", _TRAIN)
        features = [name for name in train[0] if name not in ("class", "label", "filename")]
        return _parse(train, features), _parse(_rows(folder, "test", _TEST), features)


def _rows(folder: Path, part: str, published: tuple[str, ...]) -> list[dict[str, str]]:
    """Reads `train.csv` or `test.csv`, or else the files that were `published` for that part."""
    paths = sorted(folder.glob(f"{part}.csv*"))[:1] or [folder / name for name in published]
    return [row for path in paths for row in recipe.read_rows(path)]


def _parse(rows: list[dict[str, str]], features: list[str]) -> Documents:
    columns = [*features, "class" if "class" in rows[0] else "label"]
    table = np.array([[float(_TRUTHS.get(row[name].lower(), row[name])) for name in columns] for row in rows])
    if not np.isin(table[:, -1], (0, 1)).all():
        raise ValueError(f"{columns[-1]} holds something other than 0 and 1")
    return Documents(features, table[:, :-1], table[:, -1].astype(np.int64))


def train_pdf(
    name: str,
    train: Documents,
    out: Path,
    *,
    epochs: int = EPOCHS,
    rng_seed: int = 0,
    listener: Listener = ignore,
) -> Path:
    """Train one of `HIDDEN`, and write it to `out`. It takes raw features and gives two probabilities."""
    spread = train.values.std(axis=0)
    standardise = training.Standardise(train.values.mean(axis=0), np.where(spread > 0, spread, 1))
    with training.seeded(rng_seed):
        network = nn.Sequential(standardise, *training.dense(len(train.features), *HIDDEN[name], 2))
        schedule = training.AdamSchedule(epochs, learning_rate=LEARNING_RATE)
        training.fit_classifier(network, train.values.astype(np.float32), train.labels, schedule, listener)
    return training.export(network.append(nn.Softmax(dim=1)), (len(train.features),), out)


@click.command()
@click.argument("data", type=recipe.SOURCE)
@recipe.out_option
@recipe.epochs_option(EPOCHS)
@recipe.rng_seed_option
def command(data: Path, out: Path, epochs: int, rng_seed: int) -> None:
    """Train the PDF classifiers on DATA: Mimicus's data folder, or one with train.csv and test.csv."""
    train, test = read_documents(data)
    recipe.start_folder(out, "pdf")
    # Shuffled, so that `--limit` takes both classes.
    seeds = np.random.default_rng(rng_seed).permutation(np.column_stack([test.values, test.labels]))
    recipe.write_table(out / "seeds.csv", [*test.features, "label"], seeds)
    click.echo(f"{len(train.labels):,} documents to train on, {len(test.labels):,} to test on")
    for offset, name in enumerate(HIDDEN):
        path = out / f"{name}.onnx"
        train_pdf(name, train, path, epochs=epochs, rng_seed=rng_seed + offset, listener=recipe.show)
        click.echo(f"{path}: test accuracy {training.accuracy(path, test.values, test.labels):.2%}")


if __name__ == "__main__":
    recipe.run(command)

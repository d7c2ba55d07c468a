"""What the recipes share as commands: their options, their output folder and how they speak."""

import csv
import gzip
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dxonnx.errors import ConfigError, DxonnxError, SeedError
from dxonnx.events import Event, Progress

CONFIGS = Path(__file__).resolve().parent / "configs"
SOURCE = click.Path(exists=True, path_type=Path)

_Function = TypeVar("_Function", bound=Callable[..., Any])

out_option = click.option("--out", "-o", required=True, type=click.Path(path_type=Path), help="A new or empty folder.")
rng_seed_option = click.option("--rng-seed", type=click.IntRange(min=0), default=0, show_default=True)


def epochs_option(default: int) -> Callable[[_Function], _Function]:
    return click.option("--epochs", type=click.IntRange(min=1), default=default, show_default=True)


def run(command: click.Command) -> None:
    """Run a recipe. Bad input exits with 2, as it does from `dxonnx`."""
    try:
        command()
    except DxonnxError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)


def show(event: Event) -> None:
    """Print an event on stderr."""
    text = f"  {event.stage} {event.done}/{event.total}" if isinstance(event, Progress) else event.text
    click.echo(text, err=True)


def start_folder(out: Path, domain: str) -> None:
    """Make the output folder, with the domain's config in it as `config.yaml`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} already holds something.", "Choose another --out, or remove it.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "config.yaml").write_bytes((CONFIGS / f"{domain}.yaml").read_bytes())
    except OSError as error:
        raise ConfigError(f"{out} can't be written: {error.strerror}.", "Choose another --out.") from error


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turn a failure to parse `path` into an error that says what was `expected` there."""
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise SeedError(f"{path} can't be read: {cause}.", f"Expected {expected}.") from error


def save_png(pixels: NDArray[np.uint8], path: Path) -> None:
    """Write (height, width) or (height, width, 3) grey levels, making the folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, optimize=True)


def read_rows(path: Path) -> list[dict[str, str]]:
    """Reads the rows of a CSV file with a header, gzipped or not."""
    opener: Callable[..., Any] = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = list(csv.DictReader(file, restval=""))
    if not rows:
        raise ValueError(f"{path.name} has no rows")
    return rows


def write_table(path: Path, header: Iterable[str], values: NDArray[Any]) -> None:
    """Write (rows, columns) numbers as CSV, whole ones with no decimal point."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows([repr(value).removesuffix(".0") for value in row] for row in values.tolist())

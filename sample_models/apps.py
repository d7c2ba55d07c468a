"""Android apps as sparse rows of features: Drebin's, TUANDROMD's, or generated ones of Drebin's shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dxonnx.errors import ConfigError
from dxonnx.sample_models.recipe import read_rows, reading

DREBIN_FEATURES = 545_333
FEATURES_AN_APP = 48
MANIFEST_SHARE = 0.43
MANIFEST = ("feature", "permission", "activity", "service_receiver", "provider", "intent")
CODE = ("api_call", "call", "real_permission", "url")

_FEWEST_APPS = 80
"""With fewer, the tenth that are malware are too few to train on and to hold out."""
_FAMILIES = "sha256_family.csv"


@dataclass(frozen=True)
class Apps:
    """Labelled apps. `rows` is a sparse (apps, features) array of ones in `vocabulary`'s order, and 1 is malware."""

    names: list[str]
    vocabulary: list[str]
    rows: csr_array
    labels: NDArray[np.int64]

    def __post_init__(self) -> None:
        malware = int(self.labels.sum())
        if min(malware, len(self.labels) - malware) < 1:
            raise ValueError(f"{malware} of its {len(self.labels)} apps are malware, and both classes are needed")

    def take(self, mask: NDArray[np.bool_]) -> "Apps":
        kept = np.flatnonzero(mask)
        return Apps([self.names[index] for index in kept], self.vocabulary, self.rows[kept], self.labels[kept])

    def write_malware(self, folder: Path) -> None:
        """Write the malware as Drebin does: a file an app, a feature a line."""
        folder.mkdir()
        for index in np.flatnonzero(self.labels):
            columns = self.rows.indices[self.rows.indptr[index] : self.rows.indptr[index + 1]]
            write_lines(folder / self.names[index], (self.vocabulary[column] for column in columns))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write feature names, one a line, with any bytes that aren't UTF-8 as they were read."""
    path.write_bytes("".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape"))


def _sparse(apps: Sequence[Sequence[int] | NDArray[Any]], width: int) -> csr_array:
    """Builds sparse rows of ones from each app's columns."""
    columns = np.concatenate([np.sort(np.asarray(app, np.int64)) for app in apps])
    starts = np.cumsum([0, *map(len, apps)])
    return csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(apps), width))


def read_drebin(folder: Path) -> Apps:
    """Read a folder with `sha256_family.csv`, and the apps beside it or in `feature_vectors/`."""
    with reading(folder, f"Drebin's folder: {_FAMILIES}, and feature_vectors/ with a file an app"):
        malware = {row["sha256"] for row in read_rows(folder / _FAMILIES)}
        lists = folder / "feature_vectors" if (folder / "feature_vectors").is_dir() else folder
        paths = sorted(path for path in lists.glob("[!.]*") if path.is_file() and path.suffix in ("", ".txt"))
        columns: dict[str, int] = {}
        apps = [[columns.setdefault(name, len(columns)) for name in _features(path)] for path in paths]
        if not columns:
            raise ValueError("it has no feature lists")
        labels = np.array([path.stem in malware for path in paths], np.int64)
        return Apps([path.name for path in paths], list(columns), _sparse(apps, len(columns)), labels)


def _features(path: Path) -> list[str]:
    """Reads the distinct features that an app's file lists."""
    # Bytes split only at real line ends, where text would split at form feeds inside a name too.
    names = {line.strip().decode("utf-8", "surrogateescape") for line in path.read_bytes().splitlines()}
    return sorted(names - {""})


def read_tuandromd(path: Path) -> Apps:
    """Reads the distinct apps of `TUANDROMD.csv`. Most rows are repeats, which would leak into any test set."""
    with reading(path, "TUANDROMD.csv: a 0 or 1 for each feature, and a Label of malware or goodware"):
        rows = [row for row in read_rows(path) if row["Label"]]
        vocabulary = [name for name in rows[0] if name != "Label"]
        classes = {"goodware": 0, "malware": 1, "0": 0, "1": 1}
        distinct: dict[tuple[int, ...], int] = {}
        for row in rows:
            present = tuple(column for column, name in enumerate(vocabulary) if float(row[name]))
            distinct.setdefault(present, classes[row["Label"]])
        names = [f"app{number}" for number in range(len(distinct))]
        return Apps(names, vocabulary, _sparse(list(distinct), len(vocabulary)), np.array([*distinct.values()]))


def generate_apps(count: int = 20_000, features: int = DREBIN_FEATURES, rng_seed: int = 0) -> Apps:
    """Makes up apps of Drebin's shape. A tenth are malware, and each has 48 features drawn by Zipf's law.

    The two classes rank the features alike, except that a random tenth of them trade places.
    """
    if count < _FEWEST_APPS or features < 10 * FEATURES_AN_APP:
        raise ConfigError(
            f"{count} apps of {features} features are too few to generate.",
            f"Ask for at least {_FEWEST_APPS} apps and {10 * FEATURES_AN_APP} features.",
        )
    rng = np.random.default_rng(rng_seed)
    rankings = np.tile(rng.permutation(features), (2, 1))
    traded = rng.choice(features, features // 10, replace=False)
    rankings[1, traded] = rng.permutation(rankings[0, traded])
    labels = rng.permutation(np.arange(count) < count // 10).astype(np.int64)
    zipf = np.cumsum(1 / np.arange(1, features + 1))
    apps = [rankings[label, _distinct_ranks(zipf, rng)] for label in labels]
    manifest = rng.random(features) < MANIFEST_SHARE
    kinds = np.where(manifest, rng.choice(MANIFEST, features), rng.choice(CODE, features))
    vocabulary = [f"{kind}::generated{column}" for column, kind in enumerate(kinds)]
    return Apps([f"app{number:06}" for number in range(count)], vocabulary, _sparse(apps, features), labels)


def _distinct_ranks(cumulative: NDArray[Any], rng: np.random.Generator) -> list[int]:
    """Draws one app's distinct ranks from a `cumulative` distribution."""
    ranks: set[int] = set()
    while missing := FEATURES_AN_APP - len(ranks):
        ranks.update(np.searchsorted(cumulative, rng.random(missing) * cumulative[-1]).tolist())
    return sorted(ranks)

"""Sparse seeds: svmlight files, and Drebin's feature lists."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.events import Caution, Event, Note
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.form import Array, Features, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.tables.features import feature_types, positions
from dxonnx.text import read_lines, some

FAMILIES = "sha256_family.csv"


def _matrix(rows: Sequence[Mapping[int, float]], width: int) -> Any:
    from scipy.sparse import csr_array

    ends = np.cumsum([0, *map(len, rows)])
    places = np.fromiter((place for row in rows for place in row), np.int64)
    values = np.fromiter((value for row in rows for value in row.values()), np.float32)
    return csr_array((values, places, ends), shape=(len(rows), width))


def sparse_form(matrix: Any, names: Sequence[str] | None, saved: Mapping[str, Any]) -> InputSpec:
    width = matrix.shape[1]
    low, high = (np.asarray(x.toarray(), np.float64).ravel() for x in (matrix.min(axis=0), matrix.max(axis=0)))
    whole = np.ones(width, bool)
    whole[matrix.indices[matrix.data != np.rint(matrix.data)]] = False
    features = Features(names or positions(width), feature_types(whole, low, high), low, high, named=bool(names))
    return InputSpec("table", (width,), "float32", features=features, sparse=True, saved_as=saved)


def read_vocabulary(path: Path, options: ReadOptions) -> list[str]:
    requirements = options.requirements
    names = options.decoder.lines(path)
    if len(set(names)) != len(names):
        seen: set[str] = set()
        twice = next(name for name in names if name in seen or seen.add(name))  # type: ignore[func-returns-value]
        raise SeedError(f"{path} lists {twice!r} twice.", "List each feature once, in the models' order.")
    if len(names) != (requirements.feature_count or len(names)) or not names:
        count = requirements.feature_count or 0
        problem = f"{requirements.asked_by} takes {count:,} features, but {path} lists {len(names):,}."
        raise SeedError(problem, "List one feature a line, in the models' order.")
    return names


def read_feature_lists(
    folder: Path, files: Mapping[str, Path], vocabulary: Sequence[str], options: ReadOptions
) -> Seeds:
    """One file an app, one feature a line. Features outside the vocabulary are no input of the models."""
    places = {name: place for place, name in enumerate(vocabulary)}
    rows: dict[str, dict[int, float]] = {}
    skipped = []
    unknown = set[str]()
    readings: list[Event] = []
    decoder = replace(options.decoder, on_event=readings.append)
    for name, path in files.items():
        if len(rows) == options.limit:
            break
        try:
            lines = decoder.lines(path)
        except SeedError as error:
            skipped.append(error.problem.rstrip("."))
            continue
        row = {places[line]: 1.0 for line in lines if line in places}
        if lines and not row:
            skipped.append(f"{name}: none of its lines is in the vocabulary")
            continue
        rows[name] = row
        unknown.update(line for line in lines if line not in places)
    if not rows:
        raise SeedError(f"{folder} has no readable feature list. {some(skipped, 2)}", "Check the vocabulary.")
    if readings:
        # The first speaks for all: one program wrote the folder.
        options.on_event(readings[0])
    if unknown:
        options.on_event(Caution(f"Features that the vocabulary lacks are left out: {some(sorted(unknown), 3)}."))
    matrix = _matrix(list(rows.values()), len(vocabulary))
    form = sparse_form(matrix, vocabulary, {"format": "list"})
    return Seeds(form, matrix, list(rows), _malware_labels(folder, rows), source=str(folder), skipped=skipped)


def _malware_labels(folder: Path, names: Iterable[str]) -> list[str] | None:
    """1 for the apps in Drebin's list of malware, which lies in the folder or beside it."""
    path = next((path for path in (folder / FAMILIES, folder.parent / FAMILIES) if path.is_file()), None)
    if path is None:
        return None
    malware = {row[0] for row in csv.reader(read_lines(path, SeedError))}
    return [str(int(Path(name).stem in malware or Path(name).name in malware)) for name in names]


def parse_svmlight(line: str) -> tuple[str, dict[int, float]]:
    """A line's label and its values by index. Raises ValueError."""
    words = line.split("#")[0].split()
    label = words.pop(0) if words and ":" not in words[0] else ""
    row = {}
    for word in words:
        index, _, text = word.partition(":")
        if index == "qid":
            continue
        if not (index.isascii() and index.isdigit()) or len(index) > 9 or int(index) in row:
            raise ValueError(f"{word!r:.40} is not a new `index:value`")
        row[int(index)] = float(text)
        if not math.isfinite(row[int(index)]) or abs(row[int(index)]) > 3e38:
            raise ValueError(f"{word!r:.40} has no finite value")
    return label, row


def read_svmlight(path: Path, names: Sequence[str] | None, options: ReadOptions) -> Seeds:
    labels = []
    rows = list[dict[int, float]]()
    for line in options.decoder.lines(path):
        if line.startswith("#"):
            continue
        try:
            label, row = parse_svmlight(line)
        except ValueError as error:
            remedy = "Write each seed as `label index:value index:value ...`."
            raise SeedError(f"{path}, row {len(rows) + 1}: {error}.", remedy) from error
        labels.append(label)
        rows.append(row)
    used = {index for row in rows for index in row}
    if not used:
        raise SeedError(f"{path} holds no `index:value` pair.", "Give one seed a line.")
    base = int(0 not in used)
    width = len(names) if names else options.requirements.feature_count or max(used) + 1 - base
    if max(used) - base >= min(width, limits.SPARSE_FEATURES):
        most = min(width, limits.SPARSE_FEATURES)
        raise SeedError(f"{path} uses the index {max(used):,}, past the limit of {most:,} features.", "Check it.")
    if base and max(used) < width:
        reading = f"{path} never uses index 0, so indexes are read as starting at 1."
        options.on_event(Caution(f"{reading} If they start at 0, add `0:0` to one row."))
    elif not base:
        options.on_event(Note(f"{path}: indexes start at 0."))
    matrix = _matrix([{index - base: value for index, value in row.items()} for row in rows[: options.limit]], width)
    form = sparse_form(matrix, names, {"format": "svmlight", "base": base})
    kept = labels[: options.limit]
    extras = {"label": np.array(kept, dtype=object)}
    return Seeds(form, matrix, [f"row {i}" for i in range(len(kept))], kept, extras, str(path))


def encode_sparse(value: Array, form: InputSpec, extras: Extras) -> bytes:
    assert form.features is not None
    places = np.flatnonzero(value != 0).tolist()
    if form.saved_as["format"] == "list":
        return "".join(f"{form.features.names[place]}\n" for place in places).encode()
    pairs = (f"{place + form.saved_as['base']}:{value[place]:.9g}" for place in places)
    return (" ".join([str(extras.get("label", "")) or "0", *pairs]) + "\n").encode()


@lru_cache(maxsize=1)
def _places(features: Features) -> dict[str, int]:
    return {name: place for place, name in enumerate(features.names)}


def decode_sparse(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    value = np.zeros(form.shape, np.float32)
    if form.saved_as["format"] == "list":
        places = _places(form.features)
        value[[places[line] for line in data.decode().split("\n") if line]] = 1
        return value, {}
    label, row = parse_svmlight(data.decode())
    value[[index - form.saved_as["base"] for index in row]] = list(row.values())
    return value, {"label": np.array(label, dtype=object)}

"""Reads and saves sparse seeds: svmlight files, and folders of feature lists."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.events import Caution, Event
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.folders import folder_labels
from dxonnx.inputs.form import Array, Features, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.tables.features import feature_types, positions
from dxonnx.text import read_bytes, read_lines, some

_HEADER_BYTES = 1000
"""Enough of a file to see the comments at its top, or the names of its first two columns."""
_STATED_BASE = re.compile(r"^# Column indices are (zero|one)-based", re.MULTILINE)
"""scikit-learn writes this above a file that was given a comment."""
_LABEL_COLUMN = re.compile(rb'[^,\n]*,"?(label|family)"?[,\r\n]', re.IGNORECASE)


def _matrix(rows: Sequence[Mapping[int, float]], width: int) -> Any:
    from scipy.sparse import csr_array

    ends = np.cumsum([0, *map(len, rows)])
    indexes = np.fromiter((index for row in rows for index in row), np.int64)
    values = np.fromiter((value for row in rows for value in row.values()), np.float32)
    return csr_array((values, indexes, ends), shape=(len(rows), width))


def sparse_form(matrix: Any, names: Sequence[str] | None, saved: Mapping[str, Any]) -> InputSpec:
    """Gives the stored form of the rows of a sparse matrix."""
    width = matrix.shape[1]
    low, high = (np.asarray(x.toarray(), np.float64).ravel() for x in (matrix.min(axis=0), matrix.max(axis=0)))
    whole = np.ones(width, bool)
    whole[matrix.indices[matrix.data != np.rint(matrix.data)]] = False
    features = Features(names or positions(width), feature_types(whole, low, high), low, high, named=bool(names))
    return InputSpec("table", (width,), "float32", features=features, sparse=True, saved_as=saved)


def read_vocabulary(path: Path, options: ReadOptions) -> list[str]:
    """Reads the names of the features, one a line, in the models' order."""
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
    """Reads a seed from each file, with a feature a line. Features outside the vocabulary are left out."""
    indexes = {name: position for position, name in enumerate(vocabulary)}
    rows: dict[str, dict[int, float]] = {}
    skipped = []
    unknown = set[str]()
    readings: list[Event] = []
    decoder = replace(options.decoder, on_event=readings.append)
    listed = list(files)
    for name in (listed[index] for index in options.file_order(listed)):
        if len(rows) == options.limit:
            break
        try:
            lines = decoder.lines(files[name])
        except SeedError as error:
            skipped.append(error.problem.rstrip("."))
            continue
        row = {indexes[line]: 1.0 for line in lines if line in indexes}
        if lines and not row:
            skipped.append(f"{name}: none of its lines is in the vocabulary")
            continue
        rows[name] = row
        unknown.update(line for line in lines if line not in indexes)
    if not rows:
        raise SeedError(f"{folder} has no readable feature list. {some(skipped, 2)}", "Check the vocabulary.")
    if readings:
        # The first speaks for all: one program wrote the folder.
        options.on_event(readings[0])
    if unknown:
        options.on_event(Caution(f"Features that the vocabulary lacks are left out: {some(sorted(unknown), 3)}."))
    names = [name for name in listed if name in rows]
    matrix = _matrix([rows[name] for name in names], len(vocabulary))
    form = sparse_form(matrix, vocabulary, {"format": "list"})
    labels = _listed_labels(folder, names) or folder_labels(names)
    return Seeds(form, matrix, names, labels, source=str(folder), skipped=skipped)


def _listed_labels(folder: Path, names: Sequence[str]) -> list[str] | None:
    """Reads labels from a CSV in the folder or beside it, with the files' names in its first column.

    A second column `label` holds their labels. One called `family` makes it a list of malware, whose label is 1.
    """
    for path in (*sorted(folder.glob("*.csv")), *sorted(folder.resolve().parent.glob("*.csv"))):
        try:
            header = read_bytes(path, SeedError, first=_HEADER_BYTES)
        except SeedError:
            continue
        if not (column := _LABEL_COLUMN.match(header)):
            continue
        cells = {row[0]: row[1] for row in csv.reader(read_lines(path, SeedError)[1:]) if len(row) > 1}
        found = [cells.get(name, cells.get(Path(name).name, cells.get(Path(name).stem))) for name in names]
        if column[1].lower() == b"family":
            return [str(int(cell is not None)) for cell in found]
        if any(found):
            return [cell or "" for cell in found]
    return None


def parse_svmlight(line: str) -> tuple[str, dict[int, float]]:
    """Gives a line's label and its values by index. Raises ValueError."""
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
    """Reads an svmlight file as sparse seeds."""
    labels = []
    rows = []
    numbers = []
    text = options.decoder.text(path)
    for number, line in enumerate(re.split(r"\r*\n|\r", text), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            label, row = parse_svmlight(line)
        except ValueError as error:
            remedy = "Write each seed as `label index:value index:value ...`."
            raise SeedError(f"{path}, row {number}: {error}.", remedy) from error
        labels.append(label)
        rows.append(row)
        numbers.append(number)
    used = {index for row in rows for index in row}
    if not used:
        raise SeedError(f"{path} holds no `index:value` pair.", "Give one seed a line.")
    known_width = len(names) if names else options.requirements.feature_count
    if max(used) > (most := min(known_width or math.inf, limits.SPARSE_FEATURES)) - (0 in used):
        raise SeedError(f"{path} uses the index {max(used):,}, past the limit of {most:,} features.", "Check it.")
    base = _first_index(path, text, used, known_width, options.settings.first_index)
    width = known_width or max(used) + 1 - base
    chosen = options.chosen(len(rows), labels)
    matrix = _matrix([{index - base: value for index, value in rows[row].items()} for row in chosen], width)
    form = sparse_form(matrix, names, {"format": "svmlight", "base": base})
    kept = [labels[row] for row in chosen]
    extras = {"label": np.array(kept, dtype=object)}
    return options.out_of(
        Seeds(form, matrix, [f"row {numbers[row]}" for row in chosen], kept, extras, str(path)), len(rows)
    )


def _first_index(path: Path, text: str, used: set[int], width: int | None, given: int | None) -> int:
    """Finds the number of a file's first feature.

    LIBSVM counts features from 1 and scikit-learn from 0. A wrong guess would shift every one of them.
    """
    possible = [base for base in (0, 1) if base <= min(used) and max(used) - base < (width or math.inf)]
    if given is not None and given not in possible:
        problem = f"{path} uses the indexes {min(used):,} to {max(used):,}, so they don't start at {given}."
        raise SeedError(problem, "Mend `input.first_index` in the config.")
    if given is not None:
        return given
    if len(possible) == 1:
        return possible[0]
    if stated := _STATED_BASE.search(text[:_HEADER_BYTES]):
        return int(stated[1] == "one")
    raise SeedError(
        f"{path} uses neither the index 0 nor the last one, so its indexes could start at 0 or at 1.",
        "Set `input: {first_index: 0}` in the config for scikit-learn's files, or `1` for LIBSVM's.",
    )


def encode_sparse(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives one sparse input as the bytes of a file in its seeds' format."""
    assert form.features is not None
    indexes = np.flatnonzero(value != 0).tolist()
    if form.saved_as["format"] == "list":
        return "".join(f"{form.features.names[index]}\n" for index in indexes).encode()
    pairs = (f"{index + form.saved_as['base']}:{value[index]:.9g}" for index in indexes)
    return (" ".join([str(extras.get("label", "")) or "0", *pairs]) + "\n").encode()


@lru_cache(maxsize=1)
def _places(features: Features) -> dict[str, int]:
    return {name: index for index, name in enumerate(features.names)}


def decode_sparse(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    """Reads back what `encode_sparse` wrote."""
    value = np.zeros(form.shape, np.float32)
    if form.saved_as["format"] == "list":
        indexes = _places(form.features)
        value[[indexes[line] for line in data.decode().split("\n") if line]] = 1
        return value, {}
    label, row = parse_svmlight(data.decode())
    value[[index - form.saved_as["base"] for index in row]] = list(row.values())
    return value, {"label": np.array(label, dtype=object)}

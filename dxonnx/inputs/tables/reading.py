"""Finds out which form a table comes in: delimited text, svmlight, feature lists, a data frame or a sparse matrix."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import folder_labels, suffix_of
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables import sparse
from dxonnx.inputs.tables.delimited import read_grid
from dxonnx.inputs.tables.rows import frame_grid, table_seeds
from dxonnx.text import read_text

_SVMLIGHT = (".svm", ".svmlight", ".libsvm")
_SNIFFED_CHARACTERS = 100_000
_SNIFFED_LINES = 3
"""The start of a file tells svmlight from delimited text. Its first line may be a seed with no feature set."""


def read_table(source: Any, options: ReadOptions) -> Seeds | None:
    if isinstance(source, Path):
        return _read_file(source, options)
    if isinstance(source, Folder):
        return _read_feature_lists(source, options)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return table_seeds(frame_grid(source, options.limit), options.settings, options.requirements, options.on_event)
    if hasattr(source, "tocsr"):
        matrix = source.tocsr()[: options.limit].astype(np.float32)
        form = sparse.sparse_form(matrix, _vocabulary(options), {"format": "svmlight", "base": 1})
        return Seeds(form, matrix, [f"row {i}" for i in range(matrix.shape[0])], source="the matrix")
    return None


def _read_file(path: Path, options: ReadOptions) -> Seeds:
    suffix = suffix_of(path)
    text = "" if suffix in _SVMLIGHT else read_text(path, SeedError)
    if suffix in _SVMLIGHT or (suffix not in (".csv", ".tsv") and _is_svmlight(text)):
        return sparse.read_svmlight(path, _vocabulary(options), options.requirements, options.limit, options.on_event)
    grid = read_grid(text, str(path), options.settings.header, options.limit, options.on_event)
    return table_seeds(grid, options.settings, options.requirements, options.on_event)


def _read_feature_lists(folder: Folder, options: ReadOptions) -> Seeds | None:
    vocabulary = _vocabulary(options)
    if not vocabulary:
        return None
    listing = Path(options.settings.vocabulary or "").resolve()
    lists = {n: path for n, path in folder.files.items() if path.name != sparse.FAMILIES and path.resolve() != listing}
    seeds = sparse.read_feature_lists(folder.path, lists, vocabulary, options.limit, options.on_event)
    seeds = replace(seeds, labels=seeds.labels or folder_labels(list(seeds.names)))
    return options.out_of(seeds, len(lists), folder_labels(list(lists)))


def _vocabulary(options: ReadOptions) -> list[str] | None:
    path = options.settings.vocabulary
    return sparse.read_vocabulary(Path(path), options.requirements) if path else None


def _is_svmlight(text: str) -> bool:
    lines = [line for line in text[:_SNIFFED_CHARACTERS].splitlines() if line.strip() and not line.startswith("#")]
    try:
        return any(sparse.parse_svmlight(line)[1] for line in lines[:_SNIFFED_LINES])
    except ValueError:
        return False

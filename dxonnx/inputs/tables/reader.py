"""Finds out which form a table comes in: rows and columns, svmlight, feature lists or a sparse matrix."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.events import ignore
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import suffix_of
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables import formats, sparse
from dxonnx.text import read_bytes

_SVMLIGHT = (".svm", ".svmlight", ".libsvm")
_SNIFFED_BYTES = 100_000
_SNIFFED_LINES = 3
"""The start of a file tells svmlight from delimited text. Its first line may be a seed with no feature set."""


def read_table(source: Any, options: ReadOptions) -> Seeds | None:
    """Reads the rows of a table as seeds. Gives None for a source that is no table."""
    if isinstance(source, Path) and not formats.is_table(source) and _is_svmlight(source, options):
        return sparse.read_svmlight(source, _vocabulary(options), options)
    if isinstance(source, Path) or formats.is_table(source):
        return _read_grid(source, options)
    if isinstance(source, Folder):
        return _read_feature_lists(source, options)
    if hasattr(source, "tocsr"):
        rows = options.chosen(source.shape[0])
        matrix = source.tocsr()[rows].astype(np.float32)
        form = sparse.sparse_form(matrix, _vocabulary(options), {"format": "svmlight", "base": 1})
        return options.out_of(
            Seeds(form, matrix, [f"index {row}" for row in rows], source="the matrix"), source.shape[0]
        )
    return None


def _read_grid(source: Any, options: ReadOptions) -> Seeds:
    # Only a run on a table waits for pyarrow to load.
    from dxonnx.inputs.tables.cells import table_seeds
    from dxonnx.inputs.tables.columns import assign_roles
    from dxonnx.inputs.tables.sources import limited, read_grid

    roles_of = partial(assign_roles, settings=options.settings, requirements=options.requirements, on_event=ignore)
    grid = read_grid(source, options)
    grid, roles = limited(grid, roles_of(grid, on_event=options.on_event), source, options, roles_of)
    return table_seeds(grid, roles, options)


def _read_feature_lists(folder: Folder, options: ReadOptions) -> Seeds | None:
    vocabulary = _vocabulary(options)
    if not vocabulary:
        return None
    listing = Path(options.settings.vocabulary or "").resolve()
    lists = {n: path for n, path in folder.files.items() if suffix_of(path) != ".csv" and path.resolve() != listing}
    return options.out_of(sparse.read_feature_lists(folder.path, lists, vocabulary, options), len(lists))


def _vocabulary(options: ReadOptions) -> list[str] | None:
    path = options.settings.vocabulary
    return sparse.read_vocabulary(Path(path), options) if path else None


def _is_svmlight(path: Path, options: ReadOptions) -> bool:
    if suffix_of(path) in _SVMLIGHT:
        return True
    start = read_bytes(path, SeedError, first=_SNIFFED_BYTES)
    text = replace(options.decoder, on_event=ignore).decode(start, path, whole=False)
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    try:
        return any(sparse.parse_svmlight(line)[1] for line in lines[:_SNIFFED_LINES])
    except ValueError:
        return False

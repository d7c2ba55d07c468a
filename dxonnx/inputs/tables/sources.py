"""Reads a grid from any file or object that holds a table."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from dxonnx.errors import SeedError
from dxonnx.events import Event, ignore
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import suffix_of
from dxonnx.inputs.strata import is_sorted
from dxonnx.inputs.tables import csv_files, formats, frames, json_lines, workbooks
from dxonnx.inputs.tables.columns import Roles
from dxonnx.inputs.tables.grid import Grid
from dxonnx.inputs.tables.layout import find_layout
from dxonnx.lfs import refuse_pointer
from dxonnx.text import read_bytes

_FIRST_BYTES = 2**22
_GROWTH = 4
"""With a limit, a text file's first bytes are read, and then so many times more until they hold enough rows."""
_ROWS_TO_TELL_ORDER = 10_000
"""A few rows often share a label by chance. This many tell a sorted table from a shuffled one, before all is read."""


def read_grid(source: Any, options: ReadOptions, known_names: Collection[str] = ()) -> Grid:
    """Gives the first `options.limit` rows of what `formats.is_table` takes, or of a text file of any name.

    A first row that holds one of `known_names` is the header.
    """
    if isinstance(source, Folder):
        for part in source.files.values():
            refuse_pointer(part, SeedError)
        return frames.read_parquet(source.path, options.limit)
    if not isinstance(source, Path):
        return frames.frame_grid(source, options.limit)
    if suffix_of(source) in formats.PARQUET:
        return frames.read_parquet(source, options.limit)
    if suffix_of(source) in formats.WORKBOOKS:
        return workbooks.read_workbook(source, options, known_names)
    first = options.limit and _FIRST_BYTES
    while True:
        events: list[Event] = []
        grid = _read_text_file(source, first, replace(options, on_event=events.append), known_names)
        if grid is not None:
            for event in events:
                options.on_event(event)
            return grid
        first = first and first * _GROWTH


def limited(
    first: Grid,
    roles: Roles,
    source: Any,
    options: ReadOptions,
    roles_of: Callable[[Grid], Roles],
    known_names: Collection[str] = (),
) -> tuple[Grid, Roles]:
    """Gives the rows that the limit takes. It reads beyond the `first` only if the table is sorted by its label."""
    if options.limit is None:
        return first, roles
    if len(first) < options.limit:
        return replace(first, available=len(first)), roles

    def labels(grid: Grid, roles: Roles) -> list[str] | None:
        return None if roles.label is None else grid.texts(roles.label, str.strip).tolist()

    def needs_more(grid: Grid, roles: Roles) -> bool:
        if options.rows is not None:
            return options.rows[-1] >= len(grid)
        return is_sorted(labels(grid, roles) or ())

    grid = first
    for count in (options.limit + _ROWS_TO_TELL_ORDER, None):
        if not needs_more(grid, roles):
            break
        grid = read_grid(source, replace(options, limit=count, on_event=ignore), known_names)
        # Later records of JSON may bring more columns.
        roles = roles_of(grid)
        if count is None or len(grid) < count:
            grid = replace(grid, available=len(grid))
            break
    return (first if grid is first else grid.take(options.chosen(len(grid), labels(grid, roles)))), roles


def _read_text_file(path: Path, first: int | None, options: ReadOptions, known_names: Collection[str]) -> Grid | None:
    """Reads a text file's table, or gives None where the `first` bytes hold too few rows.

    Each copy of a large file is let go once the next is made.
    """
    data = read_bytes(path, SeedError, first=first)
    whole = first is None or len(data) < first
    text = options.decoder.decode(data, path, whole)
    del data
    if not whole:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    if suffix_of(path) in formats.JSON or json_lines.starts_with_object(text):
        grid = json_lines.parse_records(text, str(path), options, whole)
    elif whole or text.strip():
        layout = find_layout(text, str(path), options.on_event, options.settings.header, known_names=known_names)
        body = csv_files.body_of(text, layout)
        del text
        grid = csv_files.parse_rows(body, layout, str(path), options.limit, options.on_event, whole)
    else:
        return None
    return grid

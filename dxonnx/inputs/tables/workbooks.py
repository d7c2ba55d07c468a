"""Excel's and OpenDocument's workbooks. A sheet is read as the CSV that it would be saved as, with no digit lost."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dxonnx.errors import SeedError
from dxonnx.events import Note
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.tables.csv_files import body_of, parse_rows
from dxonnx.inputs.tables.grid import Grid
from dxonnx.inputs.tables.layout import ONE_A_ROW, find_layout
from dxonnx.inputs.tables.numbers import spelled
from dxonnx.text import reason, some, spelled_as, suggest

_NAME_THE_SHEET = "To read another, set `input: {sheet: NAME}` in the config."


def read_workbook(path: Path, options: ReadOptions, known_names: Collection[str]) -> Grid:
    try:
        import python_calamine as calamine
    except ImportError as error:
        problem = f"{path} is a workbook, and python-calamine is not installed."
        raise SeedError(problem, "Install the excel extra: pip install 'dxonnx[excel]'") from error
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        sheet = _choose_sheet(book, shown, path, options)
        rows = sheet.to_python()
    except (calamine.CalamineError, OSError) as error:
        raise SeedError(f"{path} can't be read as a workbook: {reason(error)}.", "Save it again.") from error
    mark = options.settings.decimal or "."
    buffer = io.StringIO()
    # The empty rows above the table keep the numbers of the lines true.
    buffer.write("\n" * sheet.start[0])
    csv.writer(buffer).writerows([spelled(_whole(value), mark) for value in row] for row in rows)
    text = buffer.getvalue()
    layout = find_layout(text, str(path), options.on_event, options.settings.header, ",", known_names)
    grid = parse_rows(body_of(text, layout), layout, str(path), options.limit, options.on_event)
    assert grid is not None
    has_fractions = any(isinstance(_whole(value), float) for row in rows for value in row)
    return replace(grid, decimal=mark if has_fractions else None, usual_decimal=None)


def _choose_sheet(book: Any, shown: Sequence[str], path: Path, options: ReadOptions) -> Any:
    """The one that the config names, else the largest: the others tend to be notes and summaries."""
    names = shown
    if options.settings.sheet:
        names = [spelled_as(options.settings.sheet, book.sheet_names)]
        if names[0] not in book.sheet_names:
            problem = f"{path} has no sheet {names[0]!r}.{suggest(names[0], book.sheet_names)}"
            raise SeedError(problem, f"Its sheets: {some(book.sheet_names, 12)}.")
    filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    if not filled:
        raise SeedError(f"{path} is empty.", ONE_A_ROW)
    chosen = max(filled, key=lambda sheet: sheet.height * sheet.width)
    if len(filled) > 1:
        among = some([sheet.name for sheet in filled])
        options.on_event(Note(f"{path}: {chosen.name!r} is read, the largest of the sheets {among}. {_NAME_THE_SHEET}"))
    return chosen


def _whole(value: Any) -> Any:
    """A workbook holds every number as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value

"""Reads Excel's and OpenDocument's workbooks, each sheet as the CSV that it would be saved as, with no digit lost."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dxonnx.errors import SeedError
from dxonnx.events import Note
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.folders import suffix_of
from dxonnx.inputs.tables.csv_files import body_of, parse_rows
from dxonnx.inputs.tables.grid import ERROR_CELLS, UNSAVED_FORMULA, Grid
from dxonnx.inputs.tables.layout import ONE_A_ROW, find_layout
from dxonnx.inputs.tables.numbers import spelled
from dxonnx.text import reason, some, spelled_as, suggest

_NAME_THE_SHEET = "To read another, set `input: {sheet: NAME}` in the config."
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_NEVER_CALCULATED = b'fullCalcOnLoad="1"'
"""Libraries write this into a workbook whose formulas they haven't worked out. XlsxWriter gives those the value 0."""


def read_workbook(path: Path, options: ReadOptions, known_names: Collection[str]) -> Grid:
    """Reads the sheet of a workbook that holds the seeds, as a grid."""
    try:
        import openpyxl
        import python_calamine as calamine
    except ImportError as error:
        problem = f"{path} is a workbook, and {error.name} is not installed."
        raise SeedError(problem, "Install the excel extra: pip install 'dxonnx[excel]'") from error
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        sheet = _choose_sheet(book, shown, path, options)
        rows = [
            [_error_text(value) if isinstance(value, calamine.CellError) else value for value in row]
            for row in sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        ]
        _mark_unsaved_formulas(rows, path, sheet.name, openpyxl)
    except (calamine.CalamineError, OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise SeedError(f"{path} can't be read as a workbook: {reason(error)}.", "Save it again.") from error
    mark = options.settings.decimal or "."
    buffer = io.StringIO()
    # The empty rows above the table stay, and keep the rows' numbers true.
    csv.writer(buffer).writerows([spelled(_whole(value), mark) for value in row[sheet.start[1] :]] for row in rows)
    text = buffer.getvalue()
    layout = find_layout(text, str(path), options.on_event, options.settings.header, ",", known_names)
    grid = parse_rows(body_of(text, layout), layout, str(path), options.limit, options.on_event)
    assert grid is not None
    has_fractions = any(isinstance(_whole(value), float) for row in rows for value in row)
    return replace(grid, decimal=mark if has_fractions else None, usual_decimal=None)


def _error_text(error: Any) -> str:
    """Gives the text for a cell that holds an error.

    `#N/A` is a missing value. Another error is given in English, whatever the language that it was saved in.
    """
    if error.value == "#N/A":
        return ""
    return str(error.value) if error.value in ERROR_CELLS else "#ERROR!"


def _mark_unsaved_formulas(rows: list[list[Any]], path: Path, sheet: str, openpyxl: Any) -> None:
    """Marks the formulas that were saved without a value, which calamine takes for empty cells."""
    if suffix_of(path) not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        # openpyxl is slow, and most tables of data have no formula.
        if not any(_FORMULA.search(archive.read(name)) for name in archive.namelist() if "worksheets/" in name):
            return
        unsaved = (None, 0) if _NEVER_CALCULATED in archive.read("xl/workbook.xml") else (None,)
    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(path, read_only=True)) as book:
        book[sheet].reset_dimensions()
        formulas = [(cell.row, cell.column) for row in book[sheet].rows for cell in row if cell.data_type == "f"]
    for row, column in formulas:
        rows += [[None] * len(rows[0]) for _ in range(row - len(rows))]
        cells = rows[row - 1]
        cells += [None] * (column - len(cells))
        if cells[column - 1] in unsaved:
            cells[column - 1] = UNSAVED_FORMULA


def _choose_sheet(book: Any, shown: Sequence[str], path: Path, options: ReadOptions) -> Any:
    """Gives the sheet that the config names, else the largest: the others tend to be notes and summaries."""
    names = shown
    if options.settings.sheet:
        names = [spelled_as(options.settings.sheet, book.sheet_names)]
        if names[0] not in book.sheet_names:
            problem = f"{path} has no sheet {names[0]!r}.{suggest(names[0], book.sheet_names)}"
            raise SeedError(problem, f"Its sheets: {some(book.sheet_names, 12)}.")
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise SeedError(f"{path} is empty.", ONE_A_ROW)
    chosen = max(filled, key=lambda sheet: sheet.height * sheet.width)
    if len(filled) > 1:
        among = some([sheet.name for sheet in filled])
        options.on_event(Note(f"{path}: {chosen.name!r} is read, the largest of the sheets {among}. {_NAME_THE_SHEET}"))
    return chosen


def _whole(value: Any) -> Any:
    """Gives a whole number as an int. A workbook holds every number as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value

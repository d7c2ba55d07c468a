"""Reads JSON Lines, and a JSON list of the same records. Each key is a column."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.tables.grid import Grid, text_column
from dxonnx.inputs.tables.numbers import spelled

_OBJECT = re.compile(r'\s*\{\s*"')
_SPACES = re.compile(r"\s*")
_ONE_A_LINE = 'Give one object a line, as in {"age": 30, "sex": "male"}.'


def starts_with_object(text: str) -> bool:
    """Tells whether a text starts as JSON records do."""
    return bool(_OBJECT.match(text))


def parse_records(text: str, source: str, options: ReadOptions, whole: bool) -> Grid | None:
    """Gives the first `options.limit` records. None where `text` isn't the `whole` file, and has too few."""
    mark = options.settings.decimal or "."
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    for line, record in itertools.islice(_records(text, source, whole), options.limit):
        if not isinstance(record, dict):
            raise SeedError(f"{source}, line {line}: {json.dumps(record):.40} is not an object.", _ONE_A_LINE)
        for key in record:
            if key not in columns:
                columns[key] = [""] * len(lines)
        if len(columns) > limits.TABLE_COLUMNS:
            raise SeedError(f"{source} has more keys than the limit of {limits.TABLE_COLUMNS:,}.", _ONE_A_LINE)
        for key, cells in columns.items():
            cells.append(spelled(record.get(key), mark))
        lines.append(line)
    if not whole and len(lines) != options.limit:
        return None
    if not columns:
        raise SeedError(f"{source} is empty.", _ONE_A_LINE)
    try:
        cells_of = [text_column(own) for own in columns.values()]
    except UnicodeError as error:
        raise SeedError(f"{source} holds an escape that is no character.", "Mend it.") from error
    # The records of a list all have the line on which it starts.
    numbers = np.arange(1, len(lines) + 1) if text[next(_SPACES.finditer(text)).end()] == "[" else np.array(lines)
    return Grid(source, [key.strip() for key in columns], cells_of, numbers, decimal=mark)


def _records(text: str, source: str, whole: bool) -> Iterator[tuple[int, Any]]:
    """Gives the records, each with the line on which it starts."""
    decoder = json.JSONDecoder()
    line = 1
    counted = end = 0
    while (start := next(_SPACES.finditer(text, end)).end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if not whole:
                return
            where = f"{source}, line {getattr(error, 'lineno', line)}"
            raise SeedError(f"{where}: not valid JSON: {getattr(error, 'msg', error)}.", _ONE_A_LINE) from error
        yield from ((line, record) for record in (value if isinstance(value, list) else [value]))

"""Finds where the table lies in a CSV or its kin, from the first rows: the delimiter, a title and the header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.events import Listener, Note
from dxonnx.inputs.tables.delimited import from_text
from dxonnx.inputs.tables.numbers import is_missing, looks_numeric
from dxonnx.text import folded

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**22
"""Enough of a file's start to tell its delimiter and its header."""
_NUMERIC_ROWS = 5
_NUMERIC_COLUMNS = 200
"""The corner of that sample, well below any title, in which numbers are counted."""
_EVEN_ENOUGH = 0.9
_EVENNESS_SLACK = 0.1
"""Shares of rows of the usual width. A title or a total is of another, so the right delimiter may fall short."""
_DELIMITERS = "\t;|, "
_LINE = re.compile(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+")
ONE_A_ROW = "Give a table with one seed a row."

Row = tuple[int, list[str]]
"""The line on which it ends, and its cells."""


@dataclass(frozen=True)
class TableLayout:
    """Says how a file's rows are cut into cells, and where its table starts."""

    delimiter: str
    header: list[str] | None
    header_cells: list[str]
    """As they are written, to know the header again where files were joined."""
    width: int
    usual_cells: int
    """In a row. It is more than `width` where rows end in delimiters."""
    rows_above: int
    """As a spreadsheet counts them: empty ones too, a cell of several lines once, and no `sep=` line."""
    start: int
    """The place in the text at which the rows begin."""


def find_layout(
    text: str,
    source: str,
    on_event: Listener,
    header: bool | None = None,
    delimiter: str | None = None,
    known_names: Collection[str] = (),
) -> TableLayout:
    """Works out what is None. A first row that holds one of `known_names` is the header, whatever lies below it."""
    start = text[:_SAMPLE_CHARACTERS]
    _check_width(start, source)
    delimiter = delimiter or _delimiter(start, source)
    sample = list(itertools.islice(_rows(text, delimiter, source), _SAMPLE_ROWS))
    if not sample:
        raise SeedError(f"{source} is empty.", ONE_A_ROW)
    usual = _usual_width(sample)[0]
    above = hidden = int(text.startswith(("sep=", '"sep=')))
    while len(sample) > 1 and _is_title(sample[0][1], usual):
        above = sample.pop(0)[0]
        on_event(Note(f"{source}: line {above} is above the table, and is passed over."))
    line, first = sample[0]
    if header is None:
        header = bool({*map(folded, known_names)} & {*map(folded, first)}) or _has_header(sample, source)
    end = _end_of_line(text, line if header else above)
    rows_above = sum(1 for _ in _reader(text[:end], delimiter)) - hidden
    if not header:
        return TableLayout(delimiter, None, [], usual, usual, rows_above, end)
    # R leaves out the name of the index column, and NumPy starts its header with a hash.
    lacks_a_name = len(first) == usual - 1 and max(_filled_width(row) for _, row in sample) > _filled_width(first)
    names = [""] * lacks_a_name
    names += [from_text(name.strip()) for name in (first[0].removeprefix("# "), *first[1:])]
    return TableLayout(delimiter, names, first, len(names), max(usual, len(names)), rows_above, end)


def _filled_width(row: list[str]) -> int:
    """Counts a row's cells without the empty ones at its end, which a delimiter after the last one leaves."""
    return max(index + 1 for index, cell in enumerate(row) if cell.strip())


def _end_of_line(text: str, line: int) -> int:
    return max((match.end() for match in itertools.islice(_LINE.finditer(text), line)), default=0)


def _check_width(start: str, source: str) -> None:
    """Refuses too wide a line before it is cut into cells, which takes twenty times its size."""
    for line in re.finditer(rf"(?<![^\r\n])[^\r\n]{{{limits.TABLE_COLUMNS},}}", start):
        if (width := 1 + max(start.count(mark, *line.span()) for mark in _DELIMITERS)) > limits.TABLE_COLUMNS:
            problem = f"{source} has {width:,} columns, past the limit of {limits.TABLE_COLUMNS:,}."
            raise SeedError(problem, "Use svmlight or feature lists for wide, sparse data.")


def _reader(text: str, delimiter: str) -> Any:
    lines = (match[0] for match in _LINE.finditer(text))
    if delimiter == " ":
        lines = (line.strip().removeprefix("# ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    reader = _reader(text, delimiter)
    try:
        for row in reader:
            if any(cell.strip() for cell in row) and not (reader.line_num == 1 and row[0].startswith("sep=")):
                yield reader.line_num, row
    except csv.Error as error:
        raise SeedError(f"{source}, line {reader.line_num}: {error}.", "Check its quotes.") from error


def _usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """Gives the commonest number of cells, the larger on a tie, and the share of rows that have it."""
    counts = Counter(len(row) for _, row in rows)
    width = max(counts, key=lambda cells: (counts[cells], cells), default=0)
    return width, counts[width] / max(len(rows), 1)


def _delimiter(start: str, source: str) -> str:
    """Picks, of the marks that give rows of one width, the one that leaves the most cells as numbers.

    Among equals commas come last, because a file with semicolons or tabs may have decimal commas in every row.
    """
    shares = {}
    numeric = {}
    for delimiter in _DELIMITERS:
        try:
            rows = list(itertools.islice(_rows(start, delimiter, source), _SAMPLE_ROWS))
        except SeedError:
            continue
        width, share = _usual_width(rows)
        if width > 1 and (delimiter != " " or all(map(looks_numeric, rows[-1][1]))):
            cells = [cell for _, row in rows[-_NUMERIC_ROWS:] for cell in row[:_NUMERIC_COLUMNS]]
            shares[delimiter] = share
            numeric[delimiter] = sum(map(looks_numeric, cells)) / len(cells)
    least = min(max(shares.values(), default=0), _EVEN_ENOUGH) - _EVENNESS_SLACK
    return max((mark for mark in shares if shares[mark] >= least), key=numeric.__getitem__, default=",")


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell.strip()]
    if all(map(looks_numeric, filled)):
        return False
    alone = len(filled) == 1 and bool(row[0].strip()) and width > 1
    return alone or len(row) < width - 1 or (row[0].startswith("#") and len(row) != width)


def _has_header(sample: Sequence[Row], source: str) -> bool:
    first = [cell.strip() for cell in sample[0][1]]
    below = [row for _, row in sample[1:]]
    counting = [str(index) for index in range(len(first))]
    if (len(first) > 2 and first == counting) or (len(first) > 1 and first == ["", *counting[:-1]]):
        return True
    if first == counting == ["0", "1"] and any("." in cell for row in below for cell in row):
        return True
    columns = [[row[index] for row in below if index < len(row)] for index in range(len(first))]
    numeric = [
        name
        for name, cells in zip(first, columns, strict=True)
        if 2 * sum(looks_numeric(cell) or is_missing(cell) for cell in cells) >= len(cells)
    ]
    if not numeric:
        return not any(name in cells for name, cells in zip(first, columns, strict=True))
    words = [name for name in numeric if not looks_numeric(name) and not is_missing(name)]
    # Among numbers, a cell that starts with a digit is likelier a slip than a name.
    could_be_names = len(set(first)) == len(first) and not any(word[0].isdigit() for word in words)
    could_be_names = could_be_names and not any("." in name for name in numeric if looks_numeric(name))
    if words and 2 * len(words) < len(numeric) and not could_be_names:
        problem = f"{source}, line {sample[0][0]}, column {first.index(words[0]) + 1}: {words[0]!r} is among numbers."
        raise SeedError(problem, "Mend the cell or, if the line is a header, set `input: {header: true}`.")
    return bool(words)

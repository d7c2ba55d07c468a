"""Reads texts from a column of a table, and pairs of texts from two."""

import re
from dataclasses import dataclass
from typing import Any

from dxonnx.errors import SeedError
from dxonnx.events import Note, ignore
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.tables.cells import refuse_error_cells, row_names, tidy_text
from dxonnx.inputs.tables.columns import Roles, text_roles
from dxonnx.inputs.tables.delimited import from_text
from dxonnx.inputs.tables.grid import Grid
from dxonnx.inputs.tables.numbers import looks_numeric
from dxonnx.inputs.tables.sources import limited, read_grid
from dxonnx.text import some

_USUAL_COLUMNS = ("text", "sentence", "review", "comment", "message", "query", "question", "content")
_FIRST_OF_A_PAIR = ("query", "question", "premise", "sentence1")
_PAIR_COLUMNS = (*_FIRST_OF_A_PAIR, "text", "text_pair", "passage", "document", "context", "hypothesis", "sentence2")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|(?<!\S)[^\w\s]*[^\W\d_]\S*")
"""Thai, Lao, Japanese and Chinese have no spaces, so two of their characters count as a word."""
_LABEL_WORDS = 2
"""Labels and names, such as `very good` and `New York`, have no more words than this on average."""
_NAME_THE_COLUMN = "Name it in the config, as `input: {text: COLUMN}`, or a pair as `input: {text: [FIRST, SECOND]}`."


@dataclass(frozen=True)
class TextColumn:
    """Holds the texts that were read from a table, and the columns of text that were not."""

    source: str
    rows: list[tuple[str, tuple[str, ...], str]]
    """Each one's name, its text or its pair of texts, and its label."""
    unused_texts: tuple[str, ...]
    available: int | None


def read_column(source: Any, options: ReadOptions) -> TextColumn | None:
    """Reads the column of a table that holds the texts.

    A first row that names the texts' column is a header, whatever the other columns suggest.
    """
    given = options.settings.text or ()
    named = (given,) if isinstance(given, str) else given
    fed = options.requirements.feature_names
    known_names = [name for name in named if not name.isdigit()] or [*fed, *_USUAL_COLUMNS]
    grid = read_grid(source, options, known_names)
    by_the_models = [name for name in fed if name in (grid.header or ())][:1]
    columns = named or by_the_models or _pair_columns(grid, options) or _text_column(grid, options)
    if not columns:
        return None
    roles = text_roles(grid, columns, options.settings, options.on_event)
    grid, roles = limited(
        grid, roles, source, options, lambda more: text_roles(more, columns, options.settings, ignore), known_names
    )
    refuse_error_cells(grid, roles)
    texts = zip(*(grid.texts(feature, from_text) for feature in roles.features), strict=True)
    labels = [""] * len(grid) if roles.label is None else grid.texts(roles.label, tidy_text)
    rows = list(zip(row_names(grid, roles), texts, labels, strict=True))
    return TextColumn(
        grid.source, rows, () if named or by_the_models else _unused_texts(grid, roles, options), grid.available
    )


def _unused_texts(grid: Grid, roles: Roles, options: ReadOptions) -> tuple[str, ...]:
    used = {*roles.features, roles.label, roles.id}
    spare = {index: name for index, name in enumerate(roles.names) if index not in used}
    return tuple(
        name
        for index, name in spare.items()
        if name not in options.settings.ignore and _is_free_text(grid.distinct(index)[0])
    )


def _is_free_text(cells: list[str]) -> bool:
    """Tells whether the cells are longer than labels and, unlike dates, are mostly words."""
    filled = [cell for cell in cells if cell.strip()]
    words = sum(len(_WORD.findall(cell)) for cell in filled)
    return words > _LABEL_WORDS * len(filled) and 2 * words > sum(len(cell.split()) for cell in filled)


def _pair_columns(grid: Grid, options: ReadOptions) -> list[str]:
    """Gives a table's two columns of text, where it has two and a model takes segment ids."""
    settings = options.settings
    if not (options.requirements.takes_segments and grid.header):
        return []
    aside = (*settings.ignore, settings.label, settings.id)
    columns = [
        name
        for index, name in enumerate(grid.header)
        if name not in aside and (name.lower() in _PAIR_COLUMNS or _is_free_text(grid.distinct(index)[0]))
    ]
    if len(columns) != 2:
        return []
    columns.sort(key=lambda name: name.lower() not in _FIRST_OF_A_PAIR)
    options.on_event(Note(f"{grid.source}: the columns {columns[0]!r} and {columns[1]!r} are taken as pairs of texts."))
    return columns


def _text_column(grid: Grid, options: ReadOptions) -> list[str]:
    """Gives the column with a usual name, else the only one that holds sentences. A table of numbers has none."""
    columns = [grid.distinct(index)[0] for index in range(len(grid.columns))]
    if all(looks_numeric(cell) or not cell.strip() for cells in columns for cell in cells):
        return []
    names = grid.header or [str(index) for index in range(len(columns))]
    worded = [name for name, cells in zip(names, columns, strict=True) if any(" " in cell.strip() for cell in cells)]
    likely = [name for name in names if name.lower() in _USUAL_COLUMNS] or worded
    if len(likely) != 1:
        raise SeedError(f"{grid.source}: any of {some(likely or names, 12)} could hold the texts.", _NAME_THE_COLUMN)
    if likely[0].lower() not in _USUAL_COLUMNS and grid.header and options.settings.header is None:
        # Above a column of words, nothing tells a name from a first text.
        problem = f"{grid.source}: {likely[0]!r:.60} could be a column's name or the first text."
        raise SeedError(problem, f"{_NAME_THE_COLUMN} If there is no header, set `input: {{header: false}}`.")
    options.on_event(Note(f"{grid.source}: column {likely[0]!r} is taken as the text."))
    return likely

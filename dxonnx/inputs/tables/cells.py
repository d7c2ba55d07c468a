"""Makes seeds from a grid, by reading its cells as numbers, categories, labels and names."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.events import Caution
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables import numbers
from dxonnx.inputs.tables.columns import Roles
from dxonnx.inputs.tables.delimited import from_text
from dxonnx.inputs.tables.features import observe
from dxonnx.inputs.tables.grid import ERROR_CELLS, UNSAVED_FORMULA, Grid, return_memory
from dxonnx.inputs.tables.rows import CARRIED
from dxonnx.text import some

_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_LATIN_LETTER = re.compile("[A-Za-z]")


def table_seeds(grid: Grid, roles: Roles, options: ReadOptions) -> Seeds:
    """Uses up the grid's features, so that a large table is not held twice."""
    settings = options.settings
    requirements = options.requirements
    if not roles.features:
        raise SeedError(f"{grid.source} has no column left to use as a feature.", "Check `input.ignore`.")
    refuse_error_cells(grid, roles)
    numeric = [position for position in roles.features if roles.names[position] not in requirements.text_features]
    mark = settings.decimal or grid.decimal or _decimal_mark(grid, numeric)
    truths = {
        str(index): _truths_like(spelling)
        for index, position in enumerate(roles.features)
        if roles.names[position] not in requirements.text_features
        and numbers.is_truth(spelling := grid.cell(0, position).strip())
    }
    values, categories = _values(grid, roles, mark, options)
    others = sorted(set(range(len(grid.columns))) - set(roles.features))
    saved = {
        "format": "tsv" if grid.delimiter == "\t" else "csv",
        "header": grid.header,
        "delimiter": grid.delimiter,
        "decimal": mark,
        "places": roles.features,
        "others": others,
        "label": roles.label,
        "truths": truths,
    } | ({"frame": grid.frame} if grid.frame else {})
    named = grid.header is not None or settings.columns or requirements.feature_names
    features = observe(values, [roles.names[position] for position in roles.features] if named else None, categories)
    low, high = settings.range or (-math.inf, math.inf)
    form = InputSpec("table", values.shape[1:], "float64", low, high, features=features, saved_as=saved)
    carried = np.empty((len(grid), len(others)), object)
    for index, position in enumerate(others):
        carried[:, index] = grid.texts(position, from_text)
    labels = None if roles.label is None else grid.texts(roles.label, lambda text: _label(text, mark)).tolist()
    return Seeds(form, values, row_names(grid, roles), labels, {CARRIED: carried}, grid.source, (), grid.available)


def refuse_error_cells(grid: Grid, roles: Roles) -> None:
    """Refuses a formula that failed or was never worked out, which is neither a missing value nor a text."""
    for position in roles.features if roles.label is None else (*roles.features, roles.label):
        if not grid.holds(position, "#"):
            continue
        cells, rows = grid.distinct(position)
        for index, cell in enumerate(map(str.strip, cells)):
            if cell != UNSAVED_FORMULA and cell not in ERROR_CELLS:
                continue
            where = _where(grid, roles, int((rows == index).argmax()), position)
            if cell == UNSAVED_FORMULA:
                remedy = "Open the workbook in a spreadsheet program, recalculate it, and save it."
                raise SeedError(f"{where}: the formula has no saved value.", remedy)
            raise SeedError(f"{where}: the formula gives the error {cell}.", "Mend it, or empty the cell.")


def _where(grid: Grid, roles: Roles, row: int, index: int) -> str:
    return f"{grid.source}, {grid.row_name(row)}, column {repr(roles.names[index]) if grid.header else index + 1}"


def _values(grid: Grid, roles: Roles, mark: str, options: ReadOptions) -> tuple[Array, dict[int, tuple[str, ...]]]:
    """Gives `(rows, features)` float64, and the texts of each text feature."""
    categories = {}
    columns = []
    uses = Counter([*roles.features, roles.label, roles.id])
    return_memory()
    for index, position in enumerate(roles.features):
        if roles.names[position] in options.requirements.text_features:
            categories[index], column = _categories(grid, position, roles.names[position], options)
        else:
            column = _checked(grid.numbers(position, mark), grid, roles, position, options.requirements)
        columns.append(_narrowed(column))
        uses[position] -= 1
        if not uses[position]:
            grid.release(position)
    return_memory()
    return np.stack(columns, axis=1, dtype=np.float64), categories


def _narrowed(column: Array) -> Array:
    """Gives the values in half the memory, where that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = column.astype(np.float32)
    return narrow if ((narrow == column) | np.isnan(narrow)).all() else column


def row_names(grid: Grid, roles: Roles) -> Sequence[str]:
    """Names the rows by the id column, else by a data frame's index, else by number."""
    if roles.id is not None:
        ids = list(grid.texts(roles.id, tidy_text))
        # A nameless index that only counts the rows says no more than their numbers.
        if roles.names[roles.id] or any(name != str(row) for row, name in zip(grid.indexes, ids, strict=True)):
            return ids
    return grid.row_names or [grid.row_name(row) for row in range(len(grid))]


def tidy_text(cell: str) -> str:
    """Gives a cell without its outer spaces, and without the quote that guards a formula."""
    return from_text(cell.strip())


def _truths_like(spelling: str) -> list[str]:
    """Spells false and true, in the letter case of a cell."""
    if spelling.isupper():
        return ["FALSE", "TRUE"]
    return ["false", "true"] if spelling.islower() else ["False", "True"]


def _label(cell: str, mark: str) -> str:
    text = tidy_text(cell)
    return text.replace(",", ".") if mark == "," and numbers.looks_numeric(text) else text


def _decimal_mark(grid: Grid, indexes: Sequence[int]) -> str:
    if grid.usual_decimal == "." and not any(grid.holds(index, ",") for index in indexes):
        return "."
    marked = (index for index in indexes if grid.holds(index, ",") or grid.holds(index, "."))
    cells = (text for index in marked for text in grid.distinct(index)[0] if "," in text or "." in text)
    mark, doubtful = numbers.decimal_mark(cells, grid.usual_decimal)
    if doubtful:
        problem = f"{grid.source}: in {doubtful!r}, the mark could set off decimals or thousands."
        raise SeedError(problem, 'Set `input: {decimal: ","}` or `"."` in the config.')
    return mark


def _categories(grid: Grid, position: int, name: str, options: ReadOptions) -> tuple[tuple[str, ...], Array]:
    """Numbers a column's categories.

    A text is spelled as the models know it where no eye could tell the two apart. Else it loses its outer spaces.
    """
    known = options.requirements.text_features[name]
    spelled = {_as_seen(text): text for text in known} | {text: text for text in known}
    cells, rows = grid.distinct(position)
    texts = [spelled.get(text) or spelled.get(_as_seen(text), text.strip()) for text in map(from_text, cells)]
    categories = tuple(sorted({*texts, *known}))
    if known and (unknown := sorted(set(categories) - {"", *known})):
        if not options.settings.encoding:
            _check_accents(grid, unknown, set(known) - set(texts))
        options.on_event(Caution(f"In {name!r}, not every model's encoder knows {some(unknown)}."))
    indexes = {text: index for index, text in enumerate(categories)}
    return categories, np.array([indexes[text] for text in texts])[rows]


def _as_seen(text: str) -> str:
    """Gives a text in a form in which those that look the same are equal. macOS writes an accent apart."""
    return unicodedata.normalize("NFC", text.strip())


def _check_accents(grid: Grid, unknown: Sequence[str], unseen: set[str]) -> None:
    """Refuses a text that the models know but for its accents: it is garbled, and would change their answers."""
    outlines = {_BEYOND_ASCII.sub("\0", text): text for text in sorted(unseen) if _LATIN_LETTER.search(text)}
    for text in unknown:
        if meant := outlines.get(_BEYOND_ASCII.sub("\0", text)):
            problem = f"{grid.source} has {text!r} where the models know {meant!r}."
            raise SeedError(problem, "Mend the text, or name the file's encoding, as in `input: {encoding: cp1252}`.")


def _checked(values: Array, grid: Grid, roles: Roles, index: int, requirements: InputRequirements) -> Array:
    bad = np.isinf(values) if requirements.takes_missing else ~np.isfinite(values)
    if not bad.any():
        return values
    row = int(bad.argmax())
    text = grid.cell(row, index).strip()
    where = _where(grid, roles, row, index)
    fault = f"{text!r:.60} is not a number" if text else "the cell is empty"
    remedy = "Mend the cell, or drop the row. If the column is no feature, set `input.label`, `id` or `ignore`."
    raise SeedError(f"{where}: {fault}, and {requirements.asked_by} needs one.", remedy)

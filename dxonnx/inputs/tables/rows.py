"""Seeds from a grid of cells, and findings as rows under the same header."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.tables import numbers
from dxonnx.inputs.tables.columns import Roles, assign_roles
from dxonnx.inputs.tables.delimited import Grid, from_text, write_rows
from dxonnx.inputs.tables.features import cell, observe
from dxonnx.text import some

CARRIED = "other columns"
"""The key in `extras` of the cells that are no features: `(seeds, cells)` texts."""


def frame_grid(frame: Any, limit: int | None) -> Grid:
    """A pandas data frame as a grid. Python's `str` of a float reads back exactly."""
    frame = frame.iloc[:limit]
    rows = [[str(value) for value in row] for row in frame.astype(object).where(frame.notna(), "").values]
    if not rows:
        raise SeedError("The data frame has no rows.", "Give one seed a row.")
    return Grid("the data frame", [str(name) for name in frame.columns], rows, range(1, len(rows) + 1))


def table_seeds(grid: Grid, settings: InputSettings, requirements: InputRequirements, on_event: Listener) -> Seeds:
    roles = assign_roles(grid, settings, requirements, on_event)
    columns = list(zip(*grid.rows, strict=True))
    numeric = [place for place in roles.features if roles.names[place] not in requirements.text_features]
    mark = settings.decimal or _decimal_mark(grid, [columns[place] for place in numeric])
    values = np.empty((len(grid.rows), len(roles.features)))
    categories = {}
    truths = {}
    for index, place in enumerate(roles.features):
        cells = columns[place]
        if roles.names[place] in requirements.text_features:
            known = requirements.text_features[roles.names[place]]
            categories[index], values[:, index] = _categories(cells, known)
            if known and (unknown := sorted(set(categories[index]) - {"", *known})):
                on_event(Caution(f"In {roles.names[place]!r}, not every model's encoder knows {some(unknown)}."))
            continue
        values[:, index] = numbers.parse_column(cells, mark)
        _check_cells(values[:, index], grid, roles, place, requirements)
        if numbers.is_truth(spelling := cells[0].strip()):
            truths[str(index)] = _truths_like(spelling)
    others = sorted(set(range(len(columns))) - set(roles.features))
    saved = {
        "format": "tsv" if grid.delimiter == "\t" else "csv",
        "header": grid.header,
        "delimiter": grid.delimiter,
        "decimal": mark,
        "places": roles.features,
        "others": others,
        "label": roles.label,
        "truths": truths,
    }
    named = grid.header is not None or settings.columns or requirements.feature_names
    features = observe(values, [roles.names[place] for place in roles.features] if named else None, categories)
    low, high = settings.range or (-math.inf, math.inf)
    form = InputSpec("table", values.shape[1:], "float64", low, high, features=features, saved_as=saved)
    carried = np.array([[from_text(row[place]) for place in others] for row in grid.rows], dtype=object)
    names = [f"row {index}" for index in range(len(values))] if roles.id is None else _texts(columns[roles.id])
    labels = None if roles.label is None else [_label(text, mark) for text in _texts(columns[roles.label])]
    return Seeds(form, values, names, labels, {CARRIED: carried}, grid.source)


def _truths_like(spelling: str) -> list[str]:
    """False and true, in the letter case of a cell."""
    if spelling.isupper():
        return ["FALSE", "TRUE"]
    return ["false", "true"] if spelling.islower() else ["False", "True"]


def _texts(cells: Sequence[str]) -> list[str]:
    return [from_text(text.strip()) for text in cells]


def _label(text: str, mark: str) -> str:
    return text.replace(",", ".") if mark == "," and numbers.looks_numeric(text) else text


def _decimal_mark(grid: Grid, columns: Sequence[Sequence[str]]) -> str:
    if grid.delimiter != ";" and not any("," in "".join(column) for column in columns):
        return "."
    marked = (text for column in columns for text in dict.fromkeys(column) if "," in text or "." in text)
    mark, doubtful = numbers.decimal_mark(marked, grid.delimiter)
    if doubtful:
        problem = f"{grid.source}: in {doubtful!r}, the mark could set off decimals or thousands."
        raise SeedError(problem, 'Set `input: {decimal: ","}` or `"."` in the config.')
    return mark


def _categories(cells: Sequence[str], known: tuple[str, ...]) -> tuple[tuple[str, ...], list[int]]:
    """Spaces around a text are dropped, unless the models know it with them."""
    spelled = {text.strip(): text for text in known} | {text: text for text in known}
    texts = [spelled.get(text) or spelled.get(text.strip(), text.strip()) for text in map(from_text, cells)]
    categories = tuple(sorted({*texts, *known}))
    indexes = {text: index for index, text in enumerate(categories)}
    return categories, [indexes[text] for text in texts]


def _check_cells(values: Array, grid: Grid, roles: Roles, place: int, requirements: InputRequirements) -> None:
    bad = np.isinf(values) if requirements.takes_missing else ~np.isfinite(values)
    if not bad.any():
        return
    row = int(bad.argmax())
    text = grid.rows[row][place].strip()
    column = repr(roles.names[place]) if grid.header else place + 1
    where = f"{grid.source}, row {row + 1} (line {grid.lines[row]}), column {column}"
    fault = f"{text!r:.60} is not a number" if text else "the cell is empty"
    remedy = "Mend the cell, or drop the row. If the column is no feature, set `input.label`, `id` or `ignore`."
    raise SeedError(f"{where}: {fault}, and {requirements.asked_by} needs one.", remedy)


def row_cells(value: Array, form: InputSpec, extras: Extras) -> list[str]:
    """One input as the cells of its file."""
    saved = form.saved_as
    features = form.features
    assert features is not None
    cells = dict(zip(saved["others"], extras.get(CARRIED, [""] * len(saved["others"])), strict=True))
    for index, (place, stored) in enumerate(zip(saved["places"], value.tolist(), strict=True)):
        shown = cell(features, index, stored)
        if shown in (0, 1) and str(index) in saved["truths"]:
            shown = saved["truths"][str(index)][shown]
        cells[place] = str(shown).replace(".", saved["decimal"]) if isinstance(shown, float) else shown
    return ["" if cells[place] is None else str(cells[place]) for place in range(len(cells))]


def encode_row(value: Array, form: InputSpec, extras: Extras) -> bytes:
    header = [form.saved_as["header"]] if form.saved_as["header"] else []
    return write_rows([*header, row_cells(value, form, extras)], form.saved_as["delimiter"]).encode()


def decode_row(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    saved = form.saved_as
    features = form.features
    assert features is not None
    *_, row = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=saved["delimiter"])
    value = np.empty(form.shape)
    for index, place in enumerate(saved["places"]):
        if index in features.categories:
            value[index] = features.categories[index].index(from_text(row[place]))
        elif (number := numbers.parse_number(row[place], saved["decimal"])) is not None:
            value[index] = number
        else:
            raise ValueError(f"{row[place]!r} is not a number")
    return value, {CARRIED: np.array([from_text(row[place]) for place in saved["others"]], dtype=object)}

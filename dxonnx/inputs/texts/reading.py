"""Texts from the lines of a file, a column of a table, a folder of `.txt` files, or strings in Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.events import Note, ignore
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import folder_labels, suffix_of
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables.columns import text_roles
from dxonnx.inputs.tables.delimited import Grid, from_text, read_grid
from dxonnx.inputs.tables.numbers import looks_numeric
from dxonnx.inputs.tables.rows import frame_grid
from dxonnx.inputs.texts.codes import form_for, to_codes
from dxonnx.text import read_text, some

_USUAL_COLUMNS = ("text", "sentence", "review", "comment", "message", "query", "question", "content")
_LINE_END = re.compile(r"\r*\n|\r")
_NUMBERS_ONLY = re.compile(r"[\d\s.,;:eE+-]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NAME_THE_COLUMN = "Name it in the config, as `input: {text: COLUMN}`."


@dataclass(frozen=True)
class _Entry:
    name: str
    text: str
    label: str = ""


def read_texts(source: Any, options: ReadOptions) -> Seeds | None:
    """Only where the config or the models ask for text: the same file could be a table, and a string a path."""
    if not (options.settings.text or options.requirements.takes_tokens):
        return None
    if isinstance(source, Path):
        return _read_file(source, options)
    if isinstance(source, Folder):
        return _read_folder(source, options)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _read_column(frame_grid(source, None), options)
    if not (isinstance(source, list | tuple | np.ndarray) or hasattr(source, "iloc")):
        return None
    if not any(isinstance(each, str) for each in source):
        return None
    entries = [_Entry(f"text {place}", each if isinstance(each, str) else "") for place, each in enumerate(source)]
    return _seeds(entries, "the texts", options)


def _read_file(path: Path, options: ReadOptions) -> Seeds | None:
    text = read_text(path, SeedError)
    suffix = suffix_of(path)
    if suffix in (".csv", ".tsv") or (options.settings.text and suffix != ".txt"):
        return _read_column(_read_grid(text, path, options), options)
    if suffix == ".jsonl":
        raise SeedError(f"{path}: .jsonl files are not read as seeds.", "Save the texts as a CSV, or one a line.")
    if text.strip() and _NUMBERS_ONLY.fullmatch(text) and not options.requirements.has_tokenizers:
        return None
    lines = enumerate(_LINE_END.split(text), start=1)
    return _seeds([_Entry(f"line {number}", line) for number, line in lines if line.strip()], str(path), options)


def _read_grid(text: str, path: Path, options: ReadOptions) -> Grid:
    """A first row that names the texts' column is a header, whatever the other columns suggest."""
    settings = options.settings
    grid = read_grid(text, str(path), settings.header, None, options.on_event)
    names = {settings.text.lower()} if settings.text and not settings.text.isdigit() else set(_USUAL_COLUMNS)
    if settings.header is None and grid.header is None and names & {cell.strip().lower() for cell in grid.rows[0]}:
        return read_grid(text, str(path), True, None, ignore)
    return grid


def _read_folder(folder: Folder, options: ReadOptions) -> Seeds | None:
    names = [name for name, path in folder.files.items() if suffix_of(path) == ".txt"]
    if not names:
        return None
    if len(folder.files) == 1:
        return _read_file(folder.files[names[0]], options)
    labels = folder_labels(names) or [""] * len(names)
    taken = list(zip(names, labels, strict=True))[: options.limit]
    entries = [_Entry(name, read_text(folder.files[name], SeedError), label) for name, label in taken]
    return options.out_of(_seeds(entries, str(folder.path), options), len(names), labels)


def _read_column(grid: Grid, options: ReadOptions) -> Seeds | None:
    column = options.settings.text or _text_column(grid, options)
    if column is None:
        return None
    roles = text_roles(grid, column, options.settings, options.on_event)
    entries = [
        _Entry(
            f"row {number}" if roles.id is None else from_text(row[roles.id].strip()),
            from_text(row[roles.features[0]]),
            "" if roles.label is None else from_text(row[roles.label].strip()),
        )
        for number, row in enumerate(grid.rows)
    ]
    return _seeds(entries, grid.source, options)


def _text_column(grid: Grid, options: ReadOptions) -> str | None:
    """The one with a usual name, else the only one that holds sentences. None for a table of numbers."""
    columns = list(zip(*grid.rows, strict=True))
    if all(looks_numeric(cell) or not cell.strip() for cells in columns for cell in cells):
        return None
    names = grid.header or [str(place) for place in range(len(columns))]
    worded = [name for name, cells in zip(names, columns, strict=True) if any(" " in cell.strip() for cell in cells)]
    likely = [name for name in names if name.lower() in _USUAL_COLUMNS] or worded
    if len(likely) != 1:
        raise SeedError(f"{grid.source}: any of {some(likely or names, 12)} could hold the texts.", _NAME_THE_COLUMN)
    if likely[0].lower() not in _USUAL_COLUMNS and grid.header and options.settings.header is None:
        # Above a column of words, nothing tells a name from a first text.
        problem = f"{grid.source}: {likely[0]!r:.60} could be a column's name or the first text."
        raise SeedError(problem, f"{_NAME_THE_COLUMN} If there is no header, set `input: {{header: false}}`.")
    options.on_event(Note(f"{grid.source}: column {likely[0]!r} is taken as the text."))
    return likely[0]


def _fault(text: str) -> str | None:
    if not text:
        return "it holds no text"
    if len(text) > limits.SEED_CHARACTERS:
        return f"it is longer than the limit of {limits.SEED_CHARACTERS:,} characters"
    return "it holds something that is no character" if _UNSTORABLE.search(text) else None


def _seeds(entries: Sequence[_Entry], source: str, options: ReadOptions) -> Seeds:
    """Spaces around a text are dropped, and its lines end alike whatever system saved it."""
    kept = []
    skipped = []
    for entry in entries[: options.limit]:
        text = _LINE_END.sub("\n", entry.text).strip()
        if fault := _fault(text):
            skipped.append(f"{entry.name} ({fault})")
        else:
            kept.append(_Entry(entry.name, text, entry.label))
    if not kept:
        cause = f": {some(skipped)}" if skipped else ""
        raise SeedError(f"{source} holds no text to use as a seed{cause}.", "Give one text a line, or one a row.")
    texts = [entry.text for entry in kept]
    form = form_for(texts)
    if len(texts) * form.shape[0] * np.dtype(form.dtype).itemsize > limits.ARRAY_BYTES:
        raise SeedError(f"{source} holds too much text to search at once.", "Pass --limit, or drop the longest texts.")
    labels = [entry.label for entry in kept]
    names = [entry.name for entry in kept]
    seeds = Seeds(form, to_codes(texts, form.shape[0]), names, labels if any(labels) else None, {}, source, skipped)
    return options.out_of(seeds, len(entries), [entry.label for entry in entries])

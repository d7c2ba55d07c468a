"""Reads texts from the lines of a file, a column of a table, a folder of `.txt` files, or strings in Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import folder_labels, suffix_of
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables.formats import is_table
from dxonnx.inputs.texts.codes import PAIR_SEPARATOR, form_for, to_codes
from dxonnx.text import some

_LINE_END = re.compile(r"\r*\n|\r")
_NUMBERS_ONLY = re.compile(r"[\d\s.,;:eE+-]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class _Entry:
    name: str
    texts: Sequence[str]
    """One, or a pair."""
    label: str = ""


def read_texts(source: Any, options: ReadOptions) -> Seeds | None:
    """Reads texts, but only where the config or the models ask for them: the same file could be a table."""
    if not (options.settings.text or options.requirements.takes_tokens):
        return None
    if is_table(source):
        return _read_column(source, options)
    if isinstance(source, Path):
        return _read_file(source, options)
    if isinstance(source, Folder):
        return _read_folder(source, options)
    if not (isinstance(source, list | tuple | np.ndarray) or hasattr(source, "iloc")):
        return None
    rows = [list(each) if isinstance(each, list | tuple | np.ndarray) else [each] for each in source]
    if not any(isinstance(each, str) for row in rows for each in row[:1]):
        return None
    if {len(row) for row in rows} not in ({1}, {2}):
        raise SeedError(
            "The seeds are neither all single texts nor all pairs.", "Give each seed one text, or each two."
        )
    texts = ([each if isinstance(each, str) else "" for each in row] for row in rows)
    return _seeds([_Entry(f"texts[{index}]", row) for index, row in enumerate(texts)], "the texts", options)


def _read_file(path: Path, options: ReadOptions) -> Seeds | None:
    if isinstance(named := options.settings.text, tuple) or (named and suffix_of(path) != ".txt"):
        return _read_column(path, options)
    text = options.decoder.text(path)
    if text.strip() and _NUMBERS_ONLY.fullmatch(text) and not options.requirements.has_tokenizers:
        return None
    lines = enumerate(_LINE_END.split(text), start=1)
    return _seeds([_Entry(f"line {number}", [line]) for number, line in lines if line.strip()], str(path), options)


def _read_folder(folder: Folder, options: ReadOptions) -> Seeds | None:
    names = [name for name, path in folder.files.items() if suffix_of(path) == ".txt"]
    if not names:
        return None
    if len(folder.files) == 1:
        return _read_file(folder.files[names[0]], options)
    labels = folder_labels(names) or [""] * len(names)
    taken = [(names[index], labels[index]) for index in sorted(options.file_order(names)[: options.limit])]
    entries = [_Entry(name, [options.decoder.text(folder.files[name])], label) for name, label in taken]
    return options.out_of(_seeds(entries, str(folder.path), options), len(names))


def _read_column(source: Any, options: ReadOptions) -> Seeds | None:
    # Only a run on a table waits for pyarrow to load.
    from dxonnx.inputs.texts.columns import read_column

    read = read_column(source, options)
    if read is None:
        return None
    seeds = _seeds([_Entry(*row) for row in read.rows], read.source, options)
    return replace(seeds, available=read.available, unused_texts=read.unused_texts)


def _fault(parts: Sequence[str]) -> str | None:
    text = "".join(parts)
    if not all(parts):
        return "one of its two texts is empty" if text else "it holds no text"
    if len(parts) == 2 and PAIR_SEPARATOR in parts[0]:
        return "the first of its two texts holds a tab"
    if len(text) > limits.SEED_CHARACTERS:
        return f"it is longer than the limit of {limits.SEED_CHARACTERS:,} characters"
    return "it holds something that is no character" if _UNSTORABLE.search(text) else None


def _seeds(entries: Sequence[_Entry], source: str, options: ReadOptions) -> Seeds:
    """Spaces around a text are dropped, and its lines end alike whatever system saved it."""
    kept = []
    skipped = []
    for entry in (entries[index] for index in options.chosen(len(entries))):
        parts = [_LINE_END.sub("\n", text).strip() for text in entry.texts]
        if fault := _fault(parts):
            skipped.append(f"{entry.name} ({fault})")
        else:
            kept.append(_Entry(entry.name, parts, entry.label))
    if not kept:
        cause = f": {some(skipped)}" if skipped else ""
        raise SeedError(f"{source} holds no text to use as a seed{cause}.", "Give one text a line, or one a row.")
    texts = [PAIR_SEPARATOR.join(entry.texts) for entry in kept]
    form = form_for(texts, paired=len(kept[0].texts) == 2)
    if len(texts) * form.shape[0] * np.dtype(form.dtype).itemsize > limits.ARRAY_BYTES:
        raise SeedError(f"{source} holds too much text to search at once.", "Pass --limit, or drop the longest texts.")
    labels = [entry.label for entry in kept]
    names = [entry.name for entry in kept]
    seeds = Seeds(form, to_codes(texts, form.shape[0]), names, labels if any(labels) else None, {}, source, skipped)
    return options.out_of(seeds, len(entries))

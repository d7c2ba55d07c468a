"""Numbers as tables spell them: decimal commas, grouped thousands, TRUE and FALSE, empty cells."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from dxonnx.inputs.form import Array

_MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "#n/a", "<na>"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMERIC = re.compile(r"[+\-−]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_EITHER = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"[\d.eE+\- ]*", re.ASCII)
_SPELLED = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_truth(cell: str) -> bool:
    return cell.strip().lower() in _TRUTHS


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip())) or is_truth(cell)


def decimal_mark(cells: Iterable[str], delimiter: str) -> tuple[str, str | None]:
    """The decimal mark that the distinct `cells` use, and a cell that leaves it in doubt, if any."""
    doubtful: dict[str, str] = {}
    for raw in cells:
        cell = raw.strip()
        if _EITHER.fullmatch(cell):
            doubtful.setdefault(cell[-4], cell)
        elif len(marks := [mark for mark, spelled in _SPELLED.items() if spelled.fullmatch(cell)]) == 1:
            return marks[0], None
    if "," not in doubtful:
        return ".", doubtful.get(".") if delimiter == ";" else None
    return ",", None if delimiter == ";" and "." not in doubtful else doubtful[","]


def parse_number(cell: str, mark: str) -> float | None:
    """NaN for a missing cell, and None for one that is no number."""
    text = cell.strip().replace("−", "-")
    if _SPELLED[mark].fullmatch(text):
        value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        return value if math.isfinite(value) else None
    return math.nan if is_missing(text) else _TRUTHS.get(text.lower())


def parse_column(cells: Sequence[str], mark: str) -> Array:
    """float64, with NaN for a missing cell and infinity for one that is no number."""
    if mark == "." and _PLAIN.fullmatch("".join(cells)):
        try:
            return np.array(cells, np.float64)
        except ValueError:
            pass
    parsed = {cell: parse_number(cell, mark) for cell in set(cells)}
    return np.array([math.inf if (value := parsed[cell]) is None else value for cell in cells])

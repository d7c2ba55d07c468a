"""Parses numbers as tables spell them: decimal commas, grouped thousands, money, TRUE and FALSE, empty cells."""

import json
import math
import re
from collections.abc import Iterable
from functools import lru_cache

KEPT_CELLS = 4096
"""A finding's file repeats the header and nearly all of its seed's cells, so their conversions are kept."""
_MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "#n/a", "<na>"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMERIC = re.compile(r"[+\-−]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_EITHER = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_LOOKALIKES = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
_CURRENCY = re.compile(r"^([+(-]?)[$€£¥₹]\s?|\s?[$€£¥₹](?=\)?$)")
_OWED = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_SPACED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[ \xa0\u202f\u2009'’]\d{3})+(?!\d)")
_SPELLED = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Tells whether a cell stands for a missing value."""
    return cell.strip().lower() in _MISSING


def is_truth(cell: str) -> bool:
    """Tells whether a cell spells true or false."""
    return cell.strip().lower() in _TRUTHS


def looks_numeric(cell: str) -> bool:
    """Tells whether a cell is spelled like a number or a truth value."""
    return bool(_NUMERIC.fullmatch(cell.strip())) or is_truth(cell)


def _bare(cell: str) -> str:
    """Strips a currency's sign and the spaces between thousands, and writes an accountant's `(5)` or `5-` as `-5`."""
    text = cell.strip()
    if _NUMERIC.fullmatch(text) and text.isascii():
        return text
    text = _CURRENCY.sub(r"\1", text.translate(_LOOKALIKES), count=1)
    text = _SPACED.sub(lambda groups: "".join(filter(str.isdigit, groups[0])), text, count=1)
    owed = _OWED.fullmatch(text)
    return f"-{owed[1] or owed[2]}" if owed else text


def decimal_mark(cells: Iterable[str], usual: str | None) -> tuple[str, str | None]:
    """Gives the decimal mark that the distinct `cells` use, and a cell that leaves it in doubt, if any.

    `usual` is that of such files, which settles a `1.234` or a `1,234` that has it.
    """
    doubtful: dict[str, str] = {}
    for raw in cells:
        cell = _bare(raw)
        if _EITHER.fullmatch(cell):
            doubtful.setdefault(cell[-4], cell)
        elif len(marks := [mark for mark, number in _SPELLED.items() if number.fullmatch(cell)]) == 1:
            return marks[0], None
    if "," not in doubtful:
        return ".", None if usual == "." else doubtful.get(".")
    return ",", None if usual == "," and "." not in doubtful else doubtful[","]


@lru_cache(KEPT_CELLS)
def parse_number(cell: str, mark: str) -> float | None:
    """Gives a cell's number: NaN for a missing cell, and None for one that is no number."""
    text = _bare(cell)
    if _SPELLED[mark].fullmatch(text):
        value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        return value if math.isfinite(value) else None
    return math.nan if is_missing(text) else _TRUTHS.get(text.lower())


def spelled(value: object, mark: str) -> str:
    """Gives a value from JSON or a workbook as a cell that `parse_number` reads back exactly."""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value).replace(".", mark)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)

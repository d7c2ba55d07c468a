"""Results as sentences and tables of plain text, which each medium escapes and lays out in its own way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dxonnx.text import amount

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    text_columns: int = 1
    """The columns after these hold figures."""


@dataclass(frozen=True)
class Verdict:
    text: str
    passed: bool | None = None


Block = str | Table | Verdict


def percent(share: float | None) -> str:
    """With as many digits as it takes not to read as none or all, unless it is."""
    if share is None:
        return "-"
    nearest = min(abs(share), abs(1 - share))
    digits = -math.floor(math.log10(100 * nearest)) if _ROUNDING < nearest < 0.001 else 1
    return f"{share:.{digits}%}"


def out_of(count: int, total: int | None) -> str:
    return f"{count:,}/{total:,} ({count / total:.1%})" if total else f"{count:,}"


def measure(size: float, unit: str) -> str:
    return f"{amount(size)} {unit.removesuffix('s') if size == 1 else unit}"

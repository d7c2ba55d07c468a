"""Results as sentences and tables of plain text, which each medium escapes and lays out in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass

from dxonnx.text import amount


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
    return "-" if share is None else f"{share:.1%}"


def out_of(count: int, total: int | None) -> str:
    return f"{count:,}/{total:,} ({count / total:.1%})" if total else f"{count:,}"


def measure(size: float, unit: str) -> str:
    return f"{amount(size)} {unit.removesuffix('s') if size == 1 else unit}"

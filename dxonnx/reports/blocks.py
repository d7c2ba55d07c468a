"""Results as sentences and tables of plain text, which each medium escapes and lays out in its own way."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from dxonnx.rates import Interval
from dxonnx.runs.records import Cause, Prediction, TaskInfo
from dxonnx.tasks.base import Task
from dxonnx.text import amount, counted, some

_ROUNDING = 1e-9
_CAUSES_SHOWN = 5


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    text_columns: int = 1
    """The columns after these hold figures."""

    def without(self, heading: str) -> "Table":
        """Drops one column, for a terminal that has no room for it."""
        at = self.header.index(heading)
        header, *rows = ([*row[:at], *row[at + 1 :]] for row in (self.header, *self.rows))
        return Table(header, rows, self.title, self.text_columns - (at < self.text_columns))


@dataclass(frozen=True)
class Share:
    """One cell of a heatmap."""

    share: float | None
    detail: str = ""
    findings: Mapping[str, str] = field(default_factory=dict)
    """The filters that show the findings behind it, where there are any."""


@dataclass(frozen=True)
class Heatmap:
    """Shares of trouble, which a page shades: the higher, the darker."""

    title: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Share]]]
    remark: str

    @property
    def table(self) -> Table:
        rows = [[name, *(percent(each.share) for each in shares)] for name, shares in self.rows]
        return Table([self.title, *self.header[1:]], rows, self.title)


@dataclass(frozen=True)
class Verdict:
    """A result's first line. `passed` is None where there was nothing to pass."""

    text: str
    passed: bool | None = None


@dataclass(frozen=True)
class Step:
    """Something to do next, and what to type for it."""

    text: str
    command: str = ""


Block = str | Table | Verdict | Step


@dataclass(frozen=True)
class Opening:
    """What a reader who stops after a few sentences has to know."""

    verdict: Verdict
    sentences: Sequence[str]
    caveats: Sequence[str] = ()
    """Where a figure means less than it seems to."""
    steps: Sequence[Step] = ()

    def blocks(self, *evidence: Block | None) -> list[Block]:
        """Gives the opening in reading order, with any further `evidence` before the next steps."""
        return [self.verdict, *self.sentences, *self.caveats, *filter(None, evidence), *self.steps]


def cause_sentences(copy: str, causes: Sequence[Cause]) -> list[str]:
    """Gives a sentence for each of a copy's weightiest causes."""
    sentences = []
    for cause in causes[:_CAUSES_SHOWN]:
        is_other = not set(cause.original_nodes) <= set(cause.nodes)
        there = f" In the original, that is {some(list(map(repr, cause.original_nodes)), 3)}." if is_other else ""
        sentences.append(f"Cause in {copy}: {cause.summary}{there}")
    if more := len(causes) - len(sentences):
        sentences.append(f"The JSON lists {counted(more, 'more cause')}.")
    return sentences


def short_name(path: str) -> str:
    """Gives the last part of a path."""
    return PurePath(path).name or path


def listed(names: Sequence[str], last: str = "and") -> str:
    """Joins names as in `a, b and c`."""
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if names[1:] else "".join(names)


def percent(share: float | None) -> str:
    """Formats a share, with as many digits as it takes not to read as none or all, unless it is."""
    if share is None:
        return "-"
    nearest = min(abs(share), abs(1 - share))
    digits = -math.floor(math.log10(100 * nearest)) if _ROUNDING < nearest < 0.001 else 1
    return f"{share:.{digits}%}"


def span(bounds: Interval) -> str:
    """Formats an interval of shares, with more digits only where both ends would read as none or as all."""
    low, high = bounds
    if low < 0.001 and high > 0.01:
        low = round(low, 3)
    if high > 0.999 and low < 0.99:
        high = round(high, 3)
    return f"{percent(low)} to {percent(high)}"


def out_of(count: int, total: int | None) -> str:
    """Formats a count as in `3/12 (25.0%)`, or alone where there is no total."""
    return f"{count:,}/{total:,} ({percent(count / total)})" if total else f"{count:,}"


def measure(size: float, unit: str) -> str:
    """Formats a size with its unit, as in `1 pixel` or `2.5 levels`."""
    shown = amount(size)
    return f"{shown} {unit.removesuffix('s') if shown == '1' else unit}"


def task_sentences(tasks: Sequence[TaskInfo]) -> list[str]:
    """Says for each output how it was compared, and why."""
    return [
        f"The task of the output {each.output!r} is {'guessed to be ' * each.guessed}{each.task}: {each.reason}."
        for each in tasks
    ]


def name_of(answer: Prediction, task: Task) -> str:
    """Puts a model's answer into words."""
    return "not finite" if answer is None else task.show(answer)


def place_in_words(region: Sequence[int], shape: Sequence[int]) -> str:
    """Names the ninth of an image of `shape` that holds the middle of `region`, which is (top, left, height, width)."""
    top, left, height, width = region
    down = ("top", "", "bottom")[min(int(3 * (top + height / 2) / shape[0]), 2)]
    across = ("left", "", "right")[min(int(3 * (left + width / 2) / shape[1]), 2)]
    return f"{down} {across}".strip() or "centre"

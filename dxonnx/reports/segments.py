"""Where in a table something happens, in words."""

from dataclasses import dataclass

from dxonnx.reports.blocks import Block, Table, percent, span
from dxonnx.reports.rows import column_name
from dxonnx.runs.records import Breakdown, FeatureCondition

_NAMED_CATEGORIES = 6


@dataclass(frozen=True)
class Panel:
    """A table, or none, with the sentence that says how to read it."""

    table: Table | None
    remark: str

    @property
    def blocks(self) -> list[Block]:
        """Gives the table, if there is one, and then the remark."""
        return [self.table, self.remark] if self.table else [self.remark]


def segment_panel(breakdown: Breakdown | None, what: str, counted_as: str) -> Panel | None:
    """Tabulates the groups of rows by how often `what` happens in them, or says that none stands out."""
    if breakdown is None:
        return None
    if not breakdown.segments:
        rows = breakdown.chosen_on + breakdown.counted_on
        return Panel(None, f"Among {rows:,} distinct rows, no group stands out by how often {what}.")
    lines = [
        [
            " and ".join(map(in_words, each.conditions)),
            f"{each.count:,} of {each.rows:,}",
            percent(each.rate),
            span(each.interval),
        ]
        for each in breakdown.segments
    ]
    table = Table([f"Where {what}", counted_as, "Rate", "95% interval"], lines, "Groups of rows")
    halves = f"chosen on {breakdown.chosen_on:,} rows, and counted on {breakdown.counted_on:,} others"
    return Panel(table, f"These groups were {halves}.")


def in_words(condition: FeatureCondition) -> str:
    """Writes a condition as a reader would, as in `30 < age <= 45`."""
    name = column_name(condition.feature)
    if condition.not_among is not None:
        return f"{name} is not {_listed(condition.not_among)}"
    if condition.among is not None:
        return f"{name} is {_listed([*condition.among, *[''] * condition.or_missing])}"
    if condition.above is None and condition.at_most is None:
        return f"{name} is not missing"
    if condition.at_most is None:
        text = f"{name} > {_shown(condition.above)}"
    elif condition.above is None:
        text = f"{name} <= {_shown(condition.at_most)}"
    else:
        text = f"{_shown(condition.above)} < {name} <= {_shown(condition.at_most)}"
    return f"({text} or missing)" if condition.or_missing else text


def _listed(values: list[str] | list[float] | list[str | float]) -> str:
    """Writes one value, or several as `one of (a, b)`."""
    shown = [_shown(value) for value in values[:_NAMED_CATEGORIES]]
    if len(values) > len(shown):
        shown.append(f"{len(values) - len(shown):,} more")
    return shown[0] if len(shown) == 1 else f"one of ({', '.join(shown)})"


def _shown(value: str | float | None) -> str:
    """Writes a value with every digit, so that the group can be counted again."""
    if isinstance(value, float):
        return f"{int(value):,}" if value.is_integer() and abs(value) < 1e16 else f"{value:,}"
    return value or "missing"

"""What `compare` gives, as records, a table and a page of plots."""

from dxonnx.reports.blocks import Table
from dxonnx.reports.page import render
from dxonnx.runs.records import Record
from dxonnx.text import amount

_TWO_DIGITS = 99
"""Above this, two significant digits would be written with an exponent."""


class Spread(Record):
    """One figure over the repeats."""

    mean: float
    sd: float
    low: float
    high: float
    values: list[float]


class Contestant(Record):
    """A figure is None where there was no finding to take it from."""

    strategy: str
    criterion: str | None
    """The one that guided."""
    lambda2: float
    coverage_gained: dict[str, Spread | None]
    """For each criterion, the cells that the findings added to the seeds', in all the models."""
    findings: Spread | None
    seconds_per_finding: Spread | None
    change: Spread | None
    """The median Euclidean distance from the seed, before any shrinking."""
    kinds: Spread | None
    """Distinct triples of odd model, class pair and constraint."""

    def figures(self) -> dict[str, Spread | None]:
        own = {
            "Findings": self.findings,
            "Seconds each": self.seconds_per_finding,
            "Change (L2)": self.change,
        }
        return own | {"Kinds": self.kinds} | {f"{name} gained": x for name, x in self.coverage_gained.items()}


class Comparison(Record):
    seeds: int
    steps: int | None
    max_time: float | None
    rng_seeds: list[int]
    results: list[Contestant]

    def budget(self) -> str:
        time = f", and {self.max_time:g} s a run" if self.max_time else ""
        repeats = f"Each figure is a mean ± a standard deviation over {len(self.rng_seeds)} runs."
        return f"{self.seeds:,} seeds, at most {self.steps} steps for each seed and constraint{time}. {repeats}"

    def table(self) -> Table:
        rows = []
        for row in self.results:
            cells = [_cell(spread) for spread in row.figures().values()]
            rows.append([row.strategy, row.criterion or "none", *cells])
        return Table(["Strategy", "Guide", *self.results[0].figures()], rows, text_columns=2)


def _cell(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    deviation = f"{spread.sd:.2g}" if spread.sd < _TWO_DIGITS else f"{spread.sd:,.0f}"
    return f"{amount(spread.mean)} ± {deviation}"


def comparison_page(result: Comparison) -> str:
    strategies = list(dict.fromkeys(row.strategy for row in result.results))
    plots: dict[str, list[tuple[str, Spread, int]]] = {}
    for row in result.results:
        for title, spread in row.figures().items():
            if spread is not None:
                name = f"{row.strategy}, {row.criterion or 'unguided'}"
                plots.setdefault(title, []).append((name, spread, strategies.index(row.strategy)))
    return render("comparison.html", budget=result.budget(), summary=result.table(), plots=plots)

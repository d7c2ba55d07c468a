"""What the report plots of a run."""

from collections.abc import Iterator, Sequence

from dxonnx.reports.charts import Chart, Point, line_chart, thinned_line
from dxonnx.runs.records import CoverageEntry, Finding
from dxonnx.runs.run import RunData


def _steps(points: Sequence[Point]) -> list[Point]:
    """Gives the corners of a staircase that rises from 0 at each point."""
    heights = [0.0, *(y for _, y in points)]
    corners = (corner for (x, y), before in zip(points, heights, strict=False) for corner in ((x, before), (x, y)))
    return [(0.0, 0.0), *corners]


def _generated(run: RunData) -> list[Finding]:
    """Lists the findings to plot. Properties have none: they share no scale, and a change's size says little."""
    return [] if run.info.properties else [finding for finding in run.findings if finding.origin == "generated"]


def size_charts(run: RunData) -> list[Chart]:
    """Plots the share of the seeds with a finding against the size of the change."""
    return list(filter(None, _sizes(run, _generated(run))))


def other_charts(run: RunData) -> list[Chart]:
    """Plots the findings' margins, and coverage by layer and over time."""
    return list(filter(None, [_margins(run, _generated(run)), *_coverage(run.coverage)]))


def _sizes(run: RunData, found: Sequence[Finding]) -> Iterator[Chart | None]:
    """Yields a chart for each unit, since levels and pixels share no axis."""
    constraints = list(zip(run.info.constraints, run.info.totals.constraints, strict=False))
    for unit in dict.fromkeys(each.unit for each, _ in constraints):
        series = {}
        for each, totals in constraints:
            smallest: dict[int, float] = {}
            for f in (f for f in found if f.constraint_id == totals.constraint_id and each.unit == unit):
                smallest[f.seed_index] = min(f.size, smallest.get(f.seed_index, f.size))
            shares = {size: rank / totals.searched for rank, size in enumerate(sorted(smallest.values()), 1)}
            if shares:
                series[f"{each.kind} ({each.bounds})"] = _steps(thinned_line(list(shares.items())))
        title = "Seeds with a finding, by size of change"
        yield line_chart(title, f"largest change allowed, in {unit}", series, y_top=1)


def _margins(run: RunData, found: Sequence[Finding]) -> Chart | None:
    """Plots the share of the seeds whose findings reach each margin."""
    peaks: dict[int, float] = {}
    for finding in found:
        peaks[finding.seed_index] = max(finding.peak_margin or 0, peaks.get(finding.seed_index, 0))
    ordered = sorted(peaks.values())
    searched = run.info.totals.searched_seeds
    points = [(peak, (len(ordered) - rank) / searched) for rank, peak in enumerate(ordered)]
    word = run.task.wording.margin_name
    return line_chart(
        f"Seeds with a finding, by {word}", f"{word} of at least", {"all constraints": thinned_line(points)}
    )


def _coverage(entries: Sequence[CoverageEntry]) -> Iterator[Chart | None]:
    """Yields each criterion's charts: by layer, and over time."""
    for criterion in dict.fromkeys(entry.criterion for entry in entries):
        own = [entry for entry in entries if entry.criterion == criterion]
        layers = {
            e.model: [(n, x.covered / x.total) for n, x in enumerate(e.layers, 1) if x.total]
            for e in own
            if e.layers[1:]
        }
        yield line_chart(f"Coverage ({criterion}) by layer", "layer", layers, dots=True)
        history = {e.model: [(at, count / (e.total or 1)) for at, count in e.history] for e in own if e.history[1:]}
        yield line_chart(f"Coverage ({criterion}) over time", "seconds of search", history, shares=bool(own[0].total))

"""What the report plots of a run."""

import itertools
from collections.abc import Iterator, Sequence

from dxonnx.reports.charts import Chart, Point, line_chart
from dxonnx.runs.records import CoverageEntry, Finding
from dxonnx.runs.run import RunData

_POINTS = 60
"""About as many as a line of a small chart can show."""


def _thinned(points: Sequence[Point]) -> list[Point]:
    return [*points[: -1 : max(len(points) // _POINTS, 1)], *points[-1:]]


def charts(run: RunData) -> list[Chart]:
    found = [finding for finding in run.findings if finding.origin == "generated"]
    # Properties share no scale of depth, and the size of a change says little of one.
    of_findings = [] if run.info.properties else [*_sizes(run, found), _margins(run, found)]
    return list(filter(None, [*of_findings, *_coverage(run.coverage)]))


def _sizes(run: RunData, found: Sequence[Finding]) -> Iterator[Chart | None]:
    """A chart for each unit, since levels and pixels share no axis."""
    constraints = list(zip(run.info.constraints, run.info.totals.constraints, strict=False))
    for unit in dict.fromkeys(each.unit for each, _ in constraints):
        series = {}
        for each, totals in constraints:
            smallest: dict[int, float] = {}
            for f in (f for f in found if f.constraint_id == totals.constraint_id and each.unit == unit):
                smallest[f.seed_index] = min(f.size, smallest.get(f.seed_index, f.size))
            shares = {size: rank / totals.searched for rank, size in enumerate(sorted(smallest.values()), 1)}
            if shares:
                series[f"{each.kind} ({each.bounds})"] = [(0.0, 0.0), *_thinned(list(shares.items()))]
        yield line_chart("Seeds with a finding, by size of change", f"change of at most, in {unit}", series)


def _margins(run: RunData, found: Sequence[Finding]) -> Chart | None:
    peaks: dict[int, float] = {}
    for finding in found:
        peaks[finding.seed_index] = max(finding.peak_margin or 0, peaks.get(finding.seed_index, 0))
    ordered = sorted(peaks.values())
    searched = run.info.totals.searched_seeds
    points = [(peak, (len(ordered) - rank) / searched) for rank, peak in enumerate(ordered)]
    word = run.task.margin_name
    return line_chart(f"Seeds with a finding, by {word}", f"{word} of at least", {"all constraints": _thinned(points)})


def _coverage(entries: Sequence[CoverageEntry]) -> Iterator[Chart | None]:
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


def disagreements(run: RunData) -> list[list[int]]:
    """For each two models, on how many findings their answers differ."""
    count = len(run.info.models)
    grid = [[0] * count for _ in range(count)]
    for finding, (i, j) in itertools.product(run.findings, itertools.combinations(range(count), 2)):
        grid[i][j] = grid[j][i] = grid[i][j] + run.task.differ(finding.predictions[i], finding.predictions[j])
    return grid

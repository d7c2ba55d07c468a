"""What `compare` gives, as records, a table and a page of plots."""

import statistics
from collections.abc import Sequence

from dxonnx.outputs import ReportLayout
from dxonnx.reports.blocks import Block, Opening, Step, Table, Verdict
from dxonnx.reports.charts import Chart, line_chart
from dxonnx.reports.commands import command
from dxonnx.results import RecordResult
from dxonnx.runs.records import Record
from dxonnx.text import amount, counted, some

PAGE = "compare.html"
_TWO_DIGITS = 99
"""Above this, two significant digits would be written with an exponent."""
_SEEDS = "untouched seeds"
_MOST_LINES = 8
"""The page has so many colours."""
_SETS_SHOWN = 5
"""The curves are drawn to so many times the table's set size. Further on they all run together."""


class Spread(Record):
    """One figure over the repeats."""

    mean: float
    sd: float
    low: float
    high: float
    values: list[float]


def spread_of(values: Sequence[float]) -> Spread | None:
    """Gives the mean and the spread of one figure's values, or None if there are none."""
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else 0.0
    return Spread(mean=statistics.fmean(values), sd=deviation, low=min(values), high=max(values), values=list(values))


class Catch(Record):
    """How many of the planted faults some inputs catch."""

    equal_sets: Spread | None
    """With `Planted.set_size` of the inputs, as the mean over all such sets. None if a run has fewer inputs."""
    in_all: Spread | None
    by_size: list[tuple[int, float]]
    """`(inputs, faults)`, as far as every run has inputs."""


class Fault(Record):
    """One fault that was planted in a copy of a model."""

    model: str
    layer: str
    kind: str
    neurons: list[int]
    caught: bool
    """By any seed, or by any finding of any run."""


class Planted(Record):
    """The planted faults, and how many of them the untouched seeds catch."""

    faults: list[Fault]
    least_agreement: float
    """Each mutant agrees with its original on at least this share of the seeds."""
    set_size: int
    seeds: Catch
    """The control."""


class Contestant(Record):
    """One strategy under one criterion. A figure is None where there was no finding to take it from."""

    strategy: str
    criterion: str | None
    """The one that guided."""
    lambda2: float
    calls: Spread | None = None
    """Steps of one input each, whether through one model or all, and with gradients or without."""
    coverage_gained: dict[str, Spread | None]
    """For each criterion, the cells that the findings added to the seeds', in all the models."""
    findings: Spread | None
    """Distinct inputs. A seed can give several."""
    seeds_with_findings: Spread | None = None
    seconds_per_finding: Spread | None
    change: Spread | None
    """The median Euclidean distance from the seed, before any shrinking."""
    kinds: Spread | None
    """Distinct triples of odd model, class pair and constraint."""
    faults_caught: Catch | None = None

    @property
    def name(self) -> str:
        """Gives its name in a table or a chart."""
        return f"{self.strategy}, {self.criterion or 'unguided'}"

    @property
    def title(self) -> str:
        """Gives its name within a sentence."""
        if self.strategy == "random":
            return "random search"
        return f"{self.strategy} guided by {self.criterion}" if self.criterion else f"unguided {self.strategy}"

    def figures(self) -> dict[str, Spread | None]:
        """Gives its figures, by the titles of their columns."""
        own = {
            "Findings": self.findings,
            "Seeds": self.seeds_with_findings,
            "Kinds": self.kinds,
            "Change (L2)": self.change,
            "Seconds each": self.seconds_per_finding,
            "Calls": self.calls,
        }
        return own | {f"{name} gained": x for name, x in self.coverage_gained.items()}


class Comparison(RecordResult):
    """What `dxonnx compare --json` prints."""

    command = "compare"
    layout = ReportLayout("compare.json", "rng_seeds", [PAGE])

    seeds: int
    steps: int | None
    max_time: float | None
    calls: int | None = None
    """Each run's budget."""
    rng_seeds: list[int]
    results: list[Contestant]
    planted: Planted | None = None
    flags: list[list[str]] | None = None
    """The given flags that say how a criterion is measured."""

    def blocks(self) -> list[Block]:
        return self.opening().blocks(self.table())

    def budget(self) -> str:
        """Says what each run was allowed to spend."""
        calls = f" Each run has about {self.calls:,} model calls" if self.calls else " Each run has one round"
        time = f", or {self.max_time:g} s if that ends it sooner" if self.max_time else ""
        steps = f"{self.seeds:,} seeds, at most {self.steps} steps a round for each seed and constraint."
        repeats = f"Each figure is a mean ± a standard deviation over {counted(len(self.rng_seeds), 'run')}."
        return f"{steps}{calls}{time}. {repeats}"

    def explanation(self) -> list[str]:
        """Says how to read the figures."""
        if not self.planted:
            return [self.budget()]
        faults = self.planted.faults
        models = some(list(dict.fromkeys(fault.model for fault in faults)))
        size = self.planted.set_size
        return [
            self.budget(),
            f"{counted(len(faults), 'mutant')} of {models}, each with one faulty neuron, agree with the original on "
            f"{self.planted.least_agreement:.0%} of the seeds or more. An input catches the fault when they disagree "
            f"on it. {sum(fault.caught for fault in faults):,} were caught by something. "
            f"A run with fewer than {counted(size, 'finding')} has no figure for sets of {size:,}.",
        ]

    def opening(self) -> Opening:
        """Names the best: the one that catches the most faults or, with none planted, makes the most findings."""
        ranked = sorted(self.results, key=lambda row: -_mean(self._ranking_figure(row)))
        best, *others = ranked
        score = self._ranking_figure(best)
        if not (score and score.mean):
            nothing = "caught a planted fault" if self.planted else "made a finding"
            return Opening(Verdict(f"No strategy {nothing}."), self.explanation(), steps=[Step("Raise --steps.")])
        what = "catches the most planted faults" if self.planted else "makes the most findings"
        control = [row for row in others if row.strategy == "random"][:1]
        against = "".join(f", against {amount(_mean(self._ranking_figure(row)))} for random search" for row in control)
        verdict = Verdict(f"At one budget, {best.title} {what}: {amount(score.mean)}{against}.")
        close = [row.title for row in others if (own := self._ranking_figure(row)) and own.high >= score.low]
        caveats = [f"Within the spread of the runs, it is level with {some(close, 3)}."] if close else []
        if len(self.rng_seeds) == 1:
            caveats = ["One run can't tell a lead from luck. Give --rng-seed several times."]
        guide = ["--lambda2", "0"]
        if best.criterion:
            measured = (word for flag in self.flags or () for word in flag)
            guide = ["--criterion", best.criterion, *measured, "--lambda2", f"{best.lambda2:g}"]
        step = Step("To search that way, give `fuzz`:", command("--strategy", best.strategy, *guide))
        return Opening(verdict, self.explanation(), caveats, [step])

    def _ranking_figure(self, row: Contestant) -> Spread | None:
        return row.faults_caught.in_all if row.faults_caught else row.findings

    def figures(self) -> dict[str, dict[str, Spread | None]]:
        """Gives the figures by title and then by row. The untouched seeds have only the faults."""
        rows = {row.name: self._fault_figures(row.faults_caught) | row.figures() for row in self.results}
        if self.planted:
            rows[_SEEDS] = self._fault_figures(self.planted.seeds)
        return {title: {name: own.get(title) for name, own in rows.items()} for title in next(iter(rows.values()))}

    def _fault_figures(self, catch: Catch | None) -> dict[str, Spread | None]:
        if not (catch and self.planted):
            return {}
        return {f"Faults, sets of {self.planted.set_size:,}": catch.equal_sets, "Faults in all": catch.in_all}

    def table(self) -> Table:
        """Gives the figures as a table, with a row for each contestant."""
        figures = self.figures()
        names = {row.name: [row.strategy, row.criterion or "none"] for row in self.results}
        if self.planted:
            names[_SEEDS] = [_SEEDS, ""]
        rows = [[*texts, *(_spread_cell(column[name]) for column in figures.values())] for name, texts in names.items()]
        return Table(["Strategy", "Guide", *figures], rows, "At one budget", text_columns=2)


def _mean(spread: Spread | None) -> float:
    return spread.mean if spread else 0


def _spread_cell(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    if len(spread.values) == 1:
        return amount(spread.mean)
    deviation = f"{spread.sd:.2g}" if spread.sd < _TWO_DIGITS else f"{spread.sd:,.0f}"
    return f"{amount(spread.mean)} ± {deviation}"


def _catch_charts(result: Comparison) -> list[Chart]:
    """Draws, for each strategy, the faults that its guides catch beside the controls."""
    planted = result.planted
    if not planted:
        return []
    curves = {row.name: row.faults_caught.by_size for row in result.results if row.faults_caught}
    controls = {_SEEDS: planted.seeds.by_size} | {name: x for name, x in curves.items() if name.startswith("random")}
    widest = _SETS_SHOWN * planted.set_size
    charts = []
    for strategy in dict.fromkeys(row.strategy for row in result.results if row.strategy != "random"):
        plain, *guided = (row.name for row in result.results if row.strategy == strategy)
        room = _MOST_LINES - len(controls) - 1
        for start in range(0, max(len(guided), 1), room):
            series = controls | {name: curves[name] for name in (plain, *guided[start : start + room])}
            lines = {name: [(0, 0.0), *(p for p in points if p[0] <= widest)] for name, points in series.items()}
            charts.append(
                line_chart(f"Faults caught by {strategy}, of {len(planted.faults):,}", "inputs", lines, False)
            )
    return list(filter(None, charts))


def comparison_page(result: Comparison) -> str:
    """Renders `compare.html`."""
    strategies = list(dict.fromkeys(row.strategy for row in result.results))
    colours = {row.name: strategies.index(row.strategy) for row in result.results} | {_SEEDS: _MOST_LINES - 1}
    plots = {
        title: [(name, spread, colours[name]) for name, spread in column.items() if spread is not None]
        for title, column in result.figures().items()
    }
    return result.page(
        "comparison.html",
        result.opening(),
        summary=result.table(),
        curves=_catch_charts(result),
        plots={title: bars for title, bars in plots.items() if bars},
    )

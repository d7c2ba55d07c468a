"""What a `sweep` came to: for the terminal, `summary.md`, the report, JUnit and a spreadsheet."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from dxonnx.commands.sweep.records import SamplePicture, SweepRow, SweepSample
from dxonnx.config.condition_specs import SEARCHED_SEVERITY
from dxonnx.inputs.form import Array
from dxonnx.inputs.tables.delimited import write_rows
from dxonnx.outputs import ReportLayout
from dxonnx.rates import interval
from dxonnx.reports.blocks import (
    Block,
    Heatmap,
    Opening,
    Share,
    Step,
    Table,
    Verdict,
    listed,
    percent,
    short_name,
    task_sentences,
)
from dxonnx.reports.charts import Chart, line_chart
from dxonnx.reports.commands import follow_up
from dxonnx.reports.gates import gate_sentence, gate_table
from dxonnx.reports.pictures import embedded, overlaid
from dxonnx.results import RecordResult
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.records import GateResult
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.runs.stored_task import stored_task
from dxonnx.tasks.combined import combine
from dxonnx.text import amount, counted, some

TABLE = "sweep.csv"
_PICTURE_SIDE = 224
"""Six fit across the page, and a photo of the usual size keeps its grain."""
_COLUMNS = "condition severity amount model kept agreement accuracy mean_squared_error pieces_kept non_finite".split()


class Sweep(ResultHeader, RecordResult):
    """What `dxonnx sweep --json` prints."""

    command = "sweep"
    layout = ReportLayout("sweep.json", "conditions", [REPORT, SUMMARY, TABLE])
    how_to_gate = "Pass `min_kept`, `min_agreement` or `min_accuracy`."

    labelled_seeds: int
    rng_seed: int
    pieces: str | None = None
    """What an answer is made of, such as `boxes`, where it has many parts."""
    conditions: list[str]
    results: list[SweepRow]
    samples: list[SweepSample]
    gates: list[GateResult]
    seconds: float
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

    def curve(self, condition: str, model: str) -> list[SweepRow]:
        """Gives one model's rows under one condition, by severity."""
        return [row for row in self.results if (row.condition, row.model) == (condition, model)]

    def blocks(self) -> list[Block]:
        tables = [_table(self, figure) for figure in _measured_figures(self)]
        return [*self.brief(), *tables, *_remarks(self)]

    def brief(self) -> list[Block]:
        return opening(self).blocks(_overview(self).table)

    def subject(self) -> str:
        return ", ".join(model.name for model in self.models)


@dataclass(frozen=True)
class SweptFigure:
    """One field of `SweepRow`, which gets a table, and a chart for each condition."""

    field: str
    title: str
    first_model: int = 0
    is_share: bool = True


def _measured_figures(result: Sweep) -> list[SweptFigure]:
    figures = [
        SweptFigure("kept", "Keeps its clean answer"),
        SweptFigure("pieces_kept", f"Share of {result.pieces} kept"),
        SweptFigure("agreement", f"Agrees with {result.models[0].name}", first_model=1),
        SweptFigure("accuracy", "Accuracy"),
        SweptFigure("mean_squared_error", "Mean squared error", is_share=False),
    ]
    return [figure for figure in figures if any(_curves(result, figure, name) for name in result.conditions)]


def _curves(result: Sweep, figure: SweptFigure, condition: str) -> dict[str, list[float | None]]:
    """Gives one figure under one condition, by model and then by severity."""
    models = (model.name for model in result.models[figure.first_model :])
    curves = {model: [getattr(row, figure.field) for row in result.curve(condition, model)] for model in models}
    return {model: values for model, values in curves.items() if any(value is not None for value in values)}


def _severities(result: Sweep) -> range:
    return range(max(row.severity for row in result.results) + 1)


def verdict(result: Sweep) -> Verdict:
    """Gives the result in one sentence."""
    seeds = counted(result.seeds, "seed")
    if result.gates:
        open_gates = [gate for gate in result.gates if not gate.passed]
        failed = [gate for gate in open_gates if gate.settled] or open_gates
        which = f"{len(failed)} of {counted(len(result.gates), 'gate')} ({some([gate.name for gate in failed], 3)})"
        held = f"every limit holds up to severity {_severities(result)[-1]}"
        return Verdict(f"{result.outcome.capitalize()}: {which if failed else held}, on {seeds}.", result.passed)
    return Verdict(_hardest_sentence(result))


def _worst_curve(result: Sweep) -> list[SweepRow]:
    curves = (result.curve(condition, model.name) for condition in result.conditions for model in result.models)
    return min(curves, key=lambda curve: statistics.fmean(row.kept for row in curve))


def _hardest_sentence(result: Sweep) -> str:
    worst = _worst_curve(result)[-1]
    changed = f"at severity {worst.severity}, {worst.model} changes its answer on {percent(1 - worst.kept)}"
    lead = f"The hardest condition is {worst.condition}" if result.conditions[1:] else f"Under {worst.condition}"
    return f"{lead}: {changed} of {counted(result.seeds, 'seed')}."


def opening(result: Sweep) -> Opening:
    """Gives the top of the summary: the verdict, its reasons and the next steps."""
    names = listed([model.name for model in result.models])
    seeds = f"{counted(result.seeds, 'seed')} from {short_name(result.source)}"
    conditions = counted(len(result.conditions), "condition") if result.conditions[3:] else listed(result.conditions)
    sentences = [f"Tested {names} on {seeds}, under {conditions} up to severity {_severities(result)[-1]}."]
    sentences += [gate_sentence(gate) for gate in result.gates if not gate.passed]
    if result.gates:
        sentences.append(_hardest_sentence(result))
    curve = _worst_curve(result)
    if first := next((row for row in curve[1:] if row.kept < 1), None):
        at = f"at severity {first.severity} ({first.amount}), on {percent(1 - first.kept)} of the seeds"
        sentences.append(f"Under {first.condition}, the answers of {first.model} start to change {at}.")
    steps = []
    keep = ("--limit", "--allow-code")
    if fuzz := follow_up(result, "fuzz", result.models, "--constraint", curve[0].condition, keep=keep):
        effect = "makes the models disagree" if result.models[1:] else "changes the answer"
        is_beyond = first is None or first.severity > SEARCHED_SEVERITY
        beyond = f" (up to severity {SEARCHED_SEVERITY}, unless a config sets its `max`)" if is_beyond else ""
        steps.append(Step(f"To search for the least {curve[0].condition} that {effect}{beyond}:", fuzz))
    return Opening(verdict(result), sentences, list(_caveats(result)), steps)


def _caveats(result: Sweep) -> Iterator[str]:
    reach = 100 * (interval(result.seeds / 2, result.seeds)[1] - 0.5)
    sure = f"a share's 95% interval reaches up to {reach:.0f} points to each side"
    of_all = f" of the {result.available_seeds:,} there are" if (result.available_seeds or 0) > result.seeds else ""
    yield f"With {counted(result.seeds, 'seed')}{of_all}, {sure}."
    if 0 < result.labelled_seeds < result.seeds:
        yield f"Only {result.labelled_seeds:,} of the seeds have labels."


def _table(result: Sweep, figure: SweptFigure) -> Table:
    show = percent if figure.is_share else amount
    rows = [
        [condition, model, *map(show, values)]
        for condition in result.conditions
        for model, values in _curves(result, figure, condition).items()
    ]
    header = [figure.title, "Model", "Clean", *map(str, _severities(result)[1:])]
    return Table(header, rows, figure.title, text_columns=2)


def _remarks(result: Sweep) -> list[str]:
    return ["A table's numbered columns are severities.", *task_sentences(result.tasks)]


def sweep_csv(result: Sweep) -> str:
    rows = ([getattr(row, column) for column in _COLUMNS] for row in result.results)
    return write_rows([_COLUMNS, *(["" if cell is None else cell for cell in row] for row in rows)])


def _overview(result: Sweep) -> Heatmap:
    """Draws every model under every condition, the hardest condition first."""
    names = [model.name for model in result.models]

    def share(condition: str, model: str) -> Share:
        curve = result.curve(condition, model)
        first = next((row for row in curve[1:-1] if row.kept < 1), None)
        return Share(1 - curve[-1].kept, f"{percent(1 - first.kept)} at severity {first.severity}" if first else "")

    rows = [(condition, [share(condition, name) for name in names]) for condition in result.conditions]
    rows.sort(key=lambda row: -sum(each.share or 0 for each in row[1]))
    remark = (
        "The share of the seeds on which that model loses its clean answer. "
        "In small print is the same at the lowest severity that changes any."
    )
    return Heatmap(f"Changed answers at severity {_severities(result)[-1]}", ["Condition", *names], rows, remark)


def _charts(result: Sweep, condition: str) -> Iterator[Chart]:
    for figure in _measured_figures(result):
        series = {
            model: [(severity, value) for severity, value in enumerate(values) if value is not None]
            for model, values in _curves(result, figure, condition).items()
        }
        top = 1 if figure.is_share else 0
        title = f"{figure.title} under {condition}"
        if chart := line_chart(title, "severity", series, figure.is_share, True, _severities(result), top):
            yield replace(chart, first_style=figure.first_model)


@dataclass(frozen=True)
class ConditionSection:
    """The part of the report that shows one condition."""

    sample: SweepSample
    charts: list[Chart]
    strip: list[tuple[SamplePicture, str, str]]
    """Each with its amount in words, and its data URL."""


def sweep_page(result: Sweep, drawn: Callable[[SweepSample], Sequence[Array]]) -> str:
    """Renders `report.html`. `drawn` gives a sample's pictures, as grey levels."""
    task = combine([stored_task(info) for info in result.tasks], len(result.models))

    def section(sample: SweepSample) -> ConditionSection:
        rows = result.curve(sample.condition, result.models[0].name)
        strip = [
            (picture, row.amount, overlaid(levels, task, picture.answers, 0) or embedded(levels, _PICTURE_SIDE))
            for picture, row, levels in zip(sample.pictures, rows, drawn(sample), strict=True)
        ]
        return ConditionSection(sample, list(_charts(result, sample.condition)), strip)

    tables = [_table(result, figure) for figure in _measured_figures(result)]
    return result.page(
        "sweep.html",
        opening(result),
        overview=_overview(result),
        gates=gate_table(result.gates),
        remarks=_remarks(result),
        sections=list(map(section, result.samples)),
        tables=[replace(table, header=["Condition", *table.header[1:]]) for table in tables],
    )

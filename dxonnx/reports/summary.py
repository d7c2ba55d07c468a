"""What a run came to: the closing table, which the terminal, `summary.md` and the report all show."""

from collections.abc import Iterator, Sequence

from dxonnx.gates.results import outcome
from dxonnx.rates import Interval, interval
from dxonnx.reports.blocks import Block, Table, Verdict, measure, out_of, percent
from dxonnx.reports.segments import FEATURES_IN_THE_SUMMARY, run_panels
from dxonnx.reports.uncovered import uncovered_advice, uncovered_table
from dxonnx.runs.records import Extent, GateResult, RunInfo, TaskInfo
from dxonnx.runs.run import RunData
from dxonnx.runs.stored_task import task_of
from dxonnx.text import amount, counted

_STOPS = {
    "finished": "The search ran to its end",
    "max_time": "The time ran out",
    "coverage_reached": "The coverage asked for was reached",
    "coverage_stalled": "No more coverage could be found",
    "interrupted": "Interrupted; --resume goes on",
    "running": "Unfinished; --resume goes on",
}


def summarise(run: RunData, warnings: bool = True) -> list[Block]:
    info = run.info
    blocks: list[Block] = [
        verdict(info),
        *task_sentences(info.tasks),
        seed_sentence(info),
        constraint_table(info),
        *remarks(info),
    ]
    blocks += [block for panel in run_panels(info, FEATURES_IN_THE_SUMMARY) for block in panel.blocks]
    blocks += filter(None, (model_table(run), coverage_table(info), uncovered_table(info), uncovered_advice(info)))
    blocks += filter(None, (depth_table(info), gate_table(info.gates)))
    blocks += [f"Warning: {text}" for text in info.warnings if warnings]
    return [*blocks, stop_sentence(info)]


def _with_interval(share: float | None, bounds: Interval) -> str:
    return "-" if share is None else f"{percent(share)}, 95% interval {_span(bounds)}"


def _span(bounds: Interval) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


def verdict(info: RunInfo) -> Verdict:
    totals = info.totals
    what = "changed the model's answer on" if len(info.models) == 1 else "split the models on"
    what = "broke a property on" if info.properties else what
    shown = _with_interval(totals.finding_rate, interval(totals.seeds_with_findings, totals.searched_seeds))
    text = (
        f"{counted(totals.findings, 'finding')}. The search {what} {totals.seeds_with_findings:,} of "
        f"{counted(totals.searched_seeds, 'seed')} (finding rate {shown})."
    )
    if not info.gates:
        return Verdict(text)
    result = outcome(info.gates)
    if result == "passed":
        return Verdict(f"Passed. {text}", True)
    count = sum(outcome([gate]) == result for gate in info.gates)
    opening = "Failed" if result == "failed" else "Could not tell on"
    return Verdict(f"{opening} {count} of {counted(len(info.gates), 'gate')}. {text}", False)


def task_sentences(tasks: Sequence[TaskInfo]) -> list[str]:
    return [
        f"Compared {each.output!r} as {each.task}{', a guess,' if each.guessed else ''} because {each.reason}."
        for each in tasks
    ]


def seed_sentence(info: RunInfo) -> str:
    totals = info.totals
    extent = info.extent or Extent()
    left_out = (info.seeds.available or 0) - info.seeds.count - len(info.seeds.skipped)
    parts = [f"Judged {totals.seeds:,} of {counted(extent.seeds, 'seed')}."]
    if left_out > 0:
        parts.append(f"--limit took {info.seeds.count:,} of the {info.seeds.available:,} there are.")
    if info.properties:
        parts += [f"{totals.split_seeds:,} are findings as they are."] if totals.split_seeds else []
    elif len(info.models) > 1 or totals.split_seeds:
        shown = _with_interval(totals.seed_rate, extent.seed_rate_interval)
        parts.append(f"{totals.split_seeds:,} of {totals.seeds:,} split the models untouched (seed rate {shown}).")
    else:
        parts.append("With one model, a finding is a change from its answer on the seed.")
    if totals.excluded_seeds:
        parts.append(f"{totals.excluded_seeds:,} are not of the class to search from, or tie.")
    if info.seeds.skipped:
        parts.append(f"{counted(len(info.seeds.skipped), 'file')} could not be read.")
    if totals.non_finite:
        parts.append(f"{counted(totals.non_finite, 'input')} gave NaN or infinite output.")
    if info.shard:
        parts.append(f"This is shard {info.shard[0]} of {info.shard[1]}.")
    return " ".join(parts)


def constraint_table(info: RunInfo) -> Table:
    rows = [
        [
            *each.shown(),
            f"{totals.searched:,}",
            f"{totals.findings:,}",
            percent(totals.finding_rate),
            _span(interval(round((totals.finding_rate or 0) * totals.searched), totals.searched)),
            "-" if totals.median_size is None else measure(totals.median_size, each.unit),
        ]
        for each, totals in zip(info.constraints, info.totals.constraints, strict=False)
    ]
    subject = ["Property", "Of"] if info.properties else ["Constraint", "Bounds"]
    return Table(
        [*subject, "Searched", "Findings", "Rate", "95% interval", "Median change"],
        rows,
        "Properties" if info.properties else "Constraints",
        text_columns=2,
    )


def _only_tries_columns(info: RunInfo) -> bool:
    """Whether the run's strategy played no part."""
    return bool(info.properties) and all(each.by_columns for each in info.properties)


def remarks(info: RunInfo) -> Iterator[str]:
    if info.totals.findings or not info.totals.searched_seeds:
        return
    if _only_tries_columns(info):
        yield f"The properties held in {info.queries:,} tries from these seeds. Other rows may still break them."
        return
    steps = info.section("search").get("steps")
    loosen = [each.loosen for each in info.constraints if each.loosen]
    if not info.properties and (setting := task_of(info).loosen()):
        loosen.append(f"or lower {setting}")
    yield (
        f"Nothing was found by the {info.strategy} strategy, in {info.queries:,} tries and at most {steps} steps for "
        f"each seed and constraint. That is no proof that nothing is there. To look further, raise "
        f"{'--max-time' if info.stopped == 'max_time' else '--steps'}, {', '.join(loosen)}."
    )


def model_table(run: RunData) -> Table | None:
    info = run.info
    totals = run.info.totals
    columns = {}
    if totals.accuracy:
        columns["Accuracy on seeds"] = [percent(share) for share in totals.accuracy]
        if info.extent and info.extent.accuracy_intervals:
            columns["95% interval"] = [_span(bounds) for bounds in info.extent.accuracy_intervals]
        labelled = [f for f in run.findings if f.origin == "generated" and f.label is not None]
        columns["Wrong on findings"] = [
            f"{sum(f.predictions[place] != f.label for f in labelled):,}" for place in range(len(info.models))
        ]
    if totals.mean_squared_error:
        columns["Mean squared error"] = [amount(error) for error in totals.mean_squared_error]
    if totals.odd_one_out:
        columns["Odd one out"] = [f"{count:,}" for count in totals.odd_one_out]
    rows = list(zip([model.name for model in info.models], *columns.values(), strict=True))
    return Table(["Model", *columns], rows, "Models") if columns else None


def coverage_table(info: RunInfo) -> Table | None:
    rows = [
        [e.model, e.criterion, out_of(e.covered_by_seeds or 0, e.total), out_of(e.covered, e.total)]
        for e in info.coverage
    ]
    return (
        Table(["Coverage of", "Criterion", "Seeds alone", "With findings"], rows, "Coverage", text_columns=2)
        if rows
        else None
    )


def depth_table(info: RunInfo) -> Table | None:
    if not (info.totals.findings and info.totals.depth):
        return None
    margins, rates = zip(*info.totals.depth, strict=True)
    header = [
        f"{task_of(info).margin_name.capitalize()} of at least",
        *map(amount, margins),
    ]
    return Table(header, [["Finding rate", *map(percent, rates)]], "Depth")


def gate_table(gates: Sequence[GateResult]) -> Table | None:
    rows = [[gate.name, "passed" if gate.passed else outcome([gate]).upper(), gate.detail] for gate in gates]
    return Table(["Gate", "Result", "Why"], rows, "Gates", text_columns=3) if rows else None


def stop_sentence(info: RunInfo) -> str:
    extent = info.extent or Extent()
    strategy = "" if _only_tries_columns(info) else f" with the {info.strategy} strategy"
    text = (
        f"{_STOPS[info.stopped]}: {info.totals.searched_seeds:,} of {counted(extent.searchable_seeds, 'seed')} "
        f"searched in {info.timing.search_seconds:.1f} s{strategy}."
    )
    if extent.fully_searched_seeds < extent.searchable_seeds:
        text += f" {extent.fully_searched_seeds:,} had a whole round of tries, so a whole run may find more."
    return text

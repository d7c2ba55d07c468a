"""What a run came to: the closing table, which the terminal, `summary.md` and the report all show."""

from collections.abc import Iterator

from dxonnx.reports.blocks import Block, Table, Verdict, amount, measure, out_of, percent
from dxonnx.runs import Run
from dxonnx.runs.records import RunInfo
from dxonnx.text import counted

_STOPS = {
    "finished": "Every seed was searched",
    "max_time": "The time ran out",
    "coverage_reached": "The coverage asked for was reached",
    "coverage_stalled": "A whole round added no coverage",
    "interrupted": "Interrupted; --resume goes on",
    "running": "Unfinished; --resume goes on",
}


def summarise(run: Run, warnings: bool = True) -> list[Block]:
    info = run.info
    blocks: list[Block] = [verdict(info), seed_sentence(info), constraint_table(info), *remarks(info)]
    blocks += filter(None, (model_table(run), coverage_table(info), depth_table(info), gate_table(info)))
    blocks += [f"Warning: {text}" for text in info.warnings if warnings]
    return [*blocks, stop_sentence(info)]


def verdict(info: RunInfo) -> Verdict:
    totals, failed = info.totals, sum(not gate.passed for gate in info.gates)
    what = "changed the model's answer on" if len(info.models) == 1 else "split the models on"
    text = (
        f"{counted(totals.findings, 'finding')}. The search {what} {totals.seeds_with_findings:,} of "
        f"{counted(totals.searched_seeds, 'seed')} (finding rate {percent(totals.finding_rate)})."
    )
    if not info.gates:
        return Verdict(text)
    return Verdict(
        f"Failed {failed} of {counted(len(info.gates), 'gate')}. {text}" if failed else f"Passed. {text}",
        not failed,
    )


def seed_sentence(info: RunInfo) -> str:
    totals = info.totals
    text = f"{totals.split_seeds:,} of {counted(totals.seeds, 'seed')} split them untouched"
    text += f" (seed rate {percent(totals.seed_rate)})."
    parts = [
        text if len(info.models) > 1 or totals.split_seeds else "",
        f"{totals.excluded_seeds:,} are not of the class to search from, or tie." if totals.excluded_seeds else "",
        f"{counted(len(info.seeds.skipped), 'file')} could not be read." if info.seeds.skipped else "",
        f"{counted(totals.non_finite, 'input')} gave NaN or infinite output." if totals.non_finite else "",
        f"This is shard {info.shard[0]} of {info.shard[1]}." if info.shard else "",
    ]
    return " ".join(filter(None, parts)) or "With one model, a finding is a change from its answer on the seed."


def constraint_table(info: RunInfo) -> Table:
    rows = [
        [
            each.kind,
            each.bounds,
            f"{totals.searched:,}",
            f"{totals.findings:,}",
            percent(totals.finding_rate),
            "-" if totals.median_size is None else measure(totals.median_size, each.unit),
        ]
        for each, totals in zip(info.constraints, info.totals.constraints, strict=False)
    ]
    return Table(["Constraint", "Bounds", "Searched", "Findings", "Rate", "Median change"], rows, "Constraints", 2)


def remarks(info: RunInfo) -> Iterator[str]:
    if info.totals.findings or not info.totals.searched_seeds:
        return
    steps = info.section("search").get("steps")
    loosen = [each.loosen for each in info.constraints if each.loosen]
    if info.task == "regression" or info.threshold > 0.001:
        loosen.append("or lower the tolerance" if info.task == "regression" else "or lower --min-margin")
    yield (
        f"Nothing was found by the {info.strategy} strategy, in {info.queries:,} tries and at most {steps} steps for "
        f"each seed and constraint. That is no proof that nothing is there. To look further, raise "
        f"{'--max-time' if info.stopped == 'max_time' else '--steps'}, {', '.join(loosen)}."
    )


def model_table(run: Run) -> Table | None:
    info, totals, columns = run.info, run.info.totals, {}
    if totals.accuracy:
        columns["Accuracy on seeds"] = [percent(share) for share in totals.accuracy]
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
    return Table(["Coverage of", "Criterion", "Seeds alone", "With findings"], rows, "Coverage", 2) if rows else None


def depth_table(info: RunInfo) -> Table | None:
    if not info.totals.findings:
        return None
    margins, rates = zip(*info.totals.depth, strict=True)
    header = [
        "Margin of at least" if info.task == "classification" else "Gap of at least",
        *map(amount, margins),
    ]
    return Table(header, [["Finding rate", *map(percent, rates)]], "Depth")


def gate_table(info: RunInfo) -> Table | None:
    rows = [[gate.name, "passed" if gate.passed else "FAILED", gate.detail] for gate in info.gates]
    return Table(["Gate", "Result", "Why"], rows, "Gates", 3) if rows else None


def stop_sentence(info: RunInfo) -> str:
    return f"{_STOPS[info.stopped]}: {info.timing.search_seconds:.1f} s of search with the {info.strategy} strategy."

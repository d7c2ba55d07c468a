"""What a run came to: its opening and its tables, for the terminal, `summary.md` and the report."""

import math
from dataclasses import replace

from dxonnx.commands.fuzz.report.advice import label_hint, only_tries_columns
from dxonnx.commands.fuzz.report.blame import Blame, assign_blame
from dxonnx.commands.fuzz.report.opening import opening
from dxonnx.commands.fuzz.report.overview import UNTOUCHED, blames_some_models, overview
from dxonnx.commands.fuzz.report.proofs import proof_section, proof_table
from dxonnx.rates import Interval, interval
from dxonnx.reports.blocks import Block, Opening, Table, measure, out_of, percent, span, task_sentences
from dxonnx.reports.gates import gate_sentence, gate_table
from dxonnx.reports.rows import column_name
from dxonnx.reports.segments import Panel, segment_panel
from dxonnx.runs.records import ChangedFeature, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.runs.stored_task import task_of
from dxonnx.text import amount, counted

_LAYERS_IN_THE_SUMMARY = 3
_FEATURES_IN_THE_SUMMARY = 5
_STOPS = {
    "finished": "The search ran to its end",
    "max_time": "The time ran out",
    "coverage_reached": "The coverage asked for was reached",
    "coverage_stalled": "No more coverage could be found",
    "interrupted": "Interrupted",
    "running": "Unfinished",
}
_UNCOVERED_REASONS = {
    "impossible": "Impossible",
    "dead": "Dead",
    "out_of_reach": "Out of reach",
    "no_disagreement": "No disagreement",
    "not_tried": "Not tried",
}
_UNCOVERED_MEANINGS = {
    "impossible": "Impossible items are ruled out by the criterion's definition.",
    "dead": "Dead neurons were 0 on every input tried.",
    "out_of_reach": "Items out of reach may take other seeds or looser constraints.",
    "no_disagreement": "Those with no disagreement were reached, but only by inputs that are no findings.",
}


def brief(run: RunData) -> list[Block]:
    """Gives what the terminal shows: the opening, the gates, the findings by constraint, and any coverage asked for."""
    info = run.info
    start = _opening_after_notes(run, assign_blame(run))
    sentences = [*map(gate_sentence, info.gates), *start.sentences]
    if info.stopped != "finished":
        sentences.append(stop_sentence(info))
    evidence: list[Block | None] = []
    if info.constraints[1:]:
        evidence += [constraint_table(info).without("95% interval"), proof_table(info)]
    if _asked_for_coverage(info):
        evidence += [coverage_table(info), uncovered_table(info), uncovered_advice(info)]
    return replace(start, sentences=sentences).blocks(*evidence)


def _opening_after_notes(run: RunData, blame: Blame) -> Opening:
    """Gives the opening without the hint on labels, which the terminal has shown as a note."""
    start = opening(run, blame)
    return replace(start, caveats=[text.removesuffix(label_hint(run.info)).rstrip() for text in start.caveats])


def _asked_for_coverage(info: RunInfo) -> bool:
    wanted = (("coverage", "criteria"), ("search", "until_coverage"), ("gates", "min_coverage"))
    return any(info.section(section).get(key) for section, key in wanted)


def summarise(run: RunData, warnings: bool = True) -> list[Block]:
    """Gives a run's opening and all its tables, for `summary.md` and --verbose."""
    info = run.info
    blame = assign_blame(run)
    blocks = (opening(run, blame) if warnings else _opening_after_notes(run, blame)).blocks()
    blocks += filter(None, (gate_table(info.gates), constraint_table(info)))
    if proofs := proof_section(run):
        blocks += proofs.blocks
    # Without a column for each model, the grid repeats the table above.
    if blames_some_models(blame) and (grid := overview(run, blame)):
        blocks += [grid.table, grid.remark]
    for panel in filter(None, [layer_panel(info, _LAYERS_IN_THE_SUMMARY), *run_panels(info, _FEATURES_IN_THE_SUMMARY)]):
        blocks += panel.blocks
    blocks += filter(
        None,
        (model_table(info), margin_table(info), coverage_table(info), uncovered_table(info), uncovered_advice(info)),
    )
    blocks += details(info)
    return blocks + [f"Warning: {text}" for text in info.warnings if warnings]


def details(info: RunInfo) -> list[str]:
    """Says how the outputs were compared, how many seeds were judged, and how the search ended."""
    return [*task_sentences(info.tasks), seed_sentence(info), stop_sentence(info)]


def _with_interval(share: float | None, bounds: Interval) -> str:
    return "-" if share is None else f"{percent(share)}, 95% interval {span(bounds)}"


def seed_sentence(info: RunInfo) -> str:
    """Says how many seeds were judged, and how many of them are findings untouched or were left out."""
    totals = info.totals
    extent = info.extent
    left_out = (info.seeds.available or 0) - info.seeds.count - len(info.seeds.skipped)
    parts = [f"Judged {totals.seeds:,} of {counted(extent.seeds, 'seed')}."]
    if left_out > 0:
        parts.append(f"--limit took {info.seeds.count:,} of the {info.seeds.available:,} there are.")
    if info.properties:
        parts += [f"{totals.split_seeds:,} are findings as they are."] if totals.split_seeds else []
    elif len(info.models) > 1 or totals.split_seeds:
        shown = _with_interval(totals.seed_rate, extent.seed_rate_interval)
        what = "The models disagree" if info.models[1:] else "The output is not finite"
        parts.append(f"{what} on {totals.split_seeds:,} of them untouched (seed rate {shown}).")
    if totals.excluded_seeds:
        parts.append(f"{totals.excluded_seeds:,} are not of the class to search from, or tie.")
    if info.seeds.skipped:
        parts.append(f"{counted(len(info.seeds.skipped), 'file')} could not be read.")
    if info.shard:
        parts.append(f"This is shard {info.shard[0]} of {info.shard[1]}.")
    return " ".join(parts)


def constraint_table(info: RunInfo) -> Table:
    """Tabulates the seeds, the findings and their rate under each constraint or property."""
    rows = [
        [
            *each.shown(),
            f"{totals.searched:,}",
            f"{totals.findings:,}",
            percent(totals.finding_rate),
            span(interval(round((totals.finding_rate or 0) * totals.searched), totals.searched)),
            "-" if totals.median_size is None else measure(totals.median_size, each.unit),
        ]
        for each, totals in zip(info.constraints, info.totals.constraints, strict=False)
    ]
    if count := info.totals.untouched_findings:
        judged = info.totals.seeds
        rate = [percent(count / max(judged, count)), span(interval(count, max(judged, count)))]
        rows.insert(0, [UNTOUCHED, "", f"{judged:,}", f"{count:,}", *rate, "-"])
    subject = ["Property", "Of"] if info.properties else ["Constraint", "Bounds"]
    return Table(
        [*subject, "Seeds", "Findings", "Rate", "95% interval", "Median change"],
        rows,
        "Properties" if info.properties else "Constraints",
        text_columns=2,
    )


def model_table(info: RunInfo) -> Table | None:
    """Tabulates each model's accuracy or error on the seeds, where they have labels."""
    totals = info.totals
    columns = {}
    if totals.accuracy:
        columns["Accuracy on seeds"] = [percent(share) for share in totals.accuracy]
        if info.extent.accuracy_intervals:
            columns["95% interval"] = [span(bounds) for bounds in info.extent.accuracy_intervals]
    if totals.mean_squared_error:
        columns["Mean squared error"] = [amount(error) for error in totals.mean_squared_error]
    rows = list(zip([model.name for model in info.models], *columns.values(), strict=True))
    return Table(["Model", *columns], rows, "Models") if columns else None


def layer_panel(info: RunInfo, most: int) -> Panel | None:
    """Tabulates the drift between a model and its copy at `most` layers, at even steps up to the last."""
    layers = info.layer_drift[:: -math.ceil(len(info.layer_drift) / most) or 1][::-1]
    if not layers:
        return None
    return Panel(
        Table(["Layer", "Drift"], [[each.layer, percent(each.drift)] for each in layers], "How the two drift apart"),
        "Drift is how far apart the two models' values are in a layer. Each layer inherits that of those before it, "
        "so it doesn't show which is at fault.",
    )


def coverage_table(info: RunInfo) -> Table | None:
    """Tabulates each model's coverage, by the seeds alone and with the findings."""
    rows = [
        [e.model, e.criterion, out_of(e.covered_by_seeds or 0, e.total), out_of(e.covered, e.total)]
        for e in info.coverage
    ]
    return (
        Table(["Coverage of", "Criterion", "Seeds alone", "With findings"], rows, "Coverage", text_columns=2)
        if rows
        else None
    )


def margin_table(info: RunInfo) -> Table | None:
    """Tabulates the finding rate at wider and wider margins."""
    if not (info.totals.findings and info.totals.depth):
        return None
    margins, rates = zip(*info.totals.depth, strict=True)
    header = [
        f"{task_of(info).wording.margin_name.capitalize()} of at least",
        *map(amount, margins),
    ]
    return Table(header, [["Finding rate", *map(percent, rates)]], "How wide the disagreements get")


def stop_sentence(info: RunInfo) -> str:
    """Says why the search ended, and how far it had come."""
    totals = info.totals
    extent = info.extent
    strategy = "" if only_tries_columns(info) else f" with the {info.strategy} strategy"
    shown = _with_interval(totals.finding_rate, interval(totals.seeds_with_findings, totals.searched_seeds))
    return (
        f"{_STOPS[info.stopped]}: {totals.searched_seeds:,} of {counted(extent.searchable_seeds, 'seed')} "
        f"searched in {info.timing.search_seconds:.1f} s{strategy} (finding rate {shown})."
    )


def run_panels(info: RunInfo, most_features: int | None = None) -> list[Panel]:
    """Gives a table's panels: where the models disagree, where findings lie, and the features changed most."""
    untouched = "the models disagree untouched" if info.models[1:] else "an untouched seed is a finding"
    panels = [
        segment_panel(info.seed_segments, untouched, "Disagree" if info.models[1:] else "Findings"),
        segment_panel(info.finding_segments, "the search gives a finding", "With a finding"),
        _feature_panel(info, most_features),
    ]
    return [panel for panel in panels if panel]


def _feature_panel(info: RunInfo, most: int | None) -> Panel | None:
    features = info.totals.changed_features[:most]
    if not features:
        return None
    rows = [
        [column_name(each.feature), out_of(each.findings, info.totals.findings), f"{each.alone:,}", *_directions(each)]
        for each in features
    ]
    table = Table(["Feature changed", "In findings", "Alone", "Up", "Down"], rows, "The features changed most")
    return Panel(table, "Alone counts the findings that change nothing else.")


def _directions(feature: ChangedFeature) -> list[str]:
    """Gives how often a feature went up and down, or dashes for text."""
    return [f"{feature.up:,}", f"{feature.down:,}"] if feature.up or feature.down else ["-", "-"]


def _uncovered_counts(info: RunInfo) -> dict[tuple[str, str], dict[str, int]]:
    """Counts the uncovered cells by model and criterion, for only the reasons that some model has."""
    counts = {(e.model, e.criterion): e.uncovered.model_dump() for e in info.coverage if e.uncovered}
    reasons = [reason for reason in _UNCOVERED_REASONS if any(own[reason] for own in counts.values())]
    return {key: {reason: own[reason] for reason in reasons} for key, own in counts.items() if reasons}


def uncovered_table(info: RunInfo) -> Table | None:
    """Tabulates why the search for targets left cells uncovered."""
    counts = _uncovered_counts(info)
    if not counts:
        return None
    header = ["Uncovered in", "Criterion", *(_UNCOVERED_REASONS[reason] for reason in next(iter(counts.values())))]
    rows = [[*key, *(f"{count:,}" for count in own.values())] for key, own in counts.items()]
    return Table(header, rows, "Left uncovered", 2)


def uncovered_advice(info: RunInfo) -> str | None:
    """Explains the reasons in `uncovered_table`, and what a user can do about them."""
    meanings = _UNCOVERED_MEANINGS | {"not_tried": f"To try the rest, {_how_to_try_more(info)}."}
    return " ".join(meanings[reason] for reason in next(iter(_uncovered_counts(info).values()), ())) or None


def _how_to_try_more(info: RunInfo) -> str:
    if info.stopped == "max_time":
        return "raise --max-time, or go on with --resume"
    return "raise --until-coverage" if info.stopped == "coverage_reached" else "raise --coverage-steps"

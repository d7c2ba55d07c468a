"""The gates that hold a run to a fixed limit: on the finding rate, the seed rate, accuracy and coverage."""

from collections import Counter

from dxonnx.gates.coverage import coverage_gate
from dxonnx.gates.doubts import label_doubts, unless_doubted
from dxonnx.gates.results import RESUME, at_most
from dxonnx.rates import rate
from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import unsettled_seeds
from dxonnx.tasks.classification import Classification

_UNSEARCHED = {
    "split": "{:,} are findings as they are. Check each model's preprocessing and class order",
    "excluded": "{:,} have two classes that tie within the margin. Lower --min-margin",
    "agreed": "{:,} don't keep to its rules, or lack a value that it needs. Loosen its rules",
}
"""By a seed's status, why it was not searched under a constraint."""
_DIGITS = 12
"""A drop is rounded to these, so that one of exactly the limit passes."""


def finding_rate_gate(run: RunData, limit: float) -> GateResult:
    """Holds the finding rate to `limit`: by certain bounds where they settle it, and else by its 95% interval."""
    totals = run.info.totals
    extent = run.info.extent
    found = totals.seeds_with_findings
    unjudged = extent.seeds - totals.seeds
    everyone = extent.searchable_seeds + unjudged
    if not everyone:
        detail = "no seed could be searched, so there is no finding rate"
        return GateResult(name="max_rate", passed=False, settled=False, value=None, limit=limit, detail=detail)
    # These bounds are certain: a finding stays one, and any seed that is still open might give one.
    low = found / everyone
    high = (found + len(unsettled_seeds(run.info, run.logs)) + unjudged) / everyone
    value = rate(extent.fully_searched_with_findings, extent.fully_searched_seeds)
    if low == high or low > limit or high <= limit:
        value = low
        figure = f"the finding rate is {'' if low == high else 'at least '}{low:.2%} ({found:,} of {everyone:,} seeds)"
    else:
        low, high = extent.finding_rate_interval
        figure = f"{extent.fully_searched_seeds:,} of {everyone:,} seeds had a whole round of tries"
        if value is not None:
            figure += f", and their finding rate is {value:.2%} (95% interval {low:.2%} to {high:.2%})"
    result = at_most("max_rate", figure, value, (low, high), limit, how_to_finish(run.info))
    result.interval = extent.finding_rate_interval
    doubts = [doubt for index in range(len(run.info.constraints)) for doubt in unsearched_doubts(run, index)]
    return unless_doubted([result], doubts)[0]


def constraint_name(info: RunInfo, index: int) -> str:
    """Gives a constraint's kind or its property's, with its number where the run has several of that kind."""
    kinds = [each.shown()[0] for each in info.constraints]
    return kinds[index] if kinds.count(kinds[index]) == 1 else f"{kinds[index]} (number {index + 1})"


def unsearched_doubts(run: RunData, constraint: int, splits_count: bool = False) -> list[str]:
    """Gives the doubt on a rate under one constraint, if most of the seeds that were asked for play no part in it.

    Seeds that the time didn't reach are left to the rate's interval. `splits_count` is for a rate that counts the
    seeds on which the models disagree untouched.
    """
    logs = run.logs
    searched = {seed for seed, own in logs.found_jobs() if own == constraint} | unsettled_seeds(run.info, logs)
    searched |= {seed for (seed, own), miss in logs.misses.items() if own == constraint and not miss.dropped}
    searched |= {seed for (seed, own), proof in logs.proofs.items() if own == constraint and proof.status == "proved"}
    asked = _asked_for(run) | searched
    causes = Counter(logs.seeds[seed].status for seed in asked - searched)
    if splits_count:
        del causes["split"]
    if 2 * causes.total() <= len(asked):
        return []
    status, count = causes.most_common(1)[0]
    share = f"{causes.total():,} of {len(asked):,} seeds went unsearched under {constraint_name(run.info, constraint)}"
    return [f"{share}: {_UNSEARCHED[status].format(count)}"]


def _asked_for(run: RunData) -> set[int]:
    """Gives the judged seeds, without those that `--from-class` and `--to-class` leave out."""
    search = run.info.section("search")
    main = run.task.parts[0].aimed(None, search.get("from_class"), search.get("to_class"))
    if not isinstance(main, Classification):
        return set(run.logs.seeds)
    return {
        index
        for index, record in run.logs.seeds.items()
        for answer in run.task.labels.main_answers(record.predictions)
        if answer is None or (main.from_class in (None, answer) and answer != main.to_class)
    }


def seed_rate_gate(run: RunData, limit: float) -> GateResult:
    """Holds the seed rate to `limit`, whichever way the seeds that are not judged yet come out."""
    totals = run.info.totals
    extent = run.info.extent
    everyone = max(extent.seeds, 1)
    bounds = totals.split_seeds / everyone, (totals.split_seeds + everyone - totals.seeds) / everyone
    figure = f"the seed rate is {totals.seed_rate or 0:.2%} on {totals.seeds:,} of {extent.seeds:,} seeds"
    result = at_most("max_seed_rate", figure, totals.seed_rate, bounds, limit, RESUME)
    result.interval = extent.seed_rate_interval
    return result


def accuracy_gate(run: RunData, limit: float) -> GateResult:
    """Holds to `limit` how much less accurate than the first model any other is."""
    totals = run.info.totals
    seeds = run.info.extent.seeds
    labelled = sum(record.label is not None for record in run.logs.seeds.values())
    drop = round(totals.accuracy[0] - min(totals.accuracy[1:]), _DIGITS) if totals.accuracy else None
    bounds = (-1.0, 1.0) if drop is None else (drop, drop)
    if drop is not None and (unjudged := seeds - totals.seeds):
        everyone = labelled + unjudged
        bounds = (drop * labelled - unjudged) / everyone, (drop * labelled + unjudged) / everyone
    figure = (
        f"the drop in accuracy from {run.info.models[0].name} is {drop or 0:.2%} on {labelled:,} of {seeds:,} seeds"
    )
    result = at_most("max_accuracy_drop", figure, drop, bounds, limit, RESUME)
    return unless_doubted([result], accuracy_doubts(run, labelled))[0]


def accuracy_doubts(run: RunData, labelled: int) -> list[str]:
    """Gives the doubts on a gate that compares accuracies. By labels that fit no model, all do equally badly."""
    doubts = label_doubts(labelled, run.info.totals.seeds)
    bounds, classes = run.info.extent.accuracy_intervals, run.task.class_count
    if bounds and classes and max(low for low, _ in bounds) <= 1 / classes:
        remedy = "Check that the labels are in the models' class order, and the preprocessing, or add seeds"
        doubts.append(f"by these labels no model is clearly better than a guess. {remedy}")
    return doubts


def named_criteria(info: RunInfo) -> list[str]:
    """Lists the coverage criteria that the run's config names."""
    named = info.section("coverage").get("criteria")
    return list(map(str, named)) if isinstance(named, list) else []


def run_coverage_gate(info: RunInfo, limit: float) -> GateResult:
    """Holds the least coverage to `limit`. Coverage only grows, so a run that was cut short can pass but not fail."""
    result = coverage_gate(info.coverage, named_criteria(info), limit, [model.name for model in info.models])
    if info.cut_short and result.settled and not result.passed:
        result.settled = False
        result.detail += f", but the search was cut short. {how_to_finish(info)}"
    return result


def how_to_finish(info: RunInfo) -> str:
    """Says what would let a search that was cut short run to its end."""
    if info.unfinished:
        return RESUME
    if info.stopped == "coverage_reached":
        return "Raise --until-coverage, or leave it out"
    depth_first = "" if info.section("search").get("depth_first") else ", pass --depth-first"
    return f"Raise --max-time{depth_first}, or lower --steps"

"""A run's totals, from its logs alone, so that a resumed or merged run adds up as a whole one does."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from dxonnx.criteria.state import State
from dxonnx.rates import interval, rate
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import ConstraintTotals, CoverageEntry, Extent, Finding, LayerCoverage, RunInfo, Totals

_MARGINS = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0)
_TOLERANCES = (1.5, 2.0, 3.0, 5.0)


def searched_seeds(logs: Logs) -> set[int]:
    return {seed for seed, _ in logs.found_jobs() | logs.misses.keys()}


def searchable_seeds(logs: Logs) -> set[int]:
    return {index for index, record in logs.seeds.items() if record.status == "agreed"}


def fully_searched_seeds(info: RunInfo, logs: Logs) -> set[int]:
    searched = searched_seeds(logs)
    return searched & logs.fully_searched if info.cut_short else searched


def unsettled_seeds(info: RunInfo, logs: Logs) -> set[int]:
    """The judged seeds without a finding that would still have been searched, given the time."""
    if not info.cut_short:
        return set()
    return searchable_seeds(logs) - logs.fully_searched - {seed for seed, _ in logs.found_jobs()}


def add_up(info: RunInfo, logs: Logs) -> None:
    """Fills in `totals` and `extent`."""
    info.totals = tally(info, logs)
    info.extent = extent(info, logs)


def extent(info: RunInfo, logs: Logs) -> Extent:
    totals = info.totals
    shard, shards = info.shard or (1, 1)
    whole = fully_searched_seeds(info, logs)
    found = whole & {seed for seed, _ in logs.found_jobs()}
    labelled = sum(record.label is not None for record in logs.seeds.values())
    return Extent(
        seeds=max((info.seeds.count - shard) // max(shards, 1) + 1, totals.seeds),
        searchable_seeds=len(searched_seeds(logs) | unsettled_seeds(info, logs)),
        fully_searched_seeds=len(whole),
        fully_searched_with_findings=len(found),
        seed_rate_interval=interval(totals.split_seeds, totals.seeds),
        finding_rate_interval=interval(len(found), len(whole)),
        accuracy_intervals=totals.accuracy and [interval(round(x * labelled), labelled) for x in totals.accuracy],
    )


def tally(info: RunInfo, logs: Logs) -> Totals:
    generated = [finding for finding in logs.findings.values() if finding.origin == "generated"]
    statuses = Counter(record.status for record in logs.seeds.values())
    searched, found = searched_seeds(logs), {finding.seed_index for finding in generated}
    odd = Counter(finding.odd_model for finding in generated)
    totals = Totals(
        seeds=len(logs.seeds),
        split_seeds=statuses["split"],
        excluded_seeds=statuses["excluded"],
        searched_seeds=len(searched),
        seeds_with_findings=len(found),
        findings=len(generated),
        non_finite=sum(finding.kind == "non_finite" for finding in logs.findings.values()),
        seed_rate=rate(statuses["split"], len(logs.seeds)),
        finding_rate=rate(len(found), len(searched)),
        odd_one_out=[odd[place] for place in range(len(info.models))] if len(info.models) > 2 else [],
        constraints=[_by_constraint(info, logs, generated, place) for place in range(len(info.constraints))],
        depth=_depth(info, generated, len(searched)),
    )
    _score_labels(info, logs, totals)
    return totals


def _by_constraint(info: RunInfo, logs: Logs, generated: Sequence[Finding], place: int) -> ConstraintTotals:
    own = [finding for finding in generated if finding.constraint_id == place]
    found = {finding.seed_index for finding in own}
    searched = found | {seed for seed, constraint in logs.misses if constraint == place}
    return ConstraintTotals(
        constraint_id=place,
        constraint=info.constraints[place].kind,
        searched=len(searched),
        findings=len(own),
        finding_rate=rate(len(found), len(searched)),
        median_size=statistics.median(finding.size for finding in own) if own else None,
    )


def _depth(info: RunInfo, generated: Sequence[Finding], searched: int) -> list[tuple[float, float]]:
    peaks: dict[int, float] = {}
    for finding in generated:
        peak = math.inf if finding.margin is None else finding.peak_margin or finding.margin
        peaks[finding.seed_index] = max(peak, peaks.get(finding.seed_index, 0))
    least = info.threshold
    deeper = [m for m in _MARGINS if m > least] if info.task == "classification" else [least * t for t in _TOLERANCES]
    margins = [least, *deeper] if searched else []
    return [(float(f"{m:.6g}"), sum(peak >= m for peak in peaks.values()) / searched) for m in margins]


def _score_labels(info: RunInfo, logs: Logs, totals: Totals) -> None:
    labelled = [(record.label, record.predictions) for record in logs.seeds.values() if record.label is not None]
    answers = [[(label, said[place]) for label, said in labelled] for place in range(len(info.models))]
    if labelled and info.task == "classification":
        totals.accuracy = [statistics.fmean(label == said for label, said in own) for own in answers]
    elif labelled and all(isinstance(said, int | float) for own in answers for _, said in own):
        errors = [[float(label) - said for label, said in own] for own in answers]  # type: ignore[operator]
        totals.mean_squared_error = [sum(error * error for error in own) / len(own) for own in errors]


def coverage_entries(states: Sequence[State], of_seeds: Sequence[State] | None = None) -> list[CoverageEntry]:
    """`of_seeds` is what the seeds alone covered, where the states hold findings too."""
    entries = []
    for place, state in enumerate(states):
        before = of_seeds[place] if of_seeds else None
        earlier = before.by_layer() if before else [None] * len(state.parts)
        layers = [
            LayerCoverage(layer=name, total=size, covered=now, covered_by_seeds=then)
            for (name, size), now, then in zip(state.parts, state.by_layer(), earlier, strict=True)
        ]
        entries.append(
            CoverageEntry(
                model=state.model,
                criterion=state.criterion,
                total=state.total,
                covered=state.count,
                covered_by_seeds=before.count if before else None,
                layers=layers,
            )
        )
    return entries

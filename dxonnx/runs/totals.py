"""A run's totals, from its logs alone, so that a resumed or merged run adds up as a whole one does."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from dxonnx.criteria.state import State
from dxonnx.rates import interval, rate
from dxonnx.runs.logs import Logs
from dxonnx.runs.proofs import count_proofs
from dxonnx.runs.records import (
    ChangedFeature,
    ConstraintTotals,
    CoverageEntry,
    Extent,
    Finding,
    LayerCoverage,
    RunInfo,
    Totals,
)
from dxonnx.runs.stored_task import task_of

_RANKED_FEATURES = 20
"""A screenful. The rest are in each finding's `changes`."""


def searched_seeds(logs: Logs) -> set[int]:
    """Gives the seeds that were searched under any constraint, with or without a finding."""
    return {seed for seed, _ in logs.found_jobs() | logs.misses.keys()}


def searchable_seeds(logs: Logs) -> set[int]:
    """Gives the seeds that the models agree on, and that nothing excludes from the search."""
    return {index for index, record in logs.seeds.items() if record.status == "agreed"}


def fully_searched_seeds(info: RunInfo, logs: Logs) -> set[int]:
    """Gives the searched seeds that have had every try that the strategy makes."""
    searched = searched_seeds(logs)
    return searched & logs.fully_searched if info.cut_short else searched


def unsettled_seeds(info: RunInfo, logs: Logs) -> set[int]:
    """Gives the judged seeds without a finding that would still have been searched, given the time."""
    if not info.cut_short:
        return set()
    return searchable_seeds(logs) - logs.fully_searched - {seed for seed, _ in logs.found_jobs()}


def add_up(info: RunInfo, logs: Logs) -> None:
    """Fills in the `totals`, the `extent` and the `proofs` of `info`, from the logs."""
    info.totals = count_totals(info, logs)
    info.extent = _extent(info, logs)
    info.proofs = count_proofs(info, logs)


def _extent(info: RunInfo, logs: Logs) -> Extent:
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
        accuracy_intervals=[interval(round(x * labelled), labelled) for x in totals.accuracy or ()] or None,
    )


def count_totals(info: RunInfo, logs: Logs) -> Totals:
    """Counts the seeds, the findings and their rates in the logs."""
    generated = [finding for finding in logs.findings.values() if finding.constraint_id is not None]
    statuses = Counter(record.status for record in logs.seeds.values())
    searched = searched_seeds(logs)
    found = {finding.seed_index for finding in generated}
    odd = Counter(finding.odd_model for finding in generated)
    totals = Totals(
        seeds=len(logs.seeds),
        split_seeds=statuses["split"],
        excluded_seeds=statuses["excluded"],
        searched_seeds=len(searched),
        seeds_with_findings=len(found),
        findings=len(generated),
        untouched_findings=len(logs.findings) - len(generated),
        non_finite=sum(finding.kind == "non_finite" for finding in logs.findings.values()),
        seed_rate=rate(statuses["split"], len(logs.seeds)),
        finding_rate=rate(len(found), len(searched)),
        odd_one_out=[odd[index] for index in range(len(info.models))] if len(info.models) > 2 else [],
        constraints=[_by_constraint(info, logs, generated, index) for index in range(len(info.constraints))],
        depth=_depth(info, generated, len(searched)),
        changed_features=_changed_features(generated),
    )
    _score_labels(info, logs, totals)
    return totals


def _by_constraint(info: RunInfo, logs: Logs, generated: Sequence[Finding], index: int) -> ConstraintTotals:
    """Counts the totals under the constraint at `index`."""
    own = [finding for finding in generated if finding.constraint_id == index]
    found = {finding.seed_index for finding in own}
    searched = found | {seed for seed, constraint in logs.misses if constraint == index}
    return ConstraintTotals(
        constraint_id=index,
        constraint=info.constraints[index].kind,
        searched=len(searched),
        findings=len(own),
        finding_rate=rate(len(found), len(searched)),
        median_size=statistics.median(finding.size for finding in own) if own else None,
    )


def _depth(info: RunInfo, generated: Sequence[Finding], searched: int) -> list[tuple[float, float]]:
    """Gives, for each of the task's margins, the share of the searched seeds whose findings reached it."""
    peaks: dict[int, float] = {}
    for finding in generated:
        peak = math.inf if finding.margin is None else finding.peak_margin or finding.margin
        peaks[finding.seed_index] = max(peak, peaks.get(finding.seed_index, 0))
    margins = task_of(info).wording.depths if searched and not info.properties else []
    return [(float(f"{m:.6g}"), sum(peak >= m for peak in peaks.values()) / searched) for m in margins]


def _changed_features(generated: Sequence[Finding]) -> list[ChangedFeature]:
    """Ranks a table's features by how many findings change them."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for changes in (finding.changes or () for finding in generated):
        for change in changes:
            own = counts[change.feature]
            own.update(findings=1, alone=len(changes) == 1)
            if isinstance(change.before, int | float) and isinstance(change.after, int | float):
                own["up" if change.after > change.before else "down"] += 1
    ranked = sorted(counts.items(), key=lambda item: (-item[1]["findings"], -item[1]["alone"], item[0]))
    return [
        ChangedFeature(feature=name, findings=own["findings"], alone=own["alone"], up=own["up"], down=own["down"])
        for name, own in ranked[:_RANKED_FEATURES]
    ]


def _score_labels(info: RunInfo, logs: Logs, totals: Totals) -> None:
    """Fills in each model's accuracy or mean squared error on the labelled seeds."""
    labelled = [record for record in logs.seeds.values() if record.label is not None]
    if labelled:
        answers = list(zip(*(record.predictions for record in labelled), strict=True))
        scores = task_of(info).labels.score([record.label or 0 for record in labelled], answers)
        totals.accuracy = scores.accuracy
        totals.mean_squared_error = scores.mean_squared_error


def coverage_entries(states: Sequence[State], of_seeds: Sequence[State] | None = None) -> list[CoverageEntry]:
    """Gives the record of each coverage state. `of_seeds` has the seeds' own, where `states` hold findings too."""
    entries = []
    for index, state in enumerate(states):
        before = of_seeds[index] if of_seeds else None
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

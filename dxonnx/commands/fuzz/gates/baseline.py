"""Whether a run is worse than an earlier one by more than chance.

Both runs saw the same seeds, so the rates are compared seed by seed, by an exact one-sided sign test. Where a
run was cut short, a figure passes only if it would however the open seeds came out. Each constraint is
compared by itself, since one that breaks every seed in both runs would hide what happened under the others.
"""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

from dxonnx.commands.fuzz.gates.limits import accuracy_doubts, constraint_name, named_criteria, unsearched_doubts
from dxonnx.config.differences import without_folders
from dxonnx.criteria.state import LEAVES
from dxonnx.errors import RunError
from dxonnx.gates.doubts import unless_doubted
from dxonnx.rates import rate
from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.runs.stored_task import task_of
from dxonnx.runs.totals import searchable_seeds

CHANCE = 0.005
"""A figure fails where chance alone would make it this much worse less often than this."""
_FEWEST_TO_FAIL = math.ceil(-math.log2(CHANCE))
"""Fewer seeds than this can all get worse, and the sign test still puts it down to chance."""
_LEAST_COVERAGE_KEPT = 0.95
"""Over millions of cells any change is significant, so a loss of coverage also has to be large."""


@dataclass(frozen=True)
class _Results:
    """One figure of one run, seed by seed."""

    bad: Mapping[int, bool]
    """For the seeds whose result is known."""
    open: Set[int]
    sample: Set[int]
    """The known seeds that were not chosen by their result."""


def check_comparable(info: RunInfo, baseline: RunData) -> None:
    """Raises `RunError` unless the baseline is a finished run of the same search on the same seeds."""
    old = baseline.info

    def aims(each: RunInfo) -> list[Any]:
        return [each.section("search").get(key) for key in ("from_class", "to_class")]

    differences = {
        "other seeds": (info.seeds.fingerprint, info.shard) != (old.seeds.fingerprint, old.shard),
        "other constraints": without_folders(info.config.get("constraints"))
        != without_folders(old.config.get("constraints")),
        "other properties": info.config.get("properties") != old.config.get("properties"),
        "another number of models": len(info.models) != len(old.models),
        "another task, margin or tolerance": [part.settings() for part in task_of(info).parts]
        != [part.settings() for part in task_of(old).parts],
        "other classes to search from or to": aims(info) != aims(old),
    }
    for difference in (name for name, differs in differences.items() if differs):
        problem = f"The baseline {baseline.folder} has {difference}, so its figures don't compare with this run's."
        raise RunError(problem, "Use the same seeds and config.")
    if old.unfinished:
        raise RunError(f"The baseline {baseline.folder} is unfinished.", "Finish it with --resume.")


def against_baseline(run: RunData, baseline: RunData) -> list[GateResult]:
    """Gives a gate for each figure that both runs have. `baseline` has passed `check_comparable`."""
    remedy = "Raise --max-time until both runs finish, or bound them by --steps"
    info = run.info
    results = []
    for index in range(len(info.constraints)):
        subject = f"finding rate under {constraint_name(info, index)}" if info.constraints[1:] else "finding rate"
        result = _paired(subject, _found(run, index), _found(baseline, index), remedy)
        doubts = [*unsearched_doubts(run, index, splits_count=True), *_weaker_search(info, baseline.info)]
        results += unless_doubted([result], doubts)
    results.append(_paired("seed rate", _disagreed(run), _disagreed(baseline), remedy))
    for index, model in enumerate(info.models):
        now, then = _wrong(run, index), _wrong(baseline, index)
        if info.totals.accuracy or baseline.info.totals.accuracy:
            result = _paired(f"error rate of {model.name}", now, then, remedy)
            results += unless_doubted([result], accuracy_doubts(run, len(now.bad)))
    return results + _coverage(run, baseline, remedy)


def _weaker_search(info: RunInfo, old: RunInfo) -> Iterator[str]:
    """Yields a doubt where this run may have found less only because it looked less hard."""
    steps, old_steps = (each.section("search").get("steps") or 0 for each in (info, old))
    if info.proofs and info.proofs.decide_all:
        # No search could have found more.
        return
    if old.proofs and not info.proofs:
        yield "the baseline had solvers look for findings, and this run didn't. Pass --prove"
    elif info.strategy != old.strategy:
        yield f"this run searched by {info.strategy}, and the baseline by {old.strategy}. Give both one --strategy"
    elif steps < old_steps:
        yield f"this run had {steps:,} steps a seed, and the baseline {old_steps:,}. Pass --steps {old_steps}"


def _unjudged(run: RunData) -> set[int]:
    """Gives the seeds that the run ended before judging."""
    if len(run.logs.seeds) >= run.info.extent.seeds:
        return set()
    shard, shards = run.info.shard or (1, 1)
    return {shard - 1 + index * shards for index in range(run.info.extent.seeds)} - run.logs.seeds.keys()


def _found(run: RunData, constraint: int) -> _Results:
    """Tells for each seed whether it has a finding under one constraint. A disagreement untouched counts as one."""
    logs = run.logs
    found = {finding.seed_index for finding in run.findings if finding.constraint_id in (None, constraint)}
    waiting = searchable_seeds(logs) - logs.fully_searched - found if run.info.cut_short else set()
    known = (found | {seed for seed, own in logs.misses if own == constraint}) - waiting
    sample = known & logs.fully_searched if run.info.cut_short else known
    return _Results({seed: seed in found for seed in known}, waiting | _unjudged(run), sample)


def _disagreed(run: RunData) -> _Results:
    """Tells for each seed whether the models disagree on it untouched."""
    bad = {index: record.status == "split" for index, record in run.logs.seeds.items()}
    return _Results(bad, _unjudged(run), bad.keys())


def _wrong(run: RunData, index: int) -> _Results:
    """Tells for each labelled seed whether the model at `index` gets it wrong."""
    bad = {i: r.predictions[index] != r.label for i, r in run.logs.seeds.items() if r.label is not None}
    return _Results(bad, _unjudged(run), bad.keys())


def _changes(now: _Results, then: _Results, seeds: Set[int], open_are_worse: bool = False) -> tuple[int, int, float]:
    """Counts how many of `seeds` got worse and how many better, and how often chance alone would do as badly."""
    from scipy.stats import binomtest

    pairs = [(now.bad.get(seed, open_are_worse), then.bad.get(seed, not open_are_worse)) for seed in seeds]
    worse = pairs.count((True, False))
    better = pairs.count((False, True))
    chance = binomtest(worse, worse + better, alternative="greater").pvalue if worse else 1.0
    return worse, better, float(chance)


def _paired(subject: str, now: _Results, then: _Results, remedy: str) -> GateResult:
    """Gives the gate on one figure, from its results seed by seed in this run and in the baseline."""
    seeds = (now.bad.keys() | now.open) & (then.bad.keys() | then.open)
    sample = now.sample & then.sample
    worse, better, chance = _changes(now, then, sample)
    failed = chance < CHANCE or _changes(now, then, seeds)[2] < CHANCE
    passed = not failed and _changes(now, then, seeds, open_are_worse=True)[2] >= CHANCE
    detail = (
        f"{len(sample):,} of {len(seeds):,} seeds are done in both runs: "
        f"{worse:,} got worse and {better:,} better (p = {chance:.2g})"
    )
    room = sum(not then.bad.get(seed, False) for seed in seeds)
    is_clearly_better = _changes(then, now, sample)[2] < CHANCE
    if room < _FEWEST_TO_FAIL and not is_clearly_better:
        passed = False
        flaw = "full" if len(seeds) >= _FEWEST_TO_FAIL else "small"
        detail += f", but the baseline is too {flaw} to tell: "
        detail += f"{room} could get worse, and it takes {_FEWEST_TO_FAIL} to fail"
        remedy = "Use more seeds, or make findings rarer with tighter constraints or a larger --min-margin"
    if failed and chance >= CHANCE:
        detail += ", and the findings on the others are enough to fail"
    return GateResult(
        name=f"baseline: {subject}",
        passed=passed,
        settled=passed or failed,
        value=rate(sum(now.bad[seed] for seed in sample), len(sample)),
        limit=rate(sum(then.bad[seed] for seed in sample), len(sample)),
        detail=detail if passed or failed else f"{detail}. {remedy}",
    )


def _coverage(run: RunData, baseline: RunData, remedy: str) -> list[GateResult]:
    """Compares the criteria that were named. Two models' neurons can't be paired, so this is Fisher's exact test."""
    from scipy.stats import fisher_exact

    replaced_by = {old.name: new.name for old, new in zip(baseline.info.models, run.info.models, strict=True)}
    earlier = {(replaced_by.get(entry.model), entry.criterion): entry for entry in baseline.coverage}
    named = named_criteria(run.info)
    results = []
    for entry in run.coverage:
        if not (named and entry.criterion in (*named, LEAVES) and entry.total):
            continue
        name = f"baseline: {entry.criterion} of {entry.model}"
        old = earlier.get((entry.model, entry.criterion))
        if not (old and old.total):
            detail = f"the baseline didn't measure it. Make the baseline with --criterion {entry.criterion}"
            results.append(GateResult(name=name, passed=False, settled=False, value=None, limit=None, detail=detail))
            continue
        table = [[entry.covered, entry.total - entry.covered], [old.covered, old.total - old.covered]]
        value = entry.covered / entry.total
        limit = old.covered / old.total
        lower = value < _LEAST_COVERAGE_KEPT * limit and fisher_exact(table, alternative="less").pvalue < CHANCE
        # More search could still raise this run's figure, or the baseline's.
        settled = not run.info.cut_short if lower else not baseline.info.cut_short or value >= _LEAST_COVERAGE_KEPT
        results.append(
            GateResult(
                name=name,
                passed=settled and not lower,
                settled=settled,
                value=value,
                limit=limit,
                detail=f"{value:.2%}, against {limit:.2%}" + ("" if settled else f", but cut short. {remedy}"),
            )
        )
    return results

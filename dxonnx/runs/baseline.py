"""Whether a run is worse than an earlier one by more than chance.

Both runs saw the same seeds, so the rates are compared seed by seed, by an exact one-sided sign test.
"""

from collections.abc import Mapping
from typing import Any

from dxonnx.errors import RunError
from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.runs.run import Run
from dxonnx.runs.sameness import without_folders
from dxonnx.runs.tally import searched_seeds

CHANCE = 0.005
"""A figure fails where chance alone would make it this much worse less often than this."""


def check_comparable(info: RunInfo, baseline: Run) -> None:
    old = baseline.info

    def aims(each: RunInfo) -> list[Any]:
        return [each.section("search").get(key) for key in ("from_class", "to_class")]

    differences = {
        "other seeds": (info.seeds.fingerprint, info.shard) != (old.seeds.fingerprint, old.shard),
        "other constraints": without_folders(info.config.get("constraints"))
        != without_folders(old.config.get("constraints")),
        "another number of models": len(info.models) != len(old.models),
        "another margin or tolerance": info.section("oracle") != old.section("oracle"),
        "other classes to search from or to": aims(info) != aims(old),
    }
    for difference in (name for name, differs in differences.items() if differs):
        problem = f"The baseline {baseline.folder} has {difference}, so its figures don't compare with this run's."
        raise RunError(problem, "Use the same seeds and config, with any tolerance written in it.")
    if old.stopped in ("running", "interrupted"):
        raise RunError(f"The baseline {baseline.folder} is unfinished.", "Finish it with --resume.")


def against_baseline(run: Run, baseline: Run) -> list[GateResult]:
    check_comparable(run.info, baseline)
    results = [
        _paired("finding rate", _generated(run), _generated(baseline)),
        _paired("seed rate", _split(run), _split(baseline)),
    ]
    if run.info.totals.accuracy:
        for place, model in enumerate(run.info.models):
            results.append(_paired(f"error rate of {model.name}", _wrong(run, place), _wrong(baseline, place)))
    return results + _coverage(run, baseline)


def _generated(run: Run) -> dict[int, bool]:
    """A seed that now splits untouched is no better than one that the search split."""
    found = {finding.seed_index for finding in run.findings}
    return {seed: seed in found for seed in searched_seeds(run.logs) | found}


def _split(run: Run) -> dict[int, bool]:
    return {index: record.status == "split" for index, record in run.logs.seeds.items()}


def _wrong(run: Run, place: int) -> dict[int, bool]:
    return {i: r.predictions[place] != r.label for i, r in run.logs.seeds.items() if r.label is not None}


def _paired(subject: str, now: Mapping[int, bool], then: Mapping[int, bool]) -> GateResult:
    from scipy.special import bdtr

    shared = now.keys() & then.keys()
    worse, better = (sum(a[seed] and not b[seed] for seed in shared) for a, b in ((now, then), (then, now)))
    chance = float(bdtr(better, worse + better, 0.5)) if worse else 1.0
    value, limit = (sum(each[seed] for seed in shared) / len(shared) if shared else None for each in (now, then))
    detail = f"of {len(shared):,} seeds in both runs, {worse:,} got worse and {better:,} better (p = {chance:.2g})"
    passed = bool(shared) and chance >= CHANCE
    return GateResult(name=f"baseline: {subject}", passed=passed, value=value, limit=limit, detail=detail)


def _coverage(run: Run, baseline: Run) -> list[GateResult]:
    """Two models' neurons can't be paired, so this is Fisher's exact test."""
    from scipy.stats import hypergeom

    stands_for = {old.name: new.name for old, new in zip(baseline.info.models, run.info.models, strict=True)}
    earlier = {(stands_for.get(entry.model), entry.criterion): entry for entry in baseline.coverage}
    results = []
    for entry in run.coverage:
        if (old := earlier.get((entry.model, entry.criterion))) and old.total and entry.total:
            chance = hypergeom.cdf(entry.covered, entry.total + old.total, entry.covered + old.covered, entry.total)
            value, limit = entry.covered / entry.total, old.covered / old.total
            # Over millions of cells any change is significant, so it also has to be large.
            passed = bool(chance >= CHANCE) or value >= 0.95 * limit
            name, detail = (
                f"baseline: {entry.criterion} of {entry.model}",
                f"{value:.2%}, against {limit:.2%}",
            )
            results.append(GateResult(name=name, passed=passed, value=value, limit=limit, detail=detail))
    return results

"""The gates on the finding rate and on the seed rate."""

from dxonnx.gates.results import RESUME, at_most, how_to_finish
from dxonnx.rates import rate
from dxonnx.runs.records import GateResult
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import extent, unsettled_seeds


def finding_rate_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    reach = extent(run.info, run.logs)
    found = totals.seeds_with_findings
    unjudged = reach.seeds - totals.seeds
    everyone = reach.searchable_seeds + unjudged
    if not everyone:
        detail = "no seed could be searched, so there is no finding rate"
        return GateResult(name="max_rate", passed=False, value=None, limit=limit, detail=detail)
    # These bounds are certain: a finding stays one, and any seed that is still open might give one.
    low = found / everyone
    high = (found + len(unsettled_seeds(run.info, run.logs)) + unjudged) / everyone
    value = rate(reach.fully_searched_with_findings, reach.fully_searched_seeds)
    if low == high or low > limit or high <= limit:
        value = low
        figure = f"the finding rate is {'' if low == high else 'at least '}{low:.2%} ({found:,} of {everyone:,} seeds)"
    else:
        low, high = reach.finding_rate_interval
        figure = f"{reach.fully_searched_seeds:,} of {everyone:,} seeds had a whole round of tries"
        if value is not None:
            figure += f", and their finding rate is {value:.2%} (95% interval {low:.2%} to {high:.2%})"
    result = at_most("max_rate", figure, value, (low, high), limit, how_to_finish(run.info))
    result.interval = reach.finding_rate_interval
    return result


def seed_rate_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    reach = extent(run.info, run.logs)
    everyone = max(reach.seeds, 1)
    bounds = totals.split_seeds / everyone, (totals.split_seeds + everyone - totals.seeds) / everyone
    figure = f"the seed rate is {totals.seed_rate or 0:.2%} on {totals.seeds:,} of {reach.seeds:,} seeds"
    result = at_most("max_seed_rate", figure, totals.seed_rate, bounds, limit, RESUME)
    result.interval = reach.seed_rate_interval
    return result

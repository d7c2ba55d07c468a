"""The grid of model by constraint: where each model fails."""

from collections.abc import Sequence

from dxonnx.rates import rate
from dxonnx.reports.blame import Basis, Blame
from dxonnx.reports.blocks import Grid, Share
from dxonnx.runs.records import Finding, RunInfo
from dxonnx.runs.run import RunData

UNTOUCHED = "untouched seeds"
_TITLES = {
    Basis.LABELS: "Wrong, by constraint",
    Basis.MAJORITY: "Odd one out, by constraint",
    Basis.SEED: "Changes its answer, by constraint",
}
_MEANINGS = {
    Basis.LABELS: "is wrong by the seed's label",
    Basis.MAJORITY: "differs from all the other models",
    Basis.SEED: "leaves its answer on the seed",
}


def constraint_name(info: RunInfo, place: int | None) -> str:
    """Its kind, with its bounds where the run has several of that kind."""
    if place is None:
        return UNTOUCHED
    kind, bounds = info.constraints[place].shown()
    has_namesake = sum(other.shown()[0] == kind for other in info.constraints) > 1
    return f"{kind} ({bounds})" if has_namesake else kind


def by_model(blame: Blame) -> bool:
    """Whether the findings count against some models and not others."""
    return blame.basis in _TITLES and any(blame.counts)


def overview(run: RunData, blame: Blame) -> Grid | None:
    info = run.info
    if not run.findings:
        return None
    models = range(len(info.models) if by_model(blame) else 0)
    searched: dict[int | None, int] = {None: info.totals.seeds} if info.totals.untouched_findings else {}
    searched |= {each.constraint_id: each.searched for each in info.totals.constraints}
    rows = []
    for place, seeds in searched.items():
        own = [finding for finding in run.findings if finding.constraint_id == place]
        where = {"constraint": str(place)}
        shares = [
            _share([f for f in own if model in blame.models[f.id]], seeds, where | {"model": str(model)})
            for model in models
        ]
        rows.append((constraint_name(info, place), [*shares, _share(own, seeds, where)]))
    subject = "Property" if info.properties else "Constraint"
    if not models:
        remark = "The share of the seeds searched that gave a finding."
        return Grid("Seeds with a finding", [subject, _only_column(info)], rows, remark)
    remark = f"The share of the seeds with a finding in which that model {_MEANINGS[blame.basis]}."
    return Grid(_TITLES[blame.basis], [subject, *(model.name for model in info.models), "Any finding"], rows, remark)


def _only_column(info: RunInfo) -> str:
    return "The models disagree" if info.models[1:] else info.models[0].name


def _share(findings: Sequence[Finding], seeds: int, filters: dict[str, str]) -> Share:
    count = len({finding.seed_index for finding in findings})
    total = max(seeds, count)
    return Share(rate(count, total), f"{count:,} of {total:,}", filters if count else {})

"""Where the findings lie: by model and constraint, by pair of models, and by pair of classes."""

from collections import Counter
from collections.abc import Sequence

from dxonnx.commands.fuzz.report.blame import Basis, Blame
from dxonnx.rates import rate
from dxonnx.reports.blocks import Heatmap, Share, Table, out_of
from dxonnx.runs.records import Finding, RunInfo
from dxonnx.runs.run import RunData

UNTOUCHED = "untouched seeds"
_TITLES = {
    Basis.NON_FINITE: "NaN or infinite",
    Basis.LABELS: "First to go wrong",
    Basis.MAJORITY: "Odd one out",
    Basis.SEED: "First to change its answer",
}
_NO_ROBUSTNESS = (
    "A search stops at the first model to give way, so a model with 0% here may break under the same change. "
    "To see how robust one is, fuzz it alone."
)
_COMMON_PAIRS = 5
_MEANINGS = {
    Basis.NON_FINITE: Basis.NON_FINITE.value,
    Basis.LABELS: "is wrong by the seed's label",
    Basis.MAJORITY: "differs from all the other models",
    Basis.SEED: "leaves its answer on the seed",
}


def constraint_label(info: RunInfo, index: int | None) -> str:
    """Names a constraint for a reader: its kind, with its bounds where the run has several of that kind."""
    if index is None:
        return UNTOUCHED
    kind, bounds = info.constraints[index].shown()
    has_namesake = sum(other.shown()[0] == kind for other in info.constraints) > 1
    return f"{kind} ({bounds})" if has_namesake else kind


def blames_some_models(blame: Blame) -> bool:
    """Tells whether the findings count against some models and not others."""
    return blame.basis in _TITLES and any(blame.counts)


def overview(run: RunData, blame: Blame) -> Heatmap | None:
    """Gives the share of the seeds with a finding, by constraint and by the model at fault."""
    info = run.info
    if not run.findings:
        return None
    models = range(len(info.models) if blames_some_models(blame) else 0)
    searched: dict[int | None, int] = {None: info.totals.seeds} if info.totals.untouched_findings else {}
    searched |= {each.constraint_id: each.searched for each in info.totals.constraints}
    rows = []
    for index, seeds in searched.items():
        own = [finding for finding in run.findings if finding.constraint_id == index]
        where = {"constraint": str(index)}
        shares = [
            _share([f for f in own if model in blame.models[f.id]], seeds, where | {"model": str(model)})
            for model in models
        ]
        rows.append((constraint_label(info, index), [*shares, _share(own, seeds, where)]))
    subject = "Property" if info.properties else "Constraint"
    if not models:
        remark = "The share of the seeds searched that gave a finding."
        return Heatmap("Seeds with a finding", [subject, _only_column(info)], rows, remark)
    remark = f"The share of the seeds that gave a finding in which that model {_MEANINGS[blame.basis]}."
    if info.totals.findings:
        remark += f" {_NO_ROBUSTNESS}"
    return Heatmap(_TITLES[blame.basis], [subject, *(model.name for model in info.models), "Any finding"], rows, remark)


def model_pairs(run: RunData) -> Heatmap | None:
    """Gives the share of the findings on which each two models differ, where there are three or more."""
    names = [model.name for model in run.info.models]
    findings = run.findings
    if len(names) < 3 or not findings:
        return None

    def share(first: int, second: int) -> Share:
        if first == second:
            return Share(None)
        count = sum(run.task.differ(each.predictions[first], each.predictions[second]) for each in findings)
        return Share(count / len(findings), f"{count:,}")

    rows = [(name, [share(first, second) for second in range(len(names))]) for first, name in enumerate(names)]
    return Heatmap(
        "Who disagrees with whom", ["Model", *names], rows, "The findings on which two models' answers differ."
    )


def class_pairs(run: RunData) -> Table | None:
    """Lists the commonest pairs of answers that the findings mix up, of those that come up more than once."""
    disagreements = [finding for finding in run.findings if finding.kind == "disagreement"]
    pairs = Counter(
        filter(None, (run.task.labels.change(each.seed_predictions, each.predictions) for each in disagreements))
    )
    rows = [
        [*map(run.task.show, pair), out_of(count, len(run.findings))]
        for pair, count in pairs.most_common(_COMMON_PAIRS)
        if count > 1
    ]
    return Table(["Answer", "Other answer", "Findings"], rows, "The commonest mix-ups", 2) if rows else None


def _only_column(info: RunInfo) -> str:
    return "The models disagree" if info.models[1:] else info.models[0].name


def _share(findings: Sequence[Finding], seeds: int, filters: dict[str, str]) -> Share:
    """Gives the share of so many `seeds` that have one of the findings."""
    count = len({finding.seed_index for finding in findings})
    total = max(seeds, count)
    return Share(rate(count, total), f"{count:,} of {total:,}", filters if count else {})

"""The gates of a sweep: under each condition, no model may fall below a limit at any severity."""

from collections.abc import Iterator, Mapping, Sequence

from dxonnx.commands.sweep.records import SweepRow
from dxonnx.runs.records import GateResult

_WORDING = {
    "kept": "keeps its clean answer on",
    "agreement": "agrees with the first model on",
    "accuracy": "is right on",
}


def sweep_gates(
    rows: Sequence[SweepRow], limits: Mapping[str, float], doubts: Mapping[str, str]
) -> Iterator[GateResult]:
    """Yields the gates. `limits` are by a row's field, and `doubts` say by condition why a pass proves nothing."""
    for figure, limit in limits.items():
        for condition in dict.fromkeys(row.condition for row in rows):
            gate = _gate([row for row in rows if row.condition == condition], figure, limit)
            if gate.passed and (doubt := doubts.get(condition)):
                gate = gate.model_copy(update={"passed": False, "settled": False, "detail": doubt})
            yield gate


def _gate(rows: Sequence[SweepRow], figure: str, limit: float) -> GateResult:
    # Among equals the last, so that a full score is not put down to the first model on untouched seeds.
    worst = min(reversed(rows), key=lambda row: getattr(row, figure))
    value = getattr(worst, figure)
    below = [row.severity for row in rows if getattr(row, figure) < limit]
    detail = f"at severity {worst.severity}, {worst.model} {_WORDING[figure]} {value:.1%} of the seeds, "
    detail += f"{'below' if below else 'not below'} the limit of {limit:.1%}"
    if below and min(below) < worst.severity:
        detail += f". The gate first fails at severity {min(below)}"
    return GateResult(
        name=f"{worst.condition}: min_{figure}", passed=not below, value=value, limit=limit, detail=detail
    )

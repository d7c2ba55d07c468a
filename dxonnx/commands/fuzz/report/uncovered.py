"""What the search for targets left uncovered, and what a user can do about it."""

from dxonnx.reports.blocks import Table
from dxonnx.runs.records import RunInfo

_REASONS = {
    "impossible": "Impossible",
    "dead": "Dead",
    "out_of_reach": "Out of reach",
    "no_disagreement": "No disagreement",
    "not_tried": "Not tried",
}
_MEANINGS = {
    "impossible": "Impossible items are ruled out by the criterion's definition.",
    "dead": "Dead neurons were 0 on every input tried.",
    "out_of_reach": "Items out of reach may take other seeds or looser constraints.",
    "no_disagreement": "Those with no disagreement were reached, but only by inputs that are no findings.",
}


def _counts(info: RunInfo) -> dict[tuple[str, str], dict[str, int]]:
    """By model and criterion, and with only the reasons that some model has."""
    counts = {(e.model, e.criterion): e.uncovered.model_dump() for e in info.coverage if e.uncovered}
    reasons = [reason for reason in _REASONS if any(own[reason] for own in counts.values())]
    return {key: {reason: own[reason] for reason in reasons} for key, own in counts.items() if reasons}


def uncovered_table(info: RunInfo) -> Table | None:
    counts = _counts(info)
    if not counts:
        return None
    header = ["Uncovered in", "Criterion", *(_REASONS[reason] for reason in next(iter(counts.values())))]
    rows = [[*key, *(f"{count:,}" for count in own.values())] for key, own in counts.items()]
    return Table(header, rows, "Left uncovered", 2)


def uncovered_advice(info: RunInfo) -> str | None:
    meanings = _MEANINGS | {"not_tried": f"To try the rest, {_how_to_try_more(info)}."}
    return " ".join(meanings[reason] for reason in next(iter(_counts(info).values()), ())) or None


def _how_to_try_more(info: RunInfo) -> str:
    if info.stopped == "max_time":
        return "raise --max-time, or go on with --resume"
    return "raise --until-coverage" if info.stopped == "coverage_reached" else "raise --coverage-steps"

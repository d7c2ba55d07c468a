"""The findings that the report lists, as many as fit its size."""

import itertools
from dataclasses import dataclass

from dxonnx.commands.fuzz.report.blame import Blame
from dxonnx.commands.fuzz.report.cards import Card, Cards, change_of
from dxonnx.commands.fuzz.report.examples import telling_findings
from dxonnx.commands.fuzz.report.overview import constraint_name
from dxonnx.reports.blocks import name_of
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData

_ROWS = 900
_PICTURE_BYTES = 6_000_000
"""These two keep the page small enough to attach, and quick to open."""


@dataclass(frozen=True)
class Row:
    outcome: str
    change: str
    models: tuple[int, ...]
    """Those that the filter by model finds it under."""
    card: Card


@dataclass(frozen=True)
class Listing:
    total: int
    telling: list[tuple[str, Card]]
    """Each with the reason for showing it."""
    rows: list[Row]
    constraints: dict[int | None, str]
    """The names of those that have findings."""


def listing(run: RunData, blame: Blame) -> Listing:
    cards = Cards(run)
    by_constraint: dict[int | None, list[Finding]] = {}
    for finding in sorted(run.findings, key=lambda each: (each.kind != "non_finite", each.size, -(each.margin or 0))):
        by_constraint.setdefault(finding.constraint_id, []).append(finding)
    places = sorted(by_constraint, key=lambda place: -1 if place is None else place)
    names = {place: constraint_name(run.info, place) for place in places}
    # The constraints take turns, so that each is there when the room runs out.
    turns = filter(None, itertools.chain(*itertools.zip_longest(*(by_constraint[place] for place in places))))
    rows = []
    room = _PICTURE_BYTES
    for finding in itertools.islice(turns, _ROWS):
        card = cards.of(finding)
        change = ", ".join(filter(None, [names[finding.constraint_id], change_of(finding, run)]))
        rows.append(Row(outcome(finding, run), change, blame.models[finding.id], card))
        room -= sum(len(data) for _, data in (*card.pictures, *card.overlays))
        if room < 0:
            break
    telling = [(reason, cards.of(finding)) for reason, finding in telling_findings(run)]
    return Listing(len(run.findings), telling, rows, names)


def outcome(finding: Finding, run: RunData) -> str:
    """What went wrong, in a few words."""
    if finding.kind == "non_finite":
        return "An output is NaN or infinite"
    if finding.kind == "property":
        return f"Breaks {finding.property}"
    classes = [
        name_of(each, run.task) for each in run.task.labels.change(finding.seed_predictions, finding.predictions) or ()
    ]
    if run.info.models[1:]:
        return " against ".join(classes) or "The answers differ"
    return " becomes ".join(classes) or "The answer changes"

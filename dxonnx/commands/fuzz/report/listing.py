"""The findings that the report lists, as many as fit its size."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from dxonnx.commands.fuzz.report.blame import Blame
from dxonnx.commands.fuzz.report.cards import Card, Cards, change_of
from dxonnx.commands.fuzz.report.overview import constraint_label
from dxonnx.reports.blocks import name_of
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData

_ROWS = 900
_PICTURE_BYTES = 6_000_000
"""These two keep the page small enough to attach, and quick to open."""
_HANDFUL = 6
"""Two rows of cards."""
_LEADING_CONSTRAINTS = 3
"""So many constraints have their smallest finding shown before other kinds of finding get a turn."""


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
    names = {place: constraint_label(run.info, place) for place in places}
    # The constraints take turns, so that each is there when the room runs out.
    turns = filter(None, itertools.chain(*itertools.zip_longest(*(by_constraint[place] for place in places))))
    rows = []
    room = _PICTURE_BYTES
    for finding in itertools.islice(turns, _ROWS):
        card = cards.of(finding)
        change = ", ".join(filter(None, [names[finding.constraint_id], change_of(finding, run)]))
        rows.append(Row(_what_went_wrong(finding, run), change, blame.models[finding.id], card))
        room -= sum(len(data) for _, data in (*card.pictures, *card.overlays))
        if room < 0:
            break
    telling = [(reason, cards.of(finding)) for reason, finding in telling_findings(run)]
    return Listing(len(run.findings), telling, rows, names)


def _what_went_wrong(finding: Finding, run: RunData) -> str:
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


def telling_findings(run: RunData) -> list[tuple[str, Finding]]:
    """The most telling first. One fragile seed often has the smallest change of every kind, so each seed shows once."""
    chosen: dict[int, tuple[str, Finding]] = {}
    for reason, finding in _candidates(run, chosen):
        chosen.setdefault(finding.seed_index, (reason, finding))
        if len(chosen) == _HANDFUL:
            break
    return list(chosen.values())


def _margin(finding: Finding) -> float:
    return finding.margin or 0


def _once_right(run: RunData, findings: list[Finding]) -> list[Finding]:
    """Without those whose seed a model already got wrong, if that leaves any. There the change may even mend it."""
    is_wrong = run.task.labels.is_wrong
    right = [each for each in findings if not any(is_wrong(answer, each.label) for answer in each.seed_predictions)]
    return right or findings


def _candidates(run: RunData, shown: Container[int]) -> Iterator[tuple[str, Finding]]:
    """`shown` has the seeds that were taken so far."""
    info = run.info
    broken = [finding for finding in run.findings if finding.kind == "non_finite"]
    finite = [finding for finding in run.findings if finding.kind != "non_finite"]
    untouched = sorted((finding for finding in finite if finding.origin == "seed"), key=_margin, reverse=True)
    generated = [finding for finding in finite if finding.origin == "generated"]
    by_constraint = _by_constraint(run, generated)

    def smallest(groups: Sequence[tuple[str, list[Finding]]]) -> Iterator[tuple[str, Finding]]:
        for where, own in groups:
            if first := next(iter(_once_right(run, [each for each in own if each.seed_index not in shown])), None):
                yield f"{'The smallest' if first.size == own[0].size else 'A small'} change {where}", first

    if broken:
        yield "An output is NaN or infinite", min(broken, key=lambda finding: finding.size)
    yield from smallest(by_constraint[:_LEADING_CONSTRAINTS])
    if untouched:
        yield "A finding with no change at all", untouched[0]
    # The margins of several outputs, or of several properties, share no scale.
    if generated and len(run.task.parts) == 1 and len(info.properties) <= 1:
        widest = "The widest disagreement after a change" if info.models[1:] else "The answer that moves furthest"
        yield "The worst breach after a change" if info.properties else widest, max(generated, key=_margin)
    for where, own in by_constraint:
        typical = _once_right(run, own)
        yield f"A typical change {where}", typical[len(typical) // 2]
    yield from smallest(by_constraint[_LEADING_CONSTRAINTS:])
    yield from (("Another finding with no change", finding) for finding in untouched[1:_HANDFUL])
    for _ in range(_HANDFUL):
        yield from (("Another small change", finding) for _, finding in smallest(by_constraint))


def _by_constraint(run: RunData, findings: Sequence[Finding]) -> list[tuple[str, list[Finding]]]:
    """The constraint with the most findings first, and within each the smallest change first."""
    ordered = sorted(findings, key=lambda finding: (finding.size, -_margin(finding)))
    groups = []
    for place, each in enumerate(run.info.constraints):
        where = f"{'that breaks' if each.property else 'under'} {constraint_label(run.info, place)}"
        if own := [finding for finding in ordered if finding.constraint_id == place]:
            groups.append((where, own))
    return sorted(groups, key=lambda group: -len(group[1]))

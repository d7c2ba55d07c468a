"""The findings that the report shows: a handful that tell the most, and a list of as many as fit its size."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from dxonnx.commands.fuzz.report.blame import Blame
from dxonnx.commands.fuzz.report.cards import Card, Cards, change_of
from dxonnx.commands.fuzz.report.overview import constraint_label
from dxonnx.inputs.types import input_type
from dxonnx.reports.blocks import name_of
from dxonnx.reports.rows import column_name
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.text import some

_ROWS = 900
_EVIDENCE_BYTES = 6_000_000
"""These two keep the page small enough to attach, and quick to open."""
_SEARCHED_COLUMNS = 200
"""A finding is found by so many of the columns that it changes."""
_HANDFUL = 6
"""Two rows of cards."""
_LEADING_CONSTRAINTS = 3
"""So many constraints have their smallest finding shown before other kinds of finding get a turn."""


@dataclass(frozen=True)
class Row:
    """One finding in the report's list."""

    outcome: str
    change: str
    models: tuple[int, ...]
    """Those that the filter by model finds it under."""
    words: str
    """What the search box finds it by, besides its id."""
    card: Card


@dataclass(frozen=True)
class Listing:
    """The findings that the page shows, of `total` in the run."""

    total: int
    telling: list[tuple[str, Card]]
    """Each with the reason for showing it."""
    rows: list[Row]
    constraints: dict[int | None, str]
    """The names of those that have findings."""
    legend: str
    """How to read the pictures."""


def listing(run: RunData, blame: Blame) -> Listing:
    """Chooses the findings to show, and makes their cards."""
    cards = Cards(run)
    by_constraint: dict[int | None, list[Finding]] = {}
    for finding in sorted(run.findings, key=lambda each: (each.kind != "non_finite", each.size, -(each.margin or 0))):
        by_constraint.setdefault(finding.constraint_id, []).append(finding)
    indexes = sorted(by_constraint, key=lambda index: -1 if index is None else index)
    names = {index: constraint_label(run.info, index) for index in indexes}
    # The constraints take turns, so that each is there when the room runs out.
    turns = filter(None, itertools.chain(*itertools.zip_longest(*(by_constraint[index] for index in indexes))))
    rows = []
    room = _EVIDENCE_BYTES
    for finding in itertools.islice(turns, _ROWS):
        card = cards.of(finding)
        outcome = _what_went_wrong(finding, run)
        constraint = names[finding.constraint_id]
        columns = [column_name(each.feature) for each in (finding.changes or ())[:_SEARCHED_COLUMNS]]
        change = f"changes {some(columns, 3)}" if columns else change_of(finding, run)
        # Sizes and bounds are left out, since a reader who types a number means an answer or a seed.
        texts = ["".join(passage.text for passage in passages) for _, passages in card.texts]
        words = " | ".join([card.seed, outcome, constraint.partition(" (")[0], *columns, *texts])
        rows.append(Row(outcome, ", ".join(filter(None, [constraint, change])), blame.models[finding.id], words, card))
        room -= card.size
        if room < 0:
            break
    telling = [(reason, cards.of(finding)) for reason, finding in telling_findings(run)]
    return Listing(len(run.findings), telling, rows, names, input_type(run.form).legend)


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
    """Chooses the handful of findings that tell a reader the most, each with the reason for showing it.

    One fragile seed often has the smallest change of every kind, so each seed shows once.
    """
    chosen: dict[int, tuple[str, Finding]] = {}
    for reason, finding in _candidates(run, chosen):
        chosen.setdefault(finding.seed_index, (reason, finding))
        if len(chosen) == _HANDFUL:
            break
    return list(chosen.values())


def _margin(finding: Finding) -> float:
    return finding.margin or 0


def _once_right(run: RunData, findings: list[Finding]) -> list[Finding]:
    """Drops the findings whose seed a model already got wrong, if that leaves any. A change may even mend those."""
    is_wrong = run.task.labels.is_wrong
    right = [each for each in findings if not any(is_wrong(answer, each.label) for answer in each.seed_predictions)]
    return right or findings


def _candidates(run: RunData, shown: Container[int]) -> Iterator[tuple[str, Finding]]:
    """Yields findings worth showing, the most telling first. `shown` has the seeds that were taken so far."""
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
    """Groups findings by constraint: the largest group first, and within each the smallest change first."""
    ordered = sorted(findings, key=lambda finding: (finding.size, -_margin(finding)))
    groups = []
    for index, each in enumerate(run.info.constraints):
        where = f"{'that breaks' if each.property else 'under'} {constraint_label(run.info, index)}"
        if own := [finding for finding in ordered if finding.constraint_id == index]:
            groups.append((where, own))
    return sorted(groups, key=lambda group: -len(group[1]))

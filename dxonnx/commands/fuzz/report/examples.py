"""The handful of findings that tell a reader the most, each with the reason for showing it."""

from collections.abc import Container, Iterator, Sequence

from dxonnx.commands.fuzz.report.overview import constraint_name
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData

_HANDFUL = 6
"""Two rows of cards."""
_LEADING_CONSTRAINTS = 3
"""So many constraints have their smallest finding shown before other kinds of finding get a turn."""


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
        where = f"{'that breaks' if each.property else 'under'} {constraint_name(run.info, place)}"
        if own := [finding for finding in ordered if finding.constraint_id == place]:
            groups.append((where, own))
    return sorted(groups, key=lambda group: -len(group[1]))

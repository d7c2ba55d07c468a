"""What a report says of `--prove`: the seeds that are found, proved and open, and the radii of noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dxonnx.commands.fuzz.report.overview import constraint_label
from dxonnx.proofs.errors import OUT_OF_TIME
from dxonnx.reports.blocks import Block, Table, listed
from dxonnx.reports.charts import Chart, Point, line_chart, thinned_line
from dxonnx.reports.segments import Panel
from dxonnx.runs.records import Proof, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.text import amount, counted

_WEAKEST_SEEDS = 8
"""About as many rows as fit beside a chart."""
_MOST_SEEDS = 1000
_HOW_TO_READ_RADII = (
    "Each seed's true radius lies between the two. A finding needn't be the smallest there is, and a solver may prove "
    "less than is true."
)


@dataclass(frozen=True)
class Radii:
    """Under one constraint of noise, how far each seed is proved and where it breaks. The weakest come first."""

    chart: Chart | None
    weakest: Panel
    every_seed: Table | None
    """None where `weakest` has them all."""


@dataclass(frozen=True)
class ProofSection:
    """The part of a report on its proofs."""

    counts: Panel
    reasons: Table | None
    radii: Sequence[Radii]

    @property
    def blocks(self) -> list[Block]:
        """Gives its tables, without the long ones."""
        tables = [*self.counts.blocks, *filter(None, [self.reasons])]
        return tables + [block for each in self.radii for block in each.weakest.blocks]


def proof_sentences(info: RunInfo) -> Iterator[str]:
    """Yields how many seeds are proved, and the commonest reason why others are open."""
    proofs = info.proofs
    if proofs is None:
        return
    everyone = counted(len(proofs.proved) + len(proofs.open) + len(proofs.found), "seed")
    within = "any of the constraints" if info.constraints[1:] else "the constraint"
    by_solver = sum(each.found_by_solver for each in proofs.constraints)
    added = f" The solvers made {counted(by_solver, 'finding')} that the search had missed." if by_solver else ""
    if not (proofs.proved or proofs.open):
        yield f"Every seed has a finding, so none could be proved sound.{added}"
        return
    yield (
        f"Proved that {len(proofs.proved):,} of {everyone} can have no finding within {within} "
        f"({len(proofs.found):,} found, {len(proofs.open):,} open).{added}"
    )
    reasons = [(count, reason, x.constraint_id) for x in proofs.constraints for reason, count in x.reasons.items()]
    if proofs.open and reasons:
        count, reason, constraint = max(reasons)
        under = f" under {constraint_label(info, constraint)}" if info.constraints[1:] else ""
        remedy = " To give each more, raise --proof-time." if reason == OUT_OF_TIME else ""
        yield f"{'One is' if count == 1 else f'{count:,} are'} open{under} because {reason}.{remedy}"


def proof_table(info: RunInfo) -> Table | None:
    """Tabulates the seeds that are found, proved and open under each constraint."""
    if info.proofs is None:
        return None
    rows = [
        [
            constraint_label(info, each.constraint_id),
            listed(list(each.methods)) or "-",
            *(f"{count:,}" for count in (each.found, each.proved, each.open)),
        ]
        for each in info.proofs.constraints
    ]
    subject = "Property" if info.properties else "Constraint"
    return Table([subject, "Proved by", "Found", "Proved", "Open"], rows, "Found, proved and open", text_columns=2)


def proof_section(run: RunData) -> ProofSection | None:
    """Gives all that the report shows of a run's proofs, if it has any."""
    info = run.info
    if info.proofs is None:
        return None
    constraints = info.proofs.constraints
    slack = max((each.slack or 0.0 for each in constraints), default=0.0)
    remark = f"A proof assumes that {'; that '.join(info.proofs.assumes)}."
    if slack:
        remark += f" The slack for rounding is what each score may be off by, and is at most {slack:.2g} here."
    rows = [
        [constraint_label(info, each.constraint_id), reason, f"{count:,}"]
        for each in constraints
        for reason, count in each.reasons.items()
    ]
    reasons = Table(["Under", "Open because", "Seeds"], rows, "Why seeds are open", text_columns=2) if rows else None
    radii = filter(None, (_radii(run, each.constraint_id) for each in constraints))
    return ProofSection(Panel(proof_table(info), remark), reasons, list(radii))


def _radii(run: RunData, constraint: int) -> Radii | None:
    proofs = [each for each in run.logs.proofs.values() if each.constraint_id == constraint and each.radius is not None]
    if not proofs:
        return None
    sizes = run.logs.least_changes()

    def breaks_at(proof: Proof) -> float:
        return sizes.get((proof.seed_index, constraint), math.inf)

    proofs.sort(key=lambda proof: (breaks_at(proof), proof.radius, proof.seed_index))
    rows = [
        [
            each.seed,
            amount(each.radius or None),
            "no finding" if math.isinf(breaks_at(each)) else amount(breaks_at(each)),
        ]
        for each in proofs[:_MOST_SEEDS]
    ]
    header = ["Seed", "Proved up to", "Breaks at"]
    name = constraint_label(run.info, constraint)
    proved = [each.radius or 0.0 for each in proofs]
    broken = list(map(breaks_at, proofs))
    widest = max(filter(math.isfinite, proved + broken))
    proved = [radius if radius < widest else math.inf for radius in proved]
    series = {"proved": _falling(proved, widest), "no finding yet": _falling(broken, widest)}
    axis = f"radius, in {run.info.constraints[constraint].unit}"
    whole = f"All {len(rows):,} seeds" if len(rows) == len(proofs) else f"The {len(rows):,} weakest seeds"
    return Radii(
        line_chart(f"Seeds that hold, by radius of {name}", axis, series, y_top=1),
        Panel(Table(header, rows[:_WEAKEST_SEEDS], f"The weakest seeds under {name}"), _HOW_TO_READ_RADII),
        Table(header, rows, f"{whole} under {name}") if rows[_WEAKEST_SEEDS:] else None,
    )


def _falling(radii: Sequence[float], widest: float) -> list[Point]:
    """Gives the staircase of the share of the radii that reach each value, up to `widest`."""
    below = {radius: rank for rank, radius in enumerate(sorted(radii), 1) if radius <= widest}
    points = [(0.0, 1.0)]
    for radius, rank in thinned_line(list(below.items())):
        points += [(radius, points[-1][1]), (radius, 1 - rank / len(radii))]
    return [*points, (widest, points[-1][1])]

"""What a run's proofs come to, from its logs alone."""

from collections import Counter

from dxonnx.runs.logs import Logs
from dxonnx.runs.records import ConstraintProofs, Proofs, RunInfo

_NOT_REACHED = "the run ended first"
_ASSUMES = (
    "each runtime computes what its model's file says, to within the slack",
    "the models are fed and read as this run did",
    "an input keeps to the constraint, near one of these seeds",
)
_SIZE_ROUNDING = 1e-4
"""As a share of a radius: a finding that lies this near to it may as well lie just outside."""


def count_proofs(info: RunInfo, logs: Logs) -> Proofs | None:
    """Sorts the seeds into those that are proved and those that are open. A run without `--prove` gives None."""
    if not info.section("search").get("prove"):
        return None
    sizes = logs.least_changes()
    found = {finding.seed_index for finding in logs.findings.values()}
    untouched = {finding.seed_index for finding in logs.findings.values() if finding.constraint_id is None}
    asked = {index for index, record in logs.seeds.items() if record.status != "excluded"}
    asked |= {seed for seed, _ in logs.proofs}
    constraints = []
    proved = asked - found
    for number in range(len(info.constraints)):
        own = {seed: proof for (seed, constraint), proof in logs.proofs.items() if constraint == number}
        broken = {seed for seed, constraint in sizes if constraint == number} | untouched
        sound = {seed for seed, proof in own.items() if proof.status == "proved"} - broken
        proved &= sound
        reasons = Counter(own[seed].reason if seed in own else None for seed in asked - broken - sound)
        constraints.append(
            ConstraintProofs(
                constraint_id=number,
                found=len(broken),
                found_by_solver=sum(proof.status == "found" for proof in own.values()),
                proved=len(sound),
                open=reasons.total(),
                reasons={reason or _NOT_REACHED: count for reason, count in reasons.most_common()},
                methods=dict(Counter(own[seed].method or "" for seed in sorted(sound)).most_common()),
                slack=max((proof.slack for proof in own.values() if proof.slack is not None), default=None),
            )
        )
    contradicted = {
        seed
        for (seed, constraint), proof in logs.proofs.items()
        if (size := sizes.get((seed, constraint))) is not None
        and (proof.status == "proved" or 0 < size <= (proof.radius or 0) * (1 - _SIZE_ROUNDING))
    }
    return Proofs(
        proved=sorted(proved),
        open=sorted(asked - found - proved),
        found=sorted(found),
        contradicted=sorted(contradicted),
        constraints=constraints,
        assumes=list(_ASSUMES),
    )

"""The gate on the share of the seeds that are proved, and the doubt that a contradicted proof casts."""

from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.text import counted, some


def proved_gate(info: RunInfo, limit: float) -> GateResult:
    """Holds the proved share to `limit`. Only findings can fail it: a seed that is open might be sound."""
    proofs = info.proofs
    assert proofs is not None
    proved = len(proofs.proved)
    unsettled = len(proofs.open) + info.extent.seeds - info.totals.seeds
    everyone = proved + unsettled + len(proofs.found)
    if not everyone:
        detail = "there is no seed to prove"
        return GateResult(name="min_proved", passed=False, settled=False, value=None, limit=limit, detail=detail)
    low, high = proved / everyone, (proved + unsettled) / everyone
    figure = f"{low:.2%} of the seeds are proved ({proved:,} of {everyone:,})"
    if low >= limit:
        detail = f"{figure}, which reaches the limit of {limit:.2%}"
    elif high < limit:
        detail = f"{figure}, and with findings on {len(proofs.found):,} that can't reach the limit of {limit:.2%}"
    else:
        reasons = [(count, reason) for each in proofs.constraints for reason, count in each.reasons.items()]
        why = f", most often because {max(reasons)[1]}" if reasons else ""
        detail = f"{figure}, below the limit of {limit:.2%}, but {unsettled:,} are open{why}"
    settled = not low < limit <= high
    return GateResult(name="min_proved", passed=low >= limit, settled=settled, value=low, limit=limit, detail=detail)


def proof_doubts(info: RunInfo) -> list[str]:
    """Gives a doubt if a finding lies where a proof says that there is none, since any proof may then be wrong."""
    if not (info.proofs and info.proofs.contradicted):
        return []
    seeds = info.proofs.contradicted
    return [
        f"findings contradict the proofs of {counted(len(seeds), 'seed')} (index {some(seeds)}), so no proof of this "
        "run can be trusted. Check that the runtimes compute what the files say, and else report it as a bug"
    ]

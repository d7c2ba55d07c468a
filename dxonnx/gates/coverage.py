"""The gate on the least coverage of any model."""

from collections.abc import Sequence

from dxonnx.criteria.state import LEAVES
from dxonnx.errors import ConfigError
from dxonnx.gates.doubts import unless_doubted
from dxonnx.runs.records import CoverageEntry, GateResult
from dxonnx.text import some


def check_measurable(named: Sequence[str] | None) -> None:
    """Refuses a gate on coverage where none of the `named` criteria is a share."""
    if set(named or ()) == {"tknp"}:
        raise ConfigError("--min-coverage needs a share, and tknp is a count.", "Name another criterion too.")


def coverage_gate(
    entries: Sequence[CoverageEntry], named: Sequence[str] | None, limit: float, models: Sequence[str]
) -> GateResult:
    """Holds every model to `limit` under each criterion that was named, or under `nc`. Trees go by leaves.

    The gate doesn't pass where one of `models` was not measured.
    """
    shares = [(entry.covered / entry.total, entry) for entry in entries if entry.total]
    check_measurable(named)
    shares = [pair for pair in shares if pair[1].criterion in (*(named or ["nc"]), LEAVES)]
    if not shares:
        return GateResult(
            name="min_coverage", passed=False, settled=False, value=None, limit=limit, detail="none was measured"
        )
    least, entry = min(shares, key=lambda pair: pair[0])
    verdict = "reaches" if least >= limit else "is below"
    detail = f"the lowest coverage, {least:.2%} ({entry.criterion} of {entry.model}), {verdict} {limit:.2%}"
    result = GateResult(name="min_coverage", passed=least >= limit, value=least, limit=limit, detail=detail)
    measured = {entry.model for _, entry in shares}
    left_out = [name for name in models if name not in measured]
    doubt = f"{some(left_out)} can't be measured. Gate the coverage of the others by themselves"
    return unless_doubted([result], [doubt] if left_out else [])[0]

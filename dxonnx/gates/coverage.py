"""The gate on the least coverage of any model."""

from collections.abc import Sequence

from dxonnx.criteria.state import LEAVES
from dxonnx.errors import ConfigError
from dxonnx.gates.doubts import unless_doubted
from dxonnx.gates.results import how_to_finish
from dxonnx.runs.records import CoverageEntry, GateResult, RunInfo
from dxonnx.text import some


def named_criteria(info: RunInfo) -> list[str]:
    named = info.section("coverage").get("criteria")
    return list(map(str, named)) if isinstance(named, list) else []


def run_coverage_gate(info: RunInfo, limit: float) -> GateResult:
    """Coverage only grows, so a run that was cut short can pass, but not fail."""
    result = coverage_gate(info.coverage, named_criteria(info), limit, [model.name for model in info.models])
    if info.cut_short and result.settled and not result.passed:
        result.settled = False
        result.detail += f", but the search was cut short. {how_to_finish(info)}"
    return result


def check_measurable(named: Sequence[str] | None) -> None:
    if set(named or ()) == {"tknp"}:
        raise ConfigError("--min-coverage needs a share, and tknp is a count.", "Name another criterion too.")


def coverage_gate(
    entries: Sequence[CoverageEntry], named: Sequence[str] | None, limit: float, models: Sequence[str]
) -> GateResult:
    """Every model has to reach the limit under each criterion that was named, or under `nc`. Trees go by leaves.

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

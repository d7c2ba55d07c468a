"""What a gate can come to, and what several gates come to together."""

from collections.abc import Sequence

from dxonnx.rates import Interval
from dxonnx.runs.header import Outcome as Outcome
from dxonnx.runs.records import GateResult

RESUME = "Finish the run with --resume"


def outcome(gates: Sequence[GateResult]) -> Outcome:
    """Gives what the gates come to together. One failure is enough to fail, whatever the others leave open."""
    if any(gate.settled and not gate.passed for gate in gates):
        return "failed"
    return "passed" if all(gate.passed for gate in gates) else "could not tell"


def at_most(name: str, figure: str, value: float | None, bounds: Interval, limit: float, remedy: str) -> GateResult:
    """Holds a share to an upper limit: it passes or fails only if all of `bounds` lies on one side.

    `bounds` hold the value that a whole run would give. `figure` says what is known, in words.
    """
    low, high = bounds
    if high <= limit:
        detail = f"{figure}, within the limit of {limit:.2%}"
    elif low > limit:
        detail = f"{figure}, above the limit of {limit:.2%}"
    else:
        detail = f"{figure}, which doesn't settle the limit of {limit:.2%}. {remedy}"
    settled = not low <= limit < high
    return GateResult(name=name, passed=high <= limit, settled=settled, value=value, limit=limit, detail=detail)

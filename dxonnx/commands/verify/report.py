"""The result of `verify`, and how it reads."""

import math
from typing import ClassVar, Literal

from dxonnx.gates.results import Outcome
from dxonnx.outputs import ReportLayout
from dxonnx.reports.blocks import Block, Table, Verdict
from dxonnx.results import RecordResult
from dxonnx.runs.records import GateResult
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.text import some

RESULT_FILE = "result.txt"
_VALUES_SHOWN = 12


class Verification(RecordResult):
    """Whether any input does what a VNN-LIB property says must not happen."""

    command: ClassVar[str] = "verify"
    layout: ClassVar[ReportLayout] = ReportLayout("verify.json", "result", [REPORT, SUMMARY, RESULT_FILE])

    result: Literal["unsat", "sat", "unknown"]
    outcome: Outcome
    model: str
    property: str
    runtime: str
    input: list[float] | None = None
    """For `sat`: the counterexample, as `X_0`, `X_1` and so on."""
    output: list[float | None] | None = None
    """What the runtime gives for it. A value that is not finite is None."""
    conditions: list[str] | None = None
    """The forbidden conditions that it meets together, such as `Y_0 >= Y_1`. Of an `or`, they are one alternative's."""
    slack: float | None = None
    """For `unsat`: the least that was allowed for the runtime's rounding, in the outputs' units."""
    reason: str | None = None
    """For `unknown`."""
    gates: list[GateResult]
    warnings: list[str]
    seconds: float

    def subject(self) -> str:
        return self.model

    def blocks(self) -> list[Block]:
        gate = self.gates[0]
        verdict = f"{self.outcome.capitalize()} ({self.result}): {gate.detail}"
        blocks: list[Block] = [Verdict(verdict, gate.passed)]
        if self.slack is not None:
            blocks.append(
                "The proof holds in exact arithmetic, and under the worst case of float32's rounding, "
                f"for which it leaves a slack of at least {self.slack:.1e}."
            )
        if self.input is not None:
            values = self._counterexample()
            shown = [each for side in "XY" for each in [each for each in values if each[0][0] == side][:_VALUES_SHOWN]]
            if self.conditions:
                several = "these conditions, which the property forbids together:"
                which = several if self.conditions[1:] else "the forbidden condition"
                blocks.append(f"It meets {which} {some(self.conditions, _VALUES_SHOWN)}.")
            blocks.append(f"It lies within the property's bounds, and {self.runtime} has confirmed it.")
            blocks.append(Table(["Variable", "Value"], [[name, f"{value:.9g}"] for name, value in shown]))
            if len(shown) < len(values):
                blocks.append(f"The JSON has all {len(values):,} values.")
        return blocks

    def competition_text(self) -> str:
        """Gives the result as VNN-COMP's tools write it: the word, and any counterexample as pairs."""
        pairs = "\n ".join(f"({name} {value!r})" for name, value in self._counterexample())
        return f"{self.result}\n({pairs})\n" if pairs else f"{self.result}\n"

    def _counterexample(self) -> list[tuple[str, float]]:
        outputs = [math.nan if value is None else value for value in self.output or []]
        sides = {"X": self.input or [], "Y": outputs}
        return [(f"{side}_{index}", value) for side, values in sides.items() for index, value in enumerate(values)]

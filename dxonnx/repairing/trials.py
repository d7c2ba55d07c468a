"""Measures a plan: makes its graph, runs that in the copy's own runtime, and judges it as `diff` would."""

import math
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.gates.copies import Limits
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.pipeline.diffing import DiffPipeline
from dxonnx.repairing.pairing import Pairing
from dxonnx.repairing.splicing import Plan, splice
from dxonnx.runs.diff_records import OutputDiff
from dxonnx.runs.records import GateResult

_ERROR_ROOM = 0.9
"""As a share of the tolerance. The error on other seeds is seldom a tenth higher."""
_NON_FINITE_DAMAGE = 100
"""A seed that gives NaN counts for more than any error."""


@dataclass(frozen=True)
class Measurement:
    passed: bool
    enough: bool
    """Whether it passes with room to spare, and so should on other seeds too."""
    error: float
    """The largest of the outputs', as a share of the tolerance."""
    damage: float
    """One figure to order plans by: 0 for the original itself."""


_UNUSABLE = Measurement(passed=False, enough=False, error=math.inf, damage=math.inf)


class Trials:
    """On one set of seeds. The original is run once, and so is each plan."""

    def __init__(self, diff: DiffPipeline, pairing: Pairing, seeds: Seeds, limits: Limits) -> None:
        self._diff = diff
        self._pairing = pairing
        self._seeds = seeds
        self._limits = limits
        original, self._copy = diff.model_set.models
        rows = np.arange(len(seeds))
        self._batches = np.split(rows, rows[diff.batch_size :: diff.batch_size])
        self._expected = [self._outputs(original, rows) for rows in self._batches]
        self.measured: dict[Plan, Measurement] = {}

    def __call__(self, plan: Plan) -> Measurement:
        if plan not in self.measured:
            try:
                self.measured[plan] = self._measure(plan)
            except ModelError:
                # Tensors were matched wrongly, or the runtime has no kernel for this mix.
                self.measured[plan] = _UNUSABLE
        return self.measured[plan]

    def _outputs(self, model: Model, rows: Array) -> list[Array]:
        return model.raw(self._seeds.take(rows), self._seeds.take_extras(rows))

    def _measure(self, plan: Plan) -> Measurement:
        file = self._copy.file.edited(splice(self._pairing, plan))
        model = self._copy.running(file, self._copy.runtime.open_edit(file))
        comparisons = self._diff.comparisons_of(self._copy, self._seeds)
        for rows, expected in zip(self._batches, self._expected, strict=True):
            for comparison, first, second in zip(comparisons, expected, self._outputs(model, rows), strict=True):
                comparison.add(rows, first, second)
        outputs = [each.result() for each in comparisons]
        pairs = zip(comparisons, outputs, strict=True)
        gates = [gate for each, output in pairs for gate in each.gates(model.name, output, self._limits)]
        passed = all(gate.passed for gate in gates)
        error = max(self._share_of_tolerance(output) for output in outputs)
        roomy = error <= _ERROR_ROOM and all(map(self._agrees_with_room, gates))
        return Measurement(passed, passed and roomy, error, error + max(map(_changes, outputs)))

    def _share_of_tolerance(self, output: OutputDiff) -> float:
        return (output.error or 0) / (self._limits.tolerance or np.finfo(np.float32).tiny.item())

    def _agrees_with_room(self, gate: GateResult) -> bool:
        """The default gate forgives chance already. One that the user set is cleared by a standard error."""
        if gate.interval is None or gate.value is None or gate.limit is None:
            return True
        chance = math.sqrt(gate.limit * (1 - gate.limit) / len(self._seeds))
        return gate.value >= min(gate.limit + chance * (self._limits.min_agreement is not None), 1)


def _changes(output: OutputDiff) -> float:
    return 1 - output.judged_agreement + _NON_FINITE_DAMAGE * output.non_finite / max(output.compared, 1)

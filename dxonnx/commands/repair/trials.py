"""Measures a plan: makes its graph, runs that in the copy's own runtime, and judges it as `diff` would."""

import math
from dataclasses import dataclass

import numpy as np

from dxonnx.commands.diff.overflow import TrueHalves
from dxonnx.commands.diff.records import OutputDiff
from dxonnx.commands.diff.steps import DiffPipeline, raw_outputs
from dxonnx.commands.repair.pairing import Pairing
from dxonnx.commands.repair.splice import Plan, splice
from dxonnx.errors import ModelError
from dxonnx.inputs.seeds import Seeds
from dxonnx.runs.records import GateResult

_ERROR_ROOM = 0.9
"""As a share of the tolerance. The error on other seeds is seldom a tenth higher."""
_LOSS_ROOM = 0.5
"""As a share of the limit. A few changed answers decide the loss, so it varies more than the error."""
_NON_FINITE_DAMAGE = 100
"""A seed that gives NaN counts for more than any error."""
_ERROR_A_LAYER = 0.1
_USUAL_ERRORS = (0.15, 0.6)
"""Each quantized layer adds noise of its own, so a good copy's error grows with the root of their number."""


@dataclass(frozen=True)
class Measurement:
    """How a plan's model does on one set of seeds."""

    passed: bool
    enough: bool
    """Whether it passes with room to spare, and so should on other seeds too."""
    error: float
    """The largest of the outputs', as a share of the tolerance or else of the most that a good copy has."""
    damage: float
    """One figure to order plans by: 0 for the original itself."""


_UNUSABLE = Measurement(passed=False, enough=False, error=math.inf, damage=math.inf)


def holds(gate: GateResult) -> bool:
    """Tells whether a gate's figure is within its limit. A part of the seeds need not settle it."""
    within = gate.value is not None and gate.limit is not None and gate.value <= gate.limit
    return gate.passed or (within and not gate.settled)


class RepairTrials:
    """Measures plans on one set of seeds. The original is run once, and so is each plan."""

    def __init__(self, diff: DiffPipeline, pairing: Pairing, seeds: Seeds, true_halves: bool) -> None:
        """With `true_halves`, a tensor that overflows float16 does so whatever the runtime computes in."""
        self._diff = diff
        self._pairing = pairing
        self._seeds = seeds
        self._true_halves = true_halves
        original, self._copy = diff.model_set.models
        self._limits = diff.limits_of(self._copy)
        rows = np.arange(len(seeds))
        self._batches = np.split(rows, rows[diff.batch_size :: diff.batch_size])
        outputs = [output for each in diff.comparisons[self._copy] for output in each.outputs[0]]
        self._expected = [raw_outputs(original, outputs, seeds, rows) for rows in self._batches]
        layers = self._copy.file.layer_count if self._copy.file.quantized else 0
        usual = float(np.clip(_ERROR_A_LAYER * math.sqrt(layers), *_USUAL_ERRORS))
        self._unit = (
            usual if self._limits.tolerance is None else self._limits.tolerance or np.finfo(np.float32).tiny.item()
        )
        self.measured: dict[Plan, Measurement] = {}

    def __call__(self, plan: Plan) -> Measurement:
        if plan not in self.measured:
            try:
                self.measured[plan] = self._measure(plan)
            except ModelError:
                # Tensors were matched wrongly, or the runtime has no kernel for this mix.
                self.measured[plan] = _UNUSABLE
        return self.measured[plan]

    def _measure(self, plan: Plan) -> Measurement:
        file = self._copy.file.edited(splice(self._pairing, plan))
        model = self._copy.running(file, self._copy.runtime.open_edit(file))
        if self._true_halves:
            model = TrueHalves(model, self._seeds).model
        comparisons = self._diff.comparisons_of(self._copy, self._seeds)
        wanted = [output for each in comparisons for output in each.outputs[1]]
        for rows, expected in zip(self._batches, self._expected, strict=True):
            given = raw_outputs(model, wanted, self._seeds, rows)
            for comparison in comparisons:
                comparison.add(rows, expected, given)
        outputs, gates = self._diff.judge_outputs(self._copy, comparisons)
        passed = all(map(holds, gates))
        error = max((output.error or 0) / self._unit for output in outputs)
        roomy = error <= _ERROR_ROOM and all(map(self._has_room, gates))
        return Measurement(passed, passed and roomy, error, error + max(map(_changes, outputs)))

    def _has_room(self, gate: GateResult) -> bool:
        """Tells whether a gate's figure is far enough within its limit to hold on other seeds."""
        if gate.value is None or gate.limit is None:
            return True
        if gate.name.endswith(": agreement"):
            return gate.value >= min(gate.limit + math.sqrt(gate.limit * (1 - gate.limit) / len(self._seeds)), 1)
        return not gate.name.endswith(": loss") or gate.value <= _LOSS_ROOM * gate.limit


def _changes(output: OutputDiff) -> float:
    """Gives the share of an output's answers that changed, with those that aren't finite weighing far more."""
    return 1 - output.judged_agreement + _NON_FINITE_DAMAGE * output.non_finite / max(output.compared, 1)

"""Measures an edit of a copy: runs it on some of the seeds, and judges it as `diff` would."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dxonnx.causes.pairing import Pairing
from dxonnx.causes.search import TrialResult
from dxonnx.causes.splice import Plan, splice
from dxonnx.commands.diff.comparison import OutputComparison
from dxonnx.commands.diff.equality import Rounding
from dxonnx.commands.diff.overflow import TrueHalves
from dxonnx.commands.diff.padding import Padding
from dxonnx.commands.diff.records import OutputDiff
from dxonnx.commands.diff.steps import DiffPipeline, raw_outputs
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.runs.records import GateResult

_MOST_ROUNDING = 0.01
"""In spreads. Only a smaller difference is worth measuring what rounding does to the original."""
_ERROR_ROOM = 0.9
"""As a share of the tolerance. The error on other seeds is seldom a tenth higher."""
_LOSS_ROOM = 0.5
"""As a share of the limit. A few changed answers decide the loss, so it varies more than the error."""
_NON_FINITE_DAMAGE = 100
"""A seed that gives NaN counts for more than any error."""
_ERROR_A_LAYER = 0.1
_USUAL_ERRORS = (0.15, 0.6)
"""Each quantized layer adds noise of its own, so a good copy's error grows with the root of their number."""


_UNUSABLE = TrialResult(passed=False, enough=False, error=math.inf, damage=math.inf)


def holds(gate: GateResult) -> bool:
    """Tells whether a gate's figure is within its limit. A part of the seeds need not settle it."""
    within = gate.value is not None and gate.limit is not None and gate.value <= gate.limit
    return gate.passed or (within and not gate.settled)


class Trials:
    """Measures edits of a copy on some of the seeds. The original is run once."""

    def __init__(self, diff: DiffPipeline, copy: Model, rows: Array, true_halves: bool) -> None:
        """With `true_halves`, a tensor that overflows float16 does so whatever the runtime computes in."""
        self._diff = diff
        self._seeds = seeds = diff.seeds.subset(rows)
        self._true_halves = true_halves
        self._original, self._copy = diff.model_set.models[0], copy
        self._limits = diff.limits_of(copy)
        self._rounding = Rounding(self._original, copy, seeds)
        self._rows = np.arange(len(seeds))
        self._batches = np.split(self._rows, self._rows[diff.batch_size :: diff.batch_size])
        layers = copy.file.layer_count if copy.file.quantized else 0
        usual = float(np.clip(_ERROR_A_LAYER * math.sqrt(layers), *_USUAL_ERRORS))
        tolerance = self._limits.tolerance
        self._unit = usual if tolerance is None else tolerance or np.finfo(np.float32).tiny.item()

    @cached_property
    def _expected(self) -> list[dict[Output, Array]]:
        outputs = [output for each in self._diff.comparisons[self._copy] for output in each.outputs[0]]
        return [raw_outputs(self._original, outputs, self._seeds, rows) for rows in self._batches]

    def of_plan(self, pairing: Pairing, plan: Plan) -> TrialResult:
        """Makes a plan's graph, and measures it in the copy's own runtime."""
        model = self._copy
        try:
            if plan.blocks or plan.ranges:
                file = model.file.edited(splice(pairing, plan))
                model = model.running(file, model.runtime.open_edit(file))
            return self.of_model(TrueHalves(model, self._seeds).model if self._true_halves else model)
        except ModelError:
            # Tensors were matched wrongly, or the runtime has no kernel for this mix.
            return _UNUSABLE

    def of_model(self, model: Model) -> TrialResult:
        """Measures a model that is fed and read as the copy is."""
        comparisons = self._diff.comparisons_of(self._copy, self._seeds)
        wanted = [output for each in comparisons for output in each.outputs[1]]
        for rows, expected in zip(self._batches, self._expected, strict=True):
            given = raw_outputs(model, wanted, self._seeds, rows)
            for comparison in comparisons:
                comparison.add(rows, expected, given)
        near = self._limits.exact and all(each.raw.differences.max() < _MOST_ROUNDING for each in comparisons)
        rounding = self._rounding.of_edit(model) if near else None
        outputs, gates = self._diff.judge_outputs(self._copy, comparisons, rounding)
        beyond = self._beyond_the_seeds(model, comparisons, outputs)
        gates += beyond
        passed = all(map(holds, gates))
        error = max((output.error or 0) / self._unit for output in outputs)
        error += sum(gate.value or 1 for gate in beyond) / self._unit
        roomy = error <= _ERROR_ROOM and all(map(self._has_room, gates))
        return TrialResult(passed, passed and roomy, error, error + max(map(_changes, outputs)))

    def _beyond_the_seeds(
        self, model: Model, comparisons: Sequence[OutputComparison], outputs: Sequence[OutputDiff]
    ) -> list[GateResult]:
        """Gives what a model still fails of the exercises and the padding, if the copy failed any."""
        gates = []
        models, seeds = [self._original, model], self._seeds
        if self._copy in self._diff.failed_exercises:
            exact = self._limits.precision == "full" and all(each.equal for each in outputs)
            gates += self._diff.method.exercise(self._original, model, comparisons, seeds, self._rows, exact).gates
        if self._copy in self._diff.failed_padding:
            sample = [each.raw(*seeds.batch(self._rows)) for each in models]
            model_set = replace(self._diff.model_set, models=models, sample_rows=self._rows, sample_outputs=sample)
            gates += Padding.measure(model_set, seeds).faults(self._original, model, self._limits, outputs[0].max_loss)
        return gates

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

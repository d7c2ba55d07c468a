"""`repair` from start to end: run `diff`, choose a repair on half the seeds, and verify it on the rest."""

import time
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.errors import ModelError, SeedError
from dxonnx.events import Caution, Listener, Note, Progress
from dxonnx.gates.copies import limits_for
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.model_set import sample_of
from dxonnx.pipeline.diffing import DiffPipeline, DiffRequest
from dxonnx.pipeline.event_log import EventLog
from dxonnx.repairing.figures import changes_of, figures_of, milliseconds_a_seed
from dxonnx.repairing.pairing import Block, Pairing
from dxonnx.repairing.ranges import Survey, survey
from dxonnx.repairing.search import Measure, RepairSearch, loses_little
from dxonnx.repairing.seed_split import SeedSplit, split_seeds
from dxonnx.repairing.splicing import Plan, splice
from dxonnx.repairing.trials import Measurement, Trials
from dxonnx.runs.diff_records import CopyDiff
from dxonnx.runs.records import GateResult
from dxonnx.runs.repair_records import Changes, RepairOutcome, RepairResult
from dxonnx.runtimes import open_runtimes
from dxonnx.text import counted, some

_FEWEST_SEEDS = 8
_FEW_HELD_OUT = 20
_LEAST_NODE_LIMIT = 4
"""By default half the nodes may go back to float, and this many in a model that has only a few."""
_SEEDS_TRIED_IN_A_BATCH = 4
_USUAL_TRIALS = 40
"""For the progress bar. How many it will take isn't known."""


@dataclass(frozen=True, kw_only=True)
class RepairRequest:
    diff: DiffRequest
    name: str
    """Of the repaired file."""
    max_nodes: int | None
    float_only: bool
    rng_seed: int


class RepairPipeline:
    def __init__(self, request: RepairRequest, on_event: Listener | None) -> None:
        self._request = request
        self._events = EventLog(on_event)
        self._started = time.perf_counter()
        self._diff = DiffPipeline(request.diff, self._events)
        self._original, self._copy = self._diff.model_set.models
        self._seeds = self._diff.seeds
        self._faults: list[GateResult] = []
        self._trial_count = 0
        self._max_nodes = request.max_nodes

    def run(self) -> tuple[RepairResult, bytes | None]:
        """With the repaired file, if there is one."""
        if len(self._seeds) < _FEWEST_SEEDS:
            problem = f"{counted(len(self._seeds), 'seed')} can't both choose a repair and verify it."
            raise SeedError(problem, f"Pass at least {_FEWEST_SEEDS}, and better a hundred or more.")
        (whole,) = self._diff.run().copies
        self._faults = [gate for gate in whole.gates if not gate.passed]
        if whole.grade == "unknown":
            gate = self._faults[0]
            raise ModelError(f"{gate.name}: {gate.detail}.", "Until `dxonnx diff` can tell, no repair can be verified.")
        if whole.grade != "different":
            if self._copy.file.has_halves and self._copy.runtime.widens_halves:
                pairing = Pairing(self._original, self._copy, self._seeds)
                sample = self._seeds.subset(sample_of(self._seeds))
                self._warn_of_overflows(pairing, survey(pairing, self._original, sample, self._events), Plan())
            return self._result("not needed", whole, whole, self._copy, Changes(), 0, []), None
        split = self._split()
        pairing = Pairing(self._original, self._copy, self._seeds)
        return self._verify(pairing, *self._choose(pairing, split), split)

    def _split(self) -> SeedSplit:
        badness = np.max([each.badness() for each in self._diff.comparisons[self._copy]], axis=0)
        split = split_seeds(badness, self._diff.values_a_seed, self._request.rng_seed)
        if len(split.held_out) < _FEW_HELD_OUT:
            self._events(Caution(f"Only {len(split.held_out)} seeds are left to verify the repair on."))
        return split

    def _choose(self, pairing: Pairing, split: SeedSplit) -> tuple[Plan, Changes]:
        choosing = self._seeds.subset(split.choosing)
        found = survey(pairing, self._original, choosing, self._events)
        self._refuse_overflowing_inputs(pairing, found)
        if self._max_nodes is None:
            self._max_nodes = max(Plan(blocks=frozenset(pairing.blocks)).node_count // 2, _LEAST_NODE_LIMIT)
        measure = self._measure_on(pairing, choosing)
        few = len(split.screening) < len(choosing)
        screen = self._measure_on(pairing, self._seeds.subset(split.screening)) if few else measure
        search = RepairSearch(pairing.blocks, measure, screen, self._max_nodes)
        plan = search.run([] if self._request.float_only else found.recalibrations)
        if search.cut_short:
            self._events(Note("The harm is spread over many nodes, and the search ended early: fewer may do."))
        self._warn_of_overflows(pairing, found, plan)
        return plan, changes_of(pairing, plan, self._to_exclude(pairing, plan, measure))

    def _to_exclude(self, pairing: Pairing, plan: Plan, measure: Measure) -> frozenset[Block]:
        """A quantizer shields no layer, so its list may have to be longer than the repair's."""
        if not (plan.blocks and self._copy.file.has_calibrated_ranges and measure(plan).passed):
            return plan.blocks
        bare = replace(plan, shielded=False)
        if loses_little(measure(bare), measure(plan)):
            return plan.blocks
        because = (
            "onnxruntime quantizes an excluded layer again when it loads the file, if its neighbours are quantized"
        )
        self._events(Note(f"`nodes_to_exclude` also has the nodes before those that went back to float: {because}."))
        return plan.blocks | pairing.feeders(plan.blocks)

    def _measure_on(self, pairing: Pairing, seeds: Seeds) -> Measure:
        request = self._request.diff
        limits = limits_for(self._original.file, self._copy.file, request.limits)
        trials = Trials(self._diff, pairing, seeds, limits)

        def measure(plan: Plan) -> Measurement:
            self._trial_count += plan not in trials.measured
            self._events(Progress("trying repairs", self._trial_count, max(self._trial_count + 1, _USUAL_TRIALS)))
            return trials(plan)

        return measure

    def _refuse_overflowing_inputs(self, pairing: Pairing, found: Survey) -> None:
        """They are lost before any node sees them."""
        for tensor, size in found.overflows.items():
            activation = pairing.activations[tensor]
            if activation.producer is None and activation.root in pairing.halves_of(tensor):
                problem = f"{self._copy.name} takes {activation.root!r} in halves, which end at 65,504"
                remedy = "Convert it again with keep_io_types=True, and repair that."
                raise ModelError(f"{problem}, but the seeds reach {size:.3g}.", remedy)

    def _warn_of_overflows(self, pairing: Pairing, found: Survey, plan: Plan) -> None:
        if not found.overflows or not self._copy.runtime.widens_halves:
            return
        kept = {name for node in splice(pairing, plan).graph.node for name in node.input}
        if left := {name: size for name, size in found.overflows.items() if pairing.halves_of(name) & kept}:
            sizes = some([f"{name!r} reaches {size:.3g}" for name, size in left.items()], 3)
            advice = "A GPU may overflow where this CPU doesn't: write @cuda or @reference after the copy to find out."
            self._events(Caution(f"Some tensors stay in halves, which end at 65,504, though {sizes}. {advice}"))

    def _verify(
        self, pairing: Pairing, plan: Plan, changes: Changes, split: SeedSplit
    ) -> tuple[RepairResult, bytes | None]:
        """The very bytes that are written have to pass `diff`, on the held-out seeds and on all."""
        self._events(Progress("verifying", 0, 1))
        file = replace(self._copy.file.edited(splice(pairing, plan)), name=self._request.name)
        repaired = self._copy.running(file, open_runtimes([file], False, self._events)[0])
        few = sample_of(self._seeds, _SEEDS_TRIED_IN_A_BATCH)
        repaired.try_out(self._seeds.take(few), self._seeds.take_extras(few))
        (before,) = self._diff.with_copy(self._copy).judge_after(split.held_out)
        diff = self._diff.with_copy(repaired)
        (after,) = diff.judge_after(split.held_out)
        gates = after.gates
        if all(gate.passed for gate in gates):
            gates = diff.judge_after(split.choosing)[0].gates
        failed = [gate for gate in gates if not gate.passed]
        if not failed and self._copy.file.quantized and not file.quantized:
            self._events(Caution("No quantized node is left, so the repaired file gains nothing over the original."))
        outcome: RepairOutcome = "not found" if failed else "repaired"
        result = self._result(outcome, before, after, repaired, changes, len(split.choosing), failed)
        return result, None if failed or not isinstance(file.source, bytes) else file.source

    def _result(
        self,
        outcome: RepairOutcome,
        before: CopyDiff,
        after: CopyDiff,
        repaired: Model,
        changes: Changes,
        choosing: int,
        failed: list[GateResult],
    ) -> RepairResult:
        times = milliseconds_a_seed([self._original, self._copy, repaired], self._seeds)
        return RepairResult(
            **dict(changes),
            outcome=outcome,
            original=figures_of(self._original, None, times[self._original]),
            before=figures_of(self._copy, before, times[self._copy]),
            after=figures_of(repaired, after, times[repaired]),
            precision=before.precision,
            tolerance=before.tolerance,
            max_nodes=self._max_nodes,
            choosing_seeds=choosing,
            held_out_seeds=len(self._seeds) - choosing,
            faults=self._faults,
            failed_gates=failed,
            trials=self._trial_count,
            seconds=round(time.perf_counter() - self._started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )

"""`repair` from start to end: run `diff`, find the causes on some of the seeds, and verify their repair on the rest."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.causes.pairing import Block, Pairing
from dxonnx.causes.ranges import Survey
from dxonnx.causes.search import Measure, loses_little
from dxonnx.causes.splice import Plan, splice
from dxonnx.commands.diff.causes import CauseTimeout, GraphFaults, spread
from dxonnx.commands.diff.gates import fault
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.padding import Padding
from dxonnx.commands.diff.records import CopyDiff, OutputDiff
from dxonnx.commands.diff.report import gate_reason
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.commands.diff.trials import holds
from dxonnx.commands.repair.figures import changes_of, figures_of, milliseconds_a_seed
from dxonnx.commands.repair.packed_layers import PackedLayers, has_packed_layers
from dxonnx.commands.repair.records import RepairChanges, RepairOutcome
from dxonnx.commands.repair.report import Repair
from dxonnx.config import Config
from dxonnx.errors import ModelError, SeedError
from dxonnx.events import EventLog, Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.models.model_set import sample_of
from dxonnx.runs.model_records import describe_model, header_fields
from dxonnx.runs.records import GateResult
from dxonnx.runtimes import open_runtimes
from dxonnx.session import Sources
from dxonnx.text import counted

_FEWEST_SEEDS = 8
_SEEDS_FOR_A_PASS = 250
"""`diff` may need as many to pass a lossy copy, so up to three quarters of the seeds are held out."""
_SEEDS_TRIED_IN_A_BATCH = 4
_CHOOSING_VALUES = 16_000_000
"""About a hundred photos. Each plan is run on all of them."""
_FEWEST_CHOOSING = 32
_MOST_CHOOSING = 500
_FEWEST_SCREENING = 24
_SCREENING_SHARE = 4
_GENERATOR_SECONDS = 300.0
"""Its trials are slow and many. This ranks every layer of a model of 135 million weights on one core."""


@dataclass(frozen=True)
class SeedSplit:
    """The indexes of the seeds that choose a repair, and of those that verify it."""

    choosing: Array
    screening: Array
    """A few of `choosing`."""
    held_out: Array


def split_seeds(worst_first: Array, values_a_seed: int) -> SeedSplit:
    """Splits the seeds so that each part has its share of the bad ones, and a rare fault is both seen and checked."""
    count = len(worst_first)
    spare = min(max(count - _SEEDS_FOR_A_PASS, count // 4), count // 2)
    most = min(max(_CHOOSING_VALUES // values_a_seed, _FEWEST_CHOOSING), _MOST_CHOOSING)
    choosing = spread(worst_first, min(spare, most))
    screening = spread(choosing, max(len(choosing) // _SCREENING_SHARE, _FEWEST_SCREENING))
    return SeedSplit(choosing, screening, np.setdiff1d(worst_first, choosing))


class RepairPipeline:
    """Runs one repair."""

    def __init__(
        self,
        sources: Sources,
        config: Config,
        limits: GivenLimits,
        on_event: Listener | None,
        *,
        name: str,
        max_nodes: int | None,
        max_time: float | None,
        float_only: bool,
        rng_seed: int,
    ) -> None:
        """`name` is that of the repaired file."""
        self._name = name
        self._float_only = float_only
        self._rng_seed = rng_seed
        self._events = EventLog(on_event)
        self._started = time.perf_counter()
        self._diff = DiffPipeline.open(sources, config, limits, self._events)
        self._original, self._copy = self._diff.model_set.models
        self._seeds = self._diff.seeds
        self._faults: list[GateResult] = []
        self._trial_count = 0
        self._max_nodes = max_nodes
        self._seconds = max_time or (_GENERATOR_SECONDS if self._copy.adapter.predicts_next else math.inf)
        self._deadline = math.inf

    def run(self) -> tuple[Repair, bytes | None]:
        """Gives the result and, where a repair was found, the repaired file's bytes."""
        if len(self._diff.rows) < _FEWEST_SEEDS:
            problem = f"{counted(len(self._diff.rows), 'distinct seed')} can't both choose a repair and verify it."
            raise SeedError(problem, f"Pass at least {_FEWEST_SEEDS}, and better a few hundred.")
        (whole,) = self._diff.run().copies
        self._faults = [gate for gate in whole.gates if not gate.passed]
        if whole.grade in ("equal", "close"):
            return self._result(
                "not needed", whole, whole.outputs, whole.outputs, self._copy, RepairChanges(), 0, []
            ), None
        # More seeds may be needed to settle a loss above its limit, but they are not needed to look for its cause.
        doubts = [gate for gate in self._faults if gate.value is None or holds(gate)]
        if whole.grade == "unknown" and doubts:
            problem = gate_reason(doubts[0], whole.name, [each.output for each in whole.outputs])
            raise ModelError(problem, "Until `dxonnx diff` can tell, no repair can be verified.")
        split = split_seeds(self._diff.worst_first(self._copy, self._rng_seed), self._diff.values_a_seed)
        if has_packed_layers(self._diff, self._copy):
            return self._verify(whole, *self._choose_packed_layers(split), split)
        faults = GraphFaults(self._diff, self._copy, split.choosing, split.screening, self._tick, self._events)
        return self._verify(whole, faults.pairing, *self._choose(faults), split)

    def _tick(self) -> None:
        if time.thread_time() > self._deadline:
            raise CauseTimeout

    def _choose_packed_layers(self, split: SeedSplit) -> tuple[Pairing, Plan, RepairChanges]:
        layers = PackedLayers(self._diff, self._copy, split.choosing, self._events)
        if self._max_nodes is None:
            self._max_nodes = len(layers.layers) - 1
        plan, changes = layers.choose(self._max_nodes, self._seconds)
        self._trial_count = layers.trial_count
        return layers.pairing, plan, changes

    def _choose(self, faults: GraphFaults) -> tuple[Plan, RepairChanges]:
        """Finds the causes on the choosing seeds, and gives the plan that mends them."""
        self._refuse_overflowing_inputs(faults.pairing, faults.survey)
        if self._max_nodes is None:
            self._max_nodes = faults.max_nodes
        search = faults.search(self._max_nodes)
        self._deadline = time.thread_time() + self._seconds
        try:
            plan = search.run([] if self._float_only else faults.survey.recalibrations)
        except CauseTimeout:
            plan = search.next_best()
            self._events(Note(f"The {self._seconds:g} s of --max-time ran out, and the best repair so far is taken."))
        self._deadline = math.inf
        if search.cut_short:
            self._events(Note("The harm is spread over many nodes, and the search ended early: fewer may do."))
        changes = changes_of(faults.pairing, plan, self._to_exclude(faults.pairing, plan, faults.measure))
        if faults.measure(plan).passed:
            changes.causes = [faults.cause(part) for part in faults.parts(plan)]
        self._trial_count = faults.trial_count
        return plan, changes

    def _to_exclude(self, pairing: Pairing, plan: Plan, measure: Measure) -> frozenset[Block]:
        """Gives the blocks for `nodes_to_exclude`. A quantizer shields no layer, so it may need more than the plan."""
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

    def _refuse_overflowing_inputs(self, pairing: Pairing, found: Survey) -> None:
        """Refuses a copy whose inputs overflow, since they are lost before any node sees them."""
        for tensor, size in found.overflows.items():
            activation = pairing.activations[tensor]
            if activation.producer is None and activation.root in pairing.halves_of(tensor):
                problem = f"{self._copy.name} takes {activation.root!r} in halves, which end at 65,504"
                remedy = "Convert it again with keep_io_types=True, and repair that."
                raise ModelError(f"{problem}, but the seeds reach {size:.3g}.", remedy)

    def _verify(
        self, whole: CopyDiff, pairing: Pairing, plan: Plan, changes: RepairChanges, split: SeedSplit
    ) -> tuple[Repair, bytes | None]:
        """Checks that the very bytes to be written pass `diff` on the held-out seeds alone, and on all of them."""
        self._events(Progress("verifying", 0, 1))
        file = replace(self._copy.file.edited(splice(pairing, plan)).self_contained(), name=self._name)
        repaired = self._copy.running(file, open_runtimes([file], False, self._events)[0])
        few = sample_of(self._seeds, _SEEDS_TRIED_IN_A_BATCH)
        repaired.try_out(self._seeds.take(few), self._seeds.take_extras(few))
        diffs = [self._diff.with_models(self._original, model) for model in (self._copy, repaired)]
        for diff in diffs:
            diff.compare(split.held_out)
        before, _ = diffs[0].judge_outputs(self._copy, diffs[0].comparisons[self._copy])
        padding = Padding.measure(diffs[1].model_set, self._seeds)
        held_out = diffs[1].judge(repaired, padding)
        after, failed = held_out.outputs, [gate for gate in held_out.gates if not gate.passed]
        if not failed:
            diffs[1].compare(split.choosing)
            failed = [gate for gate in diffs[1].judge(repaired, padding).gates if not gate.passed]
        if self._copy.file.quantized and not file.quantized:
            detail = "no quantized node is left in it, so it gains nothing over the original"
            failed.append(fault(file.name, "quantized", detail))
        outcome: RepairOutcome = "repaired"
        if failed:
            outcome = (
                "could not tell"
                if all(not gate.settled and (gate.value is None or holds(gate)) for gate in failed)
                else "not found"
            )
        if outcome == "not found":
            changes.causes = []
        result = self._result(outcome, whole, before, after, repaired, changes, len(split.choosing), failed)
        return result, None if failed or not isinstance(file.source, bytes) else file.source

    def _result(
        self,
        outcome: RepairOutcome,
        whole: CopyDiff,
        before: list[OutputDiff],
        after: list[OutputDiff],
        repaired: Model,
        changes: RepairChanges,
        choosing: int,
        failed: list[GateResult],
    ) -> Repair:
        times = milliseconds_a_seed([self._original, self._copy, repaired], self._seeds)
        is_sound = outcome in ("repaired", "not needed")
        header = header_fields(self._diff.model_set, self._seeds, "passed" if is_sound else "failed")
        header["outcome"] = outcome
        if outcome == "repaired":
            header["models"].append(describe_model(repaired))
        return Repair(
            **header,
            **dict(changes),
            original=figures_of(self._original, [], times[self._original]),
            before=figures_of(self._copy, before, times[self._copy]),
            after=figures_of(repaired, after, times[repaired]),
            precision=whole.precision,
            tolerance=whole.tolerance,
            max_nodes=self._max_nodes,
            choosing_seeds=choosing,
            held_out_seeds=len(self._diff.rows) - choosing,
            faults=self._faults,
            failed_gates=failed,
            trials=self._trial_count,
            seconds=round(time.perf_counter() - self._started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )

"""`repair` from start to end: run `diff`, choose a repair on half the seeds, and verify it on the rest."""

import time
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.overflow import hides_overflows
from dxonnx.commands.diff.padding import Padding
from dxonnx.commands.diff.records import CopyDiff, OutputDiff
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.commands.repair.figures import changes_of, figures_of, milliseconds_a_seed
from dxonnx.commands.repair.pairing import Block, Pairing
from dxonnx.commands.repair.ranges import Survey, survey
from dxonnx.commands.repair.records import RepairChanges, RepairOutcome
from dxonnx.commands.repair.report import Repair
from dxonnx.commands.repair.search import Measure, RepairSearch, loses_little
from dxonnx.commands.repair.splice import Plan, splice
from dxonnx.commands.repair.trials import Measurement, RepairTrials, holds
from dxonnx.config import Config
from dxonnx.errors import ModelError, SeedError
from dxonnx.events import Caution, EventLog, Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.model_set import sample_of
from dxonnx.runs.records import GateResult
from dxonnx.runtimes import open_runtimes
from dxonnx.session import Sources
from dxonnx.text import counted

_FEWEST_SEEDS = 8
_LEAST_NODE_LIMIT = 4
"""By default half the nodes may go back to float, and this many in a model that has only a few."""
_SEEDS_TRIED_IN_A_BATCH = 4
_USUAL_TRIALS = 40
"""For the progress bar. How many it will take isn't known."""
_CHOOSING_VALUES = 16_000_000
"""About a hundred photos. Each plan is run on all of them."""
_FEWEST_CHOOSING = 32
_MOST_CHOOSING = 500
_FEWEST_SCREENING = 24
_SCREENING_SHARE = 4


@dataclass(frozen=True)
class SeedSplit:
    """The indexes of the seeds that choose a repair, and of those that verify it."""

    choosing: Array
    screening: Array
    """A few of `choosing`."""
    held_out: Array


def split_seeds(rows: Array, badness: Array, values_a_seed: int, rng_seed: int) -> SeedSplit:
    """Splits the seeds so that each part has its share of the bad ones, and a rare fault is both seen and checked."""
    shuffled = np.random.default_rng(rng_seed).permutation(rows)
    ordered = shuffled[np.argsort(-badness[shuffled], kind="stable")]
    most = min(max(_CHOOSING_VALUES // values_a_seed, _FEWEST_CHOOSING), _MOST_CHOOSING)
    choosing = _spread(ordered[::2], most)
    screening = _spread(choosing, max(len(choosing) // _SCREENING_SHARE, _FEWEST_SCREENING))
    return SeedSplit(choosing, screening, np.setdiff1d(ordered, choosing))


def _spread(rows: Array, most: int) -> Array:
    """Picks at most `most` rows at even steps, from the first on."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]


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
        float_only: bool,
        rng_seed: int,
    ) -> None:
        """`name` is that of the repaired file."""
        self._name = name
        self._float_only = float_only
        self._rng_seed = rng_seed
        self._events = EventLog(on_event)
        self._started = time.perf_counter()
        self._diff = DiffPipeline(sources, config, limits, self._events)
        self._original, self._copy = self._diff.model_set.models
        self._seeds = self._diff.seeds
        self._faults: list[GateResult] = []
        self._trial_count = 0
        self._max_nodes = max_nodes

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
            problem = f"{doubts[0].name}: {doubts[0].detail}."
            raise ModelError(problem, "Until `dxonnx diff` can tell, no repair can be verified.")
        badness = np.max([each.badness() for each in self._diff.comparisons[self._copy]], axis=0)
        split = split_seeds(self._diff.rows, badness, self._diff.values_a_seed, self._rng_seed)
        pairing = Pairing(self._original, self._copy, self._seeds)
        return self._verify(whole, pairing, *self._choose(pairing, split), split)

    def _choose(self, pairing: Pairing, split: SeedSplit) -> tuple[Plan, RepairChanges]:
        """Searches for a plan on the choosing seeds."""
        choosing = self._seeds.subset(split.choosing)
        found = survey(pairing, self._original, choosing, self._events)
        self._refuse_overflowing_inputs(pairing, found)
        if self._max_nodes is None:
            self._max_nodes = max(Plan(blocks=frozenset(pairing.blocks)).node_count // 2, _LEAST_NODE_LIMIT)
        true_halves = bool(found.overflows) and hides_overflows(self._copy)
        measure = self._measure_on(pairing, choosing, true_halves)
        few = len(split.screening) < len(choosing)
        screen = self._measure_on(pairing, self._seeds.subset(split.screening), true_halves) if few else measure
        search = RepairSearch(pairing.blocks, measure, screen, self._max_nodes)
        plan = search.run([] if self._float_only else found.recalibrations)
        if search.cut_short:
            self._events(Note("The harm is spread over many nodes, and the search ended early: fewer may do."))
        return plan, changes_of(pairing, plan, self._to_exclude(pairing, plan, measure))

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

    def _measure_on(self, pairing: Pairing, seeds: Seeds, true_halves: bool) -> Measure:
        trials = RepairTrials(self._diff, pairing, seeds, true_halves)

        def measure(plan: Plan) -> Measurement:
            self._trial_count += plan not in trials.measured
            self._events(Progress("trying repairs", self._trial_count, max(self._trial_count + 1, _USUAL_TRIALS)))
            return trials(plan)

        return measure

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
        """Checks that the very bytes to be written hold on the held-out seeds, and pass `diff` on all of them."""
        self._events(Progress("verifying", 0, 1))
        file = replace(self._copy.file.edited(splice(pairing, plan)), name=self._name)
        repaired = self._copy.running(file, open_runtimes([file], False, self._events)[0])
        few = sample_of(self._seeds, _SEEDS_TRIED_IN_A_BATCH)
        repaired.try_out(self._seeds.take(few), self._seeds.take_extras(few))
        diffs = [self._diff.with_models(self._original, model) for model in (self._copy, repaired)]
        for diff in diffs:
            diff.compare(split.held_out)
        (before, _), (after, gates) = (diff.judge_outputs(*next(iter(diff.comparisons.items()))) for diff in diffs)
        failed = [gate for gate in gates if not holds(gate) and (gate.settled or gate.name.endswith(": loss"))]
        if not failed:
            diffs[1].compare(split.choosing)
            gates = diffs[1].judge(repaired, Padding.measure(diffs[1].model_set, self._seeds)).gates
            failed = [gate for gate in gates if not gate.passed]
        if not failed and self._copy.file.quantized and not file.quantized:
            self._events(Caution("No quantized node is left, so the repaired file gains nothing over the original."))
        outcome: RepairOutcome = "repaired"
        if failed:
            outcome = (
                "could not tell"
                if all(not gate.settled and (gate.value is None or holds(gate)) for gate in failed)
                else "not found"
            )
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
        return Repair(
            **dict(changes),
            outcome=outcome,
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

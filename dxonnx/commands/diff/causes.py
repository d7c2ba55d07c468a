"""Finds why a copy fails. A cause is named only where the copy passes once that cause is mended."""

import contextlib
import time
from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from dxonnx.causes.differences import differences, range_difference
from dxonnx.causes.pairing import Block, Pairing
from dxonnx.causes.ranges import Recalibration, Survey, survey
from dxonnx.causes.reproducer import Side, block_sides, reproducer
from dxonnx.causes.runtimes import Stretch, Stretches
from dxonnx.causes.search import Measure, PlanSearch, TrialResult, undroppable
from dxonnx.causes.splice import Plan
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.overflow import hides_overflows
from dxonnx.commands.diff.records import CopyDiff
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.commands.diff.trials import Trials
from dxonnx.errors import DxonnxError, ModelError
from dxonnx.events import EventLog, Listener, Progress, ignore
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.runs.records import Cause
from dxonnx.runtimes.base import Runtime
from dxonnx.runtimes.onnx_runtime import LEVELS, OnnxRuntime
from dxonnx.runtimes.passes import PASSES
from dxonnx.session import Session
from dxonnx.text import counted, reason, some

CAUSE_SECONDS = 25.0
_WALL_TIMES = 6
"""The limit is on CPU time, so that a busy machine finds the same. One that waits ends at this many times the limit."""
_CONFIRMING_SHARE = 0.15
"""The search leaves this share of the time, so that the best that it has found can still be confirmed."""
_USUAL_TRIALS = 40
"""For the progress bar. How many it will take isn't known."""
_COST_OF_A_TRIAL = 8_000_000
_BYTES_A_VALUE = 400
"""A seed costs its values, and one more for so many bytes of the model. A trial is about 30 photos, or 30 texts."""
_SEEDS_A_TRIAL = (16, 400)
_FEWEST_SCREENING = 8
_CONFIRMING_TIMES = 3
_LEAST_NODE_LIMIT = 4
"""By default half the nodes may be mended, and this many in a model that has only a few."""
_MOST_DAMAGE_LEFT = 0.5
"""A copy near its limit may pass by chance, so mending a cause also has to halve the damage."""
_MOST_RANGES_APART = 4
_MOST_STRETCHES = 4
_MOST_WEIGHED = 6
_UNREAD = "what differs can't be read off the graphs"


class CauseTimeout(Exception):
    """The time for finding causes is up."""


@dataclass(frozen=True)
class Diagnosis:
    """The causes of one copy's failure, the weightiest first."""

    causes: list[Cause]
    note: str
    """How they were confirmed, or why none was."""
    reproducer: dict[str, bytes] = field(default_factory=dict)
    """The files that show the first, by name."""


def spread(rows: Array, most: int) -> Array:
    """Picks at most `most` rows at even steps, from the first on."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]


class GraphFaults:
    """Looks for the ranges and the blocks that make a copy fail, on some of the seeds."""

    def __init__(
        self, diff: DiffPipeline, copy: Model, rows: Array, screening: Array, tick: Callable[[], None], events: Listener
    ) -> None:
        """`rows` are the seeds that decide, the worst first. `screening` are a few of them, which order what to try."""
        original = diff.model_set.models[0]
        seeds = diff.seeds.subset(rows)
        self.pairing = pairing = Pairing(original, copy, seeds, diff.failing_feeds.get(copy, ()), tick)
        self.survey = survey(pairing, original, seeds, events) if pairing.lossy else Survey([], {})
        self.max_nodes = max(Plan(blocks=frozenset(pairing.blocks)).node_count // 2, _LEAST_NODE_LIMIT)
        if not pairing.lossy:
            # What the copy has fused into one node counts as one.
            fused = (len(x.named) - len(pairing.copy_piece(x.results).computing()) for x in pairing.suspects())
            self.max_nodes += sum(max(count, 0) for count in fused)
        self.trial_count = 0
        self._diff, self._copy, self._tick, self._events = diff, copy, tick, events
        self.measure = self.measure_on(rows)
        self._screen = self.measure_on(screening) if len(screening) < len(rows) else self.measure

    def measure_on(self, rows: Array) -> Measure:
        """Gives the function that measures a plan on the seeds at `rows`, each plan once."""
        trials = Trials(self._diff, self._copy, rows, bool(self.survey.overflows) and hides_overflows(self._copy))
        measured: dict[Plan, TrialResult] = {}

        def measure(plan: Plan) -> TrialResult:
            if plan not in measured:
                self._tick()
                self.trial_count += 1
                self._events(Progress("trying repairs", self.trial_count, max(self.trial_count + 1, _USUAL_TRIALS)))
                measured[plan] = trials.of_plan(self.pairing, plan)
            return measured[plan]

        return measure

    def search(self, max_nodes: int) -> PlanSearch:
        """Gives a search that starts from the blocks which are wrong on the original's values."""
        pairing = self.pairing
        return PlanSearch(pairing.blocks, self.measure, self._screen, max_nodes, pairing.suspects(), not pairing.lossy)

    def parts(self, plan: Plan) -> list[Plan]:
        """Splits a plan into the parts that are one cause each, the weightiest first."""
        ranges = plan.worst_ranges_first
        groups = [ranges] if len(ranges) > _MOST_RANGES_APART else [[each] for each in ranges]
        parts = [Plan(ranges=frozenset(group)) for group in groups]
        parts += [Plan(blocks=frozenset(group)) for group in self.pairing.grouped(plan.blocks)]
        if 1 < len(parts) <= _MOST_WEIGHED:
            with contextlib.suppress(CauseTimeout):
                damages = [self._screen(plan.without(part)).damage for part in parts]
                return [parts[index] for index in np.argsort(np.negative(damages), kind="stable")]
        return parts

    def cause(self, part: Plan) -> Cause:
        """Describes one of a plan's `parts`."""
        ranges, blocks = self._members(part)
        if ranges:
            found = [range_difference(ranges[0])]
            found += [f"{counted(len(ranges) - 1, 'other range')} miss too"] if ranges[1:] else []
            blocks = [block for block in self.pairing.blocks if ranges[0].tensor in block.results]
        else:
            found = differences(self.pairing, blocks, self.survey)
        own, other = self.pairing.nodes_at_fault(blocks)
        if self._copy in self._diff.failed_padding and any(node.op_type.endswith("Integer") for node in own):
            found.insert(0, "it takes its scale from all of its input, and so from the padding too")
        for change in ranges:
            own += [slot.node for slot in change.quantizer.slots if slot.tensor in slot.node.outputs]
        own = list(dict.fromkeys(own))
        where = some([f"{node.op_type} {node.label!r}" for node in (own[:1] if ranges else own)], 3)
        summary = f"{where}: {'; '.join(found[:3]) or _UNREAD}."
        return Cause(nodes=[x.label for x in own], original_nodes=[x.label for x in other], summary=summary)

    def sides(self, part: Plan) -> tuple[Side, Side]:
        """Cuts a part out of the original and out of the copy."""
        ranges, blocks = self._members(part)
        tensors = [ranges[0].tensor] if ranges else [tensor for block in blocks for tensor in block.results]
        return block_sides(self.pairing, tensors, self._diff.model_set.models[0], self._copy)

    def _members(self, part: Plan) -> tuple[list[Recalibration], list[Block]]:
        return part.worst_ranges_first, [block for block in self.pairing.blocks if block in part.blocks]


def with_causes(
    diff: DiffPipeline, copies: Sequence[CopyDiff], seconds: float, on_event: Listener | None
) -> tuple[list[CopyDiff], dict[str, bytes]]:
    """Gives the copies with the causes of those that failed, and the files that show the first cause of all."""
    explained = []
    files: dict[str, bytes] = {}
    for model, copy in zip(diff.model_set.models[1:], copies, strict=True):
        if copy.grade == "different" and seconds:
            found = _Diagnoser(diff, model, seconds, on_event or ignore).run()
            copy = copy.model_copy(update={"causes": found.causes, "cause_note": found.note})
            files = files or found.reproducer
        explained.append(copy)
    return explained, files


def causes_between(session: Session, order: list[int], on_event: Listener) -> list[Cause]:
    """Gives what `diff` confirms for two models of another command, on its sample. `order` has the copy last."""
    model_set = session.model_set
    models = [shallow_copy(model_set.models[index]) for index in order]
    for model in models:
        # What was worked out counts as stated, so that logits beside probabilities are no fault here.
        model.given = model.settings
    rows = model_set.sample_rows
    labels = None if model_set.labels is None else model_set.labels[rows]
    scores, outputs = model_set.sample_scores[:, order], [model_set.sample_outputs[index] for index in order]
    on_sample = ModelSet(models, model_set.task, labels, scores, outputs, np.arange(len(rows)))
    try:
        diff = DiffPipeline(
            Session(session.config, session.seeds.subset(rows), on_sample), GivenLimits(), EventLog(None)
        )
        return with_causes(diff, diff.run().copies, CAUSE_SECONDS, on_event)[0][0].causes
    except DxonnxError:
        # Two models may be fit for a search, and yet not be an original and its copy.
        return []


def _unconfirmed(why: str) -> Diagnosis:
    return Diagnosis([], f"No cause was confirmed: {why}.")


class _Diagnoser:
    """Looks for the causes of one copy's failure: in how it is run, and in its graph."""

    def __init__(self, diff: DiffPipeline, copy: Model, seconds: float, on_event: Listener) -> None:
        self._diff = diff
        self._original, self._copy = diff.model_set.models[0], copy
        self._seconds = seconds
        self._on_event = on_event
        self._ends = (time.thread_time() + seconds, time.perf_counter() + _WALL_TIMES * seconds)
        self._reserve = 0.0
        cost = diff.values_a_seed + self._original.file.size // _BYTES_A_VALUE
        count = int(np.clip(_COST_OF_A_TRIAL // cost, *_SEEDS_A_TRIAL)) // diff.method.answers_a_seed
        worst_first = diff.worst_first(copy)
        # Equality shows on a few seeds, and a loss takes many.
        times = 1 if diff.limits_of(copy).exact else _CONFIRMING_TIMES
        self._confirming = spread(worst_first, count * times)
        self._screening = spread(spread(worst_first, count), max(count // 4, _FEWEST_SCREENING))
        self._choosing = spread(worst_first, count) if times > 1 else self._screening

    def _tick(self) -> None:
        if time.thread_time() + self._reserve > self._ends[0] or time.perf_counter() > self._ends[1]:
            raise CauseTimeout

    def run(self) -> Diagnosis:
        models = (self._original, self._copy)
        if graphless := [model.name for model in models if not model.adapter.has_graph]:
            return _unconfirmed(f"{graphless[0]} has no ONNX graph to compare")
        self._on_event(Progress("looking for the cause", 0, 1))
        try:
            if self._original.file.sha256 == self._copy.file.sha256:
                return self._in_runtime() or _unconfirmed("it also fails where both are run in the same way")
            if self._copy.file.options != self._original.file.options and (found := self._in_runtime()):
                return found
            found = self._in_graph()
            with contextlib.suppress(CauseTimeout, ModelError):
                # Its graph may be right, and be broken by an optimiser pass.
                found = found if found.causes else self._in_passes() or found
            return found
        except CauseTimeout:
            return _unconfirmed(f"the {self._seconds:g} s of --cause-time ran out")
        except ModelError as error:
            return _unconfirmed(error.problem.rstrip("."))
        except Exception as error:
            # The verdict stands, and must not be lost to a lack of memory or to a graph that can't be cut.
            return _unconfirmed(f"the graphs can't be compared ({type(error).__name__}: {reason(error)})")

    def _confirmed(self, causes: list[Cause], how: str, sides: Callable[[], tuple[Side, Side]] | None) -> Diagnosis:
        files = {}
        with contextlib.suppress(ModelError, CauseTimeout):
            files = reproducer(*sides()) if sides else {}
        seeds = counted(len(self._confirming), "seed")
        return Diagnosis(causes, f"Confirmed: with {how}, the copy passes on {seeds}, the worst among them.", files)

    def _in_graph(self) -> Diagnosis:
        faults = GraphFaults(self._diff, self._copy, self._choosing, self._screening, self._tick, self._on_event)
        before = faults.measure(Plan())
        if before.passed:
            return _unconfirmed("its failure doesn't show in the outputs on a sample of the seeds")
        confirm = faults.measure_on(self._confirming) if len(self._confirming) > len(self._choosing) else faults.measure
        search = faults.search(faults.max_nodes)
        self._reserve = _CONFIRMING_SHARE * self._seconds
        try:
            plan = search.run(faults.survey.recalibrations)
        except CauseTimeout:
            plan = search.next_best()
            if not faults.measure(plan).passed:
                raise
        finally:
            self._reserve = 0.0

        def is_mended_by(plan: Plan) -> bool:
            after = faults.measure(plan)
            return after.passed and after.damage <= _MOST_DAMAGE_LEFT * before.damage and confirm(plan).passed

        if not is_mended_by(plan):
            return _unconfirmed("no few nodes make it pass when they are taken from the original")
        parts = faults.parts(plan)
        # A repair leaves a lossy copy room to spare, but only what it needs to pass is a cause.
        with contextlib.suppress(CauseTimeout):
            while faults.pairing.lossy and parts[1:] and is_mended_by(plan.without(parts[-1])):
                plan = plan.without(parts.pop())
        mends = ["those nodes taken from the original"] * bool(plan.blocks)
        mends += ["those ranges fitted to the seeds"] * bool(plan.ranges)
        return self._confirmed(list(map(faults.cause, parts)), " and ".join(mends), partial(faults.sides, parts[0]))

    @cached_property
    def _trials(self) -> tuple[Trials, Trials]:
        """Those that choose, and those that confirm."""
        first, second = (Trials(self._diff, self._copy, rows, False) for rows in (self._choosing, self._confirming))
        return first, second

    @cached_property
    def _unmended(self) -> TrialResult:
        return self._trials[0].of_model(self._copy)

    def _passes(self, model: Model, confirming: bool = False) -> bool:
        self._tick()
        own = self._trials[confirming].of_model(model)
        mended = confirming or (not self._unmended.passed and own.damage <= _MOST_DAMAGE_LEFT * self._unmended.damage)
        return own.passed and mended

    def _stretches(self, trusted: Callable[[ModelFile], Runtime]) -> Stretches:
        feed = self._copy.adapter.feed_of(*self._diff.seeds.batch(self._choosing[:1]))
        return Stretches(self._copy, trusted, feed, self._tick)

    def _in_runtime(self) -> Diagnosis | None:
        """Gives None for a copy that fails in the original's runtime too."""
        own, other = self._copy.runtime.setup, self._original.runtime.setup
        if self._copy.file.sha256 == self._original.file.sha256 and own.provider == other.provider:
            both = all(isinstance(model.runtime, OnnxRuntime) for model in (self._original, self._copy))
            if both and list(LEVELS).index(own.optimization) > list(LEVELS).index(other.optimization):
                # The passes that only the original gets are the suspects.
                self._diff = self._diff.with_models(self._copy, self._original)
                self._original, self._copy = self._copy, self._original

        def trusted(file: ModelFile) -> Runtime:
            return self._original.runtime.open_edit(replace(file, options=self._original.file.options))

        if not self._passes(self._copy.running(self._copy.file, trusted(self._copy.file))):
            return None
        return self._in_passes() or self._in_kernels(trusted)

    def _in_passes(self) -> Diagnosis | None:
        """Bisects over onnxruntime's optimiser passes, for the fewest without which the copy passes."""
        runtime, file = self._copy.runtime, self._copy.file
        if not isinstance(runtime, OnnxRuntime) or runtime.setup.optimization == "none":
            return None
        disabled = list(PASSES)

        def passes_without(names: Sequence[str], confirming: bool = False) -> bool:
            try:
                return self._passes(self._copy.running(file, runtime.without_passes(names, file)), confirming)
            except ModelError:
                # Some passes give a node the only form that has a kernel.
                return False

        def enable(names: Sequence[str]) -> bool:
            rest = [name for name in disabled if name not in names]
            if enabled := bool(rest) and passes_without(rest):
                disabled[:] = rest
            return enabled

        if not passes_without(disabled) or not passes_without(list(undroppable(PASSES, enable)), confirming=True):
            return None
        causes, shown = [], []
        for name in disabled:
            nodes: list[str] = []
            with contextlib.suppress(CauseTimeout, ModelError):
                stretches = self._stretches(partial(runtime.without_passes, [name]))
                if stretch := stretches.first_wrong():
                    nodes = stretches.names(stretch)
                    shown.append(partial(stretches.sides, stretch))
            where = f", first at {some(list(map(repr, nodes)))}" if nodes else ""
            summary = f"onnxruntime's optimiser pass {name} changes the results of {self._copy.name}{where}."
            causes.append(self._runtime_cause(nodes, summary, name))
        return self._confirmed(causes, f"disabled_optimizers={disabled}", shown[0] if shown else None)

    def _in_kernels(self, trusted: Callable[[ModelFile], Runtime]) -> Diagnosis:
        """Finds the nodes that the copy's runtime computes differently, the first first."""
        stretches = self._stretches(trusted)
        wrong: list[Stretch] = []
        while len(wrong) < _MOST_STRETCHES and (stretch := stretches.first_wrong(wrong[-1][1] if wrong else 0)):
            wrong.append(stretch)
            if self._passes(mended := stretches.mended(wrong)) and self._passes(mended, confirming=True):
                causes = [self._runtime_cause(stretches.names(x), self._kernel_summary(stretches, x)) for x in wrong]
                how = "those nodes run as the original's are"
                return self._confirmed(causes, how, partial(stretches.sides, wrong[0]))
        if not wrong:
            return _unconfirmed("the fault lies in how it is run, but shows in no piece of the graph")
        first = some(list(map(repr, stretches.names(wrong[0]))))
        return _unconfirmed(f"its runtime first computes {first} differently, but mending a few nodes isn't enough")

    def _kernel_summary(self, stretches: Stretches, stretch: Stretch) -> str:
        where = some([f"{node.op_type} {node.label!r}" for node in stretches.nodes(stretch)], 3)
        error = f"off by {stretches.error(stretch):.2g} of its size"
        return f"{where}: on the same inputs, {self._copy.runtime} gives a result that is {error}."

    def _runtime_cause(self, nodes: list[str], summary: str, optimizer: str | None = None) -> Cause:
        same = self._original.file.sha256 == self._copy.file.sha256
        return Cause(nodes=nodes, original_nodes=nodes if same else [], summary=summary, optimizer=optimizer)

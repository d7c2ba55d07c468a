"""Runs a strategy's passes over the seeds, within the budget."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.memory import in_batches
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Finding, RunInfo, StopReason
from dxonnx.runs.writer import RunWriter
from dxonnx.search.allocator import keep_freed_memory
from dxonnx.search.attack import Pass
from dxonnx.search.attacks.overflow import overflow_passes
from dxonnx.search.clock import Clock, OutOfTime
from dxonnx.search.context import SearchContext
from dxonnx.search.depth import maximise_gap, maximise_margin
from dxonnx.search.guide import CoverageGuide
from dxonnx.search.loop import Loop
from dxonnx.search.predictions import SeedPredictions
from dxonnx.search.progress import ConstraintProgress, fresh_progress
from dxonnx.search.proving.prover import EarlierProofs, Prover
from dxonnx.search.recorder import FindingRecorder
from dxonnx.search.shrinker import shrink
from dxonnx.search.strategies import STRATEGIES
from dxonnx.search.tables.value_attack import column_pass
from dxonnx.search.targets.search import TargetSearch
from dxonnx.search.tools import SearchTools, Usage
from dxonnx.search.verifier import Verifier

_BATCHES_A_WAVE = 8
"""Enough that the later passes, which few seeds reach, still fill a batch."""
_FIRST_WAVE = 8
"""Depth first under a deadline, the waves start at this many seeds, so that even a short run finishes some."""
_LEAST_BATCHES_A_TURN = 2
"""Under a deadline the constraints take turns at the first pass, in case there is no time for all the seeds. A turn
ends in small batches, so few constraints get long turns."""


@dataclass(frozen=True)
class FinishedWork:
    """What an earlier part of the run has settled, which this search skips."""

    seeds: Collection[int] = ()
    jobs: Collection[tuple[int, int]] = ()
    """(seed, constraint)."""
    cycles: int = 0
    constraints: Collection[int] = ()
    """The indexes of the constraints that other workers search under."""
    proofs: EarlierProofs = field(default_factory=EarlierProofs)

    @classmethod
    def from_logs(cls, logs: Logs) -> "FinishedWork":
        """Reads what is settled from a run's logs."""
        last = max((int(name.partition("-r")[2] or 0) for name in logs.findings), default=0)
        return cls(set(logs.seeds), logs.finished_jobs(), last and last + 1, proofs=EarlierProofs.from_logs(logs))


@dataclass(frozen=True)
class SearchCost:
    """How many inputs a search put to the models, and how long the models took."""

    queries: int
    model_seconds: float

    def add_to(self, info: RunInfo, workers: int = 1) -> None:
        """Adds it to the run's totals. The seconds of `workers` that search side by side overlap."""
        info.queries += self.queries
        info.timing.model_seconds += self.model_seconds / workers


class _CoverageReached(Exception):
    """`until_coverage` is reached."""


class Search:
    """One search of the seeds at `indexes`, in that order. `stopped` says how it ended, also after an interrupt."""

    def __init__(
        self,
        context: SearchContext,
        indexes: Array,
        writer: RunWriter,
        done: FinishedWork,
        on_event: Listener,
        earlier_seconds: float = 0.0,
        parent: "Search | None" = None,
    ) -> None:
        """Sets the search up. With a `parent`, it reuses that search's seed predictions and coverage state."""
        keep_freed_memory()
        settings = context.settings
        guided = (settings.lambda2 or settings.until_coverage or settings.coverage_steps) and context.measured
        guide = parent.tools.guide if parent else CoverageGuide(context) if guided else None
        clock = Clock(settings.max_time, writer.backlog, earlier_seconds)
        predictions = parent.tools.predictions if parent else SeedPredictions(context)
        verifier = Verifier(context, predictions, clock, on_event)
        recorder = FindingRecorder(context, predictions, verifier, writer, guide)
        self.tools: SearchTools = SearchTools(context, predictions, verifier, recorder, guide, clock, Usage())
        self.stopped: StopReason = "interrupted"
        self._context = context
        self._indexes = indexes
        self._writer = writer
        self._done = done
        self._on_event = on_event
        self._loop = Loop(self.tools, self._report_progress)
        self._prover = Prover(self.tools, writer, done.proofs, done.constraints)
        self._stage = "searching"
        self._share = 0.0
        self._targets: TargetSearch | None = None
        self._runtime_seconds_before = self._runtime_seconds()

    @property
    def batch_size(self) -> int:
        """Gives the batch size in use, which is halved whenever memory runs out."""
        return self._loop.batch_size

    def cost(self) -> SearchCost:
        """Gives the queries so far, and the time spent in torch and in the runtimes since the seeds were judged."""
        usage = self.tools.usage
        return SearchCost(usage.queries, usage.torch_seconds + self._runtime_seconds() - self._runtime_seconds_before)

    def _runtime_seconds(self) -> float:
        return sum(model.adapter.seconds for model in self._context.model_set.models)

    def judge_seeds(self) -> None:
        """Judges every untouched seed, whatever the budget, and then restarts the clock."""
        indexes = np.sort(self._indexes[~self.tools.predictions.judged[self._indexes]])

        def judge(rows: slice) -> None:
            self.tools.recorder.record_seeds(indexes[rows], self._done.seeds)
            self._on_event(Progress("judging the seeds", rows.stop, len(indexes)))

        in_batches(len(indexes), self._loop.batch_size, judge)
        self.tools.clock.restart()
        self._runtime_seconds_before = self._runtime_seconds()

    def run(self, unshrunk: Sequence[Finding] = (), read: Callable[[Finding], Array] | None = None) -> None:
        """Searches until the work, the time or the coverage goal ends it.

        `read` gives a saved finding's input. Without it, this is a worker's part, which stops before the search for
        coverage.

        `unshrunk` are findings from an earlier part of the run.
        """
        try:
            self.judge_seeds()
            self.stopped = self._search(unshrunk, read)
        except _CoverageReached:
            self.stopped = "coverage_reached"
        except OutOfTime:
            self.stopped = "max_time"
        except KeyboardInterrupt:
            self.stopped = "interrupted"
            raise
        finally:
            self.tools.recorder.moves.close()

    def _search(self, unshrunk: Sequence[Finding], read: Callable[[Finding], Array] | None) -> StopReason:
        """Runs the strategy, refines the findings, and then searches for more coverage if that was asked for."""
        settings = self._context.settings
        guide = self.tools.guide
        progresses = self._cycle(0)
        if not settings.until_coverage:
            for finding in unshrunk:
                if read:
                    progress = progresses[finding.constraint_id or 0]
                    self.tools.recorder.resume_finding(progress, finding, read(finding), self._on_event)
            self._refine_findings(progresses)
        with suppress(OutOfTime):
            self._prover.measure_radii(progresses, self._indexes, self._report_progress)
        if not (guide and read and len(self._indexes)):
            return "finished"
        # A criterion that only counts has no cells to aim at.
        if settings.coverage_steps and any(criterion.parts for criterion in guide.meter.all()):
            return self._search_for_targets(guide, read)
        return self._repeat_for_coverage(guide) if settings.until_coverage else "finished"

    def _search_for_targets(self, guide: CoverageGuide, read: Callable[[Finding], Array]) -> StopReason:
        """Searches for uncovered cells. It comes after shrinking, which would lose cells that were counted on."""
        self._stage = "searching for more coverage"
        self._targets = TargetSearch(self.tools, guide, self._loop, self._writer, self._indexes)
        ended = self._targets.run(read)
        self._check_coverage()
        return "coverage_stalled" if ended and self._context.settings.until_coverage else "finished"

    def _repeat_for_coverage(self, guide: CoverageGuide) -> StopReason:
        """Takes the seeds through the strategy again and again, for as long as that adds coverage."""
        for cycle in itertools.count(max(self._done.cycles, 1)):
            before = guide.covered()
            self._cycle(cycle)
            if guide.covered() == before:
                break
        return "coverage_stalled"

    def _cycle(self, cycle: int) -> list[ConstraintProgress]:
        """Takes every seed through the strategy once."""
        progresses = self._start(cycle)
        done = 0
        while done < len(self._indexes):
            wave = self._indexes[done : done + self._wave_size(done)]
            finished = False
            try:
                for share in self._wave(progresses, wave):
                    self._share = (done + share * len(wave)) / len(self._indexes)
                finished = True
            finally:
                for progress in progresses:
                    self.tools.recorder.record_misses(progress, wave, finished)
            self._writer.add_round(wave.tolist())
            self._prover.decide(progresses, wave, self._report_progress)
            done += len(wave)
        return progresses

    def _start(self, cycle: int) -> list[ConstraintProgress]:
        """Gives each constraint's progress at the start of a cycle, with the seeds closed that need no search."""
        progresses = fresh_progress(self._context, cycle)
        for row, constraint_id in zip(*np.nonzero(self.tools.predictions.broken_untouched(self._indexes)), strict=True):
            progresses[constraint_id].open[self._indexes[row]] = False
        if cycle == 0:
            for seed, constraint_id in self._done.jobs:
                progresses[constraint_id].open[seed] = False
            for constraint_id in self._done.constraints:
                progresses[constraint_id].open[:] = False
        return progresses

    def _wave_size(self, done: int) -> int:
        """Gives the number of seeds in the next wave.

        A wave's seeds get all their passes before the next wave's get any, so that little is lost in a crash.

        Breadth first under a deadline, all the seeds are one wave: each gets the cheap passes before any gets more.
        """
        settings = self._context.settings
        usual = self._context.batch_size * _BATCHES_A_WAVE
        if not settings.max_time:
            return usual
        if not settings.depth_first:
            return len(self._indexes)
        return min(max(done // 2, min(_FIRST_WAVE, self._context.batch_size)), usual)

    def _wave(self, progresses: Sequence[ConstraintProgress], wave: Array) -> Iterator[float]:
        """Takes the constraints' passes in turn, and yields roughly how far it has come."""
        context = self._context
        shapes = context.seeds.by_size(wave)
        sized = [{shape: progress.at(shape) for shape in shapes} for progress in progresses]
        plans = [{shape: self._plan(progress) for shape, progress in by_shape.items()} for by_shape in sized]
        turns = max(1, *(len(plan) for by_shape in plans for plan in by_shape.values()))
        batches = max(_BATCHES_A_WAVE // max(len(plans), 1), _LEAST_BATCHES_A_TURN)
        for turn in range(turns):
            size = context.batch_size * batches if turn == 0 and context.settings.max_time else len(wave)
            for start in range(0, len(wave), size):
                part = wave[start : start + size]
                for views, by_shape in zip(sized, plans, strict=True):
                    for shape, rows in context.seeds.by_size(part).items():
                        if turn < len(by_shape[shape]) and len(index := self._open_seeds(views[shape], part[rows])):
                            self._loop.run(by_shape[shape][turn](index))
                self._check_coverage()
            yield (turn + 1) / turns

    def _plan(self, progress: ConstraintProgress) -> list[Pass]:
        """Lists the passes under one constraint. Overflows come first, since any other finding would close a seed."""
        properties = self._context.properties
        if properties and properties[progress.id].columns.size:
            return [column_pass(self.tools, progress)]
        strategy = STRATEGIES[self._context.settings.strategy]
        overflows = overflow_passes(self.tools, progress) if strategy.needs_gradients else ()
        return [*overflows, *strategy.plan(self.tools, progress)]

    def _open_seeds(self, progress: ConstraintProgress, seeds: Array) -> Array:
        """Keeps those of `seeds` that are searchable, have no finding yet, and have steps left."""
        has_steps = progress.spent[seeds] < self._context.steps + progress.reserve
        return np.asarray(seeds[progress.open[seeds] & self.tools.predictions.searchable[seeds] & has_steps])

    def _check_coverage(self) -> None:
        """Raises `_CoverageReached` once every model has the coverage that was asked for."""
        if self.tools.guide and self.tools.guide.goal_reached():
            raise _CoverageReached

    def _refine_findings(self, progresses: Sequence[ConstraintProgress]) -> None:
        """Shrinks the findings and climbs for their depth, in the time that the search has left."""
        stages = {"shrinking": shrink} if self._context.settings.shrink else {}
        if self._context.seeks_largest_gap:
            stages = {"widening the gaps": maximise_gap} | stages
        elif stages:
            stages["widening the margins"] = maximise_margin
        with suppress(OutOfTime):
            for stage, plan in stages.items():
                self._stage = stage
                for constraint_id, progress in enumerate(progresses):
                    self._share = constraint_id / len(progresses)
                    for sized, indexes in progress.disagreements(self._context.seeds):
                        self._loop.run(plan(self.tools, sized, indexes))

    def _report_progress(self) -> None:
        share = self._targets.share if self._targets else self._share
        share = min(max(share, self.tools.clock.elapsed() / self.tools.clock.budget), 1)
        self._on_event(Progress.of_share(self._stage, share, self.tools.recorder.count))

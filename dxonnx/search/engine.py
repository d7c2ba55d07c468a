"""Runs a strategy's passes over the seeds, within the budget."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.memory import in_batches
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Finding, Miss, StopReason
from dxonnx.search.allocator import keep_freed_memory
from dxonnx.search.clock import Clock, OutOfTime
from dxonnx.search.context import SearchContext
from dxonnx.search.guide import Guide
from dxonnx.search.ledger import Ledger, Sink, Task
from dxonnx.search.loop import Loop
from dxonnx.search.polish import shrinking, sounding
from dxonnx.search.strategies import STRATEGIES

_BATCHES_A_WAVE = 8
_FIRST_WAVE = 8
"""Depth first under a deadline, the waves start at this many seeds, so that even a short run finishes some."""


@dataclass(frozen=True)
class Done:
    """What an earlier part of the run has settled."""

    seeds: Collection[int] = ()
    jobs: Collection[tuple[int, int]] = ()
    """(seed, constraint)."""
    cycles: int = 0

    @classmethod
    def from_logs(cls, logs: Logs) -> "Done":
        last = max((int(name.partition("-r")[2] or 0) for name in logs.findings), default=0)
        return cls(set(logs.seeds), logs.finished_jobs(), last and last + 1)


class _Covered(Exception):
    """`until_coverage` is reached."""


class Search:
    """One search of the seeds at `indexes`, in that order. `stopped` says how it ended, also after an interrupt."""

    def __init__(self, context: SearchContext, indexes: Array, sink: Sink, done: Done, on_event: Listener) -> None:
        keep_freed_memory()
        settings = context.settings
        guided = (settings.lambda2 or settings.until_coverage) and context.measured
        guide = Guide(context) if guided else None
        self.clock = Clock(settings.max_time, sink.backlog)
        self.ledger = Ledger(context, sink, self.clock, guide, on_event)
        self.stopped: StopReason = "interrupted"
        self._context, self._indexes, self._done, self._on_event = context, indexes, done, on_event
        self._loop = Loop(self.ledger, self._tell)
        self._logged = np.isin(np.arange(len(context.seeds)), list(done.seeds))
        self._stage, self._share = "searching", 0.0

    @property
    def batch_size(self) -> int:
        return self._loop.batch_size

    def judge_seeds(self) -> None:
        """Every untouched seed is judged before the clock starts, whatever the budget."""
        indexes = np.sort(self._indexes[~self.ledger.baseline.judged[self._indexes]])

        def judge(rows: slice) -> None:
            self.ledger.judge_seeds(indexes[rows], self._logged)
            self._on_event(Progress("judging the seeds", rows.stop, len(indexes)))

        in_batches(len(indexes), self._loop.batch_size, judge)
        self.clock.restart()

    def run(self, unshrunk: Sequence[Finding] = (), read: Callable[[Finding], Array] | None = None) -> None:
        """`unshrunk` are findings from an earlier part of the run, whose inputs `read` gives."""
        try:
            self.judge_seeds()
            self.stopped = self._cycles(unshrunk, read)
        finally:
            self.ledger.close()

    def _cycles(self, unshrunk: Sequence[Finding], read: Callable[[Finding], Array] | None) -> StopReason:
        settings, guide = self._context.settings, self.ledger.guide
        try:
            if not (settings.until_coverage and guide):
                tasks = self._cycle(0)
                for finding in unshrunk if read else ():
                    self.ledger.take_over(tasks[finding.constraint_id or 0], finding, read(finding))
                with suppress(OutOfTime):
                    self._polish(tasks)
                return "finished"
            for cycle in itertools.count(self._done.cycles):
                before = guide.covered()
                self._cycle(cycle)
                if guide.covered() == before:
                    break
        except OutOfTime:
            return "max_time"
        except _Covered:
            return "coverage_reached"
        return "coverage_stalled"

    def _cycle(self, cycle: int) -> list[Task]:
        context, count = self._context, len(self._context.seeds)
        tasks = [
            Task(c, i, cycle, np.ones(count, bool), np.zeros(count, np.int64))
            for i, c in enumerate(context.constraints)
        ]
        for seed, constraint in self._done.jobs if not cycle else ():
            tasks[constraint].open[seed] = False
        for task, unfit in zip(tasks, context.unfit, strict=True):
            task.open[unfit if unfit is not None else []] = False
        done = 0
        while done < len(self._indexes):
            wave = self._indexes[done : done + self._wave_size(done)]
            finished = False
            try:
                for share in self._wave(tasks, wave):
                    self._share = (done + share * len(wave)) / len(self._indexes)
                finished = True
            finally:
                self._log_misses(tasks, wave, finished)
            self.ledger.sink.add_round(wave.tolist())
            done += len(wave)
        return tasks

    def _wave_size(self, done: int) -> int:
        """A wave's seeds get all their passes before the next wave's get any, so that little is lost in a crash.

        Breadth first under a deadline, all the seeds are one wave: each gets the cheap passes before any gets more.
        """
        settings = self._context.settings
        usual = self._context.batch_size * _BATCHES_A_WAVE
        if not settings.max_time:
            return usual
        if not settings.depth_first:
            return len(self._indexes)
        return min(max(done // 2, min(_FIRST_WAVE, self._context.batch_size)), usual)

    def _wave(self, tasks: Sequence[Task], wave: Array) -> Iterator[float]:
        """Takes the constraints' passes in turn, and yields roughly how far it has come."""
        context, baseline = self._context, self.ledger.baseline
        plans = [list(STRATEGIES[context.settings.strategy].plan(self.ledger, task)) for task in tasks]
        turns = max(1, *map(len, plans))
        for turn in range(turns):
            # The constraints take turns at the first pass, in case there is no time for all the seeds.
            size = len(wave) if turn or not context.settings.max_time else context.batch_size * 2
            for part in (wave[at : at + size] for at in range(0, len(wave), size)):
                for task, plan in zip(tasks, plans, strict=True):
                    index = part[task.open[part] & baseline.searchable[part] & (task.spent[part] < context.steps)]
                    if turn < len(plan) and len(index):
                        self._loop.run(plan[turn](index))
                self._check_coverage()
            yield (turn + 1) / turns

    def _check_coverage(self) -> None:
        goal, guide = self._context.settings.until_coverage, self.ledger.guide
        if goal and guide and guide.least_share() >= goal:
            raise _Covered

    def _log_misses(self, tasks: Sequence[Task], wave: Array, finished: bool) -> None:
        searchable = wave[self.ledger.baseline.searchable[wave]]
        self.ledger.sink.add_misses(
            [
                Miss(seed_index=index, constraint_id=task.id, steps=int(task.spent[index]), finished=finished)
                for task in tasks
                for index in searchable.tolist()
                if task.open[index] and (finished or task.spent[index])
            ]
        )

    def _polish(self, tasks: Sequence[Task]) -> None:
        if not self._context.settings.shrink:
            return
        for self._stage, stage in (("shrinking", shrinking), ("sounding depth", sounding)):
            for place, task in enumerate(tasks):
                self._share = place / len(tasks)
                self._loop.run(stage(self.ledger, task))

    def _tell(self) -> None:
        share = max(self._share, self.clock.elapsed() / self.clock.budget)
        self._on_event(Progress(self._stage, round(1000 * min(share, 1)), 1000, self.ledger.findings))

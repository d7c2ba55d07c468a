"""Takes the models' uncovered cells through their searches, within the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.inputs.sizes import stacked
from dxonnx.memory import in_batches
from dxonnx.runs.records import Attempt, Finding
from dxonnx.runs.writer import RunWriter
from dxonnx.search.ascent import BOLD, StepSchedule
from dxonnx.search.attack import Work
from dxonnx.search.guide import CoverageGuide
from dxonnx.search.loop import Loop
from dxonnx.search.progress import ConstraintProgress, fresh_progress
from dxonnx.search.targets.base import Targets
from dxonnx.search.targets.hold import HoldAttack
from dxonnx.search.targets.multi_target import MultiTargetScheduler
from dxonnx.search.targets.reach import ReachAttack
from dxonnx.search.targets.starts import StartSeeds
from dxonnx.search.targets.target_queue import TargetQueue
from dxonnx.search.tools import SearchTools


@dataclass(frozen=True)
class _Effort:
    """The schedules and the steps of one try's two halves, the reach and the hold."""

    reach: StepSchedule
    reach_steps: int
    patience: float
    hold: StepSchedule
    hold_steps: int


_FIRST = _Effort(BOLD, 12, 6, StepSchedule(first_size=0.6, last_size=0.05), 16)
"""Most cells that can be covered at all are covered by one short try."""
_THOROUGH = StepSchedule(first_size=0.6, last_size=0.02, momentum=0.75, explore=True)
_AGAIN = _Effort(_THOROUGH, 32, 30, replace(_THOROUGH, first_size=0.4), 32)
_LAST_SHARE = 0.95
"""The rest of the budget would go in batches of a few rows, which take far longer for each."""
_MOST_MULTI_TARGET = 0.85
"""Of the budget. The rest goes to single cells, which tells why such cells stay uncovered."""
_LEAST_LEFT = 1e-4
"""Keeps a near miss apart from a cell that was reached."""


@dataclass(frozen=True)
class _TargetedModel:
    """One model, with its criterion, its seeds to start from and its queue of cells."""

    index: int
    criterion: Criterion
    starts: StartSeeds
    queue: TargetQueue


class TargetSearch:
    """Searches for uncovered cells, after the plain search of the seeds at `indexes`.

    After any batches that aim at many cells at once, the models take turns at single cells.
    """

    def __init__(self, tools: SearchTools, guide: CoverageGuide, loop: Loop, writer: RunWriter, indexes: Array) -> None:
        context = tools.context
        self._tools = tools
        self._context = context
        self._guide = guide
        self._loop = loop
        self._writer = writer
        self._indexes = indexes
        self._progresses = fresh_progress(context)
        self._budget = (context.settings.coverage_steps or 0) * len(indexes) * len(context.constraints)
        self._spent = 0

    @property
    def share(self) -> float:
        """Gives the share of the budget that is spent."""
        return self._spent / max(self._budget, 1)

    @torch.no_grad()
    def run(self, read: Callable[[Finding], Array]) -> bool:
        """Searches, and tells whether it came to its end within the budget. `read` gives a saved finding's input."""
        self._writer.flush()
        attempts = self._writer.logs.attempts
        self._spent = sum(entry.steps for entry in attempts) + sum(
            entry.steps for entry in self._writer.logs.multi_target
        )
        self._guide.forget()
        waiting = self._models(attempts)
        self._cover_findings(read)
        self._aim_at_many(waiting)
        while waiting:
            if self.share > _LAST_SHARE:
                return False
            model = waiting.pop(0)
            if self._guide.is_enough(model.criterion):
                continue
            cells = model.queue.take(self._turn_size(len(waiting) + 1))
            if not len(cells):
                continue
            if not self._turn(model, cells):
                return False
            waiting.append(model)
        return True

    def _timed(self, kind: str, count: int, work: Callable[[slice], None]) -> None:
        """Calls `work` on `count` rows in batches, and raises `OutOfTime` when the time is up."""
        clock = self._tools.clock

        def batch(rows: slice) -> None:
            start = rows.start
            while start < rows.stop:
                size = clock.affords(kind, rows.stop - start)
                since = clock.elapsed()
                work(slice(start, start + size))
                clock.record(kind, size, since)
                self._tools.usage.queries += size
                start += size

        in_batches(count, self._loop.batch_size, batch)

    def _models(self, attempts: Sequence[Attempt]) -> list[_TargetedModel]:
        """Measures the seeds, and gives the models that have cells and seeds to start from."""
        context = self._context
        models = []
        for index in context.with_gradients:
            criterion = self._guide.criterion(context.torch_model(index))
            if criterion is not None:
                starts = StartSeeds(criterion)
                rng = np.random.default_rng([context.settings.rng_seed, index, int(self._indexes[0]), len(attempts)])
                queue = TargetQueue(criterion, starts, self._progresses, rng)
                queue.add(attempt for attempt in attempts if attempt.model == criterion.subject.name)
                models.append(_TargetedModel(index, criterion, starts, queue))

        def measure(rows: slice) -> None:
            for alike in context.seeds.by_size(self._indexes[rows]).values():
                measure_alike(self._indexes[rows][alike])

        def measure_alike(seeds: Array) -> None:
            x = context.tensor(context.seeds.take(seeds))
            for model in models:
                activations = context.torch_model(model.index).activations(x, context.extras(seeds), before=True)
                model.criterion.update(activations)
                model.starts.add(seeds, activations, self._tools.predictions.searchable[seeds])

        self._timed("measuring seeds", len(self._indexes), measure)
        return [model for model in models if model.queue.constraints]

    def _cover_findings(self, read: Callable[[Finding], Array]) -> None:
        """Adds what the findings cover as they are saved, since shrinking changes that."""
        context = self._context
        findings = [finding for finding in self._writer.logs.findings.values() if finding.origin == "generated"]

        def measure(rows: slice) -> None:
            seeds = np.array([finding.seed_index for finding in findings[rows]])
            inputs = stacked([read(finding) for finding in findings[rows]])
            self._guide.meter.add(inputs, context.extras(seeds), context.seeds.take(seeds))

        self._timed("measuring findings", len(findings), measure)

    def _aim_at_many(self, models: Sequence[_TargetedModel]) -> None:
        """Aims at many cells at once, for as long as that gains enough and has budget left."""
        scheduler = MultiTargetScheduler(
            self._tools, self._guide, self._loop, self._writer, self._progresses, self._indexes
        )
        queues = {model.index: model.queue for model in models}
        while self.share < _MOST_MULTI_TARGET and (steps := scheduler.run_batch(queues, self._budget - self._spent)):
            self._spent += steps

    def _turn_size(self, models: int) -> int:
        """Gives the cells for one turn: a batch, or as many as one model's share of the budget is sure to pay for."""
        steps = (_FIRST.reach_steps + _FIRST.hold_steps) * len(self._progresses)
        return max(min((self._budget - self._spent) // (steps * models), self._loop.batch_size), 1)

    def _turn(self, model: _TargetedModel, cells: Array) -> bool:
        """Searches for the cells under each constraint in turn. False if the budget pays for none of them."""
        spent = self._spent
        for progress in model.queue.constraints:
            wanted = [
                (cell, number)
                for cell in model.queue.uncovered(cells).tolist()
                for number in model.queue.next_tries(cell, progress.id)
            ]
            first = [(cell, number) for cell, number in wanted if not number]
            again = [(cell, number) for cell, number in wanted if number]
            for effort, group in ((_FIRST, first), (_AGAIN, again)):
                affordable = max(self._budget - self._spent, 0) // (effort.reach_steps + effort.hold_steps)
                if group and affordable:
                    self._search(model, progress, effort, *np.array(group[:affordable], np.int64).T.copy())
        return self._spent > spent

    def _search(
        self, model: _TargetedModel, progress: ConstraintProgress, effort: _Effort, cells: Array, tries: Array
    ) -> None:
        """Searches for each cell from a near seed."""
        usable = np.flatnonzero(progress.open[model.starts.seeds])
        shortfalls = model.starts.shortfalls(cells)
        columns = np.arange(len(cells))
        # The second try is a longer one from the same seed. Each later one takes the next nearest.
        rank = (tries - 1).clip(0) % len(usable)
        rows = usable[shortfalls[usable].argsort(axis=0, kind="stable")[rank, columns]]
        for shape, alike in self._context.seeds.by_size(model.starts.seeds[rows]).items():
            targets = Targets(
                model=model.index,
                criterion=model.criterion,
                cells=cells[alike],
                seeds=model.starts.seeds[rows[alike]],
                seed_readings=model.starts.readings[rows[alike]],
                tries=tries[alike],
                steps=np.zeros(len(alike), np.int64),
            )
            self._reach_and_hold(model, progress.at(shape), effort, targets, shortfalls[rows, columns][alike])

    def _reach_and_hold(
        self, model: _TargetedModel, progress: ConstraintProgress, effort: _Effort, targets: Targets, at_start: Array
    ) -> None:
        """Tries to reach each target, then to hold it in a disagreement, and logs the attempts."""
        reach = ReachAttack(self._tools, progress, targets, effort.reach, effort.patience)
        self._loop.run([Work(reach, targets.seeds, effort.reach_steps)])
        if reach.moves:
            reached = np.array(list(reach.moves))
            hold = HoldAttack(self._tools, progress, targets, reached, effort.hold)
            moves = torch.stack(list(reach.moves.values()))
            self._loop.run([Work(hold, targets.seeds[reached], effort.hold_steps, moves)])
        attempts = self._attempts(model, progress, reach, at_start)
        self._writer.add_attempts(attempts)
        model.queue.add(attempts)
        self._spent += int(targets.steps.sum())

    def _attempts(
        self, model: _TargetedModel, progress: ConstraintProgress, reach: ReachAttack, at_start: Array
    ) -> list[Attempt]:
        """Gives the log's record of each try that ran, with the share of the way to its cell that it left."""
        targets = reach.targets
        neurons = model.criterion.neurons(self._context.on_device(targets.cells))
        active = reach.active | (neurons is None or model.starts.active[neurons].cpu().numpy())
        shares = np.ones(len(at_start))
        np.divide(reach.least, at_start, out=shares, where=(reach.least < at_start) & (at_start > 0))
        return [
            Attempt(
                model=model.criterion.subject.name,
                cell=int(targets.cells[index]),
                seed_index=int(targets.seeds[index]),
                constraint_id=progress.id,
                steps=int(targets.steps[index]),
                left=0 if index in reach.moves else max(round(float(shares[index]), 4), _LEAST_LEFT),
                dead=not active[index],
            )
            for index in np.flatnonzero(~np.isnan(reach.least)).tolist()
        ]

"""One contestant's searches in a comparison, and its figures."""

import hashlib
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dxonnx.commands.compare.report import Contestant, spread_of
from dxonnx.commands.fuzz import run_info as describing
from dxonnx.commands.fuzz.search import search_here
from dxonnx.config.settings import SearchSettings
from dxonnx.criteria.state import State
from dxonnx.events import ignore
from dxonnx.runs.groups import group_of
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.rounds import FurtherRounds
from dxonnx.search.setup import measurements as measuring
from dxonnx.search.setup.context import ConstraintSet, build_context
from dxonnx.search.setup.torch_set import TorchModelSet

_STEPS = 50
"""A small default budget: with a large one, every strategy finds nearly all that there is."""


class Trial:
    """One run in memory. It starts as the search that `fuzz` would make."""

    def __init__(self, torch_set: TorchModelSet, context: SearchContext, strategy: str, criterion: str | None) -> None:
        self.strategy = strategy
        self.criterion = criterion
        self.context = context
        self._writer = RunWriter(MemoryStorage(), context.seeds.form)
        info = describing.describe(torch_set.session.config, torch_set, context, None)
        self.run = RunData(info, self._writer.logs, self._writer.storage)
        search_here(self.run, self._writer, context, np.arange(len(context.seeds)), ignore)

    @property
    def calls(self) -> int:
        """Gives the number of model calls that it has spent."""
        return self.run.info.queries

    def spend(self, calls: int) -> None:
        """Goes on until the run has had about so many calls, or its time is up."""
        info = self.run.info
        settings = self.context.settings
        seconds = info.timing.search_seconds
        time_left = None if settings.max_time is None else settings.max_time - seconds
        if calls <= self.calls or info.stopped == "max_time" or (time_left is not None and time_left <= 0):
            return
        context = replace(self.context, settings=settings.model_copy(update={"max_time": time_left}))
        search = FurtherRounds(context, self._writer, calls - self.calls, seconds)
        if search.tools.guide:
            measuring.cover_findings(search.tools.guide.meter, self.run, self.context.batch_size, ignore)
        search.run()
        self._writer.flush()
        info.queries += search.tools.usage.queries
        info.timing.search_seconds += search.tools.clock.elapsed()

    @cached_property
    def findings(self) -> list[Finding]:
        """Gives the generated findings, each input once. The run has to be over."""
        generated = (finding for finding in self.run.findings if finding.origin == "generated")
        return list({hashlib.sha256(self.run.storage.read(each.file)).digest(): each for each in generated}.values())


class Contest:
    """What the contestants share."""

    def __init__(self, torch_set: TorchModelSet, constraint_set: ConstraintSet) -> None:
        self._torch_set = torch_set
        self._constraint_set = constraint_set
        given = torch_set.session.config.search
        self.settings: SearchSettings = given.model_copy(
            update={"steps": given.steps or _STEPS, "until_coverage": None}
        )
        meter = torch_set.meter()
        seeds = torch_set.session.seeds
        measuring.cover_seeds(meter, seeds, np.arange(len(seeds)), torch_set.batch_size, ignore)
        self._of_seeds: list[State] = meter.states()

    def start(self, strategy: str, criterion: str | None, rng_seed: int) -> Trial:
        """Runs the first round of one search, and gives it so that it can go on."""
        unguided = {} if criterion else {"lambda2": 0.0, "coverage_steps": 0}
        settings = self.settings.model_copy(update={"strategy": strategy, "rng_seed": rng_seed, **unguided})
        context = build_context(self._torch_set, self._constraint_set, settings, criterion, ignore)
        return Trial(self._torch_set, context, strategy, criterion)

    def contestant(self, repeats: Sequence[Trial]) -> Contestant:
        """Sums up the finished repeats of one search."""
        first = repeats[0]
        gains = [self._gains(trial) for trial in repeats]
        fruitful = [trial for trial in repeats if trial.findings]
        return Contestant(
            strategy=first.strategy,
            criterion=first.criterion,
            lambda2=first.context.settings.lambda2 or 0.0,
            calls=spread_of([trial.calls for trial in repeats]),
            coverage_gained={name: spread_of([own[name] for own in gains]) for name in gains[0]},
            findings=spread_of([len(trial.findings) for trial in repeats]),
            seeds_with_findings=spread_of([len({f.seed_index for f in trial.findings}) for trial in repeats]),
            seconds_per_finding=spread_of([t.run.info.timing.search_seconds / len(t.findings) for t in fruitful]),
            change=spread_of([statistics.median(f.distance["l2"] for f in trial.findings) for trial in fruitful]),
            kinds=spread_of([len({group_of(f, trial.run.task) for f in trial.findings}) for trial in repeats]),
        )

    def _gains(self, trial: Trial) -> dict[str, float]:
        """Counts, for each criterion, the cells that the findings cover and the seeds don't, in all the models."""
        meter = self._torch_set.meter()
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            criterion.restore(state)
        for _, inputs, seeds, extras in trial.run.batches(trial.findings, self._torch_set.batch_size):
            meter.add(inputs, extras, seeds)
        gains = dict.fromkeys((criterion.name for criterion in meter.all()), 0.0)
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            gains[criterion.name] += criterion.count() - state.count
        return gains

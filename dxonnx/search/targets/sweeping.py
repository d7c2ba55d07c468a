"""Decides which seeds get a sweep, and for how long sweeps pay."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.runs.records import Swept
from dxonnx.runs.writer import RunWriter
from dxonnx.search.attack import Work
from dxonnx.search.guide import Guide
from dxonnx.search.loop import Loop
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.targets.agenda import Agenda
from dxonnx.search.targets.sweep import STEPS, Sweep
from dxonnx.search.tools import SearchTools

_MANY_CELLS = 2000
"""Fewer uncovered cells than this, in all the models, are better searched for one by one."""
_LEAST_GAIN = 0.15
"""In cells a step: about what the searches for single cells gain."""


class Sweeping:
    def __init__(
        self,
        tools: SearchTools,
        guide: Guide,
        loop: Loop,
        writer: RunWriter,
        progresses: Sequence[ConstraintProgress],
        indexes: Array,
    ) -> None:
        self._tools = tools
        self._guide = guide
        self._loop = loop
        self._writer = writer
        self._history = list(writer.logs.sweeps)
        self._constraints = len(progresses)
        # A sweep is too short for a hard seed, so it takes those that have given a finding. Constraints take turns.
        found = writer.logs.found_jobs()
        easy = [np.array([i for i in indexes.tolist() if (i, each.id) in found], np.intp) for each in progresses]
        self._jobs = [
            (progress, seeds[start : start + loop.batch_size])
            for start in range(0, len(indexes), loop.batch_size)
            for progress, seeds in zip(progresses, easy, strict=True)
            if start < len(seeds)
        ]

    def _pays(self) -> bool:
        """Judged by the last sweep under each constraint."""
        recent = self._history[-self._constraints :]
        gained = sum(each.gained for each in recent)
        return len(recent) < self._constraints or gained >= _LEAST_GAIN * sum(each.steps for each in recent)

    def next(self, agendas: Mapping[int, Agenda], steps_left: int) -> int:
        """Sweeps one batch if that is worth it, and gives the steps that it took. `agendas` are by model."""
        # Reading a seed's own neurons takes one step more.
        affordable = steps_left // (STEPS + 1)
        if not self._jobs or affordable < 1 or not self._pays():
            return 0
        wanting = {model: each for model, each in agendas.items() if not self._guide.is_enough(each.criterion)}
        uncovered = {model: cells for model, each in wanting.items() if len(cells := each.sample())}
        if sum(map(len, uncovered.values())) < _MANY_CELLS:
            return 0
        turn = len(self._history)
        progress, seeds = self._jobs[turn % len(self._jobs)]
        criteria = {model: agendas[model].criterion for model in uncovered}
        attack = Sweep(self._tools, replace(progress, cycle=turn), criteria, uncovered)
        covered = self._guide.covered()
        queries = self._tools.usage.queries
        self._loop.run([Work(attack, seeds[:affordable], STEPS)])
        swept = Swept(steps=self._tools.usage.queries - queries, gained=self._guide.covered() - covered)
        self._history.append(swept)
        self._writer.add_sweep(swept)
        return swept.steps

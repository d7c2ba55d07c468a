"""The one loop. It keeps a batch full, steps it, and has the runtimes judge the candidates."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.memory import is_out_of_memory
from dxonnx.search.attack import Attack, FollowUp, Work
from dxonnx.search.batch import BatchState
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates
from dxonnx.streams import mix

_REFILL_SHARE = 0.25
"""Joining rows to a batch copies it, so that waits until this much of it is free."""

_Handovers = dict[FollowUp, list[tuple[Array, Tensor]]]
"""For each follow-up, the seeds and moves that wait for it."""


class Loop:
    """Runs attacks in batches, and calls `on_step` after each step."""

    def __init__(self, tools: SearchTools, on_step: Callable[[], None]) -> None:
        self._tools = tools
        self._context = tools.context
        self._on_step = on_step
        self.batch_size = tools.context.batch_size

    @torch.no_grad()
    def run(self, works: Iterable[Work]) -> None:
        """Runs each work, and then the follow-ups, whose rows are pooled so that they get full batches."""
        handed: _Handovers = {}
        for work in works:
            self._drain(work, handed)
        while handed:
            self._hand_on(min(handed, key=lambda follow_up: follow_up.attack.follow_up is None), handed)

    def _drain(self, work: Work, handed: _Handovers) -> None:
        """Steps one work until no row is left, and refills the batch as rows leave."""
        attack = work.attack
        clock = self._tools.clock
        kind = attack.kind, attack.constraint.form.shape
        steps = self._allowed_steps(work)
        waiting = np.flatnonzero(steps > 0)
        batch: BatchState | None = None
        while len(waiting) or batch:
            room = clock.affords(kind, self.batch_size)
            since = clock.elapsed()
            under_way = batch.index if batch else waiting[:0]
            free = max(room - len(under_way), 0)
            try:
                if not batch or (len(waiting) and free >= _REFILL_SHARE * room):
                    # A seed's tries start together, so that which of them wins doesn't depend on the other seeds.
                    while free < len(waiting) and work.turns[waiting[free]]:
                        free += 1
                    fresh = self._fill(work, waiting[:free], steps)
                    batch = batch.join(fresh) if batch else fresh
                    waiting = waiting[free:]
                if room < min(len(batch), self.batch_size):
                    batch = batch.take(np.arange(room))
                under_way = batch.index
                batch = self._step(attack, batch, handed)
            except (RuntimeError, MemoryError) as error:
                self._halve_batch_size(error)
                again = np.isin(work.index, under_way) & (attack.progress.open[work.index] | (not attack.budgeted))
                waiting = np.union1d(waiting, np.flatnonzero(again))
                batch = None
                continue
            clock.record(kind, len(under_way), since)
            self._on_step()
            if attack.follow_up and sum(len(index) for index, _ in handed.get(attack.follow_up, ())) >= self.batch_size:
                self._hand_on(attack.follow_up, handed)

    def _allowed_steps(self, work: Work) -> Array:
        """Gives each row's steps: the work's, as far as its seed is open and has that many left."""
        steps = np.full(len(work.index), work.steps)
        if not work.attack.budgeted:
            return steps
        progress = work.attack.progress
        budget = self._context.steps + (progress.reserve if work.attack.spends_the_reserve else 0)
        left = budget - progress.spent[work.index] - work.turns * work.steps
        return np.asarray(np.minimum(steps, left) * progress.open[work.index])

    def _halve_batch_size(self, error: Exception) -> None:
        """Halves the batch size if `error` says that memory ran out, and else raises it."""
        if not is_out_of_memory(error):
            raise error
        if self.batch_size == 1:
            raise ModelError("Memory ran out at a batch of one input.", "Use smaller seeds or models.") from error
        self.batch_size //= 2

    def _fill(self, work: Work, work_rows: Array, steps: Array) -> BatchState:
        """Builds new rows for the seeds at `work_rows` in the work."""
        context = self._context
        on_device = context.on_device
        progress = work.attack.progress
        index = work.index[work_rows]
        seeds = context.tensor(context.seeds.take(index))
        start = progress.constraint.start(seeds)
        nothing = on_device(np.zeros(len(index), bool))
        # What a seed has spent tells its attacks apart, whatever else is in the batch or the shard.
        spent = on_device(progress.spent[index] + work.turns[work_rows] * work.steps)
        batch: BatchState = work.attack.state(
            index=index,
            steps_left=steps[work_rows],
            seeds=seeds,
            reference=on_device(self._tools.verifier.reference(progress.constraint, index, start)),
            moves=start if work.moves is None else on_device(work.moves[work_rows]),
            candidates=start,
            ready=nothing,
            hopeless=nothing,
            age=on_device(np.zeros_like(index)),
            steps=on_device(steps[work_rows]),
            key=mix(on_device(index), context.settings.rng_seed, progress.id, progress.cycle, spent),
        )
        work.attack.prepare(batch, work_rows)
        return batch

    def _step(self, attack: Attack[Any], batch: BatchState, handed: _Handovers) -> BatchState:
        """Steps the batch, and gives the rows that go on."""
        rest = attack.advance(batch)
        batch.steps_left = batch.steps_left - 1
        np.add.at(attack.progress.spent, batch.index, attack.budgeted)
        self._tools.usage.queries += len(batch)
        ready, hopeless = torch.stack([batch.ready, batch.hopeless]).cpu().numpy()
        leaving = hopeless | (batch.steps_left <= 0)
        if ready.any():
            settled = self._judge(attack, batch, np.flatnonzero(ready), handed)
            leaving[np.isin(batch.index, batch.index[settled]) if attack.budgeted else settled] = True
            batch.ready = batch.full(False)
        if rest and not leaving.all():
            rest()
        batch.age = batch.age + 1
        if not leaving.any():
            return batch
        attack.retire(batch, np.flatnonzero(leaving))
        return batch.take(np.flatnonzero(~leaving))

    def _judge(self, attack: Attack[Any], batch: BatchState, rows: Array, handed: _Handovers) -> Array:
        """Has the candidates of `rows` judged, and gives those of the rows that this settles."""
        everyone = len(rows) == len(batch)
        seeds = batch.seeds if everyone else batch.seeds[rows]
        moves = batch.candidates if everyone else batch.candidates[rows]
        index = batch.index[rows]
        inputs = self._context.stored(attack.constraint.apply(seeds, moves))
        verdicts = self._tools.verifier.judge(attack.constraint, index, moves, inputs)
        candidates = Candidates(index, moves, inputs, verdicts)
        settled = attack.settle(batch, rows, candidates)
        if attack.follow_up and settled.handed_on.any():
            going = np.flatnonzero(settled.handed_on & ~np.isin(index, index[settled.over]))
            going = going[np.diff(index[going], prepend=-1) != 0]
            handed.setdefault(attack.follow_up, []).append((index[going], moves[torch.from_numpy(going)]))
        return np.asarray(rows[settled.over | settled.handed_on])

    def _hand_on(self, follow_up: FollowUp, handed: _Handovers) -> None:
        """Runs a follow-up on all the rows that wait for it."""
        indexes, moves = zip(*handed.pop(follow_up), strict=True)
        self._drain(Work(follow_up.attack, np.concatenate(indexes), follow_up.steps, torch.cat(moves)), handed)

"""The one loop. It keeps a batch full, steps it, and has onnxruntime judge the candidates."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.memory import is_out_of_memory
from dxonnx.search.attack import Attempt, Work
from dxonnx.search.batch import Slots
from dxonnx.search.ledger import Ledger
from dxonnx.streams import mix

_STEPS_BETWEEN_COPIES = {"cuda": 4}
"""On a GPU, a copy to the host stalls the queue, so candidates are collected for a few steps first."""

_Handed = dict[Attempt, list[tuple[Array, Tensor]]]
"""For each attempt, the seeds and moves that wait for it."""


class Loop:
    def __init__(self, ledger: Ledger, on_step: Callable[[], None]) -> None:
        self._ledger, self._context, self._on_step = ledger, ledger.context, on_step
        self.batch_size = ledger.context.batch_size

    @torch.no_grad()
    def run(self, works: Iterable[Work]) -> None:
        """What the works hand on is pooled, so that the attempts which take it get full batches too."""
        handed: _Handed = {}
        for work in works:
            self._drain(work, handed)
        while handed:
            self._hand_on(min(handed, key=lambda taker: taker.onward is None), handed)

    def _drain(self, work: Work, handed: _Handed) -> None:
        attempt, budget = work.attempt, self._context.steps
        steps = np.full(len(work.index), work.steps)
        if attempt.budgeted:
            steps = np.minimum(steps, budget - attempt.task.spent[work.index]) * attempt.task.open[work.index]
        waiting = np.flatnonzero(steps > 0)
        slots = Slots(waiting[:0], waiting[:0])
        while len(waiting) or len(slots):
            room = self._ledger.clock.affords(attempt.kind, self.batch_size)
            since, count, before = self._ledger.clock.elapsed(), max(room - len(slots), 0), slots.index
            try:
                if len(waiting) and (count * 4 >= room or not len(slots)):
                    slots = slots.join(self._fill(work, waiting[:count], steps))
                    waiting = waiting[count:]
                slots = slots if len(slots) <= room else slots.take(np.arange(room))
                before = slots.index
                slots = self._step(attempt, slots, handed)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._halve(error)
                again = np.isin(work.index, before) & (attempt.task.open[work.index] | (not attempt.budgeted))
                waiting, slots = np.union1d(waiting, np.flatnonzero(again)), Slots(before[:0], before[:0])
                continue
            self._ledger.clock.record(attempt.kind, len(before), since)
            self._on_step()
            taker = attempt.onward
            if taker and sum(len(index) for index, _ in handed.get(taker, ())) >= self.batch_size:
                self._hand_on(taker, handed)

    def _halve(self, error: BaseException) -> None:
        if self.batch_size == 1:
            raise ModelError("Memory ran out at a batch of one input.", "Use smaller seeds or models.") from error
        self.batch_size //= 2

    def _fill(self, work: Work, rows: Array, steps: Array) -> Slots:
        context, attempt, index = self._context, work.attempt, work.index[rows]

        def on_device(values: Array | Tensor) -> Tensor:
            return torch.as_tensor(values).to(context.device)

        slots = Slots(index, steps[rows])
        slots["seeds"] = context.tensor(context.seeds.take(index))
        slots["moves"] = slots["candidates"] = attempt.constraint.start(slots["seeds"])
        slots["reference"] = on_device(self._ledger.baseline.reference[index])
        slots["steps"], slots["age"] = on_device(steps[rows].copy()), on_device(np.zeros_like(index))
        slots["ready"] = slots["hopeless"] = slots.full(False)
        # What a seed has spent tells its attempts apart, whatever else is in the batch or the shard.
        task = attempt.task
        slots["key"] = mix(
            on_device(index), context.settings.rng_seed, task.id, task.cycle, on_device(task.spent[index])
        )
        slots.state.update({name: on_device(values[rows]) for name, values in work.given.items()})
        attempt.prepare(slots)
        return slots

    def _step(self, attempt: Attempt, slots: Slots, handed: _Handed) -> Slots:
        """Steps the batch, and gives the rows that go on."""
        several = _STEPS_BETWEEN_COPIES.get(self._context.device.type, 1) if attempt.stays_on_device else 1
        for _ in range(min(several, slots.steps_left.min())):
            attempt.advance(slots)
            slots["age"], slots.steps_left = slots["age"] + 1, slots.steps_left - 1
            attempt.task.spent[slots.index] += attempt.budgeted
            self._ledger.queries += len(slots)
        ready, hopeless = torch.stack([slots["ready"], slots["hopeless"]]).cpu().numpy()
        leaving = hopeless | (slots.steps_left <= 0)
        if (rows := np.flatnonzero(ready)).size:
            seeds, moves = (slots[name] if ready.all() else slots[name][rows] for name in ("seeds", "candidates"))
            inputs = self._context.stored(attempt.constraint.apply(seeds, moves))
            verdicts = self._ledger.judge(slots.index[rows], inputs)
            over, onward = attempt.settle(slots, rows, moves, inputs, verdicts)
            if attempt.onward and onward.any():
                queue = handed.setdefault(attempt.onward, [])
                queue.append((slots.index[rows[onward]], moves[torch.from_numpy(onward)]))
            leaving[rows[over | onward]] = True
            slots["ready"] = slots.full(False)
        if not leaving.any():
            return slots
        attempt.retire(slots, np.flatnonzero(leaving))
        return slots.take(np.flatnonzero(~leaving))

    def _hand_on(self, taker: Attempt, handed: _Handed) -> None:
        indexes, moves = zip(*handed.pop(taker), strict=True)
        self._drain(Work(taker, np.concatenate(indexes), taker.handed_steps, {"moves": torch.cat(moves)}), handed)

"""After the search: sounds how deep each disagreement goes, and shrinks each finding towards its seed."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.oracle import Verdicts
from dxonnx.runs.records import Finding
from dxonnx.search.ascents import Widen
from dxonnx.search.attack import Attempt, Work
from dxonnx.search.batch import Slots, choose
from dxonnx.search.ledger import Ledger, Task


def _disagreements(task: Task) -> Array:
    return np.array(sorted(i for i, finding in task.found.items() if finding.kind == "disagreement"), np.intp)


def shrinking(ledger: Ledger, task: Task) -> Iterator[Work]:
    """A change that is counted in parts takes more tries than one that is measured."""
    steps = 24 if task.constraint.unit in ("pixels", "features") else 8
    yield Work(Shrink(ledger, task), _disagreements(task), min(steps, max(ledger.context.steps // 8, 4)))


def sounding(ledger: Ledger, task: Task) -> Iterator[Work]:
    attempt, steps = Sound(ledger, task), min(ledger.context.steps // 40, 12)
    # A step through every model of a wide, sparse table costs more than the finding did.
    affordable = steps > 2 and not ledger.context.seeds.form.sparse
    if attempt.pairs and all(ledger.context.torch_models) and affordable and task.constraint.listing() is None:
        yield Work(attempt, _disagreements(task), steps)


class Sound(Widen):
    """Climbs on from a finding, and has its deepest point verified as the finding's `peak_margin`."""

    budgeted = False
    first_size, last_size = 0.3, 0.05

    def prepare(self, slots: Slots) -> None:
        self.guide = None
        super().prepare(slots)
        slots["moves"] = self.ledger.moves_of(self.task, slots.index, slots["moves"])

    def watch(self, slots: Slots, gap: Tensor) -> None:
        slots["candidates"] = choose(gap < slots["best gap"], slots["moves"], slots["candidates"])
        slots["best gap"] = slots["best gap"].minimum(gap)
        slots["ready"] = slots["age"] >= slots["steps"] - 1

    def settle(
        self, slots: Slots, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> tuple[Array, Array]:
        indexes = slots.index[rows]
        known = np.array([self.task.found[index].peak_margin for index in indexes.tolist()])
        deeper = np.flatnonzero(verdicts.found & (verdicts.margin > known))
        for found, _ in (
            self.ledger.describe(self.task, indexes, deeper, moves, inputs, verdicts) if deeper.size else ()
        ):
            if found is not None:
                first = self.task.found[found.seed_index]
                self.ledger.revise(self.task, first.model_copy(update={"peak_margin": found.margin}))
        return np.ones(len(rows), bool), np.zeros(len(rows), bool)


class Shrink(Attempt):
    """Bisects between the seed and the smallest finding so far. `floor` is the share of the way known to fail."""

    budgeted = False

    def __init__(self, ledger: Ledger, task: Task) -> None:
        super().__init__(ledger, task)
        self._smaller: dict[int, tuple[Tensor, Array, Verdicts]] = {}

    def prepare(self, slots: Slots) -> None:
        slots["moves"] = self.ledger.moves_of(self.task, slots.index, slots["moves"])
        slots["floor"], slots["size"] = slots.full(0.0), self.constraint.measure(slots["seeds"], slots["moves"])

    def advance(self, slots: Slots) -> None:
        seeds, share = slots["seeds"], (1 + slots["floor"]) / 2
        moves = self.constraint.between(seeds, self.constraint.start(seeds), slots["moves"], share, slots.streams())
        size, best = self.constraint.measure(seeds, moves), slots["size"]
        smaller = (size[:, 0] < best[:, 0]) | ((size[:, 0] == best[:, 0]) & (size[:, 1] < best[:, 1]))
        slots["candidates"], slots["ready"] = moves, smaller & (size[:, 1] > 0)
        self._tried = share, size
        # Other parts are dropped each time, so a share that failed once may hold the next time.
        counted = self.constraint.unit in ("pixels", "features")
        slots["floor"] = torch.where((1 - share) * best[:, 0] < 1, 0.3, share) if counted else share
        slots["hopeless"] = (slots["age"] >= 2 * best[:, 0] + 2) & counted

    def settle(
        self, slots: Slots, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> tuple[Array, Array]:
        held = np.zeros(len(slots), bool)
        for place in np.flatnonzero(verdicts.found & ~verdicts.non_finite).tolist():
            held[rows[place]] = True
            one = slice(place, place + 1)
            self._smaller[int(slots.index[rows[place]])] = (
                moves[one].clone(),
                inputs[one].copy(),
                verdicts.take(one),
            )
        share, size = self._tried
        better = torch.from_numpy(held).to(share.device)
        slots["moves"], slots["size"] = (
            choose(better, slots["candidates"], slots["moves"]),
            choose(better, size, slots["size"]),
        )
        slots["floor"] = torch.where(better, (2 * share - 1) / share, slots["floor"])
        return np.zeros(len(rows), bool), np.zeros(len(rows), bool)

    def retire(self, slots: Slots, rows: Array) -> None:
        for index in slots.index[rows].tolist():
            first = self.task.found[index]
            if index in self._smaller:
                moves, inputs, verdicts = self._smaller.pop(index)
                ((found, _),) = self.ledger.describe(
                    self.task, np.array([index]), np.array([0]), moves, inputs, verdicts
                )
                if found is not None:
                    self.ledger.revise(self.task, _as_revision(found, first), inputs[0])
                    continue
            self.ledger.revise(self.task, first.model_copy(update={"shrunk": True}))


def _as_revision(found: Finding, first: Finding) -> Finding:
    peak = max(first.peak_margin or 0, found.margin or 0)
    return found.model_copy(
        update={"peak_margin": peak, "seconds": first.seconds, "steps": first.steps, "shrunk": True}
    )

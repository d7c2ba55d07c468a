"""The `boundary` strategy: cheap tries on every seed first, then effort on the seeds that came close."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from dxonnx.inputs.form import Array
from dxonnx.oracle import ClassOracle
from dxonnx.search.ascents import Cross, Widen
from dxonnx.search.attack import Attempt, Pass, Work, one_pass
from dxonnx.search.blind import Bisect, Evolve, Scan
from dxonnx.search.ledger import Ledger, Task

_QUICK, _PROBE, _LONG = 10, 8, 40
_PROBES = 8


def boundary(ledger: Ledger, task: Task) -> Iterator[Pass]:
    context, constraint = ledger.context, task.constraint
    if (listing := constraint.listing()) is not None:
        yield from scan(ledger, task, listing)
        return
    if constraint.blind:
        yield one_pass(evolve(ledger, task), min(16, context.steps // 4))
    if isinstance(context.oracle, ClassOracle):
        yield from Crossings(ledger, task).passes(context.steps // 2 if constraint.blind else context.steps)
    if not isinstance(context.oracle, ClassOracle) or context.oracle.threshold > 0.1:
        yield from widenings(ledger, task)
    if constraint.blind:
        yield one_pass(evolve(ledger, task), context.steps)


def scan(ledger: Ledger, task: Task, listing: torch.Tensor) -> Iterator[Pass]:
    attempt, done = Scan(ledger, task, listing), 0
    while done < len(attempt.moves):
        steps = min(max(done, 2), len(attempt.moves) - done)
        done += steps
        yield one_pass(attempt, steps)


def evolve(ledger: Ledger, task: Task) -> Evolve:
    attempt = Evolve(ledger, task)
    attempt.onward = overshoot_catcher(ledger, task)
    return attempt


def overshoot_catcher(ledger: Ledger, task: Task) -> Attempt:
    """Where all the models flip together, bisect towards the seed, then push them apart from the boundary."""
    wide = ledger.context.oracle.threshold > 0.1
    bisect, widen = Bisect(ledger, task), Widen(ledger, task)
    bisect.handed_steps = 3 if not task.constraint.smooth else 5 if wide else 11
    if widen.pairs:
        widen.first_size, widen.last_size = (0.3, 0.03) if wide else (0.08, 0.02)
        bisect.onward, widen.handed_steps = widen, _LONG if wide else _QUICK
    return bisect


def widenings(ledger: Ledger, task: Task) -> Iterator[Pass]:
    """The pair furthest apart, then each pair in turn, then longer tries from random starts."""
    smooth = task.constraint.smooth
    quick = _QUICK if smooth else task.constraint.greedy_steps
    attempt = Widen(ledger, task)
    for pair in range(-1, len(attempt.pairs)) if attempt.pairs else ():
        yield one_pass(attempt, quick, pair=pair)
    attempt = Widen(ledger, task)
    attempt.explore = True
    for pair in range(min(len(attempt.pairs), ledger.context.steps // (2 * _LONG))):
        yield one_pass(attempt, 2 * quick, pair=pair, restart=smooth and pair % 2)


class Crossings:
    """Chooses, for each open seed, the model and the rival class to try next.

    Arrays are `(seeds, movers, rivals)`. A try's *shortfall* is the lead that was left over the lead that it
    took away, so it compares across models: 0.1 came close, and 1 got halfway.
    """

    def __init__(self, ledger: Ledger, task: Task) -> None:
        self._ledger, self._task, self._movers = ledger, task, ledger.context.movers
        shape = (len(task.open), len(self._movers), ledger.baseline.leads.shape[2])
        self._left = np.full(shape, np.inf, np.float32)
        self._tries = np.zeros(shape, np.int16)
        self._rank = np.zeros(len(task.open), np.intp)
        self._smooth = task.constraint.smooth
        self._catcher = overshoot_catcher(ledger, task)

    def passes(self, budget: int) -> Iterator[Pass]:
        if not self._movers:
            return
        greedy = self._task.constraint.greedy_steps
        # A larger budget buys tries on seeds that look less likely.
        self._hope, self._budget = max(budget / 600, 0.5), budget
        quick = _QUICK if self._smooth else greedy
        for turn in range(len(self._movers)):
            yield partial(self._nearest, turn, min(quick, max(budget // len(self._movers), 3)))
        for turn in itertools.count():
            if turn == 1:
                for _ in range(min(_PROBES, self._left[0].size - len(self._movers))):
                    yield partial(self._probe, _PROBE if self._smooth else greedy)
            steps = _LONG if self._smooth else 2 * greedy
            if turn * min(steps, 2 * _QUICK) >= budget:
                return
            yield partial(self._retry, steps // 2 if turn == 0 else steps)

    def _leads(self, index: Array) -> Array:
        return np.asarray(
            self._ledger.baseline.leads[index][:, self._movers].clip(0) + self._ledger.context.oracle.threshold
        )

    def _reach(self, index: Array) -> Array:
        """`(seeds, movers, 1)`: the most lead that a try has taken from each model."""
        taken = (self._leads(index) - self._left[index]).max(axis=2, keepdims=True)
        return np.asarray(taken.clip(1e-6))

    def _nearest(self, turn: int, steps: int, index: Array) -> Iterator[Work]:
        """Each seed's softest model not tried yet, towards whichever class is nearest."""
        torch_models = [self._ledger.context.torch_model(model) for model in self._movers]
        stiffness = np.array([torch_model.stiffness if len(torch_models) > 1 else 1 for torch_model in torch_models])
        mover = (self._leads(index)[:, :, 0] * stiffness).argsort(axis=1, kind="stable")[:, turn]
        return self._work(index, mover, np.zeros_like(mover), steps, patience=4, first=True)

    def _probe(self, steps: int, index: Array) -> Iterator[Work]:
        """The untried rival that looks best if it gives way as easily as its model's others did."""
        guess = np.where(self._tries[index] == 0, self._leads(index) / self._reach(index) - 1, np.inf)
        return self._best(index, guess, 0.9 * self._hope, steps, patience=4)

    def _retry(self, steps: int, index: Array) -> Iterator[Work]:
        """A longer try where one came close, and then again from other starts."""
        shortfall = self._left[index].clip(0) / self._reach(index)
        limit = (0.3 if self._smooth else 0.6) * self._hope
        return self._best(index, (shortfall + 0.02) * self._tries[index].clip(1) ** 1.5, limit, steps, patience=0)

    def _best(self, index: Array, rating: Array, limit: float, steps: int, patience: float) -> Iterator[Work]:
        flat = rating.reshape(len(index), -1)
        hopeful = (flat.min(axis=1) < limit) & (self._task.spent[index] < self._budget)
        mover, rank = np.divmod(flat.argmin(axis=1)[hopeful], rating.shape[2])
        return self._work(index[hopeful], mover, rank, steps, patience)

    def _work(
        self, index: Array, mover: Array, rank: Array, steps: int, patience: float, first: bool = False
    ) -> Iterator[Work]:
        directed = getattr(self._ledger.context.oracle, "to_class", None) is not None
        tries = self._tries[index, mover, rank]
        self._tries[index, mover, rank] += 1
        self._rank[index] = rank
        for place, model in enumerate(self._movers):
            if not (own := mover == place).any():
                continue
            attempt = Cross(self._ledger, self._task, model, partial(self._report, place))
            attempt.patience = patience * self._smooth
            attempt.explore |= not patience
            if not patience:
                attempt.first_size, attempt.last_size, attempt.momentum = 0.8, 0.03, 0.75
            attempt.onward = self._catcher
            rival = self._ledger.baseline.rivals[index[own], model, rank[own]].astype(np.int64)
            restart = (tries[own] > 1) & self._smooth & (self._task.constraint.unit != "pixels")
            given = {"rival": np.full_like(rival, -1) if first and not directed else rival}
            yield Work(attempt, index[own], steps, given | ({"restart": restart} if not patience else {}))

    def _report(self, mover: int, index: Array, gaps: Array) -> None:
        place = (index, mover, self._rank[index])
        self._left[place] = np.minimum(self._left[place], gaps)

"""Attempts that use onnxruntime's scores alone."""

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.oracle import Verdicts
from dxonnx.search.attack import Attempt
from dxonnx.search.batch import Slots, choose
from dxonnx.search.ledger import Ledger, Task
from dxonnx.streams import Streams


class Guess(Attempt):
    """Independent random moves."""

    def advance(self, slots: Slots) -> None:
        slots["candidates"] = self.constraint.sample(slots["seeds"], slots.streams())
        slots["ready"] = slots.full(True)


class Scan(Attempt):
    """Every move that the constraint lists: the corners first, then always the one furthest from those tried."""

    def __init__(self, ledger: Ledger, task: Task, listing: Tensor) -> None:
        super().__init__(ledger, task)
        points, apart, order = listing.numpy(), np.linalg.norm(listing.numpy(), axis=1), list[int]()
        while len(order) < self.context.steps and apart.max() > 0:
            order.append(int(apart.argmax()))
            apart = np.minimum(apart, np.linalg.norm(points - points[order[-1]], axis=1))
        self.moves = listing[order].to(self.context.device)

    def prepare(self, slots: Slots) -> None:
        slots["tried"] = torch.from_numpy(self.task.spent[slots.index]).to(self.context.device)

    def advance(self, slots: Slots) -> None:
        place = slots["tried"] + slots["age"]
        slots["candidates"] = self.moves[place.clamp(max=len(self.moves) - 1)].to(slots["seeds"])
        slots["ready"], slots["hopeless"] = slots.full(True), place >= len(self.moves) - 1


class Evolve(Attempt):
    """Keeps a random change to the best move so far whenever it is no further from a finding."""

    def prepare(self, slots: Slots) -> None:
        slots["closeness"] = slots.full(-torch.inf)

    def advance(self, slots: Slots) -> None:
        streams, seeds = slots.streams(), slots["seeds"]
        size = 0.5 * 0.04 ** (slots["age"] / slots["steps"]) * (0.5 + streams.uniform())
        candidates = self.constraint.mutate(seeds, slots["moves"], size, streams)
        fresh = (slots["age"] < slots["steps"] // 20) & (not self.constraint.blind)
        slots["candidates"] = (
            choose(fresh, self.constraint.sample(seeds, streams), candidates) if fresh.any() else candidates
        )
        slots["ready"] = slots.full(True)

    def settle(
        self, slots: Slots, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> tuple[Array, Array]:
        reference = self.ledger.baseline.reference[slots.index]
        closeness = torch.from_numpy(self.context.oracle.closeness(verdicts.scores, reference)).to(slots["closeness"])
        slots["moves"] = choose(closeness >= slots["closeness"], moves, slots["moves"])
        slots["closeness"] = slots["closeness"].maximum(closeness)
        return super().settle(slots, rows, moves, inputs, verdicts)


class Bisect(Attempt):
    """From a move on which all the models have flipped, halves the way back to where only some have."""

    def prepare(self, slots: Slots) -> None:
        slots["near"], slots["far"] = slots.full(0.0), slots.full(1.0)

    def advance(self, slots: Slots) -> None:
        seeds, share = slots["seeds"], (slots["near"] + slots["far"]) / 2
        start = self.constraint.start(seeds)
        slots["candidates"] = self.constraint.between(seeds, start, slots["moves"], share, Streams(slots["key"]))
        slots["ready"] = slots.full(True)

    def settle(
        self, slots: Slots, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> tuple[Array, Array]:
        over = self.ledger.record(self.task, slots.index, moves, inputs, verdicts)
        # The middle of the band lies where the models' leads sum to nothing.
        holds = self.context.oracle.holds(verdicts.scores, self.ledger.baseline.reference[slots.index])  # type: ignore[attr-defined]
        past = torch.from_numpy(holds.min(axis=1) + holds.max(axis=1) < 0).to(self.context.device)
        share = (slots["near"] + slots["far"]) / 2
        slots["near"], slots["far"] = (
            torch.where(past, slots["near"], share),
            torch.where(past, share, slots["far"]),
        )
        return over, ~over & (slots.steps_left <= 0) & (self.onward is not None)

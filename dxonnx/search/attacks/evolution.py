"""Keeps a random change to the best move so far whenever it is no further from a finding. It needs no gradients."""

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, Settled, one_pass
from dxonnx.search.attacks.bisection import after_overshoot
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

_FIRST_SHARE = 0.5
_SHARE_FALLS_TO = 0.04
"""The share of a move that is redrawn starts at a half, to explore, and ends at a twenty-fifth of that, to refine."""
_STEPS_A_FRESH_DRAW = 20
"""The first twentieth of the steps draws whole moves, to start from a good one."""
_OPENING_STEPS = 16
_OPENING_SHARE = 4


def evolve(tools: SearchTools, progress: ConstraintProgress, steps: int) -> Pass:
    """Makes a pass of `Evolution` with `steps` steps for each seed."""
    return one_pass(Evolution(tools, progress, after_overshoot(tools, progress)), steps)


def opening_steps(budget: int) -> int:
    """Gives the few steps of evolution that come before any gradient, where some moves have none."""
    return min(_OPENING_STEPS, budget // _OPENING_SHARE)


class EvolutionState(BatchState):
    """What an evolution keeps for each row."""

    closeness: Tensor
    """Of `moves`, the best so far."""


class Evolution(Attack[EvolutionState]):
    """A (1+1) evolution strategy: it mutates each row's best move, and keeps the child unless that is worse."""

    state = EvolutionState

    def prepare(self, batch: EvolutionState, work_rows: Array) -> None:
        batch.closeness = batch.full(-torch.inf)

    def advance(self, batch: EvolutionState) -> None:
        streams = batch.streams()
        size = _FIRST_SHARE * _SHARE_FALLS_TO ** (batch.age / batch.steps) * (0.5 + streams.uniform())
        batch.candidates = self.constraint.mutate(batch.seeds, batch.moves, size, streams)
        fresh = (batch.age < batch.steps // _STEPS_A_FRESH_DRAW) & (not self.constraint.blind)
        if fresh.any():
            batch.candidates = choose(fresh, self.constraint.sample(batch.seeds, streams), batch.candidates)
        batch.ready = batch.full(True)

    def settle(self, batch: EvolutionState, rows: Array, candidates: Candidates) -> Settled:
        reference = self.tools.verifier.reference(self.constraint, candidates.index, candidates.moves)
        reached = self.oracle.objective.closeness(candidates.verdicts.scores, reference)
        closeness = torch.from_numpy(reached).to(batch.closeness)
        batch.moves = choose(closeness >= batch.closeness, candidates.moves, batch.moves)
        batch.closeness = batch.closeness.maximum(closeness)
        return super().settle(batch, rows, candidates)

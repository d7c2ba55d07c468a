"""Decides one seed under one constraint: by trying all its inputs where they are few, and else by a solver."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.constraints.geometric import Shift
from dxonnx.constraints.noise import Noise
from dxonnx.constraints.occlusion import Occlusion
from dxonnx.constraints.photometric import Lighting
from dxonnx.inputs.form import Array
from dxonnx.proofs.base import Candidate, Deadline, Open, Outcome, Problem, Proved
from dxonnx.proofs.claims import claims_of
from dxonnx.proofs.errors import OUT_OF_TIME, NotCovered
from dxonnx.proofs.regions import SeedRegion, region_of
from dxonnx.proofs.solvers import Solvers
from dxonnx.search.tables.options import Options, Unit
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

TRYING_ALL = "trying every input"
_FEW_INPUTS = 2048
"""Up to this many are tried before a solver is asked, which would take as long."""
_MOST_INPUTS = 2**16
"""Up to this many are tried where the solvers leave a seed open."""
_FEW_FEATURES = 3
"""With more, trees nearly always cut a region into too many pieces to try."""
_MOST_CHOICES = 2**24
"""Inputs times the values that may change, which are held in full while they are tried."""
_VALUES_AT_ONCE = 2**18

Decision = tuple[Outcome, str]
"""An outcome, with the name of the method that gave it."""


class _NoSuchMove(Exception):
    """The constraint's moves miss one of the inputs that it allows, if only by the last bit."""


class ProofJob:
    """One seed under one constraint. `decide` leaves in `found` the first input that is a finding, if any is."""

    def __init__(self, tools: SearchTools, solvers: Callable[[], Solvers], constraint: Constraint, index: int) -> None:
        """`solvers` reads the models at its first call, which only a job that needs them makes."""
        self._tools = tools
        self._context = context = tools.context
        self._read_solvers = solvers
        self.constraint = constraint
        self._index = np.array([index])
        self._seed = context.seeds.take(self._index)
        self._extras = context.extras(self._index)
        self.found: Candidates | None = None
        self._has_failed = False
        """Whether the oracle has failed any input, even one that breaks the rules."""

    @property
    def has_few_moves(self) -> bool:
        """Tells whether the listed moves are all that the constraint allows. An angle, say, may lie between them."""
        constraint = self.constraint
        is_whole = type(constraint) is Shift or (type(constraint) is Lighting and constraint.form.quantum > 0)
        return is_whole and constraint.listing() is not None

    def decide(self, deadline: Deadline, radius: float | None = None) -> Decision:
        """Decides the seed. With a `radius`, it takes only that much noise, and spends little on it."""
        self.found = None
        try:
            for model in (each for each in self._context.model_set.models if each.is_random):
                raise NotCovered(f"{model.name} gives other answers when it is asked again")
            if self.has_few_moves and (listing := self.constraint.listing()) is not None:
                moves = listing.to(self._context.tensor(self._seed))
                return self._try_all(moves.split(self._context.batch_size), deadline), TRYING_ALL
            region = region_of(self.constraint, self._seed[0])
            if radius is not None:
                region = region.within(region.seed - radius, region.seed + radius)
                region = region if self.constraint.settings.linf else replace(region, l2=radius)
            return self._decide_region(region, deadline, quick=radius is not None)
        except NotCovered as gap:
            return Open(str(gap)), ""

    def _decide_region(self, region: SeedRegion, deadline: Deadline, quick: bool) -> Decision:
        if outcome := self._try_region(region, _FEW_INPUTS, deadline):
            return outcome, TRYING_ALL
        try:
            decision = self._solve(region, deadline, quick)
        except NotCovered as gap:
            decision = Open(str(gap)), ""
        is_open = isinstance(decision[0], Open) and not (quick or deadline.passed)
        if is_open and (outcome := self._try_region(region, _MOST_INPUTS, deadline)):
            return outcome, TRYING_ALL
        return decision

    def _solvers(self, deadline: Deadline) -> Solvers:
        with deadline.paused():
            return self._read_solvers()

    def _solve(self, region: SeedRegion, deadline: Deadline, quick: bool) -> Decision:
        """Has the solvers decide each claim of the seed."""
        context = self._context
        reference = self._tools.predictions.reference[self._index]
        decisions = []
        for part, claim in claims_of(context.oracle_of(self.constraint), reference, region, context.model_set.models):
            problem = Problem(part, claim, lambda inputs: self._first_finding(region, inputs), deadline, self._extras)
            decisions.append(self._solvers(deadline).solve(replace(problem, quick=quick)))
            if self.found:
                return decisions[-1]
        proofs = [(outcome, method) for outcome, method in decisions if isinstance(outcome, Proved)]
        unproved = (each for each in decisions if not isinstance(each[0], Proved))
        return next(unproved, None) or max(proofs, key=lambda each: each[0].slack, default=(Proved(0), TRYING_ALL))

    def _try_region(self, region: SeedRegion, most: int, deadline: Deadline) -> Outcome | None:
        """Tries all of a region's inputs, or one for each set of leaves that they reach. Gives None for too many."""
        free = region.free
        if region.shift is not None:
            return None
        if (region.counts[free] - 1).sum() <= most:
            values = {index: region.values(index) for index in free.tolist()}
            if outcome := self._try_combinations(region, values, most, deadline):
                return outcome
        has_trees = any(self._context.tree_models)
        if not has_trees or (most == _FEW_INPUTS and len(free) > _FEW_FEATURES):
            return None
        deciding = self._solvers(deadline).deciding_values(region, self._extras)
        self._has_failed = False
        outcome = None if deciding is None else self._try_combinations(region, deciding, most, deadline)
        # An input that breaks the rules may stand for others that keep them.
        return None if isinstance(outcome, Proved) and self._has_failed else outcome

    def _try_combinations(
        self, region: SeedRegion, values: dict[int, Array], most: int, deadline: Deadline
    ) -> Outcome | None:
        """Tries every way to combine these values of some indexes. Gives None if there are over `most`."""
        context = self._context
        units = [Unit(index, own[own != region.seed[index]]) for index, own in values.items()]
        options = Options(region.seed, [unit for unit in units if len(unit.values)], region.max_changed)
        choices = options.every_choice(min(most, _MOST_CHOICES // max(len(units), 1)))
        if choices is None:
            return None
        size = max(_VALUES_AT_ONCE // len(region.seed), 1) if context.seeds.form.features else context.batch_size

        def batches() -> Iterator[Tensor]:
            for start in range(0, len(choices), size):
                rows = options.rows(choices[start : start + size])
                moves = self._moves(rows)
                made = self._inputs(moves).reshape(rows.shape)
                if not np.array_equal(made, rows.astype(made.dtype), equal_nan=True):
                    raise _NoSuchMove
                yield moves

        try:
            return self._try_all(batches(), deadline)
        except _NoSuchMove:
            return None

    def _try_all(self, batches: Iterable[Tensor], deadline: Deadline) -> Outcome:
        for moves in batches:
            if deadline.passed:
                return Open(OUT_OF_TIME)
            if (finding := self._try(moves)) is not None:
                return Candidate(finding)
        # The runtimes themselves have answered, and only another batch could move a score.
        return Proved(0.0)

    def _seeds(self, count: int) -> Tensor:
        return self._context.tensor(self._seed.repeat(count, axis=0))

    def _inputs(self, moves: Tensor) -> Array:
        return self._context.stored(self.constraint.apply(self._seeds(len(moves)), moves))

    def _moves(self, inputs: Array) -> Tensor:
        """Gives the moves that make these flat inputs, or for lighting the nearest ones."""
        constraint = self.constraint
        seeds = self._seeds(len(inputs))
        rows = self._context.tensor(inputs).reshape(seeds.shape)
        if isinstance(constraint, FeaturesConstraint):
            return constraint.moves_for(seeds, rows)
        changes = (rows - seeds).nan_to_num().flatten(1)
        if isinstance(constraint, Noise):
            return changes
        if isinstance(constraint, Occlusion):
            witness = {"at": constraint.settings.at}
            return torch.cat([next(constraint.moves_to(seeds[:1], row[None], witness)) for row in rows])
        shifts = changes.gather(1, changes.abs().argmax(dim=1, keepdim=True))[:, 0].tolist()
        return seeds.new_tensor([next(constraint.moves_to(seeds, rows, {"shift": x}))[0].tolist() for x in shifts])

    def _first_finding(self, region: SeedRegion, inputs: Array) -> Array | None:
        """Brings a solver's inputs within the rules as far as it can, and tries them."""
        constraint = self.constraint
        inputs = region.nearest(np.asarray(inputs, np.float64).reshape(len(inputs), -1))
        seeds = self._seeds(len(inputs))
        if isinstance(constraint, FeaturesConstraint) and region.relations:
            inputs = self._context.stored(constraint.mended(seeds, seeds, self._context.tensor(inputs)))
        moves = self._moves(inputs)
        return self._try(constraint.project(seeds, moves) if isinstance(constraint, Noise) else moves)

    def _try(self, moves: Tensor) -> Array | None:
        """Has the runtimes judge some moves, and gives the flat input of the first that is a finding."""
        constraint = self.constraint
        indexes = self._index.repeat(len(moves))
        inputs = self._inputs(moves)
        verdicts = self._tools.verifier.judge(constraint, indexes, moves, inputs)
        self._tools.usage.queries += len(moves)
        for row in np.flatnonzero(verdicts.found).tolist():
            self._has_failed = True
            witness = constraint.witness(self._seed[0], moves[row].cpu().numpy())
            if constraint.check(self._seed[0], inputs[row], witness) is None:
                self.found = self.found or Candidates(indexes, moves, inputs, verdicts).one(row)
                return np.asarray(inputs[row], np.float64).reshape(-1)
        return None

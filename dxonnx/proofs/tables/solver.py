"""Decides a seed for trees, linear models and small networks: by bounds where they do, and else by HiGHS."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample, rows_of
from dxonnx.models.model import Model
from dxonnx.proofs.base import WITHIN_SLACK, Candidate, Open, Outcome, Problem, Proved, Solver
from dxonnx.proofs.claims import Case
from dxonnx.proofs.errors import OUT_OF_TIME, NotCovered
from dxonnx.proofs.feeding import largest_cutoff, require_plain_arithmetic
from dxonnx.proofs.regions import SeedRegion
from dxonnx.proofs.tables.encoding import Encoding
from dxonnx.proofs.tables.pieces import Pieces, cut
from dxonnx.proofs.tables.program import Expressions
from dxonnx.proofs.tables.reading import Scores, TableModel, read_table_model
from dxonnx.proofs.tables.tensors import Sums
from dxonnx.proofs.tables.terms import ForestTerms, Terms
from dxonnx.tasks.class_head import ClassHead
from dxonnx.tasks.head import PlainHead
from dxonnx.text import reason

_LEAST_SLACK = 1e-6
"""For HiGHS's own tolerances, and for the runtime's approximation of a sigmoid or a softmax."""
_MOST_CLOSE_CALLS = 16
"""How many inputs within the slack of a case are ruled out one by one, before the seed is left open."""
_ANY_SOLUTION = 1e9
_NEARLY_BEST = 0.1
"""Gaps at which HiGHS stops. Its first solution is nearly always a finding."""
_WIDEST_LEAD = 10.0
"""In logits. Past this a rounded probability says little, so a reading is checked only on smaller leads."""
_CHECK_ROUNDING = 1e-5
_OUTSIDE_THE_RULES = "the solver's input breaks a rule that is not linear, or is no finding"


@dataclass(frozen=True, eq=False)
class _Condition:
    """Says that the models' terms, with these weights by model, add up to at least 0."""

    weights: dict[int, Array]
    error: float
    """How far the runtimes' rounding may move that sum."""
    slack: float
    """The same in the units of the scores."""


class TableSolver(Solver):
    """Is exact, but for its slack, for `l2`, and for relations that are not linear."""

    name = "an exact program"

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        self._form = form
        self._models = []
        for model in models:
            require_plain_arithmetic(model)
            try:
                self._models.append(read_table_model(model, form, sample))
                _check_reading(self._models[-1], sample)
            except (ModelError, ValueError, TypeError, LookupError) as error:
                # Its runtime runs the model, so a failure here costs only its proofs.
                raise NotCovered(f"the solver can't read {model.name} ({reason(error)})") from error

    def deciding_values(self, region: SeedRegion, extras: Extras) -> dict[int, Array] | None:
        if any(model.summed_columns.size for model in self._models):
            return None
        pieces = cut(region, self._models, extras)
        is_first = np.zeros(pieces.low.shape, bool)
        for model in self._models:
            for block in (each for each in Terms(model, pieces, extras).blocks if isinstance(each, ForestTerms)):
                tests, cuts = np.nonzero(np.diff(block.holds, axis=1))
                # Beyond each cut, the first piece as seen from the seed.
                is_first[block.slots[tests], cuts + (cuts >= pieces.at_seed[block.slots[tests]])] = True
        return {int(each): pieces.examples[slot, is_first[slot]] for slot, each in enumerate(pieces.features)}

    def solve(self, problem: Problem) -> Outcome:
        pieces = cut(problem.region, self._models, problem.extras)
        terms = [Terms(model, pieces, problem.extras) for model in self._models]
        programs = _Programs(problem, pieces, terms, self._models, self._form)
        slack = 0.0
        left_open = None
        for case in problem.claim.cases:
            if problem.deadline.passed:
                return Open(OUT_OF_TIME)
            conditions = []
            for row, limit in zip(case.rows.tolist(), case.limits.tolist(), strict=True):
                if limit == -math.inf:
                    continue
                condition = _condition(self._models, terms, problem.claim.forms[row], limit)
                conditions.append(condition)
                slack = max(slack, condition.slack)
                if sum(terms[i].most(own[None])[0] for i, own in condition.weights.items()) + condition.error < 0:
                    break
            else:
                outcome = programs.refute(case, conditions)
                if isinstance(outcome, Candidate):
                    return outcome
                left_open = left_open or outcome
        return left_open or Proved(slack)


def _condition(models: Sequence[TableModel], terms: Sequence[Terms], form: Array, limit: float) -> _Condition:
    """Writes a condition on the scores as one on the terms."""
    weights: dict[int, Array] = {}
    error = _LEAST_SLACK
    scale = 1.0
    for index, model in enumerate(models):
        ends = np.cumsum([len(output.source.offset) for output in model.outputs])
        for output, own in zip(model.outputs, np.split(form[index], ends[:-1]), strict=True):
            if not own.any():
                continue
            factors = output.source.weights @ own
            limit -= float(output.source.offset @ own)
            if output.are_shares:
                # A lead of one logarithm over another is a ratio of the two shares, whose sum is 1.
                larger = 1 / (1 + math.exp(-limit))
                factors = np.where(factors > 0, 1 - larger, -larger * (factors < 0))
                limit, scale = 0.0, 1 / max(larger * (1 - larger), _LEAST_SLACK)
            sums = _values(output).over(model.terms)
            weights[index] = weights.get(index, 0) + factors @ sums.weights
            error += float(np.abs(factors) @ terms[index].error(sums))
    first = weights.setdefault(next(iter(weights), 0), np.zeros(models[0].terms))
    first[0] -= limit
    return _Condition(weights, error, error * scale)


def _values(output: Scores) -> Sums:
    """Gives the values that the output's source reads. A single share stands for those of two classes."""
    flat = output.sums.reshaped((math.prod(output.sums.shape),))
    if output.are_shares and flat.shape == (1,):
        return flat.through(np.array([[-1.0, 1.0]])).plus(Sums.constant(np.array([1.0, 0.0])))
    return flat


class _Programs:
    """Hands one problem's cases to HiGHS. Each program holds only the models that its case is about."""

    def __init__(
        self, problem: Problem, pieces: Pieces, terms: Sequence[Terms], models: Sequence[TableModel], form: InputSpec
    ) -> None:
        self._problem = problem
        self._pieces = pieces
        self._terms = terms
        self._models = models
        self._form = form
        self._encodings: dict[frozenset[int], Encoding] = {}

    def refute(self, case: Case, conditions: Sequence[_Condition]) -> Candidate | Open | None:
        """Gives None once it has shown that no input meets the case."""
        problem = self._problem
        models = frozenset(index for condition in conditions for index in condition.weights)
        if models not in self._encodings:
            self._encodings[models] = Encoding(self._pieces, {index: self._terms[index] for index in sorted(models)})
        encoding = self._encodings[models]
        (excess,) = encoding.program.variables(1, 0, 1)
        further = []
        for condition in conditions:
            sums = [encoding.terms[index].combined(own[None]) for index, own in condition.weights.items()]
            allowed = Expressions.constants(np.array([condition.error])) - Expressions.of(np.array([excess]))
            further.append(sum(sums, allowed))
        gap = _ANY_SOLUTION
        for _ in range(_MOST_CLOSE_CALLS):
            try:
                solution = encoding.program.maximise(excess, further, problem.deadline, gap)
            except TimeoutError:
                return Open(OUT_OF_TIME)
            if solution is None:
                return None
            inputs = problem.region.nearest(encoding.input_of(solution)[None])
            if (finding := problem.first_finding(inputs)) is not None:
                return Candidate(finding)
            is_met = self._is_met(case, inputs)
            if not is_met and (other := encoding.other_than(solution)):
                further.append(other)
            elif gap == _NEARLY_BEST:
                return Open(_OUTSIDE_THE_RULES if is_met else WITHIN_SLACK)
            gap = _NEARLY_BEST
        return Open(WITHIN_SLACK)

    def _is_met(self, case: Case, inputs: Array) -> bool:
        """Tells whether the runtimes' own scores on one input meet the case."""
        stored = inputs.reshape(1, *self._form.shape).astype(self._form.dtype)
        scores = np.vstack([each.model.scores(stored, self._problem.extras) for each in self._models])
        return not ((self._problem.claim.forms[case.rows] * scores).sum(axis=(1, 2)) < case.limits).any()


def _check_reading(model: TableModel, sample: Sample) -> None:
    """Raises `NotCovered` unless the scores that were read from the graph are the runtime's on each seed."""
    for row, scores in enumerate(model.model.scores(*sample)):
        inputs, extras = rows_of(sample, slice(row, row + 1))
        seed = inputs.reshape(-1).astype(np.float64)
        if np.isnan(scores).any():
            continue
        terms = Terms(model, cut(SeedRegion(seed, seed, seed, np.zeros(len(seed))), [model], extras), extras)
        for form, value, allowed in _comparable(model, scores):
            for side in (1, -1):
                condition = _condition([model], [terms], side * form[None], side * value - allowed)
                if terms.most(condition.weights[0][None])[0] + condition.error < 0:
                    raise NotCovered(f"the solver's reading of {model.model.name} differs from its runtime")


def _comparable(model: TableModel, scores: Array) -> Iterator[tuple[Array, float, float]]:
    """Yields forms with their values and what those may be off by. A classifier's are the leads of its top class."""
    start = 0
    for output in model.model.outputs:
        forms = np.eye(len(scores))[start : start + output.width]
        start += output.width
        if isinstance(output.head, ClassHead):
            forms = forms[(forms @ scores).argmax()] - forms
        for form in forms[forms.any(axis=1)]:
            value = float(form @ scores)
            if isinstance(output.head, PlainHead):
                yield form, value, _CHECK_ROUNDING * (1 + abs(value))
            elif (size := abs(value) + largest_cutoff([model.model])) < _WIDEST_LEAD:
                yield form, value, _CHECK_ROUNDING * (1 + math.exp(size))

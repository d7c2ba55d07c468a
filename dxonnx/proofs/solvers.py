"""Picks the solvers that cover a run's models, and asks them in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample
from dxonnx.model_files.ensembles import OPERATORS
from dxonnx.models.model import Model
from dxonnx.proofs.base import OUT_OF_TIME, Open, Outcome, Problem, Proved, Solver
from dxonnx.proofs.claims import Case, Claim
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.regions import Region
from dxonnx.proofs.tables.solver import TableSolver


def _has_trees(model: Model) -> bool:
    return not OPERATORS.isdisjoint(model.file.operators)


class Solvers:
    """All the solvers for some models, the quickest first. Each is built when it is first needed."""

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        self._arguments = models, form, sample
        self._kinds: list[type[Solver]] = []
        networks = [model for model in models if not _has_trees(model)]
        if len(networks) < len(models) or form.features:
            self._kinds.append(TableSolver)
        if 0 < len(networks) < len(models):
            # A program is slow with ReLUs in it, and quick with a linear model.
            self._kinds.insert(0 if any("Relu" in model.file.operators for model in networks) else 1, EachAlone)
        self._built: dict[type[Solver], Solver | None] = {}
        self._gap = "no solver covers these models"

    def _usable(self) -> Iterator[Solver]:
        for kind in self._kinds:
            if kind not in self._built:
                try:
                    self._built[kind] = kind(*self._arguments)
                except NotCovered as gap:
                    self._built[kind], self._gap = None, str(gap)
            if solver := self._built[kind]:
                yield solver

    def prepare(self) -> None:
        """Reads the models, so that no seed's time is spent on that."""
        next(self._usable(), None)

    def solve(self, problem: Problem) -> tuple[Outcome, str]:
        """Gives the first outcome that is not open, with its solver's name."""
        left_open = gap = None
        for solver in self._usable():
            try:
                outcome = solver.solve(problem)
            except NotCovered as error:
                gap = str(error)
                continue
            if not isinstance(outcome, Open):
                return outcome, solver.name
            left_open = outcome
            if outcome.reason == OUT_OF_TIME:
                break
        return left_open or Open(gap or self._gap), ""

    def deciding_values(self, region: Region, extras: Extras) -> dict[int, Array] | None:
        """Gives what `Solver.deciding_values` does."""
        solver = next(self._usable(), None)
        try:
            return solver.deciding_values(region, extras) if solver else None
        except NotCovered:
            return None


class EachAlone(Solver):
    """For trees beside a network: holds each model to its own answer, with the solver that suits it.

    That asks more than the claim does, so it can only prove a seed round which no model gives way.
    """

    name = "each model held to its own answer"

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        self._solvers = [Solvers([model], form, sample) for model in models]
        for solvers in self._solvers:
            solvers.prepare()

    def solve(self, problem: Problem) -> Outcome:
        forms = problem.claim.forms
        involved = forms.any(axis=2)
        owners = np.where(involved.sum(axis=1) == 1, involved.argmax(axis=1), -1)
        by_model: dict[int, dict[bytes, Case]] = {}
        for case in problem.claim.cases:
            if not len(case.rows) or (model := int(owners[case.rows[0]])) < 0:
                raise NotCovered("the models' values have to be bounded together")
            is_own = owners[case.rows] == model
            own = Case(case.rows[is_own], case.limits[is_own])
            by_model.setdefault(model, {})[own.rows.tobytes() + own.limits.tobytes()] = own
        slack = 0.0
        for model, cases in by_model.items():
            claim = Claim(forms[:, [model]], list(cases.values()))
            outcome, _ = self._solvers[model].solve(replace(problem, claim=claim))
            if not isinstance(outcome, Proved):
                return outcome
            slack = max(slack, outcome.slack)
        return Proved(slack)

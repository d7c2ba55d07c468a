"""Picks the solvers that cover a run's models, and asks them in turn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample
from dxonnx.model_files.ensembles import OPERATORS
from dxonnx.models.model import Model
from dxonnx.proofs.base import Open, Outcome, Problem, Proved, Solver
from dxonnx.proofs.claims import Case, SeedClaim
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.networks.solver import NetworkSolver
from dxonnx.proofs.regions import SeedRegion
from dxonnx.proofs.tables.solver import TableSolver


def _has_trees(model: Model) -> bool:
    return not OPERATORS.isdisjoint(model.file.operators)


class Solvers:
    """All the solvers for some models, the quickest first."""

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        networks = [model for model in models if not _has_trees(model)]
        kinds: list[type[Solver]] = [TableSolver] if len(networks) < len(models) or form.features else []
        if networks:
            # A program is slow with ReLUs in it, and quick with a linear model.
            place = 0 if any("Relu" in model.file.operators for model in networks) else 1
            kinds.insert(place, NetworkSolver if len(networks) == len(models) else EachAlone)
        self._solvers: list[Solver] = []
        gaps = {}
        for kind in kinds:
            try:
                self._solvers.append(kind(models, form, sample))
            except NotCovered as gap:
                gaps[kind] = str(gap)
        # Bounds take no texts or whole numbers, which says little of a pipeline that has an encoder.
        is_pipeline = any(spec.dtype != "float32" for model in models for spec in model.file.inputs)
        self._gap = gaps[TableSolver] if is_pipeline and TableSolver in gaps else next(iter(gaps.values()), "")

    def solve(self, problem: Problem) -> tuple[Outcome, str]:
        """Gives the first outcome that is not open, with its solver's name. Each gets its share of the time."""
        left_open = None
        gap = self._gap
        for index, solver in enumerate(self._solvers):
            try:
                outcome = solver.solve(replace(problem, deadline=problem.deadline.part(len(self._solvers) - index)))
            except NotCovered as error:
                gap = str(error)
                continue
            if not isinstance(outcome, Open):
                return outcome, solver.name
            left_open = outcome
        return left_open or Open(gap), ""

    def deciding_values(self, region: SeedRegion, extras: Extras) -> dict[int, Array] | None:
        """Gives what `Solver.deciding_values` does."""
        try:
            return self._solvers[0].deciding_values(region, extras) if self._solvers else None
        except NotCovered:
            return None


class EachAlone(Solver):
    """For trees beside a network: holds each model to its own answer, with the solver that suits it.

    That asks more than the claim does, so it can only prove a seed round which no model gives way.
    """

    name = "each model held to its own answer"

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        self._solvers = [Solvers([model], form, sample) for model in models]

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
            claim = SeedClaim(forms[:, [model]], list(cases.values()))
            outcome, _ = self._solvers[model].solve(replace(problem, claim=claim))
            if not isinstance(outcome, Proved):
                return outcome
            slack = max(slack, outcome.slack)
        return Proved(slack)

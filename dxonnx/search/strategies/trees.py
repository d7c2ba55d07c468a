"""The `trees` strategy: breeds rows from one value for each interval between the trees' thresholds."""

from collections.abc import Iterator

from dxonnx.config.settings import SearchSettings
from dxonnx.inputs.form import InputSpec
from dxonnx.search.attack import Pass
from dxonnx.search.attacks.evolution import evolve
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.blackbox import BlackBox, borrowed_gradient_passes
from dxonnx.search.strategies.random import chance_steps, random_passes
from dxonnx.search.tables.value_attack import TRIES_A_STEP, can_try_values, value_passes
from dxonnx.search.tools import SearchTools

_SINGLE_STEPS = 150
_SINGLE_SHARE = 4
"""Borrowed gradients, and the evolution at the end, each get up to this many steps and a quarter of the budget."""


class Trees(BlackBox):
    """Searches a table's rows by the trees' thresholds. Under any other constraint, it is `blackbox`."""

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        context = tools.context
        constraint = progress.constraint
        if not can_try_values(constraint):
            yield from super().plan(tools, progress)
            return
        chance = chance_steps(context.steps // TRIES_A_STEP)
        if all(tree_model and tree_model.is_all_trees for tree_model in context.tree_models):
            yield from value_passes(tools, progress, constraint, context.steps - chance)
            yield from random_passes(tools, progress, chance)
            return
        steps = min(context.steps // _SINGLE_SHARE, _SINGLE_STEPS)
        yield from borrowed_gradient_passes(tools, progress, steps)
        yield from value_passes(tools, progress, constraint, context.steps - steps - chance)
        yield from random_passes(tools, progress, chance)
        # A smooth model may disagree only between two of the values that were tried.
        yield evolve(tools, progress, steps)

    def with_defaults(
        self, settings: SearchSettings, form: InputSpec, cost: int, criterion_named: bool
    ) -> SearchSettings:
        filled = super().with_defaults(settings, form, cost, criterion_named)
        if settings.steps or form.features is None:
            return filled
        return filled.model_copy(update={"steps": TRIES_A_STEP * (filled.steps or 1)})


STRATEGY = Trees()

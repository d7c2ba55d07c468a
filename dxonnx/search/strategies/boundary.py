"""The `boundary` strategy: cheap tries on every seed first, then effort on the seeds that came close."""

from collections.abc import Iterator
from dataclasses import replace

from dxonnx.constraints.texts.edits import EditConstraint
from dxonnx.search.ascent import BOLD
from dxonnx.search.attack import Pass, one_pass
from dxonnx.search.attacks.evolution import evolve, opening_steps
from dxonnx.search.attacks.margin import MarginAttack, directions_of
from dxonnx.search.attacks.scan import scan
from dxonnx.search.attacks.text_edits import edit_passes
from dxonnx.search.drafts import draft_passes
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.strategies.crossings import QUICK_STEPS, CrossingPlanner
from dxonnx.search.strategies.random import chance_steps, closing_passes, random_passes
from dxonnx.search.tools import SearchTools

_BUDGET_A_LONG_PUSH = 80
"""The budget pays for a longer push in one more direction with each so many steps."""


class Boundary(Strategy):
    """Takes one model at a time across its decision boundary, and closes with random moves."""

    steps = 600

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        constraint = progress.constraint
        budget = tools.context.steps
        if isinstance(constraint, EditConstraint):
            yield from edit_passes(tools, progress, constraint, budget - chance_steps(budget))
            yield from random_passes(tools, progress, chance_steps(budget))
            return
        if (listing := constraint.listing()) is not None:
            yield from scan(tools, progress, listing)
            return
        yield from draft_passes(tools, progress, self.plan)
        if constraint.blind:
            yield evolve(tools, progress, opening_steps(budget))
        else:
            progress.reserve = chance_steps(budget)
        if tools.predictions.has_rivals:
            steps = budget // 2 if constraint.blind else budget
            yield from CrossingPlanner(tools, progress, steps, breeds=True).passes()
        if tools.context.oracle.objective.needs_wide_margin:
            yield from margin_passes(tools, progress)
        if constraint.blind:
            yield from random_passes(tools, progress, chance_steps(budget))
            yield evolve(tools, progress, budget)
        # A gradient says nothing of what lies beyond a plateau or a cliff, so no seed is given up on its word.
        yield from closing_passes(tools, progress)


def margin_passes(tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
    """Yields passes that push the models apart.

    The direction that is nearest a finding comes first, then each in turn, then longer tries, some from random starts.
    """
    smooth = progress.constraint.smooth
    steps = QUICK_STEPS if smooth else progress.constraint.greedy_steps
    count = len(directions_of(tools.context))
    if not count:
        return
    for direction in (None, *range(count)):
        yield one_pass(MarginAttack(tools, progress, BOLD, direction), steps)
    exploring = replace(BOLD, explore=True)
    for direction in range(min(count, tools.context.steps // _BUDGET_A_LONG_PUSH)):
        restarts = smooth and direction % 2 == 1
        yield one_pass(MarginAttack(tools, progress, exploring, direction, restarts), 2 * steps)


STRATEGY = Boundary()

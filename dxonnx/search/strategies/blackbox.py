"""The `blackbox` strategy: borrows the gradients of the models that have them, then searches by the scores alone."""

from collections.abc import Iterator

from dxonnx.constraints.texts.edits import EditConstraint
from dxonnx.search.attack import Pass
from dxonnx.search.attacks.evolution import evolve, opening_steps
from dxonnx.search.attacks.scan import scan
from dxonnx.search.attacks.text_edits import edit_passes
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.strategies.boundary import margin_passes
from dxonnx.search.strategies.crossings import CrossingPlanner
from dxonnx.search.strategies.random import chance_steps, random_passes
from dxonnx.search.tools import SearchTools

_BRIEF_SHARE = 4
"""The borrowed gradients get a quarter of the steps, and so does the first evolution."""
_LONG_EVOLUTIONS = 3
"""One that overshoots ends early, so a seed can have steps left for another."""


class BlackBox(Strategy):
    """Searches by evolution and random moves, after any gradients that some of the models offer."""

    steps = 600
    needs_gradients = False

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        context = tools.context
        if isinstance(progress.constraint, EditConstraint):
            chance = chance_steps(context.steps)
            yield from edit_passes(tools, progress, progress.constraint, context.steps - chance)
            yield from random_passes(tools, progress, chance)
            return
        if (listing := progress.constraint.listing()) is not None:
            yield from scan(tools, progress, listing)
            return
        yield evolve(tools, progress, opening_steps(context.steps) if progress.constraint.blind else 0)
        yield from borrowed_gradient_passes(tools, progress, context.steps // _BRIEF_SHARE)
        yield evolve(tools, progress, context.steps // _BRIEF_SHARE)
        yield from random_passes(tools, progress, chance_steps(context.steps))
        for _ in range(_LONG_EVOLUTIONS):
            yield evolve(tools, progress, context.steps)


def borrowed_gradient_passes(tools: SearchTools, progress: ConstraintProgress, steps: int) -> Iterator[Pass]:
    """Follows the gradients of those models that have them, since what moves one model often parts it from another."""
    context = tools.context
    if tools.predictions.has_rivals:
        yield from CrossingPlanner(tools, progress, steps).passes()
    elif len(context.followed_models) > 1 or len(context.followed_models) == len(context.torch_models):
        yield from margin_passes(tools, progress)


STRATEGY = BlackBox()

"""What the search asks of a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from dxonnx.config.settings import SearchSettings
from dxonnx.inputs.form import InputSpec
from dxonnx.search.attack import Pass
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools

_MOST_STEPS = ((50_000_000, 600), (1_000_000_000, 160))
"""Below so many multiplications an input, so many steps: a default run takes minutes whatever the models."""
_MOST_STEPS_OF_LARGE_MODELS = 24
_UNTIL_COVERAGE_SHARE = 4
"""A run that is there for its coverage spends most of its steps on that."""


class Strategy(ABC):
    """A plan of passes over the seeds, under one constraint.

    The search runs each pass on the seeds that are still open, and every constraint's first pass before any second
    one, so a plan starts with its cheapest tries. A strategy keeps no state itself: what lasts from step to step goes
    in its attacks' `BatchState`. It draws random numbers only from `batch.streams()`, so that a seed's search doesn't
    depend on the other seeds. It works with every task and constraint, and can't make a false finding, since only the
    verifier makes any. `tests/search/test_strategies.py` holds every strategy to this.
    """

    steps: ClassVar[int]
    """The default for one seed and constraint."""
    needs_gradients: ClassVar[bool] = True

    @abstractmethod
    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        """Yields the passes under one constraint, the cheapest first. All are taken before the first one runs."""

    def defaults(self, form: InputSpec) -> dict[str, float]:
        """Gives this strategy's values for settings that the user left open."""
        return {}

    def with_defaults(
        self, settings: SearchSettings, form: InputSpec, cost: int, criterion_named: bool
    ) -> SearchSettings:
        """Fills in the settings that were left open. `cost` is the multiplications for one input in all the models."""
        affordable = next((steps for limit, steps in _MOST_STEPS if cost < limit), _MOST_STEPS_OF_LARGE_MODELS)
        steps = settings.steps or min(self.steps, affordable)
        defaults = {
            "steps": steps,
            "coverage_steps": steps * self._coverage_share(settings, criterion_named),
            "objective": "probabilities",
            "lambda1": 1.0,
            "lambda2": 0.0,
            **self.defaults(form),
        }
        filled = {key: x for key, x in defaults.items() if getattr(settings, key) is None}
        # The search for targets follows gradients, whatever steps it was given.
        return settings.model_copy(update=filled if self.needs_gradients else filled | {"coverage_steps": 0})

    def _coverage_share(self, settings: SearchSettings, criterion_named: bool) -> int:
        """Gives the steps of the search for targets for each of the plain search's. A `lambda2` of 0 asks for none."""
        if settings.lambda2 == 0:
            return 0
        return _UNTIL_COVERAGE_SHARE if settings.until_coverage else int(criterion_named)

"""Coverage as the search sees it: for the objective's coverage term, for targets, and for `until_coverage`."""

from dxonnx.criteria.base import Criterion
from dxonnx.criteria.meter import Meter
from dxonnx.models.torch_model import TorchModel
from dxonnx.search.context import SearchContext


class CoverageGuide:
    """The coverage that guides a search. `meter` holds what the seeds and the findings cover, and nothing else."""

    def __init__(self, context: SearchContext) -> None:
        self.meter = Meter(context.measured, [context.criterion])
        self.weight = context.settings.lambda2 or 0.0
        self._goal = context.settings.until_coverage
        self._forks: dict[TorchModel, Criterion] = {}

    def forget(self) -> None:
        """Marks every cell as uncovered."""
        for criterion in self.meter.all():
            criterion.covered.zero_()

    def criterion(self, torch_model: TorchModel) -> Criterion | None:
        """Gives one model's guiding criterion, or None for a model that has no neurons."""
        return self.meter.criteria.get(torch_model, [None])[0]

    def of_mutants(self, torch_model: TorchModel) -> Criterion | None:
        """Gives a copy of the criterion that may also be fed inputs which are not kept."""
        if torch_model not in self._forks and (criterion := self.criterion(torch_model)):
            self._forks[torch_model] = criterion.fork()
        return self._forks.get(torch_model)

    def covered(self) -> int:
        """Counts the covered cells of all the models."""
        return sum(criterion.count() for criterion in self.meter.all())

    def is_enough(self, criterion: Criterion) -> bool:
        """Tells whether one model has the coverage that `until_coverage` asks for."""
        return self._goal is not None and criterion.count() / max(len(criterion.covered), 1) >= self._goal

    def goal_reached(self) -> bool:
        """Tells whether `until_coverage` is set and every model has reached it."""
        return self._goal is not None and all(map(self.is_enough, self.meter.all()))

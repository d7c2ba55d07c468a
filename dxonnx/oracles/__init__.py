"""What an input is held to: the other models, the model's own answer on the seed, or a property."""

from collections.abc import Sequence

from dxonnx.oracles.answers import ModelsOracle, SeedOracle
from dxonnx.oracles.base import Oracle
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.oracle import PropertyOracle
from dxonnx.tasks.base import Task


def build_oracles(task: Task, models: int, properties: Sequence[Property] = (), logits: bool = False) -> list[Oracle]:
    """Gives a run's oracles: one for each of its properties, or else a single one for all its constraints.

    `logits` has the search climb logits where it would otherwise climb probabilities.
    """
    if properties:
        return [PropertyOracle(task, tested) for tested in properties]
    objective = task.objective.on_logits() if logits else task.objective
    return [SeedOracle(task, objective) if models == 1 else ModelsOracle(task, objective)]

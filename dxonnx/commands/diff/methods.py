"""The table of the ways in which `diff` compares two models. All tasks but those named here share one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from dxonnx.commands.diff.comparison import OutputComparison
from dxonnx.commands.diff.evidence import variety_doubts
from dxonnx.commands.diff.exercises import Exercised, exercise
from dxonnx.commands.diff.gates import output_gates
from dxonnx.commands.diff.generation.comparison import GenerationComparison
from dxonnx.commands.diff.generation.decoding import try_decoding
from dxonnx.commands.diff.generation.gates import generation_gates, too_little_text
from dxonnx.errors import ConfigError
from dxonnx.models.model_set import ModelSet
from dxonnx.runs.records import GateResult


class Method(NamedTuple):
    """Holds the steps of a comparison that depend on the task. Each function takes what its default does."""

    comparison: type[OutputComparison] = OutputComparison
    gates: Callable[..., Iterator[GateResult]] = output_gates
    exercise: Callable[..., Exercised] = exercise
    doubts: Callable[..., Iterator[str]] = variety_doubts
    most_rows: int = 512
    """How many seeds a batch may have."""
    answers_a_seed: int = 1
    """How many answers one seed is worth at least, so that a trial of a repair takes fewer."""


_METHODS = {
    "generation": Method(
        GenerationComparison, generation_gates, try_decoding, too_little_text, most_rows=1, answers_a_seed=8
    )
}


def method_for(model_set: ModelSet) -> Method:
    """Gives the way to compare these models."""
    task = model_set.task.parts[0].name
    for model in model_set.models:
        if model.adapter.predicts_next and task not in _METHODS:
            problem = f"{model.name} generates text, and the task {task} would compare only its last token."
            raise ConfigError(problem, "Leave out the task, and compare it with another generator.")
    return _METHODS.get(task, Method())

"""A user's own rule for when two outputs disagree, and the task that judges and searches by it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

import numpy as np

from dxonnx.config.task_settings import CustomSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array
from dxonnx.task_table import TASK_TABLE
from dxonnx.tasks.base import Fit, Verdicts, Wording, multiples
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.head import Answer, OutputSample, PlainHead
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.outputs import common_width
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask
from dxonnx.text import amount, some, suggest

if TYPE_CHECKING:
    from torch import Tensor

_SHOWN_VALUES = 4


class CustomTask(ABC):
    """A task of your own: two models disagree where the `distance` between their outputs is above `tolerance`.

    Outputs come as the models give them, flattened to `(batch, values)`. An output that is NaN or infinite is a
    finding whatever the task: these methods get zeros in its place, and their result for it is not used.
    """

    name: ClassVar[str]
    """What `task=` calls it."""
    tolerance: ClassVar[float]
    """Above 0. The config's `oracle.custom.tolerance` replaces it."""

    @abstractmethod
    def distance(self, first: Array, second: Array) -> Array:
        """Gives how far apart two models' outputs are, as `(batch,)` in NumPy.

        Every verdict comes from this. It is taken both ways round, and the larger counts.
        """

    def separation(self, first: Tensor, second: Tensor) -> Tensor:
        """Gives what the search climbs to raise the distance, as `(batch,)` in torch.

        It is tried both ways round, and never decides.
        """
        return (first - second).amax(dim=1)

    def show(self, output: Array) -> str:
        """Puts one model's `(values,)` on one input in a few words for the reports."""
        return some([amount(value) for value in output.tolist()], _SHOWN_VALUES)


CUSTOM_TASKS: dict[str, type[CustomTask]] = {}
Registered = TypeVar("Registered", bound=type[CustomTask])


def register_task(task: Registered) -> Registered:
    """Lets `task=` and the config's `oracle.custom` name a `CustomTask` subclass, in this process."""
    name = getattr(task, "name", None)
    if not (issubclass(task, CustomTask) and isinstance(name, str) and 0 < getattr(task, "tolerance", 0) < np.inf):
        remedy = "Subclass dxonnx.CustomTask, and give it a `name` and a `tolerance` above 0."
        raise ConfigError(f"{task.__name__} can't be registered as a task.", remedy)
    if name in TASK_TABLE:
        raise ConfigError(f"{name!r} is a built-in task.", "Give yours another `name`.")
    CUSTOM_TASKS[name] = task
    return task


def _registered(name: str | None) -> type[CustomTask]:
    """Gives the class that was registered under a name, or raises a `ConfigError`."""
    if name is None:
        raise ConfigError("The task is `custom`, but which one isn't said.", "Set `oracle.custom.name`.")
    if name not in CUSTOM_TASKS:
        remedy = f"{suggest(name, list(CUSTOM_TASKS))} Run this from Python, after `register_task`."
        raise ConfigError(f"The task {name!r} is not registered.", remedy.strip())
    return CUSTOM_TASKS[name]


@dataclass(frozen=True, kw_only=True)
class Custom(PairwiseTask):
    """The task that judges by a user's `CustomTask`.

    Answers are saved in words, so a run opens and makes its report where the user's class is unknown.
    """

    name = "custom"

    registered_as: str | None

    @cached_property
    def rule(self) -> CustomTask:
        """Gives an instance of the user's class, made on first use."""
        return _registered(self.registered_as)()

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        section = given.section(CustomSettings)
        default_tolerance = _registered(section.name).tolerance
        width = common_width(samples, [sample.raw.shape[1] for sample in samples], "values") or 0
        task = cls.stored(given, section.tolerance or default_tolerance, width, None)
        outputs = PlainHead().scores(samples[0].raw, samples[0].file.name)
        twice = task.judge(np.stack([outputs, outputs], axis=1))
        if (twice.found & ~twice.non_finite).any():
            problem = f"Under the task {section.name!r}, {samples[0].file.name} disagrees with itself."
            raise ConfigError(problem, "Have `distance` give 0 for equal outputs.")
        return Fit(task, [PlainHead() for _ in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        return cls(threshold=threshold, width=width, registered_as=given.section(CustomSettings).name)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(CustomSettings(name=self.registered_as, tolerance=self.threshold))

    def distance(self, first: Array, second: Array) -> Array:
        return np.asarray(np.maximum(self._one_way(first, second), self._one_way(second, first)))

    def _one_way(self, first: Array, second: Array) -> Array:
        """Calls the user's `distance` once, and checks the shape of its result."""
        # Copies, since the user's code may work in place.
        distance = np.asarray(self.rule.distance(first.copy(), second.copy()), np.float64)
        if distance.shape != (len(first),):
            problem = f"{self._subject} gave the shape {distance.shape} for outputs of the shape {first.shape}."
            raise ConfigError(problem, "Give one number for each row.")
        return distance

    @property
    def _subject(self) -> str:
        return f"`distance` of the task {self.registered_as!r}"

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        verdicts = super().judge(scores, reference)
        # NaN is above no tolerance, so it would pass for agreement.
        if not np.isfinite(verdicts.margin).all():
            raise ConfigError(f"{self._subject} gave NaN or infinity.", "Give a finite number for any two outputs.")
        return verdicts

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        own = np.broadcast_to(summaries[model], summaries.shape)
        others = np.flatnonzero(self.deep_enough(self.distance(own, summaries)))
        return {"shown": str(self.rule.show(own[0].copy())), "model": model, "disagrees_with": others.tolist()}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        return str(answer["shown"])

    def differ(self, first: Answer, second: Answer) -> bool:
        try:
            return second["model"] in first["disagrees_with"]
        except (LookupError, TypeError):
            # An output that wasn't finite has no answer.
            return super().differ(first, second)

    @property
    def wording(self) -> Wording:
        return Wording("distance", multiples(self.threshold))

    @property
    def objective(self) -> Objective:
        return CustomObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return CustomFidelity()


class CustomObjective(PairwiseObjective):
    """Climbs the user's own `separation`."""

    task: Custom

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        return self.task.rule.separation(mover, other)

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        seed = reference[:, 0].to(scores)
        return -self.task.rule.separation(scores, seed).where(signs > 0, self.task.rule.separation(seed, scores))


class CustomFidelity(Fidelity):
    """Leaves the verdict on a copy to the user's rule."""

    def has_own_rule(self, stated: bool) -> bool:
        return True

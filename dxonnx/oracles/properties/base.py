"""The interface of a property: a rule that one model's output has to keep to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dxonnx.config.property_specs import PropertySettings
from dxonnx.constraints.features.rules import matching
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.models.model_set import ModelSet
from dxonnx.tasks.combined import output_columns
from dxonnx.text import some, suggest

_ROUNDING = 2e-6
"""As a share of a score, or of 1 for a probability: what a float32 sum over some hundred trees is off by."""


class Property(ABC):
    """A rule on what one output does, from a seed to an input that was made from it.

    Its methods take the lone model's `(batch, width)` scores of all the outputs, on the inputs and on their seeds.
    """

    kind: ClassVar[str]
    """Its key in the config."""

    def __init__(self, settings: PropertySettings, model_set: ModelSet, form: InputSpec) -> None:
        self.settings = settings
        self.model_name = model_set.models[0].name
        parts = model_set.task.parts
        self.part = self._output_index([part.choice.output for part in parts])
        """The index of the output that it is about."""
        self.task = parts[self.part]
        self.output_columns = output_columns(model_set.task)[self.part]
        """Where its output's scores lie among all."""
        self.head = model_set.models[0].outputs[self.part].head
        self.counted = self._counted()
        """The indexes, within its output, of the scores that it is about."""
        self.columns = self._columns(form)
        """The features that it changes. It has none if it is searched under the run's constraints."""

    @classmethod
    def split(cls, settings: PropertySettings, outputs: Sequence[str]) -> list[PropertySettings]:
        """Splits one entry of the config into the properties that it stands for."""
        return [settings]

    def _columns(self, form: InputSpec) -> Array:
        """Gives the indexes of the features that it changes."""
        return np.zeros(0, np.intp)

    def error(self, problem: str, remedy: str) -> ConfigError:
        """Makes the error for a mistake in this property's settings."""
        return ConfigError(f"properties: {self.kind}: {problem}", remedy.strip())

    def _output_index(self, names: Sequence[str]) -> int:
        named = self.settings.output
        if named is None and len(names) > 1:
            raise self.error(f"{self.model_name} has the outputs {some(names)}.", "Name one as `output`.")
        if named not in (None, *names):
            remedy = f"{suggest(named, names)} Those that are compared: {some(names)}."
            raise self.error(f"{self.model_name} has no output {named!r}.", remedy)
        return 0 if named is None else names.index(named)

    def _counted(self) -> Array:
        """Gives the indexes, within its output, of the scores that the settings name."""
        named = self.settings.of
        indexes = [str(index) for index in range(self.task.width)]
        if named is None:
            return np.array([1]) if self.task.class_count == 2 else np.arange(self.task.width)
        names = next((each for each in (self.task.class_names or (), indexes) if named in each), None)
        if names is None:
            known = self.task.class_names or indexes
            raise self.error(f"{self.model_name} has no class or value {named!r}.", f"It has {some(known)}.")
        return np.array([names.index(named)])

    def require_amounts(self) -> None:
        """Refuses an output whose scores are neither probabilities nor values."""
        if not self.task.scores_are:
            problem = f"{self.task.choice.output!r} is read as {self.task.name}, which has no score to hold to it."
            raise self.error(problem, "Name another `output`, or pass --task values.")

    @property
    def title(self) -> str:
        """Names the property for reports, such as `monotonic (duration decreasing, tolerance 0.01)`."""
        return f"{self.kind} ({self.describe()})"

    def describe(self) -> str:
        """Puts its settings in a few words."""
        given = self.settings
        details = {"tolerance": given.tolerance and f"{given.tolerance:g}", "of": given.of, "output": given.output}
        return ", ".join([self._subject(), *(f"{key} {text}" for key, text in details.items() if text is not None)])

    @abstractmethod
    def _subject(self) -> str:
        """Puts what the config says under its key in a few words."""

    def amounts(self, scores: Array) -> Array:
        """Gives the `(batch, counted)` probabilities or values that it is about."""
        return self.head.amounts(scores[:, self.output_columns])[:, self.counted]

    def allowance(self, amounts: Array) -> Array:
        """Gives the tolerance, and a little more, so that no finding hangs on rounding."""
        size = np.ones_like(amounts) if self.task.class_count else np.abs(amounts)
        return np.asarray((self.settings.tolerance or 0.0) + _ROUNDING * size)

    def trend(self, seeds: Array, inputs: Array) -> Array:
        """Gives the way each input's score has to go from its seed's: 1 for up, -1 for down, and 0 for either."""
        return np.zeros(len(seeds))

    @abstractmethod
    def excesses(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        """Gives how far each of `(batch, counted)` scores is past what is allowed. Above 0, it is broken."""

    def excess(self, scores: Array, seed_scores: Array, trend: Array) -> Array:
        """Gives each row's largest excess."""
        return np.asarray(self.excesses(scores, seed_scores, trend).max(axis=1))

    def evidence(self, scores: Array, seed_scores: Array, trend: Array) -> tuple[float, float] | None:
        """Gives the score that breaks it most, on the seed and on the finding, for a batch of one finding."""
        worst = self.excesses(scores, seed_scores, trend)[0].argmax()
        return float(self.amounts(seed_scores)[0, worst]), float(self.amounts(scores)[0, worst])

    def columns_matching(self, patterns: Sequence[str], form: InputSpec) -> Array:
        """Gives the indexes of the table's columns that match the patterns, and refuses one that matches none."""
        if form.features is None:
            raise self.error(f"it is about a table's columns, and the seeds are {form.kind}s.", "Use `bounds`.")
        names = form.features.names
        for pattern in (each for each in patterns if not matching([each], names).size):
            problem = f"{self.model_name} takes no column {pattern!r}."
            raise self.error(problem, f"{suggest(pattern, names)} Its columns: {some(names, 8)}.")
        return matching(patterns, names)

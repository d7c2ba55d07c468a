"""What counts as a disagreement. It judges onnxruntime's scores, `(batch, models, classes or outputs)`."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.settings import ClassificationSettings, OracleSettings, RegressionSettings
from dxonnx.inputs.form import Array

_STRICT = ClassificationSettings().min_margin


@dataclass(frozen=True)
class Verdicts:
    """One entry a row."""

    scores: Array
    margin: Array
    """How deep the disagreement is; 0 where there is none."""
    found: Array
    non_finite: Array
    """These rows are findings of their own kind, and count among `found`."""

    def take(self, rows: slice) -> "Verdicts":
        return Verdicts(self.scores[rows].copy(), self.margin[rows], self.found[rows], self.non_finite[rows])


@dataclass(frozen=True)
class Oracle(ABC):
    """`reference` is what the models said of each row's seed. A lone model is held to it."""

    threshold: float
    target: int | None = None
    """The model that has to be the one that moves."""

    def judge(self, scores: Array, reference: Array | None = None) -> Verdicts:
        """Without a `reference`, the rows are seeds."""
        non_finite = np.asarray(np.isnan(scores).any(axis=(1, 2)))
        margin = np.where(non_finite, 0, self._margin(np.nan_to_num(scores), reference))
        return Verdicts(scores, margin, self._deep_enough(margin) | non_finite, non_finite)

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """The findings that another batch could undo."""
        return np.asarray(verdicts.found & (verdicts.margin < self.threshold + jitter + 1e-4 * self.threshold))

    @abstractmethod
    def _margin(self, scores: Array, reference: Array | None) -> Array: ...

    @abstractmethod
    def _deep_enough(self, margin: Array) -> Array: ...

    @abstractmethod
    def reference(self, scores: Array) -> Array:
        """What to remember of seeds."""

    @abstractmethod
    def predictions(self, scores: Array) -> list[Any]:
        """For one row's `(models, ...)` scores, each model's answer. None stands for one that is not finite."""

    @abstractmethod
    def odd_one(self, scores: Array) -> int | None:
        """The one model of three or more that differs from the rest."""

    @abstractmethod
    def closeness(self, scores: Array, reference: Array) -> Array:
        """Rises as rows get nearer to a finding, for a search without gradients."""

    def overshot(self, scores: Array, reference: Array) -> Array:
        """Rows on which every model has left the seed's answer: a disagreement may lie on the way."""
        return np.zeros(len(scores), bool)

    def pairs(self, count: int) -> list[tuple[int, int]]:
        """Each (model that moves, model that stays) that may make a finding."""
        return [pair for pair in itertools.permutations(range(count), 2) if self.target in (None, pair[0])]


def _at(scores: Array, classes: Array) -> Array:
    return np.asarray(scores[np.arange(len(scores)), classes])


@dataclass(frozen=True)
class ClassOracle(Oracle):
    """Two models have different top classes, and each prefers its own by at least `threshold`."""

    to_class: int | None = None

    def _margin(self, scores: Array, reference: Array | None) -> Array:
        tops, margin = scores.argmax(axis=2), np.zeros(len(scores))
        directed = reference is not None and (self.target, self.to_class) != (None, None)
        if scores.shape[1] == 1 and reference is not None:
            margin = _at(scores[:, 0], tops[:, 0]) - _at(scores[:, 0], reference)
            return margin if self.to_class is None else margin * (tops[:, 0] == self.to_class)
        count = scores.shape[1]
        for i, j in self.pairs(count) if directed else itertools.combinations(range(count), 2):
            a, b = tops[:, i], tops[:, j]
            weaker = np.minimum(
                _at(scores[:, i], a) - _at(scores[:, i], b), _at(scores[:, j], b) - _at(scores[:, j], a)
            )
            if directed:
                weaker = weaker * (b == reference) * (self.to_class is None or a == self.to_class)
            margin = np.maximum(margin, weaker)
        return margin

    def _deep_enough(self, margin: Array) -> Array:
        return margin >= self.threshold

    def reference(self, scores: Array) -> Array:
        """The class that most models give, and among equals the one that they prefer most."""
        known = np.nan_to_num(scores)
        behind = known - known.max(axis=2, keepdims=True)
        return np.asarray(((behind == 0).sum(axis=1) + 0.5 * np.exp(behind.mean(axis=1))).argmax(axis=1))

    def undecided(self, scores: Array) -> Array:
        """Seeds on which a lone model's top two classes tie, so that it has no answer to be held to."""
        if scores.shape[1] > 1:
            return np.zeros(len(scores), bool)
        return np.asarray(np.diff(np.sort(scores[:, 0], axis=1)[:, -2:], axis=1)[:, 0] < min(_STRICT, self.threshold))

    def predictions(self, scores: Array) -> list[Any]:
        tops = zip(scores.argmax(axis=1).tolist(), np.isnan(scores[:, 0]).tolist(), strict=True)
        return [None if broken else top for top, broken in tops]

    def odd_one(self, scores: Array) -> int | None:
        answers = self.predictions(scores)
        counts = Counter(answers).most_common()
        clear = len(answers) > 2 and len(counts) == 2 and counts[1][1] == 1
        return answers.index(counts[1][0]) if clear else None

    def holds(self, scores: Array, reference: Array) -> Array:
        """`(batch, models)`: by how much each model prefers the seed's class to its rival."""
        rows = np.arange(len(scores))
        own, others = scores[rows, :, reference], scores.copy()
        others[rows, :, reference] = -np.inf
        return np.asarray(own - (others.max(axis=2) if self.to_class is None else scores[:, :, self.to_class]))

    def closeness(self, scores: Array, reference: Array) -> Array:
        holds = self.holds(np.nan_to_num(scores), reference)
        if holds.shape[1] == 1:
            return -holds[:, 0]
        apart = np.max([np.minimum(-holds[:, i], holds[:, j]) for i, j in self.pairs(holds.shape[1])], axis=0)
        # Trees are flat nearly everywhere, so the other models' slopes break ties.
        return np.asarray(apart - 0.02 * holds.clip(0, 20).mean(axis=1))

    def overshot(self, scores: Array, reference: Array) -> Array:
        return np.asarray((self.holds(scores, reference) < 0).all(axis=1) & (scores.shape[1] > 1))


@dataclass(frozen=True)
class ValueOracle(Oracle):
    """Two outputs differ by more than `threshold` and, with `opposite_signs`, the models are not all of one sign."""

    opposite_signs: bool = False

    def _gaps(self, scores: Array, reference: Array | None) -> tuple[Array, Array]:
        """For each row and output, the widest gap that counts, and how far the outputs straddle zero."""
        if scores.shape[1] == 1 and reference is not None:
            scores = np.concatenate([scores, reference], axis=1)
        low, high = scores.min(axis=1), scores.max(axis=1)
        straddle = np.minimum(high, -low)
        if self.target is None or reference is None:
            return high - low, straddle
        moved = np.abs(scores[:, : reference.shape[1]] - reference)
        own = scores[:, self.target]
        return np.maximum(high - own, own - low) * (moved[:, self.target] >= moved.max(axis=1)), straddle

    def _margin(self, scores: Array, reference: Array | None) -> Array:
        gaps, straddle = self._gaps(scores, reference)
        # An output within rounding of zero has no sign that another machine would be sure to see.
        return np.asarray((gaps * (straddle > 1e-4 * self.threshold if self.opposite_signs else 1)).max(axis=1))

    def _deep_enough(self, margin: Array) -> Array:
        return margin > self.threshold

    def reference(self, scores: Array) -> Array:
        return scores

    def predictions(self, scores: Array) -> list[Any]:
        return [None if np.isnan(row[0]) else row.tolist() if len(row) > 1 else float(row[0]) for row in scores]

    def odd_one(self, scores: Array) -> int | None:
        if len(scores) < 3 or np.isnan(scores).any():
            return None
        return int(np.abs(scores - np.median(scores, axis=0)).max(axis=1).argmax())

    def closeness(self, scores: Array, reference: Array) -> Array:
        gaps, straddle = self._gaps(np.nan_to_num(scores), reference)
        return np.asarray((gaps + np.minimum(straddle, 0) * 2 * self.opposite_signs).max(axis=1))


def default_tolerance(scores: Array) -> float:
    """A tenth of the spread of the seeds' outputs, to two digits."""
    values = scores[~np.isnan(scores).any(axis=(1, 2))].mean(axis=1)
    if not len(values):
        return 0.1
    low, high = np.percentile(values, [2.5, 97.5], axis=0)
    return float(f"{0.1 * ((high - low).max() or np.abs(values).max() or 1):.2g}")


def resolve_settings(settings: OracleSettings, classes: int, sample_scores: Array) -> OracleSettings:
    """The settings with the one section that applies, filled in."""
    if classes:
        return OracleSettings(classification=settings.classification or ClassificationSettings())
    given = settings.regression or RegressionSettings()
    tolerance = given.tolerance or default_tolerance(sample_scores)
    return OracleSettings(regression=given.model_copy(update={"tolerance": tolerance}))


def create_oracle(settings: OracleSettings, target: int | None = None, to_class: int | None = None) -> Oracle:
    """From resolved settings."""
    if settings.regression is not None:
        return ValueOracle(settings.regression.tolerance or 0, target, settings.regression.opposite_signs)
    return ClassOracle((settings.classification or ClassificationSettings()).min_margin, target, to_class)

"""How each model fares on each seed under one condition, by the oracles' verdicts."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.commands.sweep.conditions import SweptCondition
from dxonnx.commands.sweep.records import SweepRow
from dxonnx.inputs.form import Array
from dxonnx.models.model_set import ModelSet
from dxonnx.oracles.answers import ModelsOracle, SeedOracle
from dxonnx.rates import interval
from dxonnx.tasks.base import Task
from dxonnx.tasks.combined import output_columns


def by_output(task: Task, *scores: Array) -> Iterator[tuple[Task, list[Array]]]:
    """Yields each output's task, with its columns of each of `scores`."""
    for part, columns in zip(task.parts, output_columns(task), strict=True):
        yield part, [values[..., columns] for values in scores]


def pieces_kept(model_set: ModelSet, clean: Array, changed: Array) -> Array:
    """Gives the `(batch, models)` share of the boxes or pixels that a change leaves, or NaN without any.

    It is of the first output that has such pieces.
    """
    parts = by_output(model_set.task, np.nan_to_num(clean), np.nan_to_num(changed))
    for index, (part, (before, after)) in enumerate(parts):
        if part.fidelity.pieces:
            first = model_set.models[0]
            loss = first.loss_on(part, first.outputs[index], model_set.sample_outputs[0][index])
            changes = (loss.measure(*pair) for pair in zip(before.swapaxes(0, 1), after.swapaxes(0, 1), strict=True))
            return np.column_stack([each.pieces_kept for each in changes if each.pieces_kept is not None])
    return np.full(clean.shape[:2], np.nan)


class Tally:
    """Collects one condition's results in `(severities, seeds, models)` arrays, with NaN for what wasn't measured."""

    def __init__(self, condition: SweptCondition, model_set: ModelSet, seeds: int, severities: int) -> None:
        self.condition = condition
        self._model_set = model_set
        self._task = model_set.task
        shape = (severities, seeds, len(model_set.models))
        self.kept = np.zeros(shape, bool)
        self._agreed = np.zeros(shape, bool)
        self._non_finite = np.zeros(shape, bool)
        self._pieces = np.full(shape, np.nan, np.float32)
        self._right = np.full(shape, np.nan)
        self._squared_errors = np.full(shape, np.nan)

    def add(self, severity: int, rows: Array, clean: Array, changed: Array, motions: Sequence[Array | None]) -> None:
        """Counts the seeds at `rows`, from their `(batch, models, width)` scores untouched and at that severity."""
        kept = np.asarray(~np.isnan(clean).any(axis=2))
        agreed = np.ones_like(kept)
        for part, (before, after) in by_output(self._task, clean, changed):
            by_seed = SeedOracle(part, part.objective)
            by_first_model = ModelsOracle(part, part.objective)
            for model in range(clean.shape[1]):
                expected = by_seed.expect(by_seed.remember(np.nan_to_num(before[:, [model]])), lambda: motions)
                kept[:, model] &= ~by_seed.judge(after[:, [model]], expected).found
                agreed[:, model] &= ~by_first_model.judge(after[:, [0, model] if model else [0]]).found
        self.kept[severity, rows] = kept
        self._agreed[severity, rows] = agreed
        self._non_finite[severity, rows] = np.isnan(changed).any(axis=2)
        if not any(link.moves_pixels for link in self.condition.links):
            self._pieces[severity, rows] = pieces_kept(self._model_set, clean, changed)
        if (labels := self._model_set.labels) is not None:
            for row in np.flatnonzero(~np.isnan(labels[rows])).tolist():
                self._score(severity, rows[row], changed[row], labels[rows[row]])

    def _score(self, severity: int, index: int, scores: Array, label: float) -> None:
        """Holds each model's answer on one changed seed to the seed's label."""
        for model, answer in enumerate(self._task.predictions(scores)):
            scored = self._task.labels.score([self._task.labels.saved(label)], [[answer]])
            self._right[severity, index, model] = (scored.accuracy or [np.nan])[0]
            self._squared_errors[severity, index, model] = (scored.mean_squared_error or [np.nan])[0]

    def typical_seed(self) -> int:
        """Picks, of the seeds on which an answer changes, the one whose curves lie nearest their mean ones."""
        seeds = np.flatnonzero(~self.kept.all(axis=(0, 2)))
        if not seeds.size:
            return 0
        kept = self.kept[:, seeds]
        return int(seeds[np.square(kept - kept.mean(axis=1, keepdims=True)).sum(axis=(0, 2)).argmin()])

    def rows(self, counted: Array) -> Iterator[SweepRow]:
        """Yields the figures on the seeds whose indexes are `counted`."""
        labels = self._model_set.labels
        severities, _, models = self.kept.shape
        seeds = len(counted)
        labelled = np.zeros(seeds, bool) if labels is None else ~np.isnan(labels[counted])
        for severity, model in np.ndindex(severities, models):
            at = (severity, counted, model)
            kept = int(self.kept[at].sum())
            agreed = int(self._agreed[at].sum())
            yield SweepRow(
                condition=self.condition.name,
                severity=severity,
                amount=self.condition.amount(severity) if severity else "untouched",
                model=self._model_set.models[model].name,
                kept=kept / seeds,
                kept_interval=interval(kept, seeds),
                agreement=agreed / seeds,
                agreement_interval=interval(agreed, seeds),
                accuracy=_mean(self._right[at][labelled]),
                mean_squared_error=_mean(self._squared_errors[at][labelled]),
                pieces_kept=_mean(self._pieces[at][~np.isnan(self._pieces[at])]),
                non_finite=int(self._non_finite[at].sum()),
            )


def _mean(values: Array) -> float | None:
    """Gives the mean, or None where there are no values or some weren't measured."""
    return float(values.mean()) if values.size and np.isfinite(values).all() else None

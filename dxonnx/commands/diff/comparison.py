"""One output of a copy against the original's, over all the seeds."""

from collections.abc import Mapping

import numpy as np

from dxonnx.commands.diff.equality import Equality, RawMeter, Rounding
from dxonnx.commands.diff.limits import Limits
from dxonnx.commands.diff.loss_gates import labelled_drop, loss_bounds, lost_classes, seeds_needed
from dxonnx.commands.diff.records import COUNTED_LEVELS, LabelledDrop, OutputDiff, PieceAgreement, WorstSeed
from dxonnx.commands.diff.vectors import VectorComparison
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.error import Error, ErrorMeter
from dxonnx.models.model_set import ModelSet
from dxonnx.models.outputs import Output
from dxonnx.rates import interval, rate
from dxonnx.tasks.losses import Answers

_WORST_SEEDS = 8
TELLING_OUTPUTS = 4
"""Equal floats are evidence by themselves once the original has given this many different outputs."""


class OutputComparison:
    """Gathers the figures of one output of a copy, a batch at a time. Its arrays have one entry a seed."""

    def __init__(self, model_set: ModelSet, model: int, part: int, seeds: Seeds, like_scales: bool) -> None:
        """Compares the output at the index `part`, of the copy at the index `model`."""
        original, copy = model_set.models[0], model_set.models[model]
        self.task = task = model_set.task.parts[part]
        self.original = original.outputs[part]
        self.copy = copy.outputs[part]
        self.loss = original.loss_on(task, self.original, model_set.sample_outputs[0][part])
        self._models = original, copy
        self._seeds = seeds
        self._labels = model_set.labels if part == 0 and task.class_count else None
        self._meter = ErrorMeter(task, self.original, self.copy, like_scales)
        one_scale = bool(np.all(task.fidelity.shares_a_scale(self.original.head)))
        self.raw = RawMeter(original.whole(self.original), copy.whole(self.copy), len(seeds), like_scales, one_scale)
        self._vectors = task.fidelity.neighbourhood and VectorComparison(
            task.fidelity.neighbourhood, one_space=task.fidelity.gives_amounts
        )
        self.seen = 0
        self.compared = np.zeros(len(seeds), bool)
        self._non_finite = np.zeros(len(seeds), bool)
        self._changed = np.zeros(len(seeds), bool)
        self._found = np.zeros(len(seeds), bool)
        self._margins = np.zeros(len(seeds))
        self._noise = np.zeros(len(seeds))
        self._kept = np.full(len(seeds), np.nan)
        self._right = np.zeros((len(seeds), 2), bool)
        self._losses: list[Array] = []
        self._answers: list[Answers] = []
        self._waiting: list[tuple[Array, Array]] = []
        """For a loss that takes all the seeds at once: their indexes and scores, batch by batch."""
        self._different_outputs: set[int] = set()
        self._levels = [np.zeros(0), np.zeros(0)]
        self._worst: list[tuple[tuple[bool, bool, float], int, Array]] = []
        """Each with how bad it is, and both models' scores."""

    @property
    def outputs(self) -> tuple[list[Output], list[Output]]:
        """Gives those that `add` needs of the original, and of the copy."""
        return [self.original, self.raw.original], [self.copy, self.raw.copy]

    def add(self, rows: Array, first: Mapping[Output, Array], second: Mapping[Output, Array]) -> None:
        """Adds the original's and the copy's raw outputs on the seeds at `rows`."""
        original, copy = first[self.original], second[self.copy]
        inputs = self._seeds.take(rows)
        each = [
            self._models[0].output_scores(self.original, original, inputs),
            self._models[1].output_scores(self.copy, copy, inputs),
        ]
        scores = np.stack(each, axis=1)
        broken = np.isnan(scores[:, :, 0])
        finite = ~broken.any(axis=1)
        verdicts = self.task.judge(scores)
        errors = self._meter.add(original, copy)
        if self._vectors:
            self._vectors.add(self.original.head.vectors(original), self.copy.head.vectors(copy))
        self.seen += len(rows)
        self.compared[rows] = ~broken.all(axis=1)
        self._changed[rows] = self._non_finite[rows] = broken[:, 0] != broken[:, 1]
        self._found[rows] = verdicts.found & finite
        self._margins[rows] = verdicts.margin
        self._noise[rows] = self.task.fidelity.noise(np.nan_to_num(scores))
        if finite.any():
            self._add_finite(
                rows[finite], scores[finite], first[self.raw.original][finite], second[self.raw.copy][finite]
            )
        for model, own in enumerate(each):
            levels = np.union1d(self._levels[model], self.task.fidelity.thresholded(np.nan_to_num(own)))
            self._levels[model] = levels[:COUNTED_LEVELS]
            if self._labels is not None:
                self._right[rows, model] = ~broken[:, model] & (self.task.labels.top_answers(own) == self._labels[rows])
        for row in np.lexsort((errors, self._changed[rows], self._non_finite[rows]))[-_WORST_SEEDS:].tolist():
            index = int(rows[row])
            badness = (bool(self._non_finite[index]), bool(self._changed[index]), float(errors[row]))
            self._worst.append((badness, index, scores[row].copy()))
        self._worst = sorted(self._worst, key=lambda worst: worst[0], reverse=True)[:_WORST_SEEDS]

    def _add_finite(self, rows: Array, scores: Array, original: Array, copy: Array) -> None:
        self.raw.add(rows, original, copy)
        if self.loss.takes_all_seeds:
            self._waiting.append((rows, scores))
            self._changed[rows] = self._found[rows]
        else:
            self._measure_loss(rows, scores)
        for values in original:
            if len(self._different_outputs) >= TELLING_OUTPUTS:
                break
            self._different_outputs.add(hash(tuple(values) if values.dtype == object else _coarse(values).tobytes()))

    def _measure_loss(self, rows: Array, scores: Array) -> None:
        changes = self.loss.measure(scores[:, 0], scores[:, 1])
        self._changed[rows] = ~changes.same
        self._losses.append(changes.loss)
        if changes.pieces_kept is not None:
            self._kept[rows] = changes.pieces_kept
        if changes.answers is not None:
            self._answers.append(changes.answers)

    @property
    def different_outputs(self) -> int:
        """How many different outputs the original has given, counted up to `TELLING_OUTPUTS`."""
        return len(self._different_outputs)

    def badness(self) -> Array:
        """Gives for each seed 2 where only one model is finite, 1 where the answers differ, and else 0."""
        return np.where(self._non_finite, 2, self._changed.astype(int))

    def error(self) -> Error | None:
        """Gives None for labels, which are no amounts, so that only their agreement counts."""
        amounts = self.original.is_float and self.copy.is_float and self.task.fidelity.gives_amounts
        return self._meter.result() if amounts else None

    def equality(self, rounding: Rounding | None) -> Equality:
        """Tells whether the raw outputs match. Without `rounding`, only what any rounding explains is allowed."""
        if self._non_finite.any():
            return Equality(False, self.raw.within_the_floor().difference)
        if rounding and self.error():
            return rounding.equality(self.raw, np.flatnonzero(self.compared))
        return self.raw.within_the_floor()

    def result(self, limits: Limits, equality: Equality) -> OutputDiff:
        """Gives the figures over all the seeds that were added."""
        if self._waiting:
            self._losses = []
            self._measure_loss(*map(np.concatenate, zip(*self._waiting, strict=True)))
        compared = int(self.compared.sum())
        agreed = compared - int(self._changed.sum())
        finite = self.compared & ~self._non_finite
        typical = float(np.median(self._noise[finite])) if finite.any() else 0.0
        clear = self.task.deep_enough(self._margins) & self.task.fidelity.beyond_rounding(self._margins, typical)
        clear &= self._found
        error = self.error()
        losses = self._seed_losses()
        mean, deviation = (float(losses.mean()), float(losses.std())) if len(losses) else (0.0, 0.0)
        answers = sum(len(each.classes) for each in self._answers)
        trials = float(np.clip(answers / max(len(losses), 1), 1, self.loss.most_trials))
        max_loss = self.loss.limit if limits.given.max_loss is None else limits.given.max_loss
        needed = seeds_needed(mean, deviation, trials, max_loss) if limits.lossy else None
        seeds_a_loss = compared / max(len(losses), 1) if self._waiting else 1
        return OutputDiff(
            output=self.task.choice.output,
            task=self.task.name,
            compared=compared,
            agreed=agreed,
            agreement=rate(agreed, compared),
            agreement_interval=interval(agreed, compared),
            loss=mean if len(losses) else None,
            loss_interval=loss_bounds(mean, deviation, len(losses), trials),
            loss_of=self.loss.of,
            loss_seeds=round(len(losses) * seeds_a_loss),
            max_loss=max_loss,
            seeds_needed=needed and round(needed * seeds_a_loss),
            labelled=self._labelled(),
            lost_classes=lost_classes(Answers.joined(self._answers), self.task.class_names) if self._answers else [],
            clear_changes=int(clear.sum()),
            non_finite=int(self._non_finite.sum()),
            error=error.worst if error else None,
            whole_error=error.whole if error else None,
            typical_error=error.typical if error else None,
            worst_channel=error.worst_channel if error else None,
            equal=equality.equal,
            worst_seeds=[self._worst_seed(*worst) for worst in self._worst if any(worst[0])],
            vectors=self._vectors.result() if self._vectors else None,
            by_pieces=self._by_pieces(),
            score_levels=[len(each) for each in self._levels] if len(self._levels[0]) else None,
        )

    def _seed_losses(self) -> Array:
        """Gives each seed's loss in the worst column. One on which only one model is finite is wholly lost."""
        if self._vectors:
            losses = self._vectors.losses()
        else:
            columns = np.concatenate(self._losses) if self._losses else np.zeros((0, 1))
            columns = columns[~np.isnan(columns).any(axis=1)]
            losses = columns[:, columns.sum(axis=0).argmax()]
        return np.concatenate([losses, np.ones(self._non_finite.sum())])

    def _labelled(self) -> LabelledDrop | None:
        if self._labels is None:
            return None
        right = self._right[self.compared & ~np.isnan(self._labels)]
        return labelled_drop(right[:, 0], right[:, 1]) if len(right) else None

    def _by_pieces(self) -> PieceAgreement | None:
        if self.task.fidelity.pieces is None:
            return None
        shares = self._kept[~np.isnan(self._kept)]
        counts = (float(shares.sum()), len(shares))
        return PieceAgreement(
            pieces=self.task.fidelity.pieces, seeds=len(shares), agreement=rate(*counts), interval=interval(*counts)
        )

    def _worst_seed(self, badness: tuple[bool, bool, float], index: int, scores: Array) -> WorstSeed:
        non_finite, changed, error = badness
        answers = self.task.predictions(scores)
        return WorstSeed(
            seed=self._seeds.names[index],
            seed_index=index,
            error=None if non_finite else error,
            agree=not changed,
            answers=answers,
            shown=["not finite" if answer is None else self.task.show(answer) for answer in answers],
        )


def _coarse(values: Array) -> Array:
    """Rounds floats to about a millionth of the largest, so that a batch's rounding makes no other output."""
    if values.dtype.kind != "f":
        return values
    exponent = np.frexp(np.abs(values).max())[1]
    return np.asarray(np.append(np.ldexp(values.astype(np.float64), 20 - exponent).round() + 0.0, exponent))

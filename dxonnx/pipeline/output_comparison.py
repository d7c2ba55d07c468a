"""One output of a copy against the original's, over all the seeds."""

import numpy as np

from dxonnx.gates.copies import Limits, output_gates
from dxonnx.gates.neighbours import neighbour_gates
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.error import Error, ErrorMeter
from dxonnx.models.outputs import Output
from dxonnx.pipeline.vector_comparison import VectorComparison
from dxonnx.rates import interval, rate
from dxonnx.runs.diff_records import COUNTED_LEVELS, OutputDiff, PieceAgreement, WorstSeed
from dxonnx.runs.records import GateResult
from dxonnx.tasks.base import Task

_WORST_SEEDS = 8


class OutputComparison:
    """Arrays have one entry a seed."""

    def __init__(self, task: Task, original: Output, copy: Output, seeds: Seeds, like_scales: bool) -> None:
        self.task = task
        self.original = original
        self.copy = copy
        self._seeds = seeds
        self._meter = ErrorMeter(task, original, copy, like_scales)
        self._vectors = task.neighbourhood and VectorComparison(task.neighbourhood, one_space=task.gives_amounts)
        self._compared = np.zeros(len(seeds), bool)
        self._non_finite = np.zeros(len(seeds), bool)
        self._disagree = np.zeros(len(seeds), bool)
        self._margins = np.zeros(len(seeds))
        self._noise = np.zeros(len(seeds))
        self._kept = np.zeros(len(seeds))
        self._levels = [np.zeros(0), np.zeros(0)]
        self._worst: list[tuple[tuple[bool, bool, float], int, Array]] = []
        """Each with how bad it is, and both models' scores."""

    def add(self, rows: Array, original: Array, copy: Array) -> None:
        """From the raw outputs on the seeds at `rows`."""
        each = [
            self.original.head.scores(original, self.original.file.name),
            self.copy.head.scores(copy, self.copy.file.name),
        ]
        scores = np.stack(each, axis=1)
        broken = np.isnan(scores[:, :, 0])
        verdicts = self.task.judge(scores)
        errors = self._meter.add(original, copy)
        if self._vectors:
            self._vectors.add(self.original.head.vectors(original), self.copy.head.vectors(copy))
        self._compared[rows] = ~broken.all(axis=1)
        self._non_finite[rows] = broken[:, 0] != broken[:, 1]
        self._disagree[rows] = verdicts.found & ~broken.all(axis=1)
        self._margins[rows] = verdicts.margin
        self._noise[rows] = self.task.noise(np.nan_to_num(scores))
        self._kept[rows] = self.task.pieces_kept(np.nan_to_num(scores))
        for model, own in enumerate(each):
            levels = np.union1d(self._levels[model], self.task.thresholded(np.nan_to_num(own)))
            self._levels[model] = levels[:COUNTED_LEVELS]
        for row in np.lexsort((errors, self._disagree[rows], self._non_finite[rows]))[-_WORST_SEEDS:].tolist():
            index = int(rows[row])
            badness = (bool(self._non_finite[index]), bool(self._disagree[index]), float(errors[row]))
            self._worst.append((badness, index, scores[row].copy()))
        self._worst = sorted(self._worst, key=lambda worst: worst[0], reverse=True)[:_WORST_SEEDS]

    def gates(self, copy: str, result: OutputDiff, limits: Limits) -> list[GateResult]:
        return [*output_gates(copy, result, limits, self.task.seeks_largest_gap), *neighbour_gates(copy, result)]

    def badness(self) -> Array:
        """For each seed: 2 where only one model is finite, 1 where the answers differ, and else 0."""
        return np.where(self._non_finite, 2, self._disagree.astype(int))

    @property
    def compared(self) -> Array:
        return self._compared

    def error(self) -> Error | None:
        return self._meter.result()

    def result(self) -> OutputDiff:
        compared = int(self._compared.sum())
        agreed = compared - int(self._disagree.sum())
        finite = self._compared & ~self._non_finite
        typical = float(np.median(self._noise[finite])) if finite.any() else 0.0
        clear = self._disagree & finite & self.task.clearly_differ(self._margins, typical)
        error = self.error()
        # Labels are no amounts, so only their agreement counts.
        measured = error if self.original.is_float and self.copy.is_float and self.task.gives_amounts else None
        return OutputDiff(
            output=self.task.choice.output,
            task=self.task.name,
            compared=compared,
            agreed=agreed,
            agreement=rate(agreed, compared),
            agreement_interval=interval(agreed, compared),
            clear_changes=int(clear.sum()),
            non_finite=int(self._non_finite.sum()),
            error=measured.worst if measured else None,
            whole_error=measured.whole if measured else None,
            worst_channel=measured.worst_channel if measured else None,
            equal=bool(error and error.equal and agreed == compared),
            worst_seeds=[self._worst_seed(*worst) for worst in self._worst if any(worst[0])],
            vectors=self._vectors.result() if self._vectors else None,
            by_pieces=self._by_pieces(),
            score_levels=[len(each) for each in self._levels] if len(self._levels[0]) else None,
        )

    def _by_pieces(self) -> PieceAgreement | None:
        if self.task.pieces is None:
            return None
        shares = self._kept[self._compared & ~np.isnan(self._kept)]
        counts = (float(shares.sum()), len(shares))
        return PieceAgreement(
            pieces=self.task.pieces, seeds=len(shares), agreement=rate(*counts), interval=interval(*counts)
        )

    def _worst_seed(self, badness: tuple[bool, bool, float], index: int, scores: Array) -> WorstSeed:
        non_finite, disagree, error = badness
        answers = self.task.predictions(scores)
        return WorstSeed(
            seed=self._seeds.names[index],
            seed_index=index,
            error=None if non_finite else error,
            agree=not disagree,
            answers=answers,
            shown=["not finite" if answer is None else self.task.show(answer) for answer in answers],
        )

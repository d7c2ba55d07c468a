"""Where candidates become findings: the models' runtimes judge them, and the constraint checks them.

Nothing else in the search makes a `Finding`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from dxonnx.constraints.base import Constraint
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.oracles.properties.task import PropertyTask
from dxonnx.runs.records import Change, Finding
from dxonnx.search.clock import Clock
from dxonnx.search.context import SearchContext
from dxonnx.search.predictions import SeedPredictions
from dxonnx.search.progress import ConstraintProgress
from dxonnx.tasks.base import Label, Verdicts


@dataclass(frozen=True)
class Candidates:
    """Inputs that the runtimes have judged. Each field has one entry a row."""

    index: Array
    """Each row's seed."""
    moves: Tensor
    inputs: Array
    """In their stored form."""
    verdicts: Verdicts

    def one(self, row: int) -> "Candidates":
        """A copy, which keeps none of the other rows alive."""
        rows = slice(row, row + 1)
        return Candidates(
            self.index[rows], self.moves[rows].clone(), self.inputs[rows].copy(), self.verdicts.take(rows)
        )


@dataclass(frozen=True)
class Verified:
    row: int
    """Its place among the candidates."""
    finding: Finding
    seed: Array
    move: Array


class Verifier:
    def __init__(self, context: SearchContext, predictions: SeedPredictions, clock: Clock, on_event: Listener) -> None:
        self._context = context
        self._predictions = predictions
        self._clock = clock
        self._on_event = on_event
        # Two models' scores may move apart, each by its own jitter.
        self._jitter = 2 * max(model.jitter for model in context.model_set.models)
        self._warned_of: set[int] = set()

    def reference(self, constraint: Constraint, indexes: Array, moves: Tensor) -> Array:
        """What is remembered of the seeds, with any boxes and masks where the moves take them."""
        context = self._context
        reference: Array = self._predictions.reference[indexes]
        if context.properties:
            seeds = context.tensor(context.seeds.take(indexes))
            return self.reference_of(constraint, indexes, context.stored(constraint.apply(seeds, moves)))
        if not context.follows(constraint):
            return reference
        witnesses = map(constraint.witness, context.seeds.take(indexes), moves.cpu().numpy())
        return context.task.followed(reference, list(map(constraint.motion, witnesses)))

    def reference_of(self, constraint: Constraint, indexes: Array, inputs: Array) -> Array:
        """The same from stored inputs, where no pixels move. It holds them to the constraint's property, if any."""
        context = self._context
        reference: Array = self._predictions.reference[indexes]
        if not isinstance(context.task, PropertyTask):
            return reference
        place = context.constraints.index(constraint)
        return context.task.held_to(place, reference, context.seeds.take(indexes), inputs)

    def judge(self, indexes: Array, inputs: Array, reference: Array | None) -> Verdicts:
        """The runtimes' verdicts, on seeds if there is no `reference`.

        Those that another batch could undo are taken from each input alone.
        """
        context = self._context
        scores = context.model_set.scores(inputs, context.extras(indexes))
        verdicts = context.task.judge(scores, reference)
        thin = np.flatnonzero(context.task.thin(verdicts, self._jitter))
        if not thin.size:
            return verdicts
        scores[thin] = context.model_set.scores(inputs[thin], context.extras(indexes[thin]), alone=True)
        if reference is not None and isinstance(context.task, PropertyTask):
            # A property goes by the seed's own scores, which another batch may move too.
            of_seeds = context.model_set.scores(context.seeds.take(indexes[thin]), context.extras(indexes[thin]), True)
            reference = reference.copy()
            reference[thin] = context.task.with_seed_scores(reference[thin], of_seeds)
        return context.task.judge(scores, reference)

    def verify(self, progress: ConstraintProgress, candidates: Candidates, rows: Array) -> list[Verified]:
        """Of `rows`, on which the models disagree, those that differ from their seeds and keep to the constraint."""
        if not rows.size:
            return []
        context = self._context
        constraint = progress.constraint
        seeds = context.seeds.take(candidates.index[rows])
        found = candidates.inputs[rows]
        moves = candidates.moves.cpu().numpy()[rows]
        sizes = constraint.distance(context.tensor(seeds), context.tensor(found)).tolist()
        change = np.subtract(found, seeds, dtype=np.promote_types(seeds.dtype, np.float32))
        change = np.abs(np.nan_to_num(change)).reshape(len(rows), -1)
        verified = []
        for place, (row, distance) in enumerate(zip(rows.tolist(), _distances(change), strict=True)):
            index = int(candidates.index[row])
            witness = constraint.witness(seeds[place], moves[place])
            if fault := constraint.check(seeds[place], found[place], witness):
                progress.dropped.add(index)
                self._warn(progress, fault)
            elif distance["l0"]:
                finding = self._finding(
                    index,
                    candidates.verdicts,
                    row,
                    self.reference(constraint, candidates.index[[row]], candidates.moves[row : row + 1]),
                    id=f"{index:06d}-{progress.id}" + (f"-r{progress.cycle}" if progress.cycle else ""),
                    origin="generated",
                    constraint=constraint.kind,
                    constraint_id=progress.id,
                    size=constraint.size(seeds[place], found[place], witness) or sizes[place],
                    distance=distance,
                    move=witness,
                    changes=self._changes(seeds[place], found[place], change[place]),
                    steps=int(progress.spent[index]),
                    shrunk=False,
                )
                verified.append(Verified(row, finding, seeds[place], moves[place]))
        return verified

    def untouched(self, index: int, verdicts: Verdicts, row: int) -> list[Finding]:
        """For a seed that is a finding as it is. One that breaks properties gives a finding for each."""
        context = self._context
        if not context.properties or verdicts.non_finite[row]:
            return [self._finding(index, verdicts, row, None, id=f"{index:06d}-seed", origin="seed")]
        indexes = np.array([index])
        findings = []
        for place in np.flatnonzero(self._predictions.broken_untouched(indexes)).tolist():
            constraint = context.constraints[place]
            reference = self.reference_of(constraint, indexes, context.seeds.take(indexes))
            own = context.task.judge(verdicts.scores[row : row + 1], reference)
            fields = {"origin": "seed", "constraint": constraint.kind, "constraint_id": place}
            findings.append(self._finding(index, own, 0, reference, id=f"{index:06d}-{place}", **fields))
        return findings

    def label(self, index: int) -> Label | None:
        labels = self._context.model_set.labels
        if labels is None or math.isnan(labels[index]):
            return None
        return self._context.task.label(labels[index])

    def _warn(self, progress: ConstraintProgress, fault: str) -> None:
        if progress.id not in self._warned_of:
            self._warned_of.add(progress.id)
            self._on_event(Caution(f"{progress.constraint.kind}: a candidate was dropped by the rule check: {fault}."))

    def _finding(self, index: int, verdicts: Verdicts, row: int, reference: Array | None, **fields: Any) -> Finding:
        context = self._context
        scores = verdicts.scores[row]
        margin = None if verdicts.non_finite[row] else float(verdicts.margin[row])
        fields["kind"] = "non_finite" if margin is None else "disagreement"
        if margin is not None and reference is not None and isinstance(context.task, PropertyTask):
            fields["kind"] = "property"
            fields["property"] = context.task.property_of(reference).title
            fields["scores"] = context.task.evidence(scores[None], reference)
        return Finding(
            output=context.task.disagreeing_output(verdicts.scores[row : row + 1], reference),
            seed=context.seeds.names[index],
            seed_index=index,
            predictions=context.task.predictions(scores),
            confidences=context.model_set.confidences(scores),
            seed_predictions=self._predictions.answers[index],
            label=self.label(index),
            margin=margin,
            peak_margin=margin,
            odd_model=context.task.odd_one(scores),
            seconds=round(self._clock.run_seconds(), 4),
            **fields,
        )

    def _changes(self, seed: Array, found: Array, change: Array) -> list[Change] | None:
        changes = input_type(self._context.seeds.form).changes(seed, found, change)
        if changes is None:
            return None
        return [Change(feature=feature, before=before, after=after) for feature, before, after in changes]


def _distances(change: Array) -> list[dict[str, float]]:
    """From the absolute change of each value, `(rows, values)`."""
    norms = {
        "l0": np.count_nonzero(change, axis=1),
        "l1": change.sum(axis=1),
        "l2": np.sqrt(np.square(change).sum(axis=1)),
        "linf": change.max(axis=1),
    }
    rows = zip(*(values.tolist() for values in norms.values()), strict=True)
    return [dict(zip(norms, row, strict=True)) for row in rows]

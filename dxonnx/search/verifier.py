"""Where candidates become findings: the models' runtimes judge them, and the constraint checks them.

Nothing else in the search makes a `Finding`.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import Constraint, Witness
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.oracles.base import Expectation, Oracle
from dxonnx.runs.records import Finding
from dxonnx.search.clock import Clock
from dxonnx.search.context import SearchContext
from dxonnx.search.predictions import SeedPredictions
from dxonnx.search.progress import ConstraintProgress
from dxonnx.tasks.base import Verdicts
from dxonnx.tasks.labels import Label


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
        """Gives a copy of one row, which keeps none of the other rows alive."""
        rows = slice(row, row + 1)
        return Candidates(
            self.index[rows], self.moves[rows].clone(), self.inputs[rows].copy(), self.verdicts.take(rows)
        )

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        """Gives the rows of all the `parts`, in order."""
        verdicts = (
            np.concatenate([getattr(x.verdicts, field.name) for x in parts]) for field in dataclasses.fields(Verdicts)
        )
        return cls(
            np.concatenate([part.index for part in parts]),
            torch.cat([part.moves for part in parts]),
            np.concatenate([part.inputs for part in parts]),
            Verdicts(*verdicts),
        )


class Checked(NamedTuple):
    """A candidate that has passed its constraint's check, by its index among the candidates."""

    row: int
    seed: Array
    move: Array
    witness: Witness


@dataclass(frozen=True)
class Verified:
    """A candidate that has become a finding, with its seed and its move."""

    row: int
    """Its index among the candidates."""
    finding: Finding
    seed: Array
    move: Array


class Verifier:
    """Has the models' own runtimes judge inputs under the oracle, and makes findings of those that pass the checks."""

    def __init__(self, context: SearchContext, predictions: SeedPredictions, clock: Clock, on_event: Listener) -> None:
        self._context = context
        self._predictions = predictions
        self._clock = clock
        self._on_event = on_event
        # Two models' scores may move apart, each by its own jitter.
        self._jitter = 2 * max(model.jitter for model in context.model_set.models)
        self._warned_of: set[int] = set()

    def expect(
        self, constraint: Constraint, indexes: Array, moves: Tensor | None = None, inputs: Array | None = None
    ) -> Expectation:
        """Gives what inputs are held to. Their `moves` count where pixels move, and the `inputs` under a property."""
        context = self._context

        def motions(moves: Tensor) -> list[Array | None]:
            witnesses = map(constraint.witness, context.seeds.take(indexes), moves.cpu().numpy())
            return list(map(constraint.motion, witnesses))

        return context.oracle_of(constraint).expect(
            self._predictions.reference[indexes],
            motions=(lambda: motions(moves)) if moves is not None and constraint.moves_pixels else None,
            values=None if inputs is None else lambda: (context.seeds.take(indexes), inputs),
        )

    def reference(self, constraint: Constraint, indexes: Array, moves: Tensor) -> Array:
        """Gives what is remembered of the seeds, with any boxes and masks where the moves take them."""
        return self.expect(constraint, indexes, moves).reference

    def _scores(self, indexes: Array, inputs: Array, alone: bool = False) -> Array:
        return self._context.model_set.scores(inputs, self._context.extras(indexes), alone=alone)

    def judge(self, constraint: Constraint, indexes: Array, moves: Tensor, inputs: Array) -> Verdicts:
        """Gives the runtimes' verdicts on inputs. Those that another batch could undo come from each input alone."""
        oracle = self._context.oracle_of(constraint)
        expected = self.expect(constraint, indexes, moves, inputs)
        scores = self._scores(indexes, inputs)
        verdicts = oracle.judge(scores, expected)
        thin = np.flatnonzero(oracle.thin(verdicts, self._jitter))
        if not thin.size:
            return verdicts
        scores[thin] = self._scores(indexes[thin], inputs[thin], alone=True)
        if oracle.compares_seed_scores:
            seed_scores = self._scores(indexes[thin], self._context.seeds.take(indexes[thin]), alone=True)
            expected.reference[thin] = oracle.remember(seed_scores)
        return oracle.judge(scores, expected)

    def judge_seeds(self, indexes: Array, seeds: Array) -> Verdicts:
        """Gives the verdicts on untouched seeds, as `judge` does. A seed is a finding if any oracle says so."""
        oracles = self._context.oracles
        scores = self._scores(indexes, seeds)
        verdicts = [oracle.judge(scores) for oracle in oracles]
        are_thin = [oracle.thin(own, self._jitter) for oracle, own in zip(oracles, verdicts, strict=True)]
        thin = np.flatnonzero(np.any(are_thin, axis=0))
        if thin.size:
            scores[thin] = self._scores(indexes[thin], seeds[thin], alone=True)
            verdicts = [oracle.judge(scores) for oracle in oracles]
        return replace(verdicts[0], found=np.asarray(np.any([own.found for own in verdicts], axis=0)))

    def sound_rows(self, progress: ConstraintProgress, candidates: Candidates, rows: Array) -> list[Checked]:
        """Keeps those of `rows` that differ from their seeds and obey the constraint."""
        if not rows.size:
            return []
        constraint = progress.constraint
        seeds = self._context.seeds.take(candidates.index[rows])
        sound = []
        for row, seed, move in zip(rows.tolist(), seeds, candidates.moves.cpu().numpy()[rows], strict=True):
            found = candidates.inputs[row]
            witness = constraint.witness(seed, move)
            if fault := constraint.check(seed, found, witness):
                progress.dropped.add(int(candidates.index[row]))
                self._warn(progress, fault)
            elif ((found > seed) | (found < seed)).any():
                sound.append(Checked(row, seed, move, witness))
        return sound

    def verify(self, progress: ConstraintProgress, candidates: Candidates, rows: Array) -> list[Verified]:
        """Makes findings of those failing `rows` that are `sound_rows`."""
        sound = self.sound_rows(progress, candidates, rows)
        if not sound:
            return []
        context = self._context
        constraint = progress.constraint
        kept = [checked.row for checked in sound]
        found = candidates.inputs[kept]
        seeds = np.stack([checked.seed for checked in sound])
        sizes = constraint.distance(context.tensor(seeds), context.tensor(found)).tolist()
        confidences = context.model_set.confidences(candidates.verdicts.scores[kept])
        verified = []
        for position, (row, seed, move, witness) in enumerate(sound):
            index = int(candidates.index[row])
            value = found[position]
            change = np.subtract(value, seed, dtype=np.promote_types(seed.dtype, np.float32)).reshape(-1)
            # A missing value stays missing, which is no change.
            change = np.fmax(np.abs(change, out=change), 0, out=change)
            finding = self._finding(
                index,
                context.oracle_of(constraint),
                candidates.verdicts.take(slice(row, row + 1)),
                self.expect(constraint, candidates.index[row : row + 1], inputs=value[None]),
                id=f"{index:06d}-{progress.id}" + (f"-r{progress.cycle}" if progress.cycle else ""),
                origin="generated",
                confidences=confidences[position],
                constraint=constraint.kind,
                constraint_id=progress.id,
                size=constraint.size(seed, value, witness) or sizes[position],
                distance=_norms(change),
                move=witness,
                changes=self._changes(seed, value, change),
                steps=int(progress.spent[index]),
                shrunk=False,
            )
            verified.append(Verified(row, finding, seed, move))
        return verified

    def untouched(self, index: int, verdicts: Verdicts, row: int) -> list[Finding]:
        """Gives the findings of a seed that fails as it is: one, or one for each property that it breaks."""
        context = self._context
        of_seed = verdicts.take(slice(row, row + 1))
        shared = {"origin": "seed", "confidences": context.model_set.confidences(of_seed.scores)[0]}
        if not context.oracle.has_own_constraint or verdicts.non_finite[row]:
            return [self._finding(index, context.oracle, of_seed, None, id=f"{index:06d}-seed", **shared)]
        findings = []
        for number in np.flatnonzero(self._predictions.broken_untouched(np.array([index]))).tolist():
            oracle = context.oracles[number]
            fields = shared | {"constraint": context.constraints[number].kind, "constraint_id": number}
            failed = oracle.judge(of_seed.scores)
            findings.append(self._finding(index, oracle, failed, None, id=f"{index:06d}-{number}", **fields))
        return findings

    def label(self, index: int) -> Label | None:
        """Gives a seed's label as a run saves it, if it has one."""
        labels = self._context.model_set.labels
        if labels is None or math.isnan(labels[index]):
            return None
        return self._context.task.labels.saved(labels[index])

    def _warn(self, progress: ConstraintProgress, fault: str) -> None:
        """Warns, once for each constraint, that a candidate broke its rules."""
        if progress.id not in self._warned_of:
            self._warned_of.add(progress.id)
            self._on_event(Caution(f"{progress.constraint.kind}: a candidate was dropped by the rule check: {fault}."))

    def _finding(
        self, index: int, oracle: Oracle, verdict: Verdicts, expected: Expectation | None, **fields: Any
    ) -> Finding:
        """Makes the finding of seed `index`, from the verdicts on a batch of one."""
        context = self._context
        return Finding(
            seed=context.seeds.names[index],
            seed_index=index,
            seed_predictions=self._predictions.answers[index],
            label=self.label(index),
            seconds=round(self._clock.run_seconds(), 4),
            **oracle.describe(verdict, expected),
            **fields,
        )

    def _changes(self, seed: Array, found: Array, change: Array) -> list[dict[str, Any]] | None:
        """Lists the features or words that changed, for input types that have such."""
        changes = input_type(self._context.seeds.form).changes(seed, found, change)
        if changes is None:
            return None
        # The finding makes a `Change` of each, which is far faster than making them one by one.
        return [{"feature": feature, "before": before, "after": after} for feature, before, after in changes]


def _norms(change: Array) -> dict[str, float]:
    """Gives the L0, L1, L2 and Linf norms of one input's absolute changes."""
    amounts = change[change != 0]
    return {
        "l0": len(amounts),
        "l1": float(amounts.sum()),
        "l2": float(np.sqrt(np.square(amounts).sum())),
        "linf": float(amounts.max()),
    }

"""Hands verified findings and the seeds' answers to the run's writer, and keeps the search's own record of them."""

import itertools
import tempfile
import zlib
from collections.abc import Collection, Sequence

import numpy as np
from torch import Tensor

from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.runs.records import Finding, Miss, SeedRecord, Target
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.guide import CoverageGuide
from dxonnx.search.predictions import SeedPredictions
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.verifier import Candidates, Verifier

_BYTES_IN_MEMORY = 16 * 2**20
_WORTH_COMPRESSING = 200_000
"""In values. Only a table's move is this wide, and it is nearly all zeros."""


class MoveStore:
    """Keeps each finding's move for shrinking, by constraint and seed. It spills to disk, so memory stays flat."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._extents: dict[tuple[int, int], tuple[int, int]] = {}

    def close(self) -> None:
        """Discards the moves."""
        self._file.close()

    def keep(self, constraint: int, seed: int, move: Array) -> None:
        """Stores a move in place of any earlier one of this constraint and seed."""
        data = zlib.compress(move.tobytes(), 1) if move.size > _WORTH_COMPRESSING else move.tobytes()
        self._extents[constraint, seed] = self._file.seek(0, 2), len(data)
        self._file.write(data)

    def read(self, constraint: int, seeds: Array, like: Tensor) -> Tensor:
        """Gives the stored moves of `seeds`, in the shape and type of `like`."""
        data = bytearray()
        for seed in seeds.tolist():
            start, length = self._extents[constraint, seed]
            self._file.seek(start)
            stored = self._file.read(length)
            data += zlib.decompress(stored) if like[0].numel() > _WORTH_COMPRESSING else stored
        return like.new_tensor(np.frombuffer(data, f"f{like.element_size()}")).reshape(like.shape)


class FindingRecorder:
    """Has candidates verified, and writes the seeds' answers, the findings and the misses to the run."""

    def __init__(
        self,
        context: SearchContext,
        predictions: SeedPredictions,
        verifier: Verifier,
        writer: RunWriter,
        guide: CoverageGuide | None,
    ) -> None:
        self._context = context
        self._predictions = predictions
        self._verifier = verifier
        self._writer = writer
        self._guide = guide
        self._seen: set[tuple[int, int, int]] = set()
        self._aimed = sum(finding.target is not None for finding in writer.logs.findings.values())
        self.moves = MoveStore()
        self.count = 0
        """The findings that this search has generated."""

    def record_seeds(self, indexes: Array, logged: Collection[int]) -> None:
        """Has untouched seeds judged, and logs those that aren't `logged` yet."""
        inputs = self._context.seeds.take(indexes)
        verdicts = self._verifier.judge_seeds(indexes, inputs)
        self._predictions.add(indexes, verdicts)
        if self._guide:
            self._guide.meter.add(inputs, self._context.extras(indexes))
        fresh = [(row, index) for row, index in enumerate(indexes.tolist()) if index not in logged]
        self._writer.add(
            [
                (finding, inputs[row], inputs[row], self._extras(index))
                for row, index in fresh
                if verdicts.found[row]
                for finding in self._verifier.untouched(index, verdicts, row)
            ]
        )
        self._writer.add_seeds([self._seed_record(index, bool(verdicts.found[row])) for row, index in fresh])

    def _seed_record(self, index: int, disagree: bool) -> SeedRecord:
        status = "agreed" if self._predictions.searchable[index] else "excluded"
        return SeedRecord.model_validate(
            {
                "index": index,
                "status": "split" if disagree else status,
                "predictions": self._predictions.answers[index],
                "label": self._verifier.label(index),
                "repeat": bool(self._context.repeats[index]),
            }
        )

    def record(self, progress: ConstraintProgress, candidates: Candidates) -> Array:
        """Logs the candidates that are findings, closes their seeds, and tells which rows those are."""
        kept = np.zeros(len(candidates.index), bool)
        rows = np.flatnonzero(candidates.verdicts.found & progress.open[candidates.index])
        verified = self._verifier.verify(progress, candidates, rows)
        if not verified:
            return kept
        # Of a seed's tries side by side, the first counts.
        verified = [
            next(same_seed) for _, same_seed in itertools.groupby(verified, lambda checked: checked.finding.seed_index)
        ]
        entries = []
        for checked in verified:
            index = checked.finding.seed_index
            value = candidates.inputs[checked.row]
            if self._is_new(progress, index, value):
                entries.append((checked.finding, value, checked.seed, self._extras(index)))
            progress.found[index] = checked.finding
            progress.open[index] = False
            kept[checked.row] = True
            self.moves.keep(progress.id, index, checked.move)
        self._writer.add(entries)
        self.count += len(entries)
        if self._guide:
            seeds = np.stack([checked.seed for checked in verified])
            self._guide.meter.add(candidates.inputs[kept], self._context.extras(candidates.index[kept]), seeds)
        return kept

    def record_aimed(
        self, progress: ConstraintProgress, candidates: Candidates, targets: Sequence[Target], steps: Array
    ) -> Array:
        """Tells which candidates are findings, and logs those of them that cover something new. No seed is closed."""
        found = np.zeros(len(candidates.index), bool)
        verified = self._verifier.verify(progress, candidates, np.flatnonzero(candidates.verdicts.found))
        if not verified or not self._guide:
            return found
        found[[checked.row for checked in verified]] = True
        seeds = np.stack([checked.seed for checked in verified])
        adds = self._guide.meter.add(candidates.inputs[found], self._context.extras(candidates.index[found]), seeds)
        entries = []
        for checked in itertools.compress(verified, adds):
            index = checked.finding.seed_index
            value = candidates.inputs[checked.row]
            if self._is_new(progress, index, value):
                self._aimed += 1
                fields = {
                    "id": f"{index:06d}-{progress.id}-t{self._aimed}",
                    "target": targets[checked.row],
                    "steps": int(steps[checked.row]),
                }
                entries.append((checked.finding.model_copy(update=fields), value, checked.seed, self._extras(index)))
        self._writer.add(entries)
        self.count += len(entries)
        return found

    def _is_new(self, progress: ConstraintProgress, index: int, value: Array) -> bool:
        """Tells whether this input wasn't found before, as by an earlier cycle or the search for another target."""
        if not self._guide:
            return True
        count = len(self._seen)
        self._seen.add((progress.id, index, zlib.crc32(value.tobytes())))
        return len(self._seen) > count

    def record_misses(self, progress: ConstraintProgress, seeds: Array, finished: bool) -> None:
        """Logs those of `seeds` that were searched without a finding."""
        self._writer.add_misses(
            [
                Miss(
                    seed_index=index,
                    constraint_id=progress.id,
                    steps=int(progress.spent[index]),
                    finished=finished,
                    dropped=index in progress.dropped,
                )
                for index in seeds[self._predictions.searchable[seeds]].tolist()
                if progress.open[index] and (finished or progress.spent[index])
            ]
        )

    def revise(self, progress: ConstraintProgress, finding: Finding, value: Array | None = None) -> None:
        """Replaces a finding's record, and with `value` its input."""
        progress.found[finding.seed_index] = finding
        self._writer.revise(finding, value, self._extras(finding.seed_index))

    def resume_finding(self, progress: ConstraintProgress, finding: Finding, value: Array, on_event: Listener) -> None:
        """Readies a finding from an earlier part of the run for shrinking, by working its move out again."""
        context = self._context
        constraint = progress.constraint.at(value.shape)
        seed = context.tensor(context.seeds.take(np.array([finding.seed_index])))
        for move in constraint.moves_to(seed, context.tensor(value[None].copy()), finding.move):
            if np.allclose(context.stored(constraint.apply(seed, move))[0], value, rtol=1e-6, equal_nan=True):
                progress.found[finding.seed_index] = finding
                self.moves.keep(progress.id, finding.seed_index, move.cpu().numpy()[0])
                return
        on_event(Caution(f"{constraint.kind}: earlier findings can't be shrunk without its `moves_to`."))

    def _extras(self, index: int) -> Extras:
        return {name: values[index] for name, values in self._context.seeds.extras.items()}

"""Where candidates are judged and become findings. Nothing else in the search may claim one."""

import math
import tempfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from dxonnx.constraints.base import Constraint
from dxonnx.events import Caution, Listener
from dxonnx.inputs.features import cell
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.oracle import ClassOracle, Verdicts
from dxonnx.runs.records import Change, Finding, Miss, SeedRecord
from dxonnx.runs.writer import Entry
from dxonnx.search.clock import Clock
from dxonnx.search.context import SearchContext
from dxonnx.search.guide import Guide
from dxonnx.search.predictions import SeedPredictions

_MOVES_IN_MEMORY = 16 * 2**20


class Sink(Protocol):
    """Takes the results as they come."""

    def add_seeds(self, records: Sequence[SeedRecord]) -> None: ...
    def add_misses(self, misses: Sequence[Miss]) -> None: ...
    def add_round(self, seeds: Collection[int]) -> None: ...
    def add(self, entries: Sequence[Entry]) -> None: ...
    def revise(self, finding: Finding, value: Array | None, extras: Extras) -> None: ...
    def backlog(self) -> float: ...


@dataclass
class Task:
    """One constraint's search, in one cycle through the seeds. Arrays have one entry a seed."""

    constraint: Constraint
    id: int
    cycle: int
    open: Array
    spent: Array
    found: dict[int, Finding] = field(default_factory=dict)
    spooled: dict[int, tuple[int, int]] = field(default_factory=dict)


class Ledger:
    def __init__(
        self, context: SearchContext, sink: Sink, clock: Clock, guide: Guide | None, on_event: Listener
    ) -> None:
        self.context, self.sink, self.clock, self.guide = context, sink, clock, guide
        self.baseline = SeedPredictions(context)
        self.queries = self.findings = 0
        self.torch_seconds = 0.0
        self.earlier_seconds = 0.0
        """How long the run had searched before this part of it."""
        self._on_event = on_event
        self._jitter = 2 * max(model.jitter for model in context.model_set.models)
        self._spool = tempfile.SpooledTemporaryFile(_MOVES_IN_MEMORY)  # noqa: SIM115
        self._refused: set[int] = set()
        self._seen: set[tuple[int, int, int]] = set()

    def close(self) -> None:
        self._spool.close()

    def judge(self, indexes: Array, inputs: Array, are_seeds: bool = False) -> Verdicts:
        """onnxruntime's verdicts. Those that another batch could undo are taken from each input alone."""
        context = self.context
        reference = None if are_seeds else self.baseline.reference[indexes]
        scores = context.model_set.scores(inputs, context.extras(indexes))
        verdicts = context.oracle.judge(scores, reference)
        if (thin := np.flatnonzero(context.oracle.thin(verdicts, self._jitter))).size:
            scores[thin] = context.model_set.scores(inputs[thin], context.extras(indexes[thin]), alone=True)
            verdicts = context.oracle.judge(scores, reference)
        return verdicts

    def judge_seeds(self, indexes: Array, logged: Array) -> None:
        """Fills in the baseline, and reports the seeds that are not `logged` yet."""
        context, baseline = self.context, self.baseline
        inputs = context.seeds.take(indexes)
        verdicts = self.judge(indexes, inputs, are_seeds=True)
        baseline.note(indexes, verdicts.scores)
        wanted = ~verdicts.found
        if isinstance(context.oracle, ClassOracle):
            classes = baseline.reference[indexes]
            wanted &= ~context.oracle.undecided(verdicts.scores) & (classes != context.oracle.to_class)
            wanted &= context.from_class is None or classes == context.from_class
        baseline.searchable[indexes] = wanted
        if self.guide:
            self.guide.meter.add(inputs, context.extras(indexes))
        records, entries = [], []
        for row in np.flatnonzero(~logged[indexes]).tolist():
            index = int(indexes[row])
            if verdicts.found[row]:
                finding = self._finding(f"{index:06d}-seed", index, verdicts, row, origin="seed")
                entries.append((finding, inputs[row], inputs[row], self._own_extras(index)))
            status = "split" if verdicts.found[row] else "agreed" if wanted[row] else "excluded"
            fields = {"index": index, "status": status, "predictions": baseline.predictions[index]}
            records.append(SeedRecord.model_validate(fields | {"label": self._label(index)}))
        self.sink.add(entries)
        self.sink.add_seeds(records)

    def record(self, task: Task, indexes: Array, moves: Tensor, inputs: Array, verdicts: Verdicts) -> Array:
        """Logs the rows that are findings and pass their constraint's check, and tells which those are."""
        kept = np.zeros(len(indexes), bool)
        rows = np.flatnonzero(verdicts.found)
        if not rows.size:
            return kept
        seeds = self.context.seeds.take(indexes[rows])
        described = self.describe(task, indexes, rows, moves, inputs, verdicts)
        entries = []
        for row, seed, (finding, move) in zip(rows.tolist(), seeds, described, strict=True):
            if finding is not None:
                index = int(indexes[row])
                if self._is_new(task, index, inputs[row]):
                    entries.append((finding, inputs[row], seed, self._own_extras(index)))
                task.found[index], task.open[index], kept[row] = finding, False, True
                self._keep(task, index, move)
        self.sink.add(entries)
        self.findings += len(entries)
        if self.guide and kept.any():
            self.guide.meter.add(inputs[kept], self.context.extras(indexes[kept]), seeds[kept[rows]])
        return kept

    def _is_new(self, task: Task, index: int, value: Array) -> bool:
        """A later cycle may arrive at the very input of an earlier one."""
        if not self.context.settings.until_coverage:
            return True
        count = len(self._seen)
        self._seen.add((task.id, index, zlib.crc32(value.tobytes())))
        return len(self._seen) > count

    def describe(
        self, task: Task, indexes: Array, rows: Array, moves: Tensor, inputs: Array, verdicts: Verdicts
    ) -> list[tuple[Finding | None, Array]]:
        """For each of `rows`, its record, or None where it breaks the rules, and its move."""
        context, constraint = self.context, task.constraint
        seeds, found, host_moves = context.seeds.take(indexes[rows]), inputs[rows], moves.cpu().numpy()[rows]
        sizes = constraint.distance(context.tensor(seeds), context.tensor(found)).tolist()
        change = np.abs(np.nan_to_num(np.subtract(found, seeds, dtype=np.promote_types(seeds.dtype, np.float32))))
        change = change.reshape(len(rows), -1)
        norms = (
            np.count_nonzero(change, axis=1),
            change.sum(1),
            np.sqrt(np.square(change).sum(1)),
            change.max(1),
        )
        described: list[tuple[Finding | None, Array]] = []
        for place, (row, *distances) in enumerate(zip(rows.tolist(), *(x.tolist() for x in norms), strict=True)):
            index, seed, move = int(indexes[row]), seeds[place], host_moves[place]
            witness = constraint.witness(seed, move)
            if fault := constraint.check(seed, found[place], witness):
                self._refuse(task, fault)
            if fault or not distances[0]:
                described.append((None, move))
                continue
            finding = self._finding(
                f"{index:06d}-{task.id}" + (f"-r{task.cycle}" if task.cycle else ""),
                index,
                verdicts,
                row,
                origin="generated",
                constraint=constraint.kind,
                constraint_id=task.id,
                size=constraint.size(seed, found[place], witness) or sizes[place],
                distance=dict(zip(("l0", "l1", "l2", "linf"), distances, strict=True)),
                move=witness,
                changes=self._changes(seed, found[place], np.flatnonzero(change[place] != 0)),
                steps=int(task.spent[index]),
                shrunk=False,
            )
            described.append((finding, move))
        return described

    def revise(self, task: Task, finding: Finding, value: Array | None = None) -> None:
        task.found[finding.seed_index] = finding
        self.sink.revise(finding, value, self._own_extras(finding.seed_index))

    def take_over(self, task: Task, finding: Finding, value: Array) -> None:
        """Readies a finding from an earlier part of the run for shrinking, by working its move out again."""
        context, constraint = self.context, task.constraint
        seed = context.tensor(context.seeds.take(np.array([finding.seed_index])))
        found = context.tensor(value[None].copy())
        for move in constraint.moves_to(seed, found, finding.move):
            if np.allclose(context.stored(constraint.apply(seed, move))[0], value, rtol=1e-6, equal_nan=True):
                task.found[finding.seed_index] = finding
                self._keep(task, finding.seed_index, move.cpu().numpy()[0])
                return
        self._on_event(Caution(f"{constraint.kind}: earlier findings can't be shrunk without its `moves_to`."))

    def _refuse(self, task: Task, fault: str) -> None:
        if task.id not in self._refused:
            self._refused.add(task.id)
            self._on_event(Caution(f"{task.constraint.kind}: a candidate was dropped by the rule check: {fault}."))

    def _finding(self, name: str, index: int, verdicts: Verdicts, row: int, **fields: Any) -> Finding:
        context, scores, broken = self.context, verdicts.scores[row], bool(verdicts.non_finite[row])
        margin = None if broken else float(verdicts.margin[row])
        return Finding(
            id=name,
            kind="non_finite" if broken else "disagreement",
            seed=context.seeds.names[index],
            seed_index=index,
            predictions=context.oracle.predictions(scores),
            confidences=context.model_set.confidences(scores),
            seed_predictions=self.baseline.predictions[index],  # type: ignore[arg-type]
            label=self._label(index),
            margin=margin,
            peak_margin=margin,
            odd_model=context.oracle.odd_one(scores),
            seconds=round(self.earlier_seconds + self.clock.elapsed(), 4),
            **fields,
        )

    def _label(self, index: int) -> int | float | None:
        labels = self.context.model_set.labels
        if labels is None or math.isnan(labels[index]):
            return None
        return int(labels[index]) if self.context.model_set.classes.count else float(labels[index])

    def _own_extras(self, index: int) -> Extras:
        return {name: values[index] for name, values in self.context.seeds.extras.items()}

    def _changes(self, seed: Array, found: Array, places: Array) -> list[Change] | None:
        features = self.context.seeds.form.features
        if features is None:
            return None
        return [
            Change(
                feature=features.names[at],
                before=cell(features, at, seed[at]),
                after=cell(features, at, found[at]),
            )
            for at in places.tolist()
        ]

    def _keep(self, task: Task, index: int, move: Array) -> None:
        """Shrinking needs the move again. Keeping moves on disk keeps memory flat however many there are."""
        data = zlib.compress(move.tobytes(), 1) if move.size > 200_000 else move.tobytes()
        task.spooled[index] = self._spool.seek(0, 2), len(data)
        self._spool.write(data)

    def moves_of(self, task: Task, indexes: Array, like: Tensor) -> Tensor:
        """The moves that gave these seeds' findings, in the shape and type of `like`."""
        data = bytearray()
        for start, length in (task.spooled[index] for index in indexes.tolist()):
            self._spool.seek(start)
            data += zlib.decompress(self._spool.read(length)) if like[0].numel() > 200_000 else self._spool.read(length)
        return like.new_tensor(np.frombuffer(data, f"f{like.element_size()}")).reshape(like.shape)

"""`sweep` from start to end: load, run every seed under every condition, and judge. It needs no torch."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from dxonnx.commands.sweep.conditions import build_condition, condition_entries
from dxonnx.commands.sweep.gates import sweep_gates
from dxonnx.commands.sweep.records import SamplePicture, SweepRow, SweepSample
from dxonnx.commands.sweep.report import Sweep
from dxonnx.commands.sweep.tally import Tally, pieces_kept
from dxonnx.config import Config
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, EventLog, Listener, Note, Progress
from dxonnx.gates.doubts import label_doubts, unless_doubted, workload_doubts
from dxonnx.gates.results import outcome
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.memory import in_batches
from dxonnx.reports.blocks import name_of
from dxonnx.runs.model_records import header_fields
from dxonnx.session import Session, Sources
from dxonnx.text import counted, some

_VALUES_A_BATCH = 2_000_000
_MOST_ROWS = 256


class SweepPipeline:
    """One sweep, whose models, seeds and conditions are loaded when it is made."""

    def __init__(
        self,
        sources: Sources,
        config: Config,
        on_event: Listener | None,
        *,
        conditions: Sequence[str] | None,
        max_severity: int,
        limits: Mapping[str, float],
    ) -> None:
        """`limits` are the gates, by the field of `SweepRow` that each one holds up."""
        self._limits = limits
        self._events = EventLog(on_event)
        self._started = time.perf_counter()
        self._severities = range(max_severity + 1)
        entries = condition_entries(conditions, config)
        session = Session.open(sources, config, self._events)
        self._seeds = session.seeds
        self._model_set = session.model_set
        self._task = session.model_set.task
        self._rng_seed = rng_seed = config.search.rng_seed
        self._conditions = {
            name: build_condition(name, own, self._seeds.form, rng_seed, self._events) for name, own in entries.items()
        }
        self._pieces = next((part.fidelity.pieces for part in self._task.parts if part.fidelity.pieces), None)
        self._has_pieces = np.zeros(len(self._model_set.models), bool)
        self._responds = np.zeros(len(self._model_set.models), bool)
        """By model, whether any picture has given other scores than the first seed."""
        self._changing: set[str] = set()
        """The conditions that have changed a pixel."""
        self._check_gates_apply()

    @property
    def _labelled(self) -> int:
        labels = self._model_set.labels
        return 0 if labels is None else int((~np.isnan(labels)).sum())

    def _check_gates_apply(self) -> None:
        limits = self._limits
        if "agreement" in limits and len(self._model_set.models) == 1:
            raise ConfigError("--min-agreement needs two models or more.", "For one model, use --min-kept.")
        if "accuracy" in limits and not (self._labelled and self._task.class_count):
            remedy = "Put the images in a folder for each class, or use --min-kept, which needs no labels."
            raise ConfigError("--min-accuracy needs classifiers, and seeds with labels.", remedy)
        if self._task.geometry:
            for link in (link for each in self._conditions.values() for link in each.links):
                link.check_motion()

    def run(self) -> Sweep:
        """Runs every seed under every condition, and judges the figures."""
        count = len(self._seeds)
        tallies = [Tally(each, self._model_set, count, len(self._severities)) for each in self._conditions.values()]
        values = len(self._model_set.models) * self._task.width + int(np.prod(self._seeds.form.shape))
        size = min(max(_VALUES_A_BATCH // values, 1), _MOST_ROWS)
        done = 0
        for rows in self._seeds.by_size(np.arange(count)).values():
            in_batches(len(rows), size, partial(self._sweep, rows, done, tallies))
            done += len(rows)
        distinct = self._seeds.distinct()
        if len(distinct) < count:
            self._events(Note(f"Repeated seeds count once, so the figures are of {counted(len(distinct), 'seed')}."))
        return self._result(
            [row for tally in tallies for row in tally.rows(distinct)], list(map(self._sample, tallies))
        )

    def _sweep(self, alike: Array, earlier: int, tallies: Sequence[Tally], batch: slice) -> None:
        """Sweeps a batch of the seeds at `alike`, which have one size and come after so many `earlier` ones."""
        rows = alike[batch]
        seeds = self._seeds.take(rows)
        extras = self._seeds.take_extras(rows)
        clean = self._model_set.scores(seeds, extras)
        self._has_pieces |= ~np.isnan(pieces_kept(self._model_set, clean, clean)).all(axis=0)
        for done, tally in enumerate(tallies, 1):
            condition = tally.condition.at(seeds.shape[1:])
            tally.add(0, rows, clean, clean, [None] * len(rows))
            for severity in self._severities[1:]:
                moves = [condition.moves(index, severity) for index in rows.tolist()]
                pictures = np.stack(list(map(condition.draw, seeds, moves)))
                if not np.array_equal(pictures, seeds):
                    self._changing.add(condition.name)
                changed = self._model_set.scores(pictures, extras)
                self._responds |= (changed != self._model_set.sample_scores[0]).any(axis=(0, 2))
                tally.add(severity, rows, clean, changed, list(map(condition.motion, moves)))
            swept = (earlier + batch.start) * len(tallies) + done * len(rows)
            self._events(Progress("sweeping", swept, len(self._seeds) * len(tallies)))

    def pictures(self, condition: str, seed_index: int) -> Array:
        """Gives one seed at every severity."""
        seed = self._seeds.take(np.array([seed_index]))[0]
        swept = self._conditions[condition].at(seed.shape)
        return np.stack([seed, *(swept.draw(seed, swept.moves(seed_index, each)) for each in self._severities[1:])])

    def drawn(self, sample: SweepSample) -> list[Array]:
        """Gives a sample's pictures as grey levels, for the report."""
        return list(map(input_type(self._seeds.form).draw, self.pictures(sample.condition, sample.seed_index)))

    def _sample(self, tally: Tally) -> SweepSample:
        index = tally.typical_seed()
        extras = self._seeds.take_extras(np.full(len(self._severities), index))
        pictures = []
        drawn = self.pictures(tally.condition.name, index)
        for severity, scores in enumerate(self._model_set.scores(drawn, extras)):
            answers = self._task.predictions(scores)
            picture = SamplePicture(
                severity=severity,
                moves=list(map(dict, tally.condition.at(drawn.shape[1:]).moves(index, severity))),
                answers=answers,
                shown=[name_of(answer, self._task) for answer in answers],
                kept=tally.kept[severity, index].tolist(),
            )
            pictures.append(picture)
        name = self._seeds.names[index]
        return SweepSample(condition=tally.condition.name, seed=name, seed_index=index, pictures=pictures)

    def _doubts(self) -> dict[str, str]:
        """Gives, by condition, why a good figure would prove nothing."""
        names = np.array([model.name for model in self._model_set.models])
        if self._pieces and (blind := names[~self._has_pieces].tolist()):
            return dict.fromkeys(self._conditions, f"the untouched seeds give {some(blind)} no {self._pieces} to keep")
        if dead := names[~self._responds].tolist():
            return dict.fromkeys(self._conditions, f"every picture gets the same output from {some(dead)}")
        return {name: f"{name} changes no pixel of any seed" for name in self._conditions.keys() - self._changing}

    def _result(self, rows: list[SweepRow], samples: list[SweepSample]) -> Sweep:
        doubts = self._doubts()
        for doubt in sorted(doubts.values()):
            self._events(Caution(f"The figures prove nothing where {doubt}."))
        if (worst := max(rows, key=lambda row: row.non_finite)).non_finite:
            where = f"under {worst.condition} at severity {worst.severity}"
            self._events(Caution(f"{worst.model} is not finite on {counted(worst.non_finite, 'seed')} {where}."))
        gates = list(sweep_gates(rows, self._limits, doubts))
        if gates:
            gates = unless_doubted(gates, workload_doubts(self._seeds, self._model_set))
        if "accuracy" in self._limits:
            gates = unless_doubted(gates, label_doubts(self._labelled, len(self._seeds)))
        return Sweep(
            **header_fields(self._model_set, self._seeds, outcome(gates)),
            labelled_seeds=self._labelled,
            rng_seed=self._rng_seed,
            pieces=self._pieces,
            conditions=list(self._conditions),
            results=rows,
            samples=samples,
            gates=gates,
            seconds=round(time.perf_counter() - self._started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )

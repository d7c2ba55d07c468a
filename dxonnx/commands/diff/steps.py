"""`diff` from start to end: load, run every seed through every model, and judge each copy. It needs no torch."""

import platform
import time
from collections.abc import Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Self

import numpy as np

from dxonnx.commands.diff.comparison import TELLING_OUTPUTS, OutputComparison
from dxonnx.commands.diff.equality import Rounding
from dxonnx.commands.diff.evidence import covers_every_input
from dxonnx.commands.diff.gates import doubt, fault
from dxonnx.commands.diff.limits import GivenLimits, Limits
from dxonnx.commands.diff.methods import method_for
from dxonnx.commands.diff.overflow import hides_overflows, overflow_gates
from dxonnx.commands.diff.padding import Padding
from dxonnx.commands.diff.records import CopyDiff, OutputDiff
from dxonnx.commands.diff.report import Diff
from dxonnx.commands.diff.signature import constant_faults, signature_differences
from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, EventLog, Listener, Note, Progress
from dxonnx.gates.doubts import STATE_THE_SCALE, raw_scale_doubts, seed_doubts
from dxonnx.gates.results import outcome
from dxonnx.gates.vocabulary import vocabulary_doubts
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.seeds import Seeds
from dxonnx.memory import in_batches
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import Feed
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.output_tasks import label_mismatches
from dxonnx.models.outputs import Output
from dxonnx.models.random_seeds import count_asked_for, random_seeds
from dxonnx.models.relations import Copies
from dxonnx.models.symptoms import depends_on_batch
from dxonnx.reports.blocks import listed
from dxonnx.runs.model_records import describe_model, now
from dxonnx.runs.records import Breakdown, GateResult
from dxonnx.runs.stored_task import task_infos
from dxonnx.runtimes import versions_of
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.segments.breakdown import SeedTable
from dxonnx.session import Session, Sources
from dxonnx.text import counted, some
from dxonnx.version import __version__

_VALUES_A_BATCH = 4_000_000
_BATCH_ROUNDING = 1e-3
"""As a share of an output's size. At full precision, a batch moves it by far less."""
_BATCHES_A_SCALE = 4
_SEEDS_A_SCALE = (100, 500)
"""Another scale is tried on that many batches, within these numbers of seeds."""
_CLEARLY_ABOVE = 1.5
"""At another scale, a loss of this many times the limit takes a pass away even if it is not settled."""
_SCALE = {"divide", "mean", "std"}


class _DiffSources(Sources):
    """Sources of two models or more, whose seeds may be random."""

    def open_models(self, config: Config, on_event: Listener) -> tuple[list[ModelFile], list[ModelSettings]]:
        files, settings = super().open_models(config, on_event)
        if len(files) < 2:
            raise ConfigError("diff needs an original and at least one copy.", "Name the copy after the original.")
        return files, settings

    def read_seeds(self, reader: SeedReader, files: Sequence[ModelFile]) -> Seeds:
        if count := count_asked_for(self.seeds):
            reader.on_event(Note("Random inputs prove less than real ones: they reach other parts of a model."))
            return random_seeds(files[0], min(count, self.limit or count))
        return super().read_seeds(reader, files)


class DiffPipeline:
    """Compares an original with its copies on the distinct seeds, and gives each its verdict."""

    def __init__(self, session: Session, limits: GivenLimits, events: EventLog) -> None:
        self._limits = limits
        self._has_random_seeds = False
        self._events = events
        self._started = time.perf_counter()
        self.seeds, model_set = session.seeds, session.model_set
        self._refusals = {model_set.models[index]: text for index, text in session.refusals.items()}
        self.rows = self.seeds.distinct()
        if repeats := len(self.seeds) - len(self.rows):
            self._events(Note(f"{repeats:,} of the seeds repeat others, and count once."))
        self._exhaustive = covers_every_input(model_set.models[0], self.seeds, self.rows)
        self._reset_comparisons(model_set)

    @classmethod
    def open(cls, sources: Sources, config: Config, limits: GivenLimits, on_event: Listener | None) -> Self:
        """Loads the original, its copies and the seeds."""
        started = time.perf_counter()
        events = EventLog(on_event)
        relation = Copies(lossy=limits != GivenLimits(allow_narrower=limits.allow_narrower))
        diff = cls(Session.open(_DiffSources(**vars(sources)), config, events, relation), limits, events)
        diff._started = started
        diff._has_random_seeds = bool(count_asked_for(sources.seeds))
        return diff

    def with_models(self, original: Model, copy: Model) -> Self:
        """Gives a new diff on the same seeds, for the original and the first copy or edits of them, with no events."""
        other = shallow_copy(self)
        other._events = EventLog(None)
        other._reset_comparisons(self.model_set.with_models([original, copy], self.seeds))
        return other

    def _reset_comparisons(self, model_set: ModelSet) -> None:
        self.model_set = model_set
        self.method = method_for(model_set)
        self._original, *self._copies = self.model_set.models
        self.comparisons = {copy: self.comparisons_of(copy, self.seeds) for copy in self._copies}
        self.failed_padding: set[Model] = set()
        self.failed_exercises: set[Model] = set()
        self.failing_feeds: dict[Model, Sequence[Feed]] = {}
        """What the original was fed in a failed exercise, where that shows more than a seed's first call does."""
        self._wrong_labels = dict.fromkeys(self.model_set.models, 0)
        """By model, on how many seeds its own label is not its top score's class."""

    def limits_of(self, copy: Model) -> Limits:
        return Limits.of(self._original.file, copy.file, self._limits)

    def comparisons_of(self, copy: Model, seeds: Seeds) -> list[OutputComparison]:
        """Gives an empty comparison for each output. Logits match probabilities only if the config names a kind."""
        index = self.model_set.models.index(copy)
        given = (self._original.given, copy.given)
        stated = any(own.output or any(each.output for each in (own.outputs or {}).values()) for own in given)
        model_set = self.model_set if seeds is self.seeds else replace(self.model_set, labels=None)
        return [self.method.comparison(model_set, index, part, seeds, stated) for part in range(len(copy.outputs))]

    @property
    def values_a_seed(self) -> int:
        """Counts the numbers that one seed takes up in a batch, with its outputs."""
        widest = max(self.model_set.task.width, *(model.output_size for model in self.model_set.models))
        return widest + int(np.prod(self.seeds.form.shape))

    @property
    def batch_size(self) -> int:
        return min(max(_VALUES_A_BATCH // self.values_a_seed, 1), self.method.most_rows)

    def run(self) -> Diff:
        self.compare(self.rows)
        padding = Padding.measure(self.model_set, self.seeds)
        padding.warn(self._events)
        return self._result([self.judge(copy, padding) for copy in self._copies], padding)

    def compare(self, rows: Array) -> None:
        """Runs every model on the seeds at `rows`, which none has seen yet."""
        # In a random order, so that the spread so far is a fair one from the first batch on.
        order = np.random.default_rng(0).permutation(rows)

        def compare_batch(batch: slice) -> None:
            for alike in self.seeds.by_size(order[batch]).values():
                self._compare_batch(order[batch][alike])
            self._events(Progress("comparing", batch.stop, len(order)))

        in_batches(len(order), self.batch_size, compare_batch)

    def _compare_batch(self, rows: Array) -> None:
        wanted = {model: list(model.own_labels) for model in self.model_set.models}
        for copy, comparisons in self.comparisons.items():
            for first, second in (each.outputs for each in comparisons):
                wanted[self._original] += first
                wanted[copy] += second
        raws = {model: raw_outputs(model, outputs, self.seeds, rows) for model, outputs in wanted.items()}
        for model, own in raws.items():
            self._wrong_labels[model] += sum(label_mismatches(own[x], model.outputs, own) for x in model.own_labels)
        for copy, comparisons in self.comparisons.items():
            for each in comparisons:
                each.add(rows, raws[self._original], raws[copy])

    def judge_outputs(
        self, copy: Model, comparisons: Sequence[OutputComparison], rounding: Rounding | None = None
    ) -> tuple[list[OutputDiff], list[GateResult]]:
        """Gives a copy's figures and their gates, on the seeds that the comparisons have seen."""
        limits = self.limits_of(copy)
        own = limits.precision == "full" and comparisons is self.comparisons.get(copy)
        rounding = Rounding(self._original, copy, self.seeds) if own else rounding
        equalities = [each.equality(rounding) for each in comparisons]
        outputs = [each.result(limits, equality) for each, equality in zip(comparisons, equalities, strict=True)]
        telling = any(not each.original.is_label and each.different_outputs >= TELLING_OUTPUTS for each in comparisons)
        shown_equal = all(each.equal for each in outputs) and (telling or self._exhaustive)
        judged = zip(comparisons, outputs, equalities, strict=True)
        return outputs, [gate for each in judged for gate in self.method.gates(copy.name, *each, limits, shown_equal)]

    def judge(self, copy: Model, padding: Padding) -> CopyDiff:
        """Gives the verdict on a copy, once all the seeds have been compared."""
        limits = self.limits_of(copy)
        comparisons = self.comparisons[copy]
        outputs, numeric = self.judge_outputs(copy, comparisons)
        numeric = self._unless_the_scale_decides(copy, numeric)
        if hides_overflows(copy) and not self._original.file.has_halves:
            sample = self.model_set.sample_outputs[self.model_set.models.index(copy)]
            numeric += overflow_gates(
                copy, self._original.adapter.to_learn_from(self.seeds), self.model_set.sample_rows, sample
            )
        exact = limits.precision == "full" and all(each.equal for each in outputs)
        exercised = self.method.exercise(self._original, copy, comparisons, self.seeds, self.rows, exact)
        padded = list(padding.faults(self._original, copy, limits, outputs[0].max_loss))
        if padded:
            self.failed_padding.add(copy)
        if outcome(exercised.gates) == "failed":
            self.failed_exercises.add(copy)
            if outcome(numeric) != "failed" or copy.adapter.carries_state:
                self.failing_feeds[copy] = exercised.feeds
        differences = signature_differences(self._original, copy)
        gates = [
            *self._faults(copy, limits),
            *constant_faults(self._original, copy, self.seeds, limits.lossy),
            *padded,
            *numeric,
            *exercised.gates,
            *(doubt(copy.name, "seeds", text) for text in self._doubts(copy, limits, outputs)),
        ]
        if (narrower := [each.text for each in differences if each.narrower]) and not limits.given.allow_narrower:
            detail = (
                f"{narrower[0]}, so it can't stand in for it on every input. If that is meant, pass --allow-narrower"
            )
            gates.append(doubt(copy.name, "signature", detail))
        for comparison, output in zip(comparisons, outputs, strict=True):
            self._warn(comparison, output)
        grades = {"passed": "equal" if all(each.equal for each in outputs) else "close", "failed": "different"}
        coarser = copy.file.is_coarser_than(self._original.file) and not self._original.file.original
        mendable = coarser and outcome([*numeric, *padded]) == "failed"
        return CopyDiff.model_validate(
            {
                "name": copy.name,
                "precision": limits.precision,
                "lossy": limits.lossy,
                "tolerance": limits.tolerance,
                "tolerance_source": limits.tolerance_source,
                "grade": grades.get(outcome(gates), "unknown"),
                "outputs": outputs,
                "exercised": exercised.tried,
                **exercised.records,
                "signature": [each.text for each in differences],
                "segments": self._segments(copy),
                "gates": gates,
                "advice": f"`dxonnx repair` looks for the fault in {copy.name}, and mends it." if mendable else None,
            }
        )

    def worst_first(self, copy: Model, rng_seed: int = 0) -> Array:
        """Gives the distinct seeds' indexes, those on which a copy goes wrong first, and else in a random order."""
        comparisons = self.comparisons[copy]
        badness = np.max([each.badness() for each in comparisons], axis=0).astype(float)
        if self.limits_of(copy).exact:
            badness += np.tanh(np.max([each.raw.differences for each in comparisons], axis=0))
        shuffled = np.random.default_rng(rng_seed).permutation(self.rows)
        return np.asarray(shuffled[np.argsort(-badness[shuffled], kind="stable")])

    def _unless_the_scale_decides(self, copy: Model, gates: list[GateResult]) -> list[GateResult]:
        """Unsettles a verdict that would be another at a scale that fits the seeds as well as the guessed one."""
        verdict = outcome(gates)
        original = self._original
        if self.limits_of(copy).exact or not original.other_scales:
            return gates
        if verdict == "could not tell":
            rivals = listed(list(original.other_scales), "or")
            guess = f"the input scale is dxonnx's choice, and {rivals} may be the right one"
            return [*gates, doubt(copy.name, "scale", f"{guess}. {STATE_THE_SCALE}")]
        inherits = copy.settings.model_dump(include=_SCALE) == original.settings.model_dump(include=_SCALE)
        count = np.clip(_BATCHES_A_SCALE * self.batch_size, *_SEEDS_A_SCALE)
        rows = np.random.default_rng(0).permutation(self.rows)[:count]
        for name, scale in original.other_scales.items() if inherits or verdict == "failed" else ():
            other = self.with_models(original.rescaled(scale), copy.rescaled(scale) if inherits else copy)
            other.compare(rows)
            outputs, others = other.judge_outputs(*next(iter(other.comparisons.items())))
            times = max((each.loss or 0) / (each.max_loss or 1e-9) for each in outputs)
            fails = outcome(others) == "failed"
            if (fails or times > _CLEARLY_ABOVE) if verdict == "passed" else not (fails or times > 1):
                here, there = ("passes", "doesn't") if verdict == "passed" else ("fails", "holds up")
                guess = (
                    f"it {here} at the input scale that dxonnx chose, but {there} at {name}, which may be the right one"
                )
                unsettled = [gate.model_copy(update={"settled": gate.passed}) for gate in gates]
                return [doubt(copy.name, "scale", f"{guess}. {STATE_THE_SCALE}"), *unsettled]
        return gates

    def _doubts(self, copy: Model, limits: Limits, outputs: Sequence[OutputDiff]) -> Iterator[str]:
        yield from seed_doubts(self.seeds)
        yield from raw_scale_doubts(self._original, self.seeds, self.model_set)
        yield from vocabulary_doubts([self._original, copy], self.seeds, self.rows)
        if not self._exhaustive:
            yield from self.method.doubts(self.comparisons[copy], len(self.rows))
        if limits.lossy and self._has_random_seeds and not all(each.equal for each in outputs):
            yield "random inputs can't show what it loses on real ones. Pass real seeds"

    def _segments(self, copy: Model) -> Breakdown | None:
        comparisons = self.comparisons[copy]
        compared = np.flatnonzero(np.any([each.compared for each in comparisons], axis=0))
        disagreeing = np.any([each.badness() for each in comparisons], axis=0)
        table = SeedTable.of(self.seeds) if disagreeing.any() else None
        return table.break_down(compared, disagreeing[compared]) if table else None

    def _faults(self, copy: Model, limits: Limits) -> Iterator[GateResult]:
        """Yields what is wrong with a copy whatever its numbers."""
        original = self._original
        if copy.is_random:
            detail = f"asked twice about one input, its outputs differ by {copy.repeat_effect:.1%} of their size"
            yield fault(copy.name, "repeatable", detail, copy.repeat_effect)
        elif copy.batch_effect > max(_BATCH_ROUNDING, 2 * original.batch_effect) and (
            limits.precision == "full" or depends_on_batch(copy)
        ):
            detail = f"its answers depend on the batch: the outputs move by {copy.batch_effect:.1%} of their size"
            yield fault(copy.name, "batch", detail, copy.batch_effect)
        if refusal := self._refusals.get(copy):
            yield fault(copy.name, "seed size", refusal)
        if copy.runtime.setup.crashes_by_default and not original.runtime.setup.crashes_by_default:
            level = copy.runtime.setup.optimization
            detail = (
                f"it crashes {copy.runtime.name} at the default optimisation level. If you run it at {level}, say so"
            )
            yield fault(copy.name, "crash", f"{detail} with @opt={level}")
        names = {output.name for output in copy.all_outputs}
        if missing := [name for name in original.unpaired if name not in names]:
            yield fault(copy.name, "outputs", f"it has no match for the original's {some(missing)}")
        elif original.unpaired:
            detail = f"{some(original.unpaired)} wasn't compared, because another copy lacks it. Check one at a time"
            yield doubt(copy.name, "outputs", detail)
        if (count := self._wrong_labels[copy]) > self._wrong_labels[original] and not copy.settings.cutoff:
            yield fault(
                copy.name, "label", f"its label is not its top score's class on {counted(count, 'seed')}", count
            )

    def _warn(self, comparison: OutputComparison, output: OutputDiff) -> None:
        if 0 < output.compared < comparison.seen:
            left_out = counted(comparison.seen - output.compared, "seed")
            self._events(Caution(f"Neither model's {output.output!r} is finite on {left_out}, which prove nothing."))
        first, second = (each.head.kind for each in (comparison.original, comparison.copy))
        if first != second and not output.equal:
            kinds = f"{self._original.name} gives {output.output!r} as {first}, and {comparison.copy.file.name}"
            self._events(Caution(f"{kinds} as {second}. If that is meant, set their `output` in the config."))

    def _result(self, copies: Sequence[CopyDiff], padding: Padding) -> Diff:
        models = self.model_set.models
        gates = [gate for copy in copies for gate in copy.gates]
        runtimes = versions_of(model.runtime for model in models)
        return Diff(
            created=now(),
            versions={"dxonnx": __version__, "python": platform.python_version(), **runtimes},
            cpu=describe_cpu(),
            outcome=outcome(gates),
            passed=outcome(gates) == "passed",
            models=[describe_model(model, padding.effects.get(model)) for model in models],
            source=self.seeds.source,
            seeds=len(self.seeds),
            distinct_seeds=len(self.rows),
            available_seeds=self.seeds.available,
            tasks=task_infos(self.model_set.task),
            copies=list(copies),
            gates=gates,
            seconds=round(time.perf_counter() - self._started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )


def raw_outputs(model: Model, outputs: Sequence[Output], seeds: Seeds, rows: Array) -> dict[Output, Array]:
    """Runs a model once on the seeds at `rows`, for some outputs that may repeat."""
    wanted = list(dict.fromkeys(outputs))
    return dict(zip(wanted, model.raw(seeds.take(rows), seeds.take_extras(rows), outputs=wanted), strict=True))

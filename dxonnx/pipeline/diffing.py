"""`diff` from start to end: load, run every seed through every model, and judge each copy. It needs no torch."""

import datetime
import platform
import time
from collections.abc import Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Caution, Listener, Progress
from dxonnx.gates.copies import GivenLimits, Limits, fault, limits_for, repair_advice
from dxonnx.gates.results import outcome
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.memory import in_batches
from dxonnx.model_files.file import open_files
from dxonnx.models import requirements
from dxonnx.models.fitting import label_mismatches
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet, fit_models
from dxonnx.models.outputs import Output
from dxonnx.models.random_seeds import count_asked_for, random_seeds
from dxonnx.models.symptoms import depends_on_batch
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import reader_for
from dxonnx.pipeline.output_comparison import OutputComparison
from dxonnx.pipeline.padding import Padding
from dxonnx.pipeline.request import Sources
from dxonnx.pipeline.runtime_records import describe_model
from dxonnx.pipeline.segmenting import SeedTable
from dxonnx.runs.diff_records import CopyDiff, DiffResult
from dxonnx.runs.records import Breakdown, GateResult
from dxonnx.runs.stored_task import task_infos
from dxonnx.runtimes import versions_of
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.text import counted, some
from dxonnx.version import __version__

_VALUES_A_BATCH = 4_000_000
_MOST_ROWS = 512
_FEWEST_SEEDS = 20
"""With fewer, a copy that is wrong on one seed in ten often passes."""
_BATCH_ROUNDING = 1e-3
"""As a share of an output's size. At full precision, a batch moves it by far less."""


@dataclass(frozen=True, kw_only=True)
class DiffRequest:
    sources: Sources
    config: Config
    limits: GivenLimits


class DiffPipeline:
    def __init__(self, request: DiffRequest, on_event: Listener | None) -> None:
        self._request = request
        self._events = EventLog(on_event)
        self._started = time.perf_counter()
        self._given: list[ModelSettings] = []
        self.seeds, model_set = self._load()
        self._begin(model_set)

    def with_copy(self, copy: Model) -> Self:
        """A new diff on the same seeds, for the first copy or an edit of it. It gives no events."""
        other = shallow_copy(self)
        other._events = EventLog(None)
        other._begin(self.model_set.with_copy(copy, self.seeds))
        return other

    def _begin(self, model_set: ModelSet) -> None:
        self.model_set = model_set
        self._original, *self._copies = self.model_set.models
        self.comparisons = {copy: self.comparisons_of(copy, self.seeds) for copy in self._copies}
        self._padding = Padding.measure(self.model_set, self.seeds)
        self._padding.warn(self._events)
        self._wrong_labels = dict.fromkeys(self.model_set.models, 0)
        """By model, on how many seeds its own label is not its top score's class."""

    def _load(self) -> tuple[Seeds, ModelSet]:
        sources = self._request.sources
        config = self._request.config
        files = open_files(sources.models)
        if len(files) < 2:
            raise ConfigError("diff needs an original and at least one copy.", "Name the copy after the original.")
        self._given = requirements.settings_for(files, config, self._events)
        if isinstance(sources.seeds, Seeds):
            seeds = sources.seeds
        elif count := count_asked_for(sources.seeds):
            seeds = random_seeds(files[0], min(count, sources.limit or count))
            self._events(Caution("Random inputs prove less than real ones: they reach other parts of a model."))
        else:
            seeds = reader_for(files, self._given, config, self._events, limit=sources.limit).read(
                sources.seeds, sources.labels
            )
        model_set = fit_models(files, self._given, seeds, config, False, self._events, copies=True)
        if model_set.models[0].is_random:
            problem = f"The original, {files[0].name}, answers differently when it is asked twice about one input."
            raise ModelError(problem, "Export it in inference mode, without dropout or noise.")
        return seeds, model_set

    def comparisons_of(self, copy: Model, seeds: Seeds) -> list[OutputComparison]:
        """Logits are the same as probabilities only where the config says that one of them is meant."""
        given = (self._given[0], self._given[self.model_set.models.index(copy)])
        stated = any(own.output or any(each.output for each in (own.outputs or {}).values()) for own in given)
        pairs = zip(self.model_set.task.parts, self._original.outputs, copy.outputs, strict=True)
        return [OutputComparison(task, first, second, seeds, stated) for task, first, second in pairs]

    @property
    def values_a_seed(self) -> int:
        widest = max(self.model_set.task.width, *(model.output_size for model in self.model_set.models))
        return widest + int(np.prod(self.seeds.form.shape))

    @property
    def batch_size(self) -> int:
        return min(max(_VALUES_A_BATCH // self.values_a_seed, 1), _MOST_ROWS)

    def run(self) -> DiffResult:
        results = self.judge_after(np.arange(len(self.seeds)))
        for copy, result in zip(self._copies, results, strict=True):
            result.segments = self._segments(copy)
        return self._result(results)

    def judge_after(self, rows: Array) -> list[CopyDiff]:
        """Compares the seeds at `rows`, and judges each copy by all that have been compared."""
        # In a random order, so that the spread so far is a fair one from the first batch on.
        order = np.random.default_rng(0).permutation(rows)

        def compare(batch: slice) -> None:
            self._compare(order[batch])
            self._events(Progress("comparing", batch.stop, len(order)))

        in_batches(len(order), self.batch_size, compare)
        return [self._judge(copy) for copy in self._copies]

    def _compare(self, rows: Array) -> None:
        inputs = self.seeds.take(rows)
        extras = self.seeds.take_extras(rows)
        raws: dict[Output, Array] = {}
        for model in self.model_set.models:
            outputs = [*model.outputs, *model.own_labels]
            raws.update(zip(outputs, model.raw(inputs, extras, outputs=outputs), strict=True))
        for model in self.model_set.models:
            self._wrong_labels[model] += sum(label_mismatches(raws[x], model.outputs, raws) for x in model.own_labels)
        for comparisons in self.comparisons.values():
            for each in comparisons:
                each.add(rows, raws[each.original], raws[each.copy])

    def _judge(self, copy: Model) -> CopyDiff:
        request = self._request
        limits = limits_for(self._original.file, copy.file, request.limits)
        outputs = [each.result() for each in self.comparisons[copy]]
        gates = list(self._faults(copy, limits))
        fault_count = len(gates)
        for comparison, output in zip(self.comparisons[copy], outputs, strict=True):
            gates += comparison.gates(copy.name, output, limits)
            self._warn(comparison, output.compared)
        numbers_differ = outcome(gates[fault_count:]) == "failed"
        grades = {"passed": "equal" if all(each.equal for each in outputs) else "close", "failed": "different"}
        result = CopyDiff.model_validate(
            {
                "name": copy.name,
                "precision": limits.precision,
                "tolerance": limits.tolerance,
                "tolerance_source": limits.source,
                "grade": grades.get(outcome(gates), "unknown"),
                "outputs": outputs,
                "gates": gates,
                "advice": repair_advice(self._original.file, copy.file) if numbers_differ else None,
            }
        )
        a_copy = all(task.gives_amounts for task in self.model_set.task.parts)
        if a_copy and result.grade == "close" and limits.precision == "full" and request.limits.tolerance is None:
            self._warn_of_closeness(result)
        return result

    def _segments(self, copy: Model) -> Breakdown | None:
        comparisons = self.comparisons[copy]
        compared = np.flatnonzero(np.any([each.compared for each in comparisons], axis=0))
        disagreeing = np.any([each.badness() for each in comparisons], axis=0)
        table = SeedTable.of(self.seeds) if disagreeing.any() else None
        return table.break_down(compared, disagreeing[compared]) if table else None

    def _faults(self, copy: Model, limits: Limits) -> Iterator[GateResult]:
        """What is wrong with a copy whatever its numbers."""
        original = self._original
        if copy.is_random:
            detail = f"asked twice about one input, its outputs differ by {copy.repeat_effect:.1%} of their size"
            yield fault(copy.name, "repeatable", detail, copy.repeat_effect)
        elif copy.batch_effect > max(_BATCH_ROUNDING, 2 * original.batch_effect) and (
            limits.precision == "full" or depends_on_batch(copy)
        ):
            detail = f"its answers depend on the batch: the outputs move by {copy.batch_effect:.1%} of their size"
            yield fault(copy.name, "batch", detail, copy.batch_effect)
        yield from self._padding.faults(original, copy, limits)
        names = {output.name for output in copy.all_outputs}
        if missing := [name for name in original.unpaired if name not in names]:
            yield fault(copy.name, "outputs", f"it has no match for the original's {some(missing)}")
        elif original.unpaired:
            detail = f"{some(original.unpaired)} wasn't compared, because another copy lacks it. Check one at a time"
            yield fault(copy.name, "outputs", detail).model_copy(update={"settled": False})
        if (count := self._wrong_labels[copy]) > self._wrong_labels[original] and not copy.settings.cutoff:
            yield fault(
                copy.name, "label", f"its label is not its top score's class on {counted(count, 'seed')}", count
            )

    def _warn(self, comparison: OutputComparison, compared: int) -> None:
        name = comparison.task.choice.output
        if 0 < compared < len(self.seeds):
            left_out = counted(len(self.seeds) - compared, "seed")
            self._events(Caution(f"Neither model's {name!r} is finite on {left_out}, which prove nothing."))
        error = comparison.error()
        if error and not error.varies and compared > 1:
            self._events(Caution(f"The original's {name!r} is the same on every seed. Check the preprocessing."))
        kinds = [each.head.kind for each in (comparison.original, comparison.copy)]
        if kinds[0] != kinds[1] and error and not error.equal:
            gives = (
                f"{self._original.name} gives {name!r} as {kinds[0]}, and {comparison.copy.file.name} as {kinds[1]}."
            )
            self._events(Caution(f"{gives} If that is meant, set their `output` in the config."))

    def _warn_of_closeness(self, copy: CopyDiff) -> None:
        error = max((each.error or 0 for each in copy.outputs), default=0)
        stricter = f" --tolerance {error / 2:.1g} would fail it." if error else ""
        close = f"{copy.name} is at full precision, but only close to the original, where a faithful export is equal."
        self._events(Caution(close + stricter))

    def _result(self, copies: Sequence[CopyDiff]) -> DiffResult:
        models = self.model_set.models
        if len(self.seeds) < _FEWEST_SEEDS:
            self._events(Caution(f"{counted(len(self.seeds), 'seed')} can miss a fault that many inputs have."))
        gates = [gate for copy in copies for gate in copy.gates]
        runtimes = versions_of(model.runtime for model in models)
        return DiffResult(
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            versions={"dxonnx": __version__, "python": platform.python_version(), **runtimes},
            cpu=describe_cpu(),
            outcome=outcome(gates),
            passed=outcome(gates) == "passed",
            models=[describe_model(model, self._padding.effects.get(model)) for model in models],
            source=self.seeds.source,
            seeds=len(self.seeds),
            available_seeds=self.seeds.available,
            tasks=task_infos(self.model_set.task),
            copies=list(copies),
            gates=gates,
            seconds=round(time.perf_counter() - self._started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )

"""Exercises what a copy declares and its seeds leave untouched: its batch, its free axes, its state and its inputs."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dxonnx.commands.diff.comparison import OutputComparison
from dxonnx.commands.diff.gates import doubt, fault
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.adapters.base import Feed
from dxonnx.models.adapters.streams import carried, state_outputs
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.runs.records import GateResult

Call = dict[str, Any]
"""What the runtime was fed and what it gave, by name."""
Exercise = Callable[[Model, Sequence[Feed]], list[Call]]
"""Takes the feeds of some seeds, and gives the calls to compare."""

_SEEDS = 3
_STEPS = 12
_BATCHES = (2, 3)
_LEAST_ERROR = 1e-3
_TIMES_THE_SEEDS = 30
"""An equal copy's largest difference stays within either, in spreads or as a multiple of that on the seeds."""
_LEAST_LOSSY_ERROR = 0.3
_TIMES_THE_SEEDS_IF_LOSSY = 2
"""The same for a lossy copy's root mean square difference on the median call."""
_SEGMENT_WORDS = ("token_type", "segment_ids", "type_ids")
_STATE_NOISE = 0.5


@dataclass(frozen=True)
class Exercised:
    """Lists what was tried, with a gate for each kind of exercise that the copy did not pass."""

    tried: list[str]
    gates: list[GateResult]
    feeds: Sequence[Feed]
    """What the original was fed in the first exercise that the copy failed."""
    records: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the copy's record."""


def exercise(
    original: Model, copy: Model, comparisons: Sequence[OutputComparison], seeds: Seeds, rows: Array, exact: bool
) -> Exercised:
    """Runs both models on changed feeds of the seeds at `rows`. What the original can't do, the copy needn't."""
    has_state = any(spec.is_state for model in (original, copy) for spec in model.file.inputs)
    # A stream's seeds have carried it already.
    has_state &= not copy.adapter.carries_state
    picked = rows[:_STEPS] if has_state else rows[np.linspace(0, len(rows) - 1, min(len(rows), _SEEDS)).astype(np.intp)]
    feeds = {
        model: [model.adapter.tensors_of(seeds.take(row), seeds.take_extras(row)) for row in picked[:, None]]
        for model in (original, copy)
    }
    pair = _Pair(original, copy, comparisons, feeds, exact)
    for size in _BATCHES if copy.adapter.declares_any_batch else ():
        if not pair.compare("batch", f"a batch of {size}", _one_batch_of(size), has_to_run=True):
            break
    for axis, (name, sizes) in enumerate(copy.adapter.other_sizes(feeds[copy][0])):
        for alternatives in sizes:
            any(pair.compare("size", f"a {name} of {size:,}", _resized(axis, size)) for size in alternatives)
    for name, values in feeds[copy][0].items():
        if any(word in name for word in _SEGMENT_WORDS) and not any(feed[name].any() for feed in feeds[copy]):
            pair.compare("inputs", f"a second segment in {name!r}", _with_tail(_SEGMENT_WORDS, 1))
        elif "mask" in name and values.ndim > 1 and all(feed[name].all() for feed in feeds[copy]):
            # What a model gives at the masked places themselves is of no use, and may be anything.
            pair.compare("inputs", f"a part masked by {name!r}", _with_tail(["mask"], 0), places=False)
    if has_state:
        pair.compare_states()
    return Exercised(pair.tried, pair.gates, pair.failing_feeds)


class _Pair:
    """Runs exercises on an original and its copy, and compares what they give."""

    def __init__(
        self,
        original: Model,
        copy: Model,
        comparisons: Sequence[OutputComparison],
        feeds: Mapping[Model, Sequence[Feed]],
        exact: bool,
    ) -> None:
        self._original = original
        self._copy = copy
        self._comparisons = comparisons
        self._feeds = feeds
        self._exact = exact
        self._plain: list[list[Call]] = []
        self.tried: list[str] = []
        self.gates: list[GateResult] = []
        self.failing_feeds: Sequence[Feed] = ()

    def compare(self, kind: str, what: str, run: Exercise, places: bool = True, has_to_run: bool = False) -> bool:
        """Tells whether the exercise could be tried. `places` includes the outputs with a value for each place."""
        try:
            expected = run(self._original, self._feeds[self._original])
        except ModelError:
            if not has_to_run or self._original.adapter.declares_any_batch:
                return False
            expected = []
        self.tried.append(what)
        if not self.gates:
            self.failing_feeds = expected[-_SEEDS:]
        try:
            given = run(self._copy, self._feeds[self._copy])
        except ModelError as error:
            self._fail(kind, f"with {what}, which it declares that it takes, it throws: {error.problem.rstrip('.')}")
            return True
        for comparison in self._comparisons if expected else ():
            if places or comparison.original.holds or _is_flat(self._original, comparison.original):
                self._compare_output(kind, what, comparison, expected, given)
        return True

    def compare_states(self) -> None:
        """Carries each model's own state. One that no output hands on is started from other values instead."""
        states = [
            x
            for spec in self._copy.file.inputs
            if spec.is_state
            for x in (f[spec.name] for f in self._feeds[self._copy])
        ]
        if self.compare("state", f"its state carried over {_STEPS} steps", _carrying) or any(map(np.any, states)):
            return
        if not (all(map(np.size, states)) and self.compare("state", "another first state", _from_another_state)):
            detail = "its state can't be carried from step to step. Pass seeds that hold states, as a .npz"
            self.gates.append(doubt(self._copy.name, "state", detail))

    def _fail(self, kind: str, detail: str, value: float | None = None) -> None:
        gate = fault(self._copy.name, kind, detail, value)
        if all(gate.name != earlier.name for earlier in self.gates):
            self.gates.append(gate)

    def _compare_output(
        self, kind: str, what: str, comparison: OutputComparison, expected: Sequence[Call], given: Sequence[Call]
    ) -> None:
        output = comparison.original
        if not self._exact and (output.list_columns or output.room or not output.is_float):
            # Rounding changes a lossy copy's lists and labels on some seeds, and a few calls can't tell how often.
            return
        self._plain = self._plain or [_alone(model, self._feeds[model]) for model in (self._original, self._copy)]
        # Sorted values compare whatever the order of the rows or the axes.
        on_seeds = [self._errors(comparison, self._plain[0], self._plain[1], sort).max() for sort in (False, True)]
        sort = bool(output.list_columns or on_seeds[0] > max(_TIMES_THE_SEEDS * on_seeds[1], _LEAST_LOSSY_ERROR))
        errors = self._errors(comparison, expected, given, sort)
        if self._exact:
            error, limit = errors.max(), max(_TIMES_THE_SEEDS * on_seeds[sort], _LEAST_ERROR)
        else:
            usual = max(on_seeds[sort], measured.high if (measured := comparison.error()) else 0)
            error, limit = np.median(errors), max(_TIMES_THE_SEEDS_IF_LOSSY * usual, _LEAST_LOSSY_ERROR)
            if kind == "size":
                # A size that unsettles the original's own answers magnifies the copy's rounding too.
                unsettled = self._errors(comparison, expected, self._plain[1], sort)
                limit = max(limit, unsettled[np.isfinite(unsettled)].max(initial=0))
        if error == np.inf > limit:
            self._fail(kind, f"with {what}, its {output.name!r} has another size than the original's, or is not finite")
        elif error > limit:
            differs = f"its {output.name!r} differs from the original's by {error:.2g} times their spread"
            self._fail(kind, f"with {what}, {differs}, against {on_seeds[sort]:.2g} on the seeds", float(error))

    def _errors(
        self, comparison: OutputComparison, expected: Sequence[Call], given: Sequence[Call], sort: bool
    ) -> Array:
        measured = comparison.error()
        errors = []
        for calls in zip(expected, given, strict=True):
            first, second = self._values(comparison, *calls)
            if first.shape != second.shape:
                errors.append(np.inf)
                continue
            if sort:
                first, second = np.sort(first), np.sort(second)
            finite = np.isfinite(first)
            apart = np.nan_to_num(np.abs(second[finite] - first[finite]), nan=np.inf, posinf=np.inf)
            spread = max(first[finite].std() if finite.any() else 0, measured.spread if measured else 0) or 1
            errors.append(
                (apart.max(initial=0) if self._exact else np.sqrt(np.square(apart).sum() / max(apart.size, 1))) / spread
            )
        return np.array(errors)

    def _values(self, comparison: OutputComparison, expected: Call, given: Call) -> tuple[Array, Array]:
        """Gives both models' values, flat. A row of scores is read by its head, for its order and its scale."""
        outputs = ((comparison.original, expected), (comparison.copy, given))
        raws = [np.concatenate([np.ravel(array) for array in output.arrays(call)]) for output, call in outputs]
        widths = (comparison.original.size, comparison.copy.size)
        if _is_flat(self._original, comparison.original) and not (raws[0].size % widths[0] or raws[1].size % widths[1]):
            rows = [raw.reshape(-1, width) for raw, width in zip(raws, widths, strict=True)]
            if len(rows[0]) == len(rows[1]):
                first, second = comparison.raw.values(*rows)
                return first.ravel(), second.ravel()
        if raws[0].dtype.kind in "OU":
            differs = (raws[0] != raws[1]).astype(float) if raws[0].shape == raws[1].shape else raws[1]
            return np.zeros(raws[0].shape), differs
        return raws[0].astype(np.float64), raws[1].astype(np.float64)


def _is_flat(model: Model, output: Output) -> bool:
    as_called = output.spec.name not in model.adapter.pooled and not model.adapter.carries_state
    return output.shape is not None and len(output.shape) <= 1 and as_called


def _call(model: Model, feed: Feed) -> Call:
    names = [spec.name for spec in model.file.outputs]
    feed = model.adapter.as_called(feed)
    return feed | dict(zip(names, model.runtime.run(names, feed), strict=True))


def _alone(model: Model, feeds: Sequence[Feed]) -> list[Call]:
    return [_call(model, feed) for feed in feeds[:_SEEDS]]


def _one_batch_of(size: int) -> Exercise:
    def run(model: Model, feeds: Sequence[Feed]) -> list[Call]:
        if not model.adapter.declares_any_batch:
            raise ModelError(f"{model.name} takes no other batch.", "Feed it its own.")
        alike = [feed for feed in feeds if all(feed[name].shape == feeds[0][name].shape for name in feed)]
        batch = [alike[index % len(alike)] for index in range(size)]
        return [_call(model, {name: np.concatenate([feed[name] for feed in batch]) for name in batch[0]})]

    return run


def _resized(axis: int, size: int) -> Exercise:
    def run(model: Model, feeds: Sequence[Feed]) -> list[Call]:
        return _alone(model, [model.adapter.resized(feed, axis, size) for feed in feeds[:_SEEDS]])

    return run


def _with_tail(words: Sequence[str], value: int) -> Exercise:
    """Sets the last third of the inputs whose names have one of the words."""

    def altered(name: str, values: Array) -> Array:
        if not any(word in name for word in words):
            return values
        values = values.copy()
        values[..., max(values.shape[-1] * 2 // 3, 1) :] = value
        return values

    def run(model: Model, feeds: Sequence[Feed]) -> list[Call]:
        if not any(word in name for word in words for name in feeds[0]):
            raise ModelError(f"{model.name} has no such input.", "Compare the signatures.")
        return _alone(
            model, [{name: altered(name, values) for name, values in feed.items()} for feed in feeds[:_SEEDS]]
        )

    return run


def _carrying(model: Model, feeds: Sequence[Feed]) -> list[Call]:
    steps = [feeds[step % len(feeds)] for step in range(_STEPS)]
    names = [spec.name for spec in model.file.outputs]
    states = state_outputs(model.adapter, feeds[0])
    calls = itertools.pairwise(carried(model.adapter, steps, names, states))
    return [
        model.adapter.as_called(feed) | {name: before[output] for name, output in states.items()} | given
        for feed, (before, given) in zip(steps[1:], calls, strict=True)
    ]


def _from_another_state(model: Model, feeds: Sequence[Feed]) -> list[Call]:
    rng = np.random.default_rng(0)
    states = [spec.name for spec in model.file.inputs if spec.is_state]
    noisy = [
        feed | {name: rng.normal(0, _STATE_NOISE, feed[name].shape).astype(feed[name].dtype) for name in states}
        for feed in feeds[:_SEEDS]
    ]
    return _alone(model, noisy)

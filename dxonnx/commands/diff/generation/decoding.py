"""Feeds a generator as a server does: through its cache, at length, and with padding on either side.

Each model is held to its own single pass, and a copy is not to blame for what its original does too.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from dxonnx.commands.diff.exercises import Exercised
from dxonnx.commands.diff.gates import fault
from dxonnx.commands.diff.generation.comparison import LAST_STEPS, GenerationComparison, Longest, generator
from dxonnx.commands.diff.generation.gates import length_gates
from dxonnx.commands.diff.generation.positions import Positions
from dxonnx.commands.diff.generation_records import Continuation, DecodingCheck
from dxonnx.errors import ModelError
from dxonnx.gates.results import outcome
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.adapters.base import Feed
from dxonnx.models.adapters.generators import GeneratorAdapter
from dxonnx.models.model import Model
from dxonnx.models.prompts import TokenWindow
from dxonnx.runs.records import GateResult
from dxonnx.tasks.divergence import compare_positions, loss_of

Kind = Literal["cache", "right padding", "left padding"]
Result = TypeVar("Result")
_PROMPTS = 2
_NEW_TOKENS = 12
_MOST_PROMPT_TOKENS = 64
_CUT_PROMPT_TOKENS = 16
"""A longer text is cut to its start."""
_PADDED_TOKENS = 16
_PADDED_STEPS = 2
_JOINED_SHARE = 0.1
"""Short seeds are joined into one text of this share of all their tokens, which costs about as much more time."""
_LEAST_DIFFERENCE = 1e-3
_TIMES_THE_SEEDS = 30
"""An equal copy's largest difference stays within either, in spreads or as a multiple of that on the seeds."""
_TIMES_THE_LOSS = 4
"""Two runs of a lossy copy may each be off by its loss, in opposite directions."""
_TIMES_THE_ORIGINAL = 2
_READS_ONLY_LENGTHS = "GroupQueryAttention"
"""onnxruntime's operator takes each row's length in place of a mask, so it can only skip padding on the right."""


class _Effect(NamedTuple):
    """Says how far a model moved from its single pass. Both are infinite where it was no longer finite."""

    kl: float
    difference: float

    @classmethod
    def between(cls, expected: Array, given: Array) -> "_Effect":
        found = compare_positions(expected, given)
        found = found[found["finite"][:, 0]]
        if not found["finite"].all():
            return _NOT_FINITE
        return cls(float(found["kl"].sum()) / max(len(found), 1), float(found["difference"].max(initial=0)))


_NOT_FINITE = _Effect(math.inf, math.inf)
_results: WeakKeyDictionary[GeneratorAdapter, dict[tuple[str, bytes], Any]] = WeakKeyDictionary()


def _once(model: GeneratorAdapter, what: str, ids: Array, run: Callable[[], Result]) -> Result:
    """Runs a model in one way on some tokens, unless that was done before, as an original's is for an earlier copy."""
    known = _results.setdefault(model, {})
    if (key := (what, ids.tobytes())) not in known:
        known[key] = run()
    return cast(Result, known[key])


def try_decoding(
    original: Model, copy: Model, comparisons: Sequence[GenerationComparison], seeds: Seeds, rows: Array, exact: bool
) -> Exercised:
    """Runs the checks on tokens that the comparison has seen."""
    trial = _Trial(generator(original), generator(copy), comparisons[0], exact)
    if longest := comparisons[0].longest:
        trial.continue_prompts()
        trial.step_at_the_end(trial.read_joined_seeds(longest))
        trial.pad("right padding")
        trial.pad("left padding")
    return Exercised([], trial.gates, trial.feeds, {"decoding": trial.checks, "continuations": trial.continuations})


class _Trial:
    """Runs the checks on one copy, and gathers what they show."""

    def __init__(
        self, original: GeneratorAdapter, copy: GeneratorAdapter, comparison: GenerationComparison, exact: bool
    ) -> None:
        self._original = original
        self._copy = copy
        self._comparison = comparison
        self._exact = exact
        self._windows = [window for _, window in sorted(comparison.windows, key=lambda each: each[0])]
        self._on_seeds = comparison.positions.finite
        largest = self._on_seeds.found["difference"].max(initial=0)
        self._usual_difference = max(_LEAST_DIFFERENCE, _TIMES_THE_SEEDS * largest)
        own = (window.ids[window.first if index else 0 :] for index, window in enumerate(self._windows))
        self._joined = np.concatenate([np.zeros(0, int), *own])
        self.checks: list[DecodingCheck] = []
        self.continuations: list[Continuation] = []
        self.gates: list[GateResult] = []
        self.feeds: list[Feed] = []

    def _is_beyond(self, effect: _Effect, inherited: _Effect | None = None) -> bool:
        """Tells whether a copy moved by more than its precision explains, and than its original did."""
        inherited = inherited or _Effect(0, 0)
        if self._exact:
            return bool(effect.difference > max(self._usual_difference, _TIMES_THE_ORIGINAL * inherited.difference))
        explained = max(_TIMES_THE_LOSS * self._on_seeds.kl, _TIMES_THE_ORIGINAL * inherited.kl)
        return effect.kl > explained and loss_of(effect.kl) > self._comparison.max_loss

    def _fail(self, kind: str, detail: str, value: float | None = None) -> None:
        gate = fault(self._copy.file.name, kind, detail, value)
        if all(gate.name != earlier.name for earlier in self.gates):
            self.gates.append(gate)

    def _check(
        self, kind: Kind, what: str, ids: Array, measure: Callable[[GeneratorAdapter], _Effect], is_dear: bool = False
    ) -> bool:
        """Measures both models on `ids`, and tells whether the copy failed.

        If the check `is_dear`, the original is measured only where the copy moves.
        """
        thrown = None
        try:
            effect = measure(self._copy)
        except ModelError as error:
            effect, thrown = _NOT_FINITE, f"throws: {error.problem.rstrip('.')}"
        moved = self._is_beyond(effect)
        inherited = None
        if (moved or not is_dear) and (self._original.has_cache or kind != "cache"):
            try:
                key = f"{what}, {self._copy.preprocessor.has_positions}"
                inherited = _once(self._original, key, ids, lambda: measure(self._original))
            except ModelError:
                inherited = _NOT_FINITE
        kl, original_kl = (each.kl if each and each != _NOT_FINITE else None for each in (effect, inherited))
        check = DecodingCheck(
            kind=kind, what=what, tokens=ids.shape[-1], original_kl=original_kl, kl=kl, outcome="passed"
        )
        # An original that breaks down excuses a copy that does, and not one that is quietly wrong.
        is_excused = effect == inherited if inherited == _NOT_FINITE else not self._is_beyond(effect, inherited)
        is_unsupported = kind == "left padding" and _READS_ONLY_LENGTHS in self._copy.file.operators
        if moved and is_excused:
            check.outcome = "as the original"
        elif is_unsupported and (moved or loss_of(effect.kl) > self._comparison.max_loss):
            check.outcome = "not supported"
        elif moved:
            check.outcome = "failed"
            problem = thrown or "gives logits that are not finite"
            if kl is not None:
                against = "" if original_kl is None else f", and the original by {original_kl:.2g}"
                problem = f"moves from its own single pass by a KL of {kl:.2g}{against}"
            self._fail(kind, f"it goes wrong with {what}, where it {problem}", kl)
        self.checks.append(check)
        return check.outcome == "failed"

    def continue_prompts(self) -> None:
        """Has both models write, which also shows whether a pass over what they wrote gives the same logits."""
        prompts = [_prompt_of(window) for window in self._windows[:_PROMPTS]]
        longest = np.pad(max(prompts, key=len), (0, _NEW_TOKENS))[: self._comparison.most_tokens]
        self._learn_limit(longest)
        most = self._comparison.most_tokens
        count = min(_NEW_TOKENS, most // 2)
        if not count:
            return
        prompts = [prompt[: most - count] for prompt in prompts]

        def write(model: GeneratorAdapter, prompt: Array) -> tuple[Array, Array]:
            return _once(model, f"writing {count}", prompt, lambda: model.continued(prompt, count))

        def measure(model: GeneratorAdapter) -> _Effect:
            new, logits = write(model, prompts[0])
            return _Effect.between(model.read(np.append(prompts[0], new[:-1])[None])[0, -count:], logits)

        what = f"{count} steps through the cache"
        if self._copy.has_cache and self._check("cache", what, np.pad(prompts[0], (0, count - 1)), measure):
            self._keep_step(np.append(prompts[0], self._joined[:1]))
        with contextlib.suppress(ModelError):
            for prompt in prompts:
                written = (write(model, prompt)[0] for model in (self._original, self._copy))
                self.continuations.append(self._side_by_side(prompt, *written))

    def _learn_limit(self, ids: Array) -> None:
        """Lowers the limit on a text's tokens, if nothing states one and the original doesn't read so many."""
        if not self._original.preprocessor.files.context:
            try:
                self._original.read(ids[None])
            except ModelError:
                self._comparison.lower_limit_to_fit(ids)

    def _keep_step(self, ids: Array) -> None:
        """Keeps the original's call for the last of some tokens, in which the cause of a failure can be looked for."""
        if not self.feeds and self._original.has_graph and self._original.has_cache:
            with contextlib.suppress(ModelError):
                self.feeds = [self._original.feed_of_step(ids)]

    def _side_by_side(self, prompt: Array, *written: Array) -> Continuation:
        own = self._original.preprocessor
        ends = list(own.files.end_tokens)
        first, second = (new[: int(np.append(np.isin(new, ends), True).argmax()) + 1] for new in written)
        count = min(len(first), len(second))
        shared = int(np.append(first[:count] != second[:count], True).argmax())
        before = own.spelled(prompt)
        together = own.spelled(np.append(prompt, first[:shared]))
        ours, theirs = (own.spelled(np.append(prompt, new))[len(together) :] for new in (first, second))
        return Continuation(prompt=before, shared=together[len(before) :], rest=(ours, theirs))

    def read_joined_seeds(self, longest: Longest) -> Longest:
        """Compares the two on a text that is longer than any seed, if there are seeds enough. Gives the longest."""
        ids = self._joined[: min(int(_JOINED_SHARE * len(self._joined)), self._comparison.most_tokens)]
        if len(ids) < len(longest.ids) + LAST_STEPS:
            return longest
        try:
            expected = self._original.read(ids[None])[0]
        except ModelError:
            return self.read_joined_seeds(longest) if self._comparison.lower_limit_to_fit(ids) else longest
        what = f"seeds joined into {len(ids):,} tokens"
        name = self._copy.file.name
        kl = None
        try:
            given = self._copy.read(ids[None])[0]
        except ModelError as error:
            gates = [fault(name, "length", f"it throws on {what}, unlike the original: {error.problem.rstrip('.')}")]
        else:
            positions = Positions.of([TokenWindow(ids, 0)], [compare_positions(expected, given)])
            gates = list(self._length_gates(what, positions))
            kl = positions.finite.kl
            longest = Longest(ids, (expected[-LAST_STEPS:].copy(), given[-LAST_STEPS:].copy()))
        self.gates += gates
        verdict = outcome(gates) if gates else "passed"
        self.checks.append(DecodingCheck(kind="length", what=what, tokens=len(ids), kl=kl, outcome=verdict))
        if gates and not self.feeds and self._original.has_graph:
            self.feeds = [self._original.feed_of_ids(ids)]
        return longest

    def _length_gates(self, what: str, positions: Positions) -> Iterator[GateResult]:
        name = self._copy.file.name
        finite = positions.finite
        if positions.one_is_not_finite:
            yield fault(name, "length", f"only one of the two is NaN or infinite on {what}")
        elif self._exact and (far_off := finite.index[finite.found["difference"] > self._usual_difference]).size:
            yield fault(name, "length", f"it differs from the original from position {far_off[0] + 1:,} of {what}")
        elif not self._exact and len(finite.found) and len(self._on_seeds.found):
            limit = self._comparison.max_loss
            if not any(gate.settled for gate in length_gates(name, self._on_seeds, limit)):
                yield from length_gates(name, finite, max(limit, loss_of(self._on_seeds.kl)))

    def step_at_the_end(self, longest: Longest) -> None:
        """Feeds the end of the longest text through the cache, which may be wrong only once it is long."""
        steps = min(LAST_STEPS, len(longest.ids) - 1)

        def measure(model: GeneratorAdapter) -> _Effect:
            stepped = model.read(longest.ids[None], steps=steps)[0, -steps:]
            return _Effect.between(longest.ends[model is self._copy][-steps:], stepped)

        what = f"{steps} steps through a cache of {len(longest.ids) - steps:,} tokens"
        if steps and self._copy.has_cache and self._check("cache", what, longest.ids, measure, is_dear=True):
            self._keep_step(longest.ids)

    def pad(self, kind: Kind) -> None:
        """Runs a text that is half padding beside a longer one. After left padding come a few cached steps."""
        count = min(_PADDED_TOKENS, self._comparison.most_tokens, len(self._joined)) // 2
        own = self._copy.preprocessor
        on_the_left = kind == "left padding"
        if count < 2 or (on_the_left and not own.has_mask):
            return
        whole, short = self._joined[: 2 * count], self._windows[-1].ids[:count]
        padding = (2 * count - len(short), 0) if on_the_left else (0, 2 * count - len(short))
        filler = own.pad_id if own.pad_id < self._comparison.task.width else 0
        ids = np.stack([np.pad(short, padding, constant_values=filler), whole])
        mask = np.stack([np.pad(np.ones_like(short), padding), np.ones_like(whole)])
        rows = 1 if self._copy.fixed_batch == 1 else 2
        steps = min(_PADDED_STEPS, len(short) - 1) * (on_the_left and not self.gates and self._copy.has_cache)

        def measure(model: GeneratorAdapter) -> _Effect:
            told = model.preprocessor
            if on_the_left and (told.has_mask < own.has_mask or told.has_positions < own.has_positions):
                # An original that is told less than its copy excuses nothing.
                return _Effect(0, 0)
            taken = min(rows, model.fixed_batch or rows)
            alone = np.concatenate([model.read(text[None])[0] for text in (short, whole)[:taken]])
            # An original that is told the positions, where the copy can't be, would have the easier task.
            padded = model.read(ids[:taken], mask[:taken], steps, skips_padding=own.has_positions)
            return _Effect.between(alone, padded[mask[:taken] > 0])

        failed = self._check(kind, f"{kind} in a batch of {rows}", ids, measure)
        if failed and not self.feeds and self._original.has_graph:
            self.feeds = [self._original.feed_of_ids(ids[0], mask[0])]


def _prompt_of(window: TokenWindow) -> Array:
    is_short = len(window.ids) <= window.first + _MOST_PROMPT_TOKENS
    return window.ids if is_short else window.ids[: window.first + _CUT_PROMPT_TOKENS]

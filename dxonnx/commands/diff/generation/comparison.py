"""Compares a generator with its original at every token of the seeds. Logits are kept for one text at a time."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from dxonnx.commands.diff.comparison import OutputComparison
from dxonnx.commands.diff.equality import JUMP, TIMES_MEASURED, Equality, Rounding
from dxonnx.commands.diff.generation.positions import Positions
from dxonnx.commands.diff.generation_records import GenerationDiff, Place
from dxonnx.commands.diff.limits import Limits
from dxonnx.commands.diff.records import OutputDiff
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.limits import SEED_CHARACTERS
from dxonnx.model_files.generators import other_outputs, token_text
from dxonnx.models.adapters.generators import EveryPosition, GeneratorAdapter
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.outputs import Output
from dxonnx.models.prompts import TokenWindow
from dxonnx.tasks.divergence import compare_positions, floored, loss_of, probabilities

LAST_STEPS = 8
"""So many tokens at the end of the longest text are fed again through the cache."""
_WORST_PLACES = 8
_TOKENS_BEFORE = 24
_LIKELIEST = 3
_PERCENTILES = (50, 90, 99, 100)
_ROUNDING_TOKENS = 12
"""Half of so many tokens go through the cache, whose kernels sum in another order than those of a pass."""


def generator(model: Model) -> GeneratorAdapter:
    """Gives a model's adapter, which has to be a generator's."""
    if not isinstance(model.adapter, GeneratorAdapter):
        raise ModelError(f"{model.name} doesn't generate text, or the seeds are no texts.", "Name another task.")
    return model.adapter


_last_reads: WeakKeyDictionary[GeneratorAdapter, tuple[Array, Array]] = WeakKeyDictionary()


def _last_read(original: GeneratorAdapter, ids: Array) -> Array:
    """Gives an original's logits for one text, and keeps them for the next copy."""
    if original not in _last_reads or not np.array_equal(_last_reads[original][0], ids):
        _last_reads.pop(original, None)
        _last_reads[original] = ids, original.read(ids[None])[0]
    return _last_reads[original][1]


@dataclass(frozen=True)
class Longest:
    """Holds the longest text that both models have read, with each one's logits at its last tokens."""

    ids: Array
    ends: tuple[Array, Array]


class GenerationComparison(OutputComparison):
    """Gathers the figures of a generator. In its result, `compared` and `agreed` count tokens."""

    def __init__(self, model_set: ModelSet, model: int, part: int, seeds: Seeds, like_scales: bool) -> None:
        super().__init__(model_set, model, part, seeds, like_scales)
        self.adapters = generator(self._models[0]), generator(self._models[1])
        self._every = [EveryPosition(output.file, output.spec) for output in (self.original, self.copy)]
        self.most_tokens = min(adapter.preprocessor.max_tokens for adapter in self.adapters)
        self.max_loss = self.loss.limit
        self.windows: list[tuple[int, TokenWindow]] = []
        """Those that were compared, each with its seed's index."""
        self.longest: Longest | None = None
        self.refusal: tuple[int, str] | None = None
        """The fewest tokens on which the copy throws and the original doesn't, and how it does."""
        self.other_tokens: list[str] = []
        """The seeds that the copy's own tokenizer cuts into other tokens."""
        self._parts: list[Array] = []
        self._cut_seeds = 0
        self._places: list[Place] = []

    @property
    def outputs(self) -> tuple[list[Output], list[Output]]:
        return [self._every[0]], [self._every[1]]

    @property
    def positions(self) -> Positions:
        return Positions.of([window for _, window in self.windows], self._parts)

    @property
    def too_long(self) -> list[str]:
        """Names the seeds that were skipped for their length, each with that cause."""
        return [text for text in self._seeds.skipped if f"{SEED_CHARACTERS:,} characters" in text]

    @property
    def uncompared(self) -> list[str]:
        """Names the original's outputs beside its logits and its cache, unless the config asks for the logits alone."""
        if any(model.given.output_name for model in self._models):
            return []
        return other_outputs(self._models[0].file)

    def add(self, rows: Array, first: Mapping[Output, Array], second: Mapping[Output, Array]) -> None:
        original, copy = (
            cast(GeneratorAdapter, next(x for output, x in raws.items() if isinstance(output, EveryPosition))[0, 0])
            for raws in (first, second)
        )
        self.adapters = original, copy
        self.seen += len(rows)
        for row, text in zip(rows.tolist(), to_texts(self._seeds.take(rows)), strict=True):
            if original.preprocessor.ids(text) != copy.preprocessor.ids(text):
                self.other_tokens.append(self._seeds.names[row])
            self._add_text(row, text)

    def _add_text(self, row: int, text: str) -> None:
        original, copy = self.adapters
        windows = original.preprocessor.windows(text, self.most_tokens)
        for window in windows:
            try:
                expected = _last_read(original, window.ids)
            except ModelError:
                # Nothing says how long its context is, or that is wrong. Only a text's first part can show it.
                if window is not windows[0] or not self.lower_limit_to_fit(window.ids):
                    raise
                return self._add_text(row, text)
            try:
                self._add_window(row, window, expected, copy.read(window.ids[None])[0])
            except ModelError as error:
                self.refusal = min(filter(None, [self.refusal, (len(window.ids), error.problem.rstrip("."))]))
        self._cut_seeds += len(windows) > 1
        return None

    def lower_limit_to_fit(self, ids: Array) -> bool:
        """Finds how many of these tokens the original takes, which throws on them all. False if length is no cause."""

        def throws(ids: Array) -> bool:
            try:
                self.adapters[0].read(ids[None])
            except ModelError:
                return True
            return False

        most = bisect.bisect(range(1, len(ids)), False, key=lambda count: throws(ids[:count]))
        if not most or not throws(np.zeros(most + 1, int)):
            return False
        self.most_tokens = most
        return True

    def _add_window(self, row: int, window: TokenWindow, expected: Array, given: Array) -> None:
        ids, first = window.ids, window.first
        found = compare_positions(expected[first:], given[first:], ids[first + 1 :])
        self.windows.append((row, window))
        self._parts.append(found)
        if self.longest is None or len(ids) > len(self.longest.ids):
            self.longest = Longest(ids, (expected[-LAST_STEPS:].copy(), given[-LAST_STEPS:].copy()))
        finite = found["finite"].all(axis=1)
        self.compared[row] |= found["finite"].any()
        self._non_finite[row] |= (found["finite"].sum(axis=1) == 1).any()
        if not finite.any():
            return
        self._changed[row] |= loss_of(found["kl"][finite].mean()) > self.loss.limit
        beyond_rounding = found["difference"].max(where=finite & ~found["is_rounding"], initial=0)
        self.raw.differences[row] = max(self.raw.differences[row], beyond_rounding)
        index = first + int(np.where(finite, found["kl"], -1).argmax())
        kl = float(found["kl"][index - first])
        if len(self._places) < _WORST_PLACES or kl > self._places[-1].kl:
            place = self._place(row, ids, index, kl, expected[index], given[index])
            self._places = sorted([*self._places, place], key=lambda each: -each.kl)[:_WORST_PLACES]

    def _place(self, row: int, ids: Array, index: int, kl: float, *logits: Array) -> Place:
        original = self.adapters[0]
        count = min(_LIKELIEST, self.task.width)

        def likeliest(own: Array) -> list[tuple[str, float]]:
            shares = probabilities(floored(own[None]))[0][0]
            best = np.argsort(-shares, kind="stable")[:count].tolist()
            return [(token_text(original.file.tokenizer, token), float(shares[token])) for token in best]

        start = max(index + 1 - _TOKENS_BEFORE, 0)
        return Place(
            seed=self._seeds.names[row],
            position=index + 1,
            before="…" * bool(start) + original.preprocessor.spelled(ids[start : index + 1]),
            following=token_text(original.file.tokenizer, int(ids[index + 1])) if index + 1 < len(ids) else "",
            kl=kl,
            likeliest=list(map(likeliest, logits)),
        )

    def equality(self, rounding: Rounding | None) -> Equality:
        """Measures rounding on the text that differs most: first by another order of sums, and then by a nudge."""
        largest = float(self.raw.differences.max(initial=0))
        if self._non_finite.any() or not self.compared.any():
            return Equality(False, largest)
        if not 0 < largest <= JUMP or rounding is None:
            return Equality(not largest, largest)
        differences = [np.nan_to_num(part["difference"]).max() for part in self._parts]
        ids = self.windows[int(np.argmax(differences))][1].ids[None]
        original = self.adapters[0]
        start = ids[:, :_ROUNDING_TOKENS]
        moved = _largest_difference(original.read(start), original.read(start, steps=_ROUNDING_TOKENS // 2))
        if largest > TIMES_MEASURED * moved:
            # An original that its framework runs shows no weights, and a faithful copy has the same.
            model = self._models[0 if original.has_graph else 1]
            nudged = generator(rounding.nudged(model, 0))
            moved = max(moved, _largest_difference(generator(model).read(ids), nudged.read(ids)))
        return Equality(largest <= TIMES_MEASURED * moved and moved <= JUMP, largest, moved, moved <= JUMP)

    def result(self, limits: Limits, equality: Equality) -> OutputDiff:
        self.max_loss = self.loss.limit if limits.given.max_loss is None else limits.given.max_loss
        positions = self.positions
        finite = positions.finite
        count = len(finite.found)
        error = math.sqrt(finite.found["squared_error"].sum() / (finite.found["variance"].sum() or 1))
        return OutputDiff(
            output=self.task.choice.output,
            task=self.task.name,
            compared=count + positions.one_is_not_finite,
            agreed=int(finite.same.sum()),
            agreement=finite.same.sum() / (count + positions.one_is_not_finite) if count else None,
            agreement_interval=finite.agreement_interval(),
            loss=loss_of(finite.kl) if count else None,
            loss_interval=finite.loss_bounds(),
            loss_of=self.loss.of,
            loss_seeds=int(self.compared.sum()),
            max_loss=self.max_loss,
            clear_changes=finite.clear_changes,
            non_finite=positions.one_is_not_finite,
            error=error if count else None,
            whole_error=error if count else None,
            typical_error=None,
            worst_channel=None,
            equal=equality.equal,
            worst_seeds=[],
            kl=finite.kl if count else None,
            generation=self._details(finite, limits) if count else None,
        )

    def _details(self, finite: Positions, limits: Limits) -> GenerationDiff:
        low, high = finite.interval(finite.found["kl"])
        percentiles = np.percentile(finite.found["kl"], _PERCENTILES).tolist()
        perplexity, ratio, ratio_interval = finite.perplexities() or (None, None, None)
        return GenerationDiff(
            kl_interval=(max(low, 0), high),
            kl_percentiles=dict(zip(map(str, _PERCENTILES), percentiles, strict=True)),
            perplexity=perplexity,
            perplexity_ratio=ratio,
            perplexity_ratio_interval=ratio_interval,
            distinct_tokens=finite.distinct,
            tokens_needed=finite.tokens_needed(self.max_loss) if limits.lossy else None,
            longest=len(self.longest.ids) if self.longest else 0,
            cut_seeds=self._cut_seeds,
            context=self.adapters[1].preprocessor.files.context,
            by_length=[part.as_range() for part in finite.by_length()],
            worst_places=self._places,
        )


def _largest_difference(first: Array, second: Array) -> float:
    return float(np.nan_to_num(compare_positions(first[0], second[0])["difference"]).max())

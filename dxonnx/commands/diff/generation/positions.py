"""Means over the compared positions, with bounds that allow for neighbouring tokens going wrong together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dxonnx.commands.diff.generation_records import LengthRange
from dxonnx.commands.diff.loss_gates import loss_bounds, seeds_needed
from dxonnx.inputs.form import Array
from dxonnx.models.prompts import TokenWindow
from dxonnx.rates import CONFIDENCE, Interval, interval
from dxonnx.tasks.divergence import POSITION, loss_of
from dxonnx.tasks.losses import Answers

_PASSAGE = 32
"""The tokens of a passage this long count as one draw. No passage spans two texts."""
_TOKENS_A_TRIAL = 8
"""The upper bound allows for runs of this many tokens that are wholly lost in text that wasn't drawn."""
_CLEAR_LEAD = 0.01
"""In logits. A float32 copy that gives another top token by less has only broken a tie."""
_MOST_EXPONENT = 700
"""Just below where a float's exponential overflows."""


@dataclass(frozen=True)
class Positions:
    """Holds what was found at some positions. Each array has one entry a position."""

    found: Array
    """Of `POSITION`."""
    index: Array
    """In its text, from 0."""
    passage: Array
    pair: Array
    """A number for its token and the one before."""

    @classmethod
    def of(cls, windows: Sequence[TokenWindow], parts: Sequence[Array]) -> Self:
        """Joins what was found in each window."""
        none = np.zeros(0, np.int64)
        index = np.concatenate([none, *(np.arange(window.first, len(window.ids)) for window in windows)])
        starts = np.concatenate([none, *(np.arange(len(part)) % _PASSAGE == 0 for part in parts)])
        pairs = ((np.append(-1, x.ids[:-1]) << 32 | x.ids)[x.first :] for x in windows)
        found = np.concatenate([np.zeros(0, POSITION), *parts])
        return cls(found, index, starts.cumsum(), np.concatenate([none, *pairs]))

    def take(self, picked: Array) -> Self:
        return type(self)(self.found[picked], self.index[picked], self.passage[picked], self.pair[picked])

    @property
    def finite(self) -> Self:
        return self.take(np.asarray(self.found["finite"].all(axis=1)))

    @property
    def one_is_not_finite(self) -> int:
        return int((self.found["finite"].sum(axis=1) == 1).sum())

    @property
    def same(self) -> Array:
        return np.asarray(self.found["top"][:, 0] == self.found["top"][:, 1])

    @property
    def kl(self) -> float:
        return float(self.found["kl"].mean()) if len(self.found) else 0.0

    @cached_property
    def distinct(self) -> int:
        """Counts the different pairs of tokens, since a text that repeats itself shows nothing new."""
        return len(np.unique(self.pair))

    @property
    def clear_changes(self) -> int:
        return int((self.found["belief"][:, 0] > math.exp(_CLEAR_LEAD) * self.found["belief"][:, 1]).sum())

    def answers(self) -> Answers:
        """Gives the original's top tokens as a classifier's answers, once for each pair of tokens that they follow."""
        own = self.take(np.unique(self.pair, return_index=True)[1])
        return Answers(own.found["top"][:, 0], -np.expm1(-own.found["lead"]) * own.found["belief"][:, 0], own.same)

    def _spread(self, values: Array) -> tuple[int, float]:
        """Counts the passages, and gives the standard deviation that one of them has in the mean of `values`."""
        passages = np.unique(self.passage, return_inverse=True)[1]
        count = int(passages.max(initial=-1)) + 1
        if count < 2:
            return count, float(np.std(values)) if count else 0.0
        residues = np.bincount(passages, values - values.mean())
        return count, float(residues.std(ddof=1)) * count / len(values)

    def interval(self, values: Array) -> Interval:
        """Gives Student's interval for the mean of a value that each position has."""
        from scipy.special import stdtrit

        count, deviation = self._spread(values)
        reach = float(stdtrit(max(count - 1, 1), (1 + CONFIDENCE) / 2)) * deviation / math.sqrt(count)
        return float(values.mean()) - reach, float(values.mean()) + reach

    def agreement_interval(self) -> Interval:
        exact = interval(int(self.same.sum()), len(self.found))
        low, high = self.interval(self.same.astype(float)) if len(self.found) else exact
        return max(min(low, exact[0]), 0), min(max(high, exact[1]), 1)

    def _loss_sample(self) -> tuple[float, float, int, float]:
        """Gives the loss, one passage's standard deviation, the number of passages, and the trials in each."""
        count, deviation = self._spread(self.found["kl"])
        return loss_of(self.kl), deviation * math.exp(-self.kl), count, self.distinct / _TOKENS_A_TRIAL / max(count, 1)

    def loss_bounds(self) -> Interval:
        return loss_bounds(*self._loss_sample())

    def tokens_needed(self, limit: float) -> int | None:
        """Gives how many tokens like these would settle a limit on the loss."""
        loss, deviation, count, trials = self._loss_sample()
        passages = seeds_needed(loss, deviation, trials, limit)
        return passages and math.ceil(passages * len(self.found) / count)

    def perplexities(self) -> tuple[tuple[float, float], float, Interval] | None:
        """Gives both models' perplexities, and the copy's over the original's with its interval."""
        own = self.take(~np.isnan(self.found["log_chance"][:, 0]))
        if not len(own.found):
            return None
        surprises = -own.found["log_chance"]
        gaps = surprises[:, 1] - surprises[:, 0]
        logarithms = [*surprises.mean(axis=0), gaps.mean(), *own.interval(gaps)]
        first, second, ratio, low, high = np.exp(np.minimum(logarithms, _MOST_EXPONENT)).tolist()
        return (first, second), ratio, (low, high)

    def by_length(self) -> Iterator[Self]:
        """Yields the first passage of every text, and then ranges of positions that each reach twice as far."""
        ranges = np.frexp(self.index // _PASSAGE)[1]
        return (self.take(ranges == each) for each in np.unique(ranges))

    def as_range(self) -> LengthRange:
        first, last = int(self.index.min()) + 1, int(self.index.max()) + 1
        return LengthRange(first=first, last=last, tokens=len(self.found), kl=self.kl, agreement=self.same.mean())

"""The gates on what a lossy copy loses: its expected loss, its true drop in accuracy, and whole classes."""

import bisect
import math
from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.commands.diff.records import LabelledDrop, LostClass, OutputDiff
from dxonnx.inputs.form import Array
from dxonnx.rates import CONFIDENCE, Interval, interval, normal_bounds
from dxonnx.runs.records import GateResult
from dxonnx.tasks.losses import Answers
from dxonnx.text import counted

EXCLUDED = 2
"""A pass needs the loss within its limit, and enough seeds to rule out this many times the limit."""
_FEWEST_FOR_NORMAL_BOUNDS = 10
_MOST_SEEDS_ASKED_FOR = 100_000
_MOST_KEPT = 0.2
"""A class of which the copy keeps no more than this share counts as lost."""
LOST_BEYOND_CHANCE = 0.01
_PERHAPS_LOST = 0.1
"""The chance that a copy's other changes explain a lost class: below the first it fails, below this it can't pass."""
_ALIKE_SURENESS = 2
"""Answers are about as sure as each other within this factor."""


def loss_bounds(mean: float, deviation: float, seeds: int, trials_a_seed: float) -> Interval:
    """Gives one-sided 95% bounds. The upper one allows for whole answers lost on seeds that weren't drawn."""
    trials = round(seeds * trials_a_seed)
    low = interval(mean * seeds, seeds, 1 - CONFIDENCE)[0]
    high = interval(mean * trials, trials, 1 - CONFIDENCE)[1]
    if seeds >= _FEWEST_FOR_NORMAL_BOUNDS:
        normal = normal_bounds(mean, deviation, seeds)
        low, high = max(low, normal[0]), max(high, min(normal[1], 1))
    return low, high


def settles(mean: float, bounds: Interval, limit: float) -> bool:
    """Tells whether the bounds of a loss are narrow enough to pass or fail it."""
    return bounds[0] > limit if mean > limit else bounds[1] <= EXCLUDED * limit


def seeds_needed(mean: float, deviation: float, trials_a_seed: float, limit: float) -> int | None:
    """Gives how many seeds with this mean loss would settle the verdict. None where it takes too many to ask for."""
    counts = range(1, _MOST_SEEDS_ASKED_FOR)
    at = bisect.bisect(
        counts, False, key=lambda count: settles(mean, loss_bounds(mean, deviation, count, trials_a_seed), limit)
    )
    return counts[at] if at < len(counts) else None


def loss_gate(subject: str, output: OutputDiff) -> GateResult:
    """Holds the expected loss to its limit, and says how many seeds it takes where these are too few."""
    loss, limit = output.loss or 0.0, output.max_loss
    low, high = bounds = output.loss_interval
    figure = f"it is expected to lose {loss:.1%} of {output.loss_of} ({low:.1%} to {high:.1%})"
    settled = settles(loss, bounds, limit)
    if settled:
        detail = f"{figure}, {'above' if loss > limit else 'within'} the limit of {limit:.1%}"
    else:
        remedy = "The loss is too near the limit for more seeds to help: move --max-loss"
        if output.seeds_needed:
            remedy = f"Give it about {output.seeds_needed:,}"
        seeds = counted(output.loss_seeds, "distinct seed")
        detail = f"{figure}, and {seeds} can't settle the limit of {limit:.1%}. {remedy}"
    passed = settled and loss <= limit
    name = f"{subject}: loss"
    return GateResult(
        name=name, passed=passed, settled=settled, value=loss, limit=limit, interval=bounds, detail=detail
    )


def labelled_drop(original_right: Array, copy_right: Array) -> LabelledDrop:
    """Gives the true drop in accuracy, from whether each model is right on each labelled seed."""
    changes = original_right.astype(np.float64) - copy_right
    # Agresti and Min's half a seed of each kind keeps the interval open where nothing changed.
    deviation = math.sqrt((np.square(changes).sum() + 1) / (len(changes) + 2) - min(changes.mean() ** 2, 0.5) / 2)
    low, high = normal_bounds(float(changes.mean()), deviation, len(changes))
    return LabelledDrop(
        seeds=len(changes),
        accuracy=(float(original_right.mean()), float(copy_right.mean())),
        drop=float(changes.mean()),
        interval=(max(low, -1.0), min(high, 1.0)),
    )


def drop_gate(subject: str, labelled: LabelledDrop, limit: float) -> GateResult:
    """Holds the true drop to the limit of the loss. The expected loss says whether there are seeds enough."""
    before, after = labelled.accuracy
    figure = f"on {counted(labelled.seeds, 'labelled seed')}, its accuracy is {after:.1%} against {before:.1%}"
    passed = labelled.drop <= limit
    settled = passed or labelled.interval[0] > limit
    if passed:
        detail = f"{figure}, within the limit of {limit:.1%}"
    elif settled:
        detail = f"{figure}, a drop above the limit of {limit:.1%}"
    else:
        detail = f"{figure}, a drop above the limit of {limit:.1%} that may be chance. Give it more seeds"
    return GateResult(
        name=f"{subject}: accuracy",
        passed=passed,
        settled=settled,
        value=labelled.drop,
        limit=limit,
        interval=labelled.interval,
        detail=detail,
    )


def lost_classes(answers: Answers, names: Sequence[str] | None) -> list[LostClass]:
    """Finds the classes that the copy all but never keeps, where its changes elsewhere don't explain that."""
    classes, members, counts = np.unique(answers.classes, return_inverse=True, return_counts=True)
    kept = np.bincount(members, answers.kept).astype(int)
    found = []
    for index in np.flatnonzero(kept <= _MOST_KEPT * counts).tolist():
        # Any class that is as rare could have been the one.
        candidates = np.count_nonzero(counts <= counts[index])
        chance = math.exp(min(math.log(candidates) + _log_chance_of_losing(answers, members == index), 0))
        if chance <= _PERHAPS_LOST:
            number = int(classes[index])
            name = names[number] if names and 0 <= number < len(names) else str(number)
            found.append(LostClass(name=name, answers=int(counts[index]), kept=int(kept[index]), chance=chance))
    return found


def _log_chance_of_losing(answers: Answers, own: Array) -> float:
    """Takes each lost answer to be as likely to change as those of other classes that are about as sure."""
    order = np.argsort(answers.sureness[~own], kind="stable")
    sureness = answers.sureness[~own][order]
    changed = np.concatenate([[0], np.cumsum(~answers.kept[~own][order])])
    lost = answers.sureness[own & ~answers.kept]
    first = np.searchsorted(sureness, lost / _ALIKE_SURENESS)
    last = np.searchsorted(sureness, lost * _ALIKE_SURENESS, side="right")
    chances = (1 + changed[last] - changed[first]) / (1 + last - first)
    return math.log(math.comb(int(own.sum()), len(lost))) + float(np.log(chances).sum())


def class_gates(subject: str, output: OutputDiff) -> Iterator[GateResult]:
    """Yields a gate for each class that the copy has lost, or may have."""
    for lost in output.lost_classes:
        settled = lost.chance <= LOST_BEYOND_CHANCE
        figure = f"it keeps {lost.kept:,} of the original's {counted(lost.answers, 'answer')} of that class"
        detail = f"it has lost the class {lost.name!r}: {figure}"
        if not settled:
            detail = f"it may have lost the class {lost.name!r}: {figure}. Give it more seeds of that class"
        name = f"{subject}: class {lost.name}"
        yield GateResult(name=name, passed=False, settled=settled, value=lost.kept, limit=None, detail=detail)

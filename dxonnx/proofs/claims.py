"""What has to be proved of a seed: its oracle's findings, written as linear conditions on the models' scores."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.oracles.base import Oracle
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.bounds import Bounds
from dxonnx.oracles.properties.invariant import Invariant
from dxonnx.oracles.properties.monotonic import Monotonic
from dxonnx.oracles.properties.oracle import PropertyOracle
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.feeding import largest_cutoff
from dxonnx.proofs.regions import SeedRegion
from dxonnx.tasks.base import Task
from dxonnx.tasks.classification import Classification
from dxonnx.tasks.combined import Combined, output_columns
from dxonnx.tasks.multilabel import Multilabel
from dxonnx.tasks.objective import model_pairs
from dxonnx.tasks.regression import Regression

_MOST_CLASSES_IN_PAIRS = 12
"""With more classes, the pairs of them are too many to list, and each model is held to the seed's class instead."""
_PROBABILITY_ROUNDING = 2.4e-7
"""Four float32 roundings of a probability near 1. Its logit is off by that over its distance from 1."""


@dataclass(frozen=True)
class LinearCondition:
    """Says that a weighted sum of scores is at least `limit`."""

    weights: tuple[tuple[int, int, float], ...]
    """Each is a model, the index of a score, and its weight."""
    limit: float
    is_logit: bool = False
    """Whether a verdict may read it from a probability."""

    def moved(self, columns: int) -> "LinearCondition":
        """Gives the same for an output whose scores come after so many others."""
        return replace(self, weights=tuple((model, columns + index, weight) for model, index, weight in self.weights))


@dataclass(frozen=True, eq=False)
class Case:
    """One way to be a finding: each of `SeedClaim.forms[rows]` is at least its limit."""

    rows: Array
    limits: Array


@dataclass(frozen=True, eq=False)
class SeedClaim:
    """Says that no input meets any of the `cases`. Every finding meets one, though not all that meet one are findings.

    So it is proved once each case has, in each part of the region, a condition that can't hold there.
    """

    forms: Array
    """`(forms, models, width)`: the distinct weighted sums of scores. On a classifier's scores, each is one of a
    model's less another, so a constant that is added to all of them doesn't count."""
    cases: Sequence[Case]
    """In each, the conditions that the seed is likely to be furthest from come first."""

    @classmethod
    def of(cls, cases: Iterable[Sequence[LinearCondition]], models: int, width: int) -> "SeedClaim":
        """Gathers the cases' conditions into distinct forms."""
        numbers: dict[tuple[tuple[int, int, float], ...], int] = {}
        built = []
        for conditions in cases:
            rows = [numbers.setdefault(each.weights, len(numbers)) for each in conditions]
            built.append(Case(np.array(rows, np.intp), np.array([each.limit for each in conditions], np.float64)))
        forms = np.zeros((len(numbers), models, width))
        for weights, row in numbers.items():
            for model, column, weight in weights:
                forms[row, model, column] += weight
        return cls(forms, built)


def claims_of(
    oracle: Oracle, reference: Array, region: SeedRegion, models: Sequence[Model]
) -> list[tuple[SeedRegion, SeedClaim]]:
    """Gives all that has to be proved of one seed, from what the oracle remembers of it as a batch of one.

    Raises `NotCovered` for a task whose findings aren't linear conditions.
    """
    task = oracle.task
    cutoff = largest_cutoff(models)

    def claim(cases: Iterable[Sequence[LinearCondition]]) -> SeedClaim:
        return SeedClaim.of(([_as_rounded(each, cutoff) for each in case] for case in cases), len(models), task.width)

    if isinstance(oracle, PropertyOracle):
        return [(part, claim(cases)) for part, cases in _of_property(oracle.tested, reference[0], region)]
    cases = []
    for index, (part, columns) in enumerate(zip(task.parts, output_columns(task), strict=True)):
        own = task.reference_of(index, reference) if isinstance(task, Combined) else reference
        cases += [[each.moved(columns.start) for each in case] for case in _of_output(part, own[0], len(models))]
    return [(region, claim(cases))]


def _of_output(task: Task, reference: Array, models: int) -> Iterator[list[LinearCondition]]:
    # By the exact type, since a subclass may judge otherwise.
    if type(task) is Classification:
        return _class_changes(task, int(reference)) if models == 1 else _class_gaps(task, int(reference), models)
    if type(task) is Regression:
        return _value_gaps(task, reference, models)
    if type(task) is Multilabel:
        return _label_gaps(task, reference, models)
    raise NotCovered(f"no solver covers the task {task.name}")


def _as_rounded(condition: LinearCondition, cutoff: float) -> LinearCondition:
    """Lowers the limit on a logit by what a rounded probability may hide of it, at a cutoff of up to this logit."""
    if not condition.is_logit:
        return condition
    surest = -math.log(2 * _PROBABILITY_ROUNDING)
    size = abs(condition.limit) + cutoff
    if size < surest:
        return replace(condition, limit=condition.limit + math.log1p(-_PROBABILITY_ROUNDING * math.exp(size)))
    # A probability that rounds to 0 or 1 shows any logit from here on as an endless one.
    return replace(condition, limit=surest - cutoff - 1 if condition.limit > 0 else -math.inf)


def _lead(model: int, ahead: int, behind: int, least: float) -> LinearCondition:
    """Says that a model prefers one class to another by `least`."""
    return LinearCondition(((model, ahead, 1.0), (model, behind, -1.0)), least, is_logit=True)


def _is_top(model: int, top: int, behind: int, margin: float, width: int) -> list[LinearCondition]:
    """Says that a model gives the class `top`, and prefers it to `behind` by the margin."""
    others = (other for other in range(width if width <= _MOST_CLASSES_IN_PAIRS else 0) if other not in (top, behind))
    return [_lead(model, top, behind, margin), *(_lead(model, top, other, 0) for other in others)]


def _rivals(task: Classification, own: int) -> list[int]:
    return [rival for rival in range(task.width) if rival != own and task.to_class in (None, rival)]


def _class_changes(task: Classification, own: int) -> Iterator[list[LinearCondition]]:
    """Yields the ways in which a lone model leaves the seed's class."""
    for rival in _rivals(task, own):
        yield _is_top(0, rival, own, task.threshold, task.width)


def _class_gaps(task: Classification, own: int, models: int) -> Iterator[list[LinearCondition]]:
    """Yields the ways in which two models give different classes."""
    is_directed = (task.target, task.to_class) != (None, None)
    if task.width > _MOST_CLASSES_IN_PAIRS and not is_directed:
        yield from ([_lead(model, rival, own, 0)] for model in range(models) for rival in _rivals(task, own))
        return
    for mover, other in model_pairs(models, task.target):
        for rival in _rivals(task, own):
            moved = _is_top(mover, rival, own, task.threshold, task.width)
            yield moved + _is_top(other, own, rival, task.threshold, task.width)
    if is_directed:
        return
    for first, second in itertools.combinations(range(models), 2):
        for one, another in itertools.permutations(_rivals(task, own), 2):
            left = [_lead(first, one, own, 0), _lead(second, another, own, 0)]
            yield (
                left
                + _is_top(first, one, another, task.threshold, task.width)
                + _is_top(second, another, one, task.threshold, task.width)
            )


def _label_gaps(task: Multilabel, reference: Array, models: int) -> Iterator[list[LinearCondition]]:
    """Yields the ways in which one model gives a label that another doesn't, or a lone one changes a label."""

    def beyond(model: int, label: int, side: float) -> LinearCondition:
        return LinearCondition(((model, label, side),), task.threshold, is_logit=True)

    for label, before in enumerate(reference.mean(axis=0).tolist()):
        away = -math.copysign(1, before)
        if models == 1 and abs(before) > task.threshold:
            yield [beyond(0, label, away)]
        for mover, other in itertools.permutations(range(models), 2):
            yield [beyond(mover, label, away), beyond(other, label, -away)]


def _value_gaps(task: Regression, reference: Array, models: int) -> Iterator[list[LinearCondition]]:
    """Yields the ways in which two models' values, or a lone model's and the seed's, are too far apart."""
    for column, unit in enumerate(task.tolerances or [1.0] * task.width):
        tolerance = task.threshold * unit
        if models == 1:
            before = float(reference[0, column]) * unit
            for side in (1.0, -1.0):
                if not (task.opposite_signs and side * before > 0):
                    moved = side * before + tolerance
                    yield [LinearCondition(((0, column, side),), max(moved, 0) if task.opposite_signs else moved)]
        for high, low in itertools.permutations(range(models), 2):
            gap = LinearCondition(((high, column, 1.0), (low, column, -1.0)), tolerance)
            signs = [LinearCondition(((high, column, 1.0),), 0.0), LinearCondition(((low, column, -1.0),), 0.0)]
            # With a target, the pair that is apart needn't be the one that straddles zero.
            yield [gap, *signs] if task.opposite_signs and task.target is None else [gap]


def _of_property(
    tested: Property, before: Array, region: SeedRegion
) -> Iterator[tuple[SeedRegion, list[list[LinearCondition]]]]:
    """Yields the parts of the region with the ways to break the property there, given the seed's scores."""
    if type(tested.task) not in (Classification, Regression):
        raise NotCovered(f"no solver covers the task {tested.task.name}")
    amounts = tested.amounts(before[None])[0]
    allowance = tested.allowance(amounts)
    if isinstance(tested, Bounds):
        limits = {side: limit + side * tested.allowance(np.array(limit)) for side, limit in tested.limits.items()}
        yield region, _past(tested, {side: np.full(len(amounts), limit) for side, limit in limits.items()})
    elif isinstance(tested, Monotonic):
        is_column = np.isin(np.arange(len(region.seed)), tested.columns)
        below = region.within(region.low, np.where(is_column, region.seed, region.high))
        above = region.within(np.where(is_column, region.seed, region.low), region.high)
        for half, end in ((below, region.low), (above, region.high)):
            if side := -int(tested.trend(region.seed[None], end[None])[0]):
                yield half, _past(tested, {side: amounts + side * allowance})
    elif isinstance(tested, Invariant) and tested.is_of_scores:
        yield region, _past(tested, {side: amounts + side * allowance for side in (1, -1)})
    elif isinstance(tested, Invariant):
        columns = range(tested.output_columns.start, tested.output_columns.stop)
        own = columns[before[tested.output_columns].argmax()]
        # The lead has to swing by the margin, and the seed's own lead counts towards that.
        needed = {rival: max(tested.task.threshold - (before[own] - before[rival]), 0) for rival in columns}
        yield region, [[_lead(0, rival, own, least)] for rival, least in needed.items() if rival != own]
    else:
        raise NotCovered(f"no solver covers the property {tested.kind}")


def _past(tested: Property, limits: Mapping[int, Array]) -> list[list[LinearCondition]]:
    """Lists the ways in which a counted score gets above its limit for the side 1, or below that for -1."""
    first = tested.output_columns.start
    cases = []
    for side, own_limits in limits.items():
        for index, limit in zip(tested.counted.tolist(), own_limits.tolist(), strict=True):
            if isinstance(tested.task, Classification):
                cases += _probability_past(tested, index, side, limit)
            else:
                cases.append([LinearCondition(((0, first + index, float(side)),), side * limit)])
    return cases


def _probability_past(tested: Property, index: int, side: int, limit: float) -> list[list[LinearCondition]]:
    """Lists the ways in which a class's probability passes a limit. With over two classes, more inputs meet them."""
    if not 0 < limit < 1:
        return [] if side * (limit - 0.5) > 0 else [[]]
    first = tested.output_columns.start
    offsets = np.log(tested.head.amounts(np.zeros((1, tested.task.width)))[0])
    others = [other for other in range(tested.task.width) if other != index]
    odds = math.log(limit / (1 - limit))
    if side > 0:
        return [[_lead(0, first + index, first + other, odds - offsets[index] + offsets[other]) for other in others]]
    share = -odds - math.log(len(others))
    return [[_lead(0, first + other, first + index, share + offsets[index] - offsets[other])] for other in others]

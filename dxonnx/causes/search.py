"""Chooses a repair: first the ranges, then as many blocks in float as it takes, then as few of both as will do."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from dxonnx.causes.pairing import Block
from dxonnx.causes.ranges import Recalibration
from dxonnx.causes.splice import Plan


@dataclass(frozen=True)
class TrialResult:
    """How a plan's model does on one set of seeds."""

    passed: bool
    enough: bool
    """Whether it passes with room to spare, and so should on other seeds too."""
    error: float
    """The largest of the outputs', as a share of the tolerance or else of the most that a good copy has."""
    damage: float
    """One figure to order plans by: 0 for the original itself."""


Item = TypeVar("Item")
Blocks = Sequence[Block]
Measure = Callable[[Plan], TrialResult]

_HEALTHY = 1 / 3
"""As a share of the tolerance. Below this, no node is worth its cost for the error alone."""
_WORTH_A_NODE = 2
"""Above it, a node stays in float if the error is this many times as large without it, even where that would pass."""
_WORTH_A_RANGE = 1.05
"""A new range costs nothing, so all that are dropped may together add only this much."""
_SPARE_SUSPECTS = 2
"""Tried beyond those that make the copy pass, for a fault that the tolerance would cover."""
_SPARE_SHARE = 0.6
"""Errors add as squares, so two blocks that each cause less of the error than this can't halve it."""
_MOST_PRUNING_TRIALS = 80
"""Enough for a dozen faults. Harm that is spread over hundreds of nodes would take hours to sort out."""
_RANGES_SINGLED_OUT = (1, 2, 4)
"""So many of the worst are tried without the rest. Where more matter, the whole calibration was wrong."""
_EXPLAINED = 0.25
"""Where neither half does this share of a stretch's harm, the fault needs both, as a tensor across the cut does."""
_MOST_CUTS = 40
"""Enough to single out five faults among a thousand blocks. After that, stretches come out whole."""


class Suspects:
    """Hands out every block once, the most harmful first, without a trial for each.

    A stretch of the copy is measured with all the rest in float, where no other fault can hide it. The worst stretch
    so far is halved, until single blocks are left. Those that can't be told apart come together.
    """

    def __init__(self, blocks: Blocks, damage_alone: Callable[[Blocks], float], first: Blocks = ()) -> None:
        """The blocks in `first` are handed out before anything is measured."""
        self._damage_alone = damage_alone
        self._serial = itertools.count()
        self._first = list(first)
        self._unmeasured = [block for block in blocks if block not in first]
        self._waiting: list[tuple[float, int, Blocks]] = []
        self._cuts = 0

    def take(self, count: int, least_damage: float = 0) -> list[Block]:
        """Gives at least `count` more blocks, unless no stretch is left that does `least_damage`."""
        if self._first:
            taken, self._first = self._first[:count], self._first[count:]
            return taken
        if rest := self._unmeasured:
            self._waiting, self._unmeasured = [(-self._damage_alone(rest), next(self._serial), rest)], []
        taken = []
        while len(taken) < count and self._waiting and -self._waiting[0][0] >= least_damage:
            negated, _, stretch = heapq.heappop(self._waiting)
            parts = []
            if len(stretch) > 1 and self._cuts < _MOST_CUTS:
                self._cuts += 1
                parts = _cut(stretch, -negated, self._damage_alone)
            for damage, part in parts:
                heapq.heappush(self._waiting, (-damage, next(self._serial), part))
            if not parts:
                taken += stretch
        return taken


def _cut(stretch: Blocks, damage: float, damage_alone: Callable[[Blocks], float]) -> list[tuple[float, Blocks]]:
    """Splits a stretch in two or three, each with its damage. Gives nothing where no part explains the whole's."""
    half, quarter = len(stretch) // 2, len(stretch) // 4
    ways = [[stretch[:half], stretch[half:]]]
    if quarter:
        ways.append([stretch[:quarter], stretch[quarter:-quarter], stretch[-quarter:]])
    for parts in ways:
        measured = [(damage_alone(part), part) for part in parts]
        if max(own for own, _ in measured) >= _EXPLAINED * damage:
            return measured
    return []


class PlanSearch:
    """Looks for the smallest plan that makes a copy pass."""

    def __init__(
        self,
        blocks: Sequence[Block],
        measure: Measure,
        screen: Measure,
        max_nodes: int,
        suspects: Sequence[Block] = (),
        exact: bool = False,
    ) -> None:
        """`measure` decides. `screen` does the same on fewer seeds, and orders what to try after the `suspects`.

        A copy that is `exact`, and not rounded, has no faults but the suspects, and may be replaced as a whole.
        """
        self._suspects = suspects
        self._exact = exact
        self._blocks = suspects if exact else blocks
        self._measure = measure
        self._screen = screen
        self._max_nodes = max_nodes
        self._tried: dict[Plan, TrialResult] = {}
        self.cut_short = False
        """Whether it ran out of trials while it was dropping nodes."""

    def run(self, ranges: Sequence[Recalibration]) -> Plan:
        """Gives the best plan within the limit, which need not pass. `ranges` are the wrong ones, the worst first."""
        base = Plan(frozenset(ranges))
        plans = [self._completed(base)]
        if not self._try(base).enough and self._try(base).damage > _WORTH_A_RANGE * self._try(Plan()).damage:
            # Some do harm, or another fault makes it look so.
            plans.append(self._completed(self._without_harmful_ranges(base, ranges)))
        enough = [plan for plan in plans if self._try(plan).enough]
        best = min(enough, key=lambda plan: plan.node_count) if enough else self.next_best()
        return self._without_idle_ranges(best, ranges)

    def _completed(self, base: Plan) -> Plan:
        """Adds blocks to a plan whose ranges alone leave too much error."""
        if self._is_healthy(base) or not self._max_nodes or len(self._blocks) < (1 if self._exact else 2):
            return base
        return self._with_blocks(base)

    def _try(self, plan: Plan) -> TrialResult:
        """Measures a plan, and remembers it as one to fall back on."""
        self._tried[plan] = self._measure(plan)
        return self._tried[plan]

    def _is_healthy(self, plan: Plan) -> bool:
        return self._try(plan).enough and self._try(plan).error <= _HEALTHY

    def _is_allowed(self, plan: Plan) -> bool:
        """Tells whether a plan keeps to the limit of nodes, and isn't simply the original."""
        is_original = not self._exact and 0 < len(plan.blocks) == len(self._blocks)
        return plan.node_count <= self._max_nodes and not is_original

    def next_best(self) -> Plan:
        """Gives the smallest tried plan that passes without room to spare, or else the least damaged."""

        def rank(plan: Plan) -> tuple[bool, int, float]:
            own = self._tried[plan]
            return not own.passed, plan.node_count * own.passed, own.damage

        return min(filter(self._is_allowed, self._tried), key=rank, default=Plan())

    def _with_blocks(self, base: Plan) -> Plan:
        """Adds the most harmful blocks until the copy passes, and then drops those that aren't needed."""

        def damage_alone(stretch: Blocks) -> float:
            return self._screen(replace(base, blocks=frozenset(self._blocks).difference(stretch))).damage

        chosen = self._grow(base, Suspects(self._blocks, damage_alone, self._suspects))
        plan = self._prune(_adding(base, chosen), chosen)
        while not self._is_allowed(plan):
            plan = replace(plan, blocks=plan.blocks - {next(x for x in reversed(chosen) if x in plan.blocks)})
        return plan

    def _grow(self, base: Plan, suspects: Suspects) -> list[Block]:
        """Takes suspects, half as many again each time, until they are enough."""
        chosen: list[Block] = []
        while not self._try(_adding(base, chosen)).enough and len(chosen) < len(self._blocks):
            chosen += suspects.take(max(len(chosen) // 2, 1))
        plan = _adding(base, chosen)
        if not self._is_healthy(plan):
            spare = suspects.take(_SPARE_SUSPECTS, _SPARE_SHARE * self._try(plan).error)
            larger = _adding(plan, spare)
            if self._try(larger).enough and not self._loses_little(plan, larger):
                chosen += spare
        return chosen

    def _loses_little(self, smaller: Plan, larger: Plan) -> bool:
        own = self._try(smaller)
        return loses_little(own, self._try(larger)) if self._is_allowed(larger) else own.enough

    def _prune(self, plan: Plan, chosen: list[Block]) -> Plan:
        """Drops the blocks that aren't needed, the least suspect first."""
        last_trial = len(self._tried) + _MOST_PRUNING_TRIALS

        def drop(blocks: Sequence[Block]) -> bool:
            nonlocal plan
            self.cut_short |= len(self._tried) >= last_trial
            smaller = replace(plan, blocks=plan.blocks.difference(blocks))
            if dropped := not self.cut_short and self._loses_little(smaller, plan):
                plan = smaller
            return dropped

        needed = []
        for block in undroppable(chosen[::-1], drop):
            needed.append(block)
            if Plan(blocks=frozenset(needed)).node_count > self._max_nodes:
                break
        return plan

    def _without_harmful_ranges(self, plan: Plan, ranges: Sequence[Recalibration]) -> Plan:
        """Drops the new ranges that do harm, as where the old one clipped rare values on purpose."""
        return self._drop_ranges(plan, ranges, lambda smaller, larger: smaller.damage < larger.damage)

    def _without_idle_ranges(self, plan: Plan, ranges: Sequence[Recalibration]) -> Plan:
        """Singles out the ranges that matter, where those are few."""
        kept = [each for each in ranges if each in plan.ranges]
        if not kept:
            return plan
        full = self._screen(plan)

        def as_good(own: TrialResult) -> bool:
            return own.damage <= _WORTH_A_RANGE * full.damage and own.passed >= full.passed

        worst = (replace(plan, ranges=frozenset(kept[:count])) for count in _RANGES_SINGLED_OUT)
        smaller = next((each for each in worst if as_good(self._screen(each))), None)
        if smaller is None:
            return plan
        smaller = self._drop_ranges(smaller, kept, lambda own, _: as_good(own))
        before, after = self._try(plan), self._try(smaller)
        holds = after.enough >= before.enough and after.passed >= before.passed
        return smaller if holds and after.error <= _WORTH_A_RANGE * before.error else plan

    def _drop_ranges(
        self, plan: Plan, ranges: Sequence[Recalibration], will_do: Callable[[TrialResult, TrialResult], bool]
    ) -> Plan:
        """Drops each of the ranges without which the plan `will_do`."""

        def drop(some: Sequence[Recalibration]) -> bool:
            nonlocal plan
            smaller = replace(plan, ranges=plan.ranges.difference(some))
            if dropped := will_do(self._screen(smaller), self._screen(plan)):
                plan = smaller
            return dropped

        needed = undroppable([each for each in reversed(ranges) if each in plan.ranges], drop)
        list(itertools.islice(needed, max(_RANGES_SINGLED_OUT)))
        return plan


def loses_little(smaller: TrialResult, larger: TrialResult) -> bool:
    """Tells whether a plan will do in place of one with more nodes in float."""
    passes = smaller.enough or (smaller.passed and not larger.enough)
    return passes and smaller.error <= max(_HEALTHY, _WORTH_A_NODE * larger.error)


def _adding(plan: Plan, blocks: Sequence[Block]) -> Plan:
    return replace(plan, blocks=plan.blocks.union(blocks))


def undroppable(items: Sequence[Item], drop: Callable[[Sequence[Item]], bool]) -> Iterator[Item]:
    """Offers `drop` all the items, then each half of those that it refuses. Gives the ones that it refuses singly."""
    if items and not drop(items):
        if len(items) == 1:
            yield items[0]
        else:
            yield from undroppable(items[: len(items) // 2], drop)
            yield from undroppable(items[len(items) // 2 :], drop)

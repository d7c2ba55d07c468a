"""Orders the blocks by the harm that each does alone, without a trial for each.

A stretch of the copy is measured with all the rest in float, where no other fault can hide it. The worst stretch
so far is halved, until single blocks are left.
"""

import heapq
import itertools
from collections.abc import Callable, Sequence

from dxonnx.commands.repair.pairing import Block

Stretch = Sequence[Block]

_EXPLAINED = 0.25
"""Where neither half does this share of a stretch's harm, the fault needs both, as a tensor across the cut does."""
_MOST_CUTS = 40
"""Enough to single out five faults among a thousand blocks. After that, stretches come out whole."""


class Suspects:
    """Hands out every block once, the most harmful first. Those that can't be told apart come together."""

    def __init__(self, blocks: Stretch, damage_alone: Callable[[Stretch], float]) -> None:
        self._damage_alone = damage_alone
        self._serial = itertools.count()
        self._waiting = [(-damage_alone(blocks), next(self._serial), blocks)]
        self._cuts = 0

    def take(self, count: int, least_damage: float = 0) -> list[Block]:
        """At least `count` more, unless no stretch is left that does `least_damage`."""
        taken: list[Block] = []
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


def _cut(stretch: Stretch, damage: float, damage_alone: Callable[[Stretch], float]) -> list[tuple[float, Stretch]]:
    half, quarter = len(stretch) // 2, len(stretch) // 4
    ways = [[stretch[:half], stretch[half:]]]
    if quarter:
        ways.append([stretch[:quarter], stretch[quarter:-quarter], stretch[-quarter:]])
    for parts in ways:
        measured = [(damage_alone(part), part) for part in parts]
        if max(own for own, _ in measured) >= _EXPLAINED * damage:
            return measured
    return []

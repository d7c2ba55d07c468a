"""Orders the blocks by the harm that each does alone, without a trial for each.

A stretch of the copy is measured with all the rest in float, where no other fault can hide it. The worst stretch
so far is halved, until single blocks are left.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence

from dxonnx.repairing.pairing import Block

Stretch = Sequence[Block]

_EXPLAINED = 0.25
"""Where neither half does this share of a stretch's harm, the fault needs both, as a tensor across the cut does."""
_MOST_CUTS = 40
"""Enough to single out five faults among a thousand blocks. After that, stretches come out whole."""


def suspects(blocks: Stretch, damage_alone: Callable[[Stretch], float]) -> Iterator[Stretch]:
    """Every block once, the most harmful first. Those that can't be told apart come together."""
    serial = itertools.count()
    waiting = [(-damage_alone(blocks), next(serial), blocks)]
    cuts = 0
    while waiting:
        negated, _, stretch = heapq.heappop(waiting)
        parts = _cut(stretch, -negated, damage_alone) if len(stretch) > 1 and cuts < _MOST_CUTS else []
        cuts += len(stretch) > 1
        for damage, part in parts:
            heapq.heappush(waiting, (-damage, next(serial), part))
        if not parts:
            yield stretch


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

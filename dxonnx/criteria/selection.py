"""Picks a few seeds that cover what all of them cover."""

import heapq
from collections.abc import Iterable, Sequence

from torch import Tensor

Cell = tuple[int, int]

_KEPT_CELLS = 5_000_000
"""Sets of this many numbers take some hundreds of megabytes."""


def select_subset(batches: Iterable[Sequence[Tensor]]) -> list[int]:
    """Gives the seeds of a greedy set cover, most useful first, from each batch's cells under each criterion."""
    candidates: dict[int, set[int]] = {}
    numbers: dict[Cell, int] = {}
    held = index = 0
    for batch in batches:
        for rows in zip(*(cells.tolist() for cells in batch), strict=True):
            known = len(numbers)
            reached = {
                numbers.setdefault((k, cell), len(numbers)) for k, row in enumerate(rows) for cell in row if cell >= 0
            }
            # Once memory is short, only a seed that adds something stays in the running.
            if len(numbers) > known or held < _KEPT_CELLS:
                candidates[index] = reached
                held += len(reached)
            index += 1
    queue = [(-len(cells), index) for index, cells in candidates.items()]
    heapq.heapify(queue)
    covered: set[int] = set()
    chosen = []
    while len(covered) < len(numbers):
        promised, index = heapq.heappop(queue)
        gain = len(candidates[index] - covered)
        if gain == -promised:
            chosen.append(index)
            covered |= candidates[index]
        else:
            heapq.heappush(queue, (-gain, index))
    return chosen

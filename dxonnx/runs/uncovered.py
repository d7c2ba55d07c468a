"""Why cells were left uncovered. It follows from the attempts, so a resumed or merged run adds up as a whole one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np

from dxonnx.criteria.state import State, guiding
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Attempt, RunInfo, UncoveredCells

Impossible = Mapping[str, Sequence[int]]
"""By model, how many of each layer's uncovered cells the criterion's definition rules out."""


def aimed_criterion(info: RunInfo) -> str | None:
    """Gives the criterion whose cells the run was to search for, if any."""
    if not info.section("search").get("coverage_steps"):
        return None
    return str(next(iter(guiding(info.section("coverage").get("criteria") or ())), "nc"))


def explain_uncovered(info: RunInfo, logs: Logs, states: Sequence[State], impossible: Impossible) -> None:
    """Fills in `uncovered` in those of `info.coverage` that were searched for. `states` has one for each entry."""
    constraints = {constraint for _, constraint in logs.found_jobs() | logs.misses.keys()}
    for entry, state in zip(info.coverage, states, strict=True):
        if entry.criterion != aimed_criterion(info) or not state.parts:
            continue
        attempts = (attempt for attempt in logs.attempts if attempt.model == entry.model)
        counts = _by_layer(state, attempts, constraints)
        for layer, own, ruled_out in zip(entry.layers, counts, impossible[entry.model], strict=True):
            own["impossible"] = ruled_out
            own["not_tried"] = (layer.total or 0) - layer.covered - own.total()
            layer.uncovered = UncoveredCells(**own)
        entry.uncovered = UncoveredCells(**sum(counts, Counter[str]()))


def _by_layer(state: State, attempts: Iterable[Attempt], constraints: Set[int]) -> list[Counter[str]]:
    """Counts each layer's uncovered cells that were tried, by the reason why they stayed uncovered."""
    by_cell = defaultdict(list)
    for attempt in attempts:
        if attempt.cell < len(state.covered) and not state.covered[attempt.cell]:
            by_cell[attempt.cell].append(attempt)
    ends = np.cumsum([size for _, size in state.parts])
    counts = [Counter[str]() for _ in state.parts]
    for cell, own in by_cell.items():
        if reason := _reason(own, constraints):
            counts[int(ends.searchsorted(cell, side="right"))][reason] += 1
    return counts


def _reason(attempts: Sequence[Attempt], constraints: Set[int]) -> str | None:
    """Says why a cell stayed uncovered, or gives None where a constraint that might reach it has had no try."""
    if any(attempt.left == 0 for attempt in attempts):
        return "no_disagreement"
    if constraints - {attempt.constraint_id for attempt in attempts}:
        return None
    return "dead" if all(attempt.dead for attempt in attempts) else "out_of_reach"


def impossible_in(shards: Sequence[RunInfo]) -> Impossible:
    """Gives the cells that the shards rule out. They have one profile, so these are the same in each."""
    return {
        entry.model: [layer.uncovered.impossible if layer.uncovered else 0 for layer in entry.layers]
        for shard in shards
        for entry in shard.coverage
        if entry.criterion == aimed_criterion(shard)
    }

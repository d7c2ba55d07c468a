"""Where a copy departs from its original: the layers, ranked from the drift that a run has saved."""

from collections.abc import Iterable, Sequence

import numpy as np

from dxonnx.runs.logs import parse
from dxonnx.runs.records import Drift, LayerDrift
from dxonnx.runs.storage import DRIFT, RunStorage

_NOISE_FLOOR = 0.01
"""Drift below this is rounding, and a jump from it means nothing."""
_CLEAR_JUMP = 1.5
"""Rounding alone adds less than this to the drift from one layer to the next."""


def layer_at_fault(ranked: Sequence[LayerDrift]) -> str | None:
    """Gives the first of the ranked layers, if its drift jumps by more than rounding explains."""
    return ranked[0].layer if ranked and ranked[0].jump >= _CLEAR_JUMP else None


def read_drift(storage: RunStorage) -> Drift:
    """Reads the drift that a run has saved, which is empty where none was measured."""
    if not storage.has(DRIFT):
        return Drift(layers=[], findings={})
    return parse(Drift, storage.read(DRIFT), storage.describe(DRIFT))


def ranked_layers(drift: Drift, ids: Iterable[str] | None = None) -> list[LayerDrift]:
    """Ranks the layers, the largest jump in drift first, by the findings with those `ids` or else by all."""
    measured = drift.findings.values() if ids is None else (drift.findings.get(each, []) for each in ids)
    rows = [row for row in measured if len(row) == len(drift.layers) > 0]
    if not rows:
        return []
    typical = np.abs(np.median(rows, axis=0))
    jumps = typical / (np.maximum.accumulate([0, *typical[:-1]]) + _NOISE_FLOOR)
    return [
        LayerDrift(layer=drift.layers[index], drift=float(typical[index]), jump=float(jumps[index]))
        for index in np.argsort(-jumps, kind="stable")
    ]

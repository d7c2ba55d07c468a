"""How far a copy's layers lie from its original's, from what a run has saved."""

import numpy as np

from dxonnx.runs.logs import parse
from dxonnx.runs.records import Drift, LayerDrift
from dxonnx.runs.storage import DRIFT, RunStorage


def read_drift(storage: RunStorage) -> Drift:
    """Reads the drift that a run has saved, which is empty where none was measured."""
    if not storage.has(DRIFT):
        return Drift(layers=[], findings={})
    return parse(Drift, storage.read(DRIFT), storage.describe(DRIFT))


def typical_drift(drift: Drift) -> list[LayerDrift]:
    """Gives each layer's drift on the median finding, in running order."""
    rows = [row for row in drift.findings.values() if len(row) == len(drift.layers) > 0]
    typical = np.abs(np.median(rows, axis=0)).tolist() if rows else []
    return [LayerDrift(layer=layer, drift=own) for layer, own in zip(drift.layers, typical, strict=False)]

"""Brings a run that an earlier release wrote up to date, in memory. Its folder stays as it is.

Most fields that a format adds need only a default in their record. Those that have to be worked out are filled in here.
"""

from dxonnx.runs.drift import read_drift, typical_drift
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import RunInfo
from dxonnx.runs.storage import RunStorage
from dxonnx.runs.totals import fully_searched_seeds


def migrate(info: RunInfo, logs: Logs, storage: RunStorage) -> None:
    """Fills in what the run's format didn't record. A run in the newest format is left unchanged."""
    if "extent" not in info.model_fields_set:
        info.extent.fully_searched_seeds = len(fully_searched_seeds(info, logs))
        if info.cut_short:
            _unsettle_passes(info)
    # Layers were once ranked by their "jump", and are now in running order.
    if not info.layer_drift or hasattr(info.layer_drift[0], "jump"):
        info.layer_drift = typical_drift(read_drift(storage)) or info.layer_drift
    if info.section("search").get("shrink"):
        for finding in logs.findings.values():
            if finding.shrunk is None and finding.origin == "generated":
                finding.shrunk = not info.cut_short or "-shrunk" in finding.file


def _unsettle_passes(info: RunInfo) -> None:
    """Takes back the passes of a run that judged its gates on whichever seeds came first. Only its coverage stands."""
    for gate in info.gates:
        if gate.passed and gate.name != "min_coverage":
            gate.passed = gate.settled = False
            gate.detail += ", but the run was cut short: finish it with --resume"

"""The gate on how much less accurate than the first model any other is."""

from dxonnx.gates.doubts import label_doubts, unless_doubted
from dxonnx.gates.results import RESUME, at_most
from dxonnx.runs.records import GateResult
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import extent

_DIGITS = 12
"""A drop is rounded to these, so that one of exactly the limit passes."""


def accuracy_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    seeds = extent(run.info, run.logs).seeds
    labelled = sum(record.label is not None for record in run.logs.seeds.values())
    drop = round(totals.accuracy[0] - min(totals.accuracy[1:]), _DIGITS) if totals.accuracy else None
    bounds = (-1.0, 1.0) if drop is None else (drop, drop)
    if drop is not None and (unjudged := seeds - totals.seeds):
        everyone = labelled + unjudged
        bounds = (drop * labelled - unjudged) / everyone, (drop * labelled + unjudged) / everyone
    figure = (
        f"the drop in accuracy from {run.info.models[0].name} is {drop or 0:.2%} on {labelled:,} of {seeds:,} seeds"
    )
    result = at_most("max_accuracy_drop", figure, drop, bounds, limit, RESUME)
    return unless_doubted([result], label_doubts(labelled, totals.seeds))[0]

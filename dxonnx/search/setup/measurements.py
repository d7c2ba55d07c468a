"""What is measured once a search is over, from the seeds and the findings as they were saved."""

import time
from collections.abc import Sequence

import numpy as np

from dxonnx.criteria.meter import Meter
from dxonnx.criteria.state import dump_states
from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.memory import in_batches
from dxonnx.models.drift import layer_drift, paired_layers
from dxonnx.runs.drift import typical_drift
from dxonnx.runs.groups import grouped
from dxonnx.runs.records import Drift, Finding
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import COVERAGE, DRIFT, SEED_COVERAGE
from dxonnx.runs.totals import coverage_entries
from dxonnx.runs.uncovered import aimed_criterion, explain_uncovered
from dxonnx.search.setup.torch_set import TorchModelSet

_DRIFT_GROUPS = 24
_DRIFT_FINDINGS_A_GROUP = 8
"""Drift is measured on a sample of the findings, in which no one kind outweighs the rest."""
_DRIFT_DIGITS = 5
_UNRELATED_DRIFT = 0.8
"""Models of one shape that were trained apart have nothing in common: even their closest layer drifts this far."""
_FEWEST_HISTORY_POINTS = 24
_HISTORY_POINTS = 40
"""The plot of coverage over time looks smooth with the first, and is thinned to about the second."""


def cover_seeds(meter: Meter, seeds: Seeds, indexes: Array, size: int, on_event: Listener) -> None:
    """Adds the seeds at `indexes` to the meter, in batches of `size`."""

    def cover(rows: slice) -> None:
        meter.add(seeds.take(indexes[rows]), seeds.take_extras(indexes[rows]))
        on_event(Progress("measuring coverage", rows.stop, len(indexes)))

    in_batches(len(indexes), size, cover)


def cover_findings(meter: Meter, run: RunData, size: int, on_event: Listener) -> list[tuple[float, list[int]]]:
    """Adds the generated findings in the order of their time, and gives the counts along the way."""
    findings = sorted((f for f in run.findings if f.origin == "generated"), key=lambda finding: finding.seconds)
    history = [(0.0, meter.counts())]

    def cover(rows: slice) -> None:
        for _, inputs, seeds, extras in run.batches(findings[rows], size):
            meter.add(inputs, extras, seeds)
        history.append((findings[rows][-1].seconds, meter.counts()))
        on_event(Progress("measuring the findings' coverage", rows.stop, len(findings)))

    in_batches(len(findings), min(size, max(len(findings) // _FEWEST_HISTORY_POINTS, 2)), cover)
    return [*history[: -1 : max(len(history) // _HISTORY_POINTS, 1)], history[-1]]


def measure_coverage(run: RunData, torch_set: TorchModelSet, on_event: Listener) -> None:
    """Measures what the seeds and the saved findings cover, and stores that and its history in the run."""
    started = time.perf_counter()
    meter = torch_set.meter(with_leaves=True)
    if not meter.counts():
        return
    cover_seeds(
        meter, torch_set.session.seeds, np.array(sorted(run.logs.seeds), np.intp), torch_set.batch_size, on_event
    )
    of_seeds = meter.states()
    history = cover_findings(meter, run, torch_set.batch_size, on_event)
    run.storage.replace(SEED_COVERAGE, dump_states(of_seeds))
    run.storage.replace(COVERAGE, dump_states(meter.states()))
    run.info.coverage = coverage_entries(meter.states(), of_seeds)
    aimed = [criterion for criterion in meter.all() if criterion.parts and criterion.name == aimed_criterion(run.info)]
    impossible = {criterion.subject.name: criterion.impossible_by_layer() for criterion in aimed}
    explain_uncovered(run.info, run.logs, meter.states(), impossible)
    for index, entry in enumerate(run.info.coverage):
        entry.history = [(seconds, counts[index]) for seconds, counts in history]
    run.info.timing.coverage_seconds = time.perf_counter() - started


def measure_drift(run: RunData, torch_set: TorchModelSet) -> None:
    """Measures how far two like models' layers differ on the findings, and stores that in the run."""
    torch_models = torch_set.layered
    if len(torch_set.models) != 2 or len(torch_models) != 2 or not (pairs := paired_layers(*torch_models)):
        return
    groups = grouped((finding for finding in run.findings if finding.kind == "disagreement"), run.task)
    chosen: Sequence[Finding] = [f for group in groups[:_DRIFT_GROUPS] for f in group[:_DRIFT_FINDINGS_A_GROUP]]
    drifts: dict[str, list[float]] = {}
    for part, inputs, _, extras in run.batches(chosen, max(torch_set.batch_size // 2, 1)):
        rows = layer_drift(torch_models[0], torch_models[1], pairs, inputs, extras).round(_DRIFT_DIGITS).tolist()
        drifts.update(zip((finding.id for finding in part), rows, strict=True))
    if drifts and np.median(list(drifts.values()), axis=0).min() < _UNRELATED_DRIFT:
        drift = Drift(layers=[first.name for first, _ in pairs], findings=drifts)
        run.storage.replace(DRIFT, drift.model_dump_json().encode())
        run.info.layer_drift = typical_drift(drift)

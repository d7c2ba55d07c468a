"""Adds to a comparison how many planted faults each contestant's findings catch."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dxonnx.commands.compare.report import Catch, Comparison, Fault, Planted, spread_of
from dxonnx.commands.compare.trials import Trial
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.models.mutants import LEAST_AGREEMENT, InputSet, Mutant, catches, expected_catch
from dxonnx.session import Session

_CURVE_POINTS = 24
_SET_SIZE = 10
"""Findings lie near a boundary, so that some dozens of any kind catch nearly every fault, and tell nothing apart."""


def judge_on_mutants(
    result: Comparison,
    repeats: Sequence[Sequence[Trial]],
    mutants: Sequence[Mutant],
    session: Session,
    events: Listener,
) -> Comparison:
    """Adds the faults that each contestant catches to `result`. `repeats` has the runs of each of its rows."""
    trials = [trial for own in repeats for trial in own]
    sets: list[InputSet] = [partial(_seed_batches, session.seeds, trials[0].context.batch_size)]
    sets += [partial(_finding_batches, trial) for trial in trials]
    by_seeds, *by_findings = catches(session.model_set.task, mutants, sets, events)
    usual = statistics.median_low(len(trial.findings) for trial in trials)
    size = min(_SET_SIZE, len(session.seeds), max(usual, 1))
    remaining = iter(by_findings)
    rows = [
        row.model_copy(update={"faults_caught": _catch(list(itertools.islice(remaining, len(own))), size)})
        for row, own in zip(result.results, repeats, strict=True)
    ]
    by_anything = np.count_nonzero(np.concatenate([by_seeds, *by_findings]), axis=0) > 0
    planted = Planted(
        faults=[_fault_record(mutant, bool(caught)) for mutant, caught in zip(mutants, by_anything, strict=True)],
        least_agreement=LEAST_AGREEMENT,
        set_size=size,
        seeds=_catch([by_seeds], size),
    )
    return result.model_copy(update={"results": rows, "planted": planted})


def _seed_batches(seeds: Seeds, size: int) -> Iterator[tuple[Array, Extras]]:
    for start in range(0, len(seeds), size):
        rows = np.arange(start, min(start + size, len(seeds)))
        yield seeds.take(rows), seeds.take_extras(rows)


def _finding_batches(trial: Trial) -> Iterator[tuple[Array, Extras]]:
    for _, inputs, _, extras in trial.run.batches(trial.findings, trial.context.batch_size):
        yield inputs, extras


def _catch(runs: Sequence[Array], size: int) -> Catch:
    """Counts the faults that some runs catch. Each run is `(inputs, mutants)`."""
    fewest = min(map(len, runs))
    sizes = np.unique(np.geomspace(1, fewest, _CURVE_POINTS).round()).astype(int).tolist() if fewest else []
    return Catch(
        equal_sets=spread_of([expected_catch(run, size) for run in runs]) if fewest >= size else None,
        in_all=spread_of([int(run.any(axis=0).sum()) for run in runs]),
        by_size=[(each, statistics.fmean(expected_catch(run, each) for run in runs)) for each in sizes],
    )


def _fault_record(mutant: Mutant, caught: bool) -> Fault:
    mutation = mutant.mutation
    return Fault(
        model=mutant.model.name, layer=mutant.layer, kind=mutation.kind, neurons=list(mutation.neurons), caught=caught
    )

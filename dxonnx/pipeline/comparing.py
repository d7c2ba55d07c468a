"""Runs strategies and criteria side by side, at one budget."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.config import Config, override
from dxonnx.config.settings import SearchSettings
from dxonnx.criteria.state import State
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener, Progress, ignore
from dxonnx.outputs import check_new, write_file
from dxonnx.pipeline import measuring
from dxonnx.pipeline.context import ConstraintSet, build_constraints, build_context
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.request import Sources
from dxonnx.pipeline.searching import search_in_memory
from dxonnx.pipeline.torch_set import TorchModelSet, load_torch_set
from dxonnx.reports.comparison import Comparison, Contestant, Spread, comparison_page
from dxonnx.runs.groups import group_of
from dxonnx.runs.run import RunData
from dxonnx.search.strategies import STRATEGIES

_STEPS = 50
"""A small default budget: with a large one, every strategy finds nearly all that there is."""


@dataclass(frozen=True, kw_only=True)
class CompareRequest:
    sources: Sources
    config: Config
    strategies: Sequence[str]
    """Besides `random`, which always runs."""
    rng_seeds: Sequence[int]
    out: Path | None
    overwrite: bool
    device: str


def compare_strategies(request: CompareRequest, events: Listener) -> Comparison:
    _check_request(request)
    devices = choose_devices(request.device, events)
    workload = request.sources.load(request.config, events, devices.cuda_verdicts)
    torch_set = load_torch_set(workload, devices.gradients, events)
    trials = _Trials(torch_set, build_constraints(workload, events))
    pairings = list(_pairings(request))
    if not all(torch_set.models) and any(criterion for _, criterion in pairings):
        raise ModelError("Criteria can't be compared on a model without gradients.", "Pass --strategy blackbox.")
    rows: list[Contestant] = []
    for strategy, criterion in pairings:
        events(Progress("comparing", len(rows), len(pairings)))
        rows.append(trials.contestant(strategy, criterion, request.rng_seeds))
    result = Comparison(
        seeds=len(workload.seeds),
        steps=trials.settings.steps,
        max_time=trials.settings.max_time,
        rng_seeds=list(request.rng_seeds),
        results=rows,
    )
    if request.out is not None:
        check_new(request.out, request.overwrite)
        write_file(request.out / "compare.json", result.model_dump_json(indent=1).encode())
        write_file(request.out / "compare.html", comparison_page(result).encode())
    return result


def _check_request(request: CompareRequest) -> None:
    for strategy in request.strategies:
        override(request.config, "search", strategy=strategy)
    for rng_seed in request.rng_seeds:
        override(request.config, "search", rng_seed=rng_seed)
    if request.config.search.lambda2 == 0:
        raise ConfigError("With a lambda2 of 0 no criterion guides.", "Leave it out: unguided runs are always made.")
    if request.out is not None:
        check_new(request.out, request.overwrite)


def _pairings(request: CompareRequest) -> Iterator[tuple[str, str | None]]:
    """Each strategy unguided and, if it follows gradients, with each criterion."""
    for strategy in [*request.strategies, "random"]:
        yield strategy, None
        if STRATEGIES[strategy].needs_gradients:
            for criterion in request.config.coverage.criteria or ["nc"]:
                yield strategy, criterion


def _spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else 0.0
    return Spread(mean=statistics.fmean(values), sd=deviation, low=min(values), high=max(values), values=list(values))


class _Trials:
    def __init__(self, torch_set: TorchModelSet, constraint_set: ConstraintSet) -> None:
        self._torch_set = torch_set
        self._constraint_set = constraint_set
        self._seeds = torch_set.workload.seeds
        given = torch_set.workload.config.search
        self.settings: SearchSettings = given.model_copy(
            update={"steps": given.steps or _STEPS, "until_coverage": None}
        )
        meter = torch_set.meter()
        measuring.cover_seeds(meter, self._seeds, np.arange(len(self._seeds)), torch_set.batch_size, ignore)
        self._of_seeds: list[State] = meter.states()

    def contestant(self, strategy: str, criterion: str | None, rng_seeds: Sequence[int]) -> Contestant:
        update = {"strategy": strategy} | ({} if criterion else {"lambda2": 0.0})
        runs = [self._run(update | {"rng_seed": rng_seed}, criterion) for rng_seed in rng_seeds]
        found = [[finding for finding in run.findings if finding.origin == "generated"] for run in runs]
        gains = [self._gains(run) for run in runs]
        timed = [(run.info.timing.search_seconds, own) for run, own in zip(runs, found, strict=True) if own]
        return Contestant(
            strategy=strategy,
            criterion=criterion,
            lambda2=runs[0].info.section("search")["lambda2"],
            coverage_gained={name: _spread([own[name] for own in gains]) for name in gains[0]},
            findings=_spread([len(own) for own in found]),
            seconds_per_finding=_spread([seconds / len(own) for seconds, own in timed]),
            change=_spread([statistics.median(f.distance["l2"] for f in own) for _, own in timed]),
            kinds=_spread([len({group_of(f, runs[0].task) for f in own}) for own in found]),
        )

    def _run(self, update: dict[str, Any], criterion: str | None) -> RunData:
        context = build_context(
            self._torch_set, self._constraint_set, self.settings.model_copy(update=update), criterion, ignore
        )
        return search_in_memory(self._torch_set, context, np.arange(len(self._seeds)))

    def _gains(self, run: RunData) -> dict[str, float]:
        """For each criterion, the cells that the findings cover and the seeds don't, in all the models."""
        meter = self._torch_set.meter()
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            criterion.restore(state)
        measuring.cover_findings(meter, run, self._torch_set.batch_size, ignore)
        gains = dict.fromkeys((criterion.name for criterion in meter.all()), 0.0)
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            gains[criterion.name] += criterion.count() - state.count
        return gains

"""`dxonnx.compare`: strategies and criteria side by side, at one budget."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.api.arguments import DeviceName, Location, several, with_options
from dxonnx.api.fuzz import Constraints, with_constraints
from dxonnx.api.run import Run
from dxonnx.config import ConfigSource, load_config, override
from dxonnx.config.settings import SearchSettings, StrategyName
from dxonnx.criteria.state import State
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener, Progress, ignore
from dxonnx.inputs.reading import SeedSource
from dxonnx.outputs import check_new, write_file
from dxonnx.pipeline import describing, measuring
from dxonnx.pipeline.context import ConstraintSet, build_constraints, build_context
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import Models, load
from dxonnx.pipeline.searching import search_here
from dxonnx.pipeline.torch_set import TorchModelSet, load_torch_set
from dxonnx.reports.comparison import Comparison, Contestant, Spread, comparison_page
from dxonnx.runs.groups import group_of
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.strategies import STRATEGIES

_STEPS = 50


def compare(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    constraints: Constraints = None,
    limit: int | None = None,
    strategies: StrategyName | Sequence[StrategyName] | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    lambda2: float | None = None,
    steps: int | None = None,
    max_time: float | None = None,
    rng_seeds: int | Sequence[int] | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    on_event: Listener | None = None,
) -> Comparison:
    """Runs each strategy unguided and under each criterion, and `random`, once for each of `rng_seeds`.

    With `out`, that folder gets `compare.json` and the plots in `compare.html`.
    """
    events, request = (
        EventLog(on_event),
        with_options(
            with_constraints(load_config(config), constraints, None),
            search={"steps": steps, "max_time": max_time, "lambda2": lambda2, "shrink": False},
            coverage={
                "criteria": several(criteria),
                "neuron_threshold": neuron_threshold,
                "profile": profile,
            },
        ),
    )
    repeats = several(rng_seeds) or (0, 1, 2)
    names = [name for name in several(strategies) or ("boundary", "deepxplore", "dlfuzz") if name != "random"]
    for name, rng_seed in zip([*names, *["random"] * len(repeats)], [*[0] * len(names), *repeats], strict=True):
        override(request, "search", strategy=name, rng_seed=rng_seed)
    if request.search.lambda2 == 0:
        raise ConfigError("With a lambda2 of 0 no criterion guides.", "Leave it out: unguided runs are always made.")
    if out is not None:
        check_new(Path(out), overwrite)
    devices = choose_devices(device, events)
    workload = load(models, seeds, request, events, labels, devices.cuda_verdicts, limit=limit)
    trials = _Trials(load_torch_set(workload, devices.gradients, events), build_constraints(workload, events))
    guides = [None, *(request.coverage.criteria or ["nc"])]
    field = [
        (name, guide)
        for name in [*names, "random"]
        for guide in (guides if STRATEGIES[name].needs_gradients else [None])
    ]
    if not all(trials.torch_set.models) and len(field) > len(names) + 1:
        raise ModelError("Criteria can't be compared on a model without gradients.", "Pass --strategy blackbox.")
    rows: list[Contestant] = []
    for name, guide in field:
        events(Progress("comparing", len(rows), len(field)))
        rows.append(trials.contestant(name, guide, repeats))
    budget = trials.settings
    result = Comparison(
        seeds=len(workload.seeds),
        steps=budget.steps,
        max_time=budget.max_time,
        rng_seeds=list(repeats),
        results=rows,
    )
    if out is not None:
        check_new(Path(out), overwrite)
        write_file(Path(out, "compare.json"), result.model_dump_json(indent=1).encode())
        write_file(Path(out, "compare.html"), comparison_page(result).encode())
    return result


def _spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else 0.0
    return Spread(mean=statistics.fmean(values), sd=deviation, low=min(values), high=max(values), values=list(values))


class _Trials:
    def __init__(self, torch_set: TorchModelSet, constraint_set: ConstraintSet) -> None:
        self.torch_set, self._constraint_set, self._seeds = torch_set, constraint_set, torch_set.workload.seeds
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

    def _run(self, update: dict[str, Any], criterion: str | None) -> Run:
        context = build_context(
            self.torch_set, self._constraint_set, self.settings.model_copy(update=update), criterion, ignore
        )
        writer = RunWriter(MemoryStorage(), self._seeds.form)
        run = Run(
            describing.describe(self.torch_set.workload.config, self.torch_set, context, None),
            writer.logs,
            writer.storage,
        )
        search_here(run, writer, context, np.arange(len(self._seeds)), ignore)
        return run

    def _gains(self, run: Run) -> dict[str, float]:
        """For each criterion, the cells that the findings cover and the seeds don't, in all the models."""
        meter = self.torch_set.meter()
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            criterion.restore(state)
        measuring.cover_findings(meter, run, self.torch_set.batch_size, ignore)
        gains = dict.fromkeys((criterion.name for criterion in meter.all()), 0.0)
        for criterion, state in zip(meter.all(), self._of_seeds, strict=True):
            gains[criterion.name] += criterion.count() - state.count
        return gains

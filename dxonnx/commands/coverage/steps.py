"""The coverage of a test set, or of a run's saved seeds and findings, with no search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.criteria.meter import Meter
from dxonnx.criteria.neurons import NeuronCoverage
from dxonnx.criteria.profile import dump_profiles
from dxonnx.criteria.selection import select_subset
from dxonnx.criteria.table import CRITERIA, reported
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import EventLog, Listener
from dxonnx.gates.coverage import coverage_gate
from dxonnx.gates.doubts import unless_doubted, workload_doubts
from dxonnx.memory import memory_errors_as
from dxonnx.runs.records import CoverageEntry, GateResult, Record
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import coverage_entries
from dxonnx.search.setup.devices import choose_devices
from dxonnx.search.setup.measurements import cover_findings, cover_seeds
from dxonnx.search.setup.torch_set import TorchModelSet, load_torch_set
from dxonnx.session import Models, RunSources, Session, Sources


class Uncovered(Record):
    """One layer's neurons that `nc` never covered, by channel. `dead` ones were 0 on every input."""

    model: str
    layer: str
    neurons: list[int]
    dead: list[int]


class SelectedSeed(Record):
    seed_index: int
    seed: str


class CoverageRecord(Record):
    seeds: int
    coverage: list[CoverageEntry]
    uncovered: list[Uncovered]
    selected: list[SelectedSeed] | None
    """A few seeds that cover as much as all of them, the most useful first."""
    gates: list[GateResult]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class CoverageRequest:
    sources: Sources
    run: RunData | None
    """Measured in place of the seeds."""
    config: Config
    save_profile: Callable[[bytes], None] | None
    """Writes the profile's file."""
    select: bool
    device: str


def measure_test_set(request: CoverageRequest, events: EventLog) -> CoverageRecord:
    _check_request(request)
    run = request.run
    config = request.config
    sources = _run_sources(request.sources.models, run, config, events) if run else request.sources
    session = Session.open(sources, config, events)
    device = choose_devices(request.device, events).gradients
    torch_set = load_torch_set(session, device, events, keep=request.save_profile is not None)
    if not torch_set.layered and not any(torch_set.tree_models):
        raise ModelError("No model has neurons or trees to measure.", "`dxonnx inspect` says why.")
    if request.save_profile is not None:
        request.save_profile(dump_profiles(torch_set.profiles))
    meter = torch_set.meter(with_leaves=True)
    of_seeds = None
    with memory_errors_as(ModelError, "measuring coverage", "Name fewer criteria, or add memory."):
        cover_seeds(meter, session.seeds, np.arange(len(session.seeds)), torch_set.batch_size, events)
        if run:
            of_seeds = meter.states()
            cover_findings(meter, run, torch_set.batch_size, events)
    entries = coverage_entries(meter.states(), of_seeds)
    gates = []
    if (least := config.gates.min_coverage) is not None:
        names = [model.name for model in session.model_set.models]
        gate = coverage_gate(entries, config.coverage.criteria, least, names)
        gates = unless_doubted([gate], run.info.doubts if run else workload_doubts(session.seeds, session.model_set))
    return CoverageRecord(
        seeds=len(session.seeds),
        coverage=entries,
        uncovered=_uncovered(meter),
        selected=_select(torch_set, meter) if request.select else None,
        gates=gates,
        warnings=events.warnings,
    )


def _check_request(request: CoverageRequest) -> None:
    config = request.config
    run = request.run
    select = request.select
    names = reported(config.coverage.criteria, bool(config.coverage.profile))
    if run is None and (paired := [name for name in names if CRITERIA[name].pairwise]):
        problem = f"The criterion {paired[0]} measures each finding against its seed."
        raise ConfigError(problem, "Pass the folder of a `dxonnx fuzz` run as --seeds.")
    if run is not None and (select or not run.findings):
        problem = "Seeds are selected from a test set, not from a run." if select else f"{run.folder} has no findings."
        raise ConfigError(problem, "Pass the test set as --seeds.")
    if request.save_profile is not None and not config.coverage.profile:
        raise ConfigError("There is no profile to save.", "Pass the training data as --profile.")


def _run_sources(models: Models, run: RunData, config: Config, on_event: Listener) -> Sources:
    """Gives the run's seeds and the models. The run's own are fed as they were in it, whatever the config says."""
    files, given = Sources(models, None).open_models(config, on_event)
    known = {old.sha256 for old in run.info.models}
    settings = [ModelSettings() if file.sha256 in known else own for file, own in zip(files, given, strict=True)]
    return RunSources(files, run.as_seeds(run.one_a_seed(), originals=True), settings=settings, run=run)


def _uncovered(meter: Meter) -> list[Uncovered]:
    found = []
    for criterion in (each for each in meter.all() if isinstance(each, NeuronCoverage)):
        subject = criterion.subject
        masks = zip(
            subject.layers,
            criterion.covered.split(subject.sizes),
            criterion.alive.split(subject.sizes),
            strict=True,
        )
        for layer, covered, alive in masks:
            never, dead = ((~mask).nonzero()[:, 0].tolist() for mask in (covered, alive))
            if never:
                found.append(Uncovered(model=subject.name, layer=layer.name, neurons=never, dead=dead))
    return found


def _select(torch_set: TorchModelSet, meter: Meter) -> list[SelectedSeed]:
    seeds = torch_set.session.seeds
    size = torch_set.batch_size
    batches = (np.arange(start, min(start + size, len(seeds))) for start in range(0, len(seeds), size))
    chosen = select_subset(meter.cells(seeds.take(rows), seeds.take_extras(rows)) for rows in batches)
    return [SelectedSeed(seed_index=index, seed=seeds.names[index]) for index in chosen]

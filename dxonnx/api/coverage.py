"""`dxonnx.coverage`: the coverage of a test set, with no search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.api.arguments import DeviceName, Location, several, with_options
from dxonnx.api.run import Run, open_run
from dxonnx.config import Config, ConfigSource, load_config
from dxonnx.criteria.meter import Meter
from dxonnx.criteria.neurons import NeuronCoverage
from dxonnx.criteria.profile import dump_profiles
from dxonnx.criteria.selection import select_subset
from dxonnx.criteria.table import CRITERIA, reported
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener
from dxonnx.gates.limits import coverage_gate
from dxonnx.inputs.reading import SeedSource
from dxonnx.memory import memory_errors_as
from dxonnx.model_files.file import open_files
from dxonnx.models.requirements import settings_for
from dxonnx.outputs import check_new, write_new
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import Models, Workload, fit, load
from dxonnx.pipeline.measuring import cover_findings, cover_seeds
from dxonnx.pipeline.replacements import stored_config, stored_settings
from dxonnx.pipeline.torch_set import TorchModelSet, load_torch_set
from dxonnx.runs.lock import is_run
from dxonnx.runs.records import CoverageEntry, GateResult, Record
from dxonnx.runs.totals import coverage_entries


class Uncovered(Record):
    """One layer's neurons that `nc` never covered, by channel. `dead` ones were 0 on every input."""

    model: str
    layer: str
    neurons: list[int]
    dead: list[int]


class SelectedSeed(Record):
    seed_index: int
    seed: str


class Coverage(Record):
    seeds: int
    coverage: list[CoverageEntry]
    uncovered: list[Uncovered]
    selected: list[SelectedSeed] | None
    """A few seeds that cover as much as all of them, the most useful first."""
    gates: list[GateResult]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def coverage(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    limit: int | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    save_profile: Location | None = None,
    overwrite: bool = False,
    select: bool = False,
    min_coverage: float | None = None,
    batch_size: int | None = None,
    device: DeviceName = "auto",
    on_event: Listener | None = None,
) -> Coverage:
    """Measures `nc` and the named criteria. `seeds` may be a run, whose saved seeds and findings are measured."""
    events, settings = (
        EventLog(on_event),
        with_options(
            load_config(config),
            search={"batch_size": batch_size},
            coverage={
                "criteria": several(criteria),
                "neuron_threshold": neuron_threshold,
                "profile": profile,
            },
            gates={"min_coverage": min_coverage},
        ),
    )
    run = open_run(seeds) if isinstance(seeds, Run) or (isinstance(seeds, str | Path) and is_run(Path(seeds))) else None
    _check_request(settings, run, select, save_profile, overwrite)
    workload = (
        _from_run(models, run, settings, events) if run else load(models, seeds, settings, events, labels, limit=limit)
    )
    torch_set = load_torch_set(
        workload, choose_devices(device, events).gradients, events, keep=save_profile is not None
    )
    if not torch_set.layered:
        raise ModelError("No model has neurons to measure.", "`dxonnx inspect` says why.")
    if save_profile is not None:
        write_new(Path(save_profile), dump_profiles(torch_set.profiles), overwrite)
    meter = torch_set.meter()
    with memory_errors_as(ModelError, "measuring coverage", "Name fewer criteria, or add memory."):
        cover_seeds(meter, workload.seeds, np.arange(len(workload.seeds)), torch_set.batch_size, events)
        of_seeds = meter.states() if run else None
        if run:
            cover_findings(meter, run, torch_set.batch_size, events)
    entries, least = coverage_entries(meter.states(), of_seeds), settings.gates.min_coverage
    return Coverage(
        seeds=len(workload.seeds),
        coverage=entries,
        uncovered=_uncovered(meter),
        selected=_select(torch_set, meter) if select else None,
        gates=[] if least is None else [coverage_gate(entries, settings.coverage.criteria, least)],
        warnings=events.warnings,
    )


def _check_request(config: Config, run: Run | None, select: bool, save: Location | None, overwrite: bool) -> None:
    names = reported(config.coverage.criteria, bool(config.coverage.profile))
    if run is None and (paired := [name for name in names if CRITERIA[name].pairwise]):
        problem = f"The criterion {paired[0]} measures each finding against its seed."
        raise ConfigError(problem, "Pass the folder of a `dxonnx fuzz` run as --seeds.")
    if run is not None and (select or not run.findings):
        problem = "Seeds are selected from a test set, not from a run." if select else f"{run.folder} has no findings."
        raise ConfigError(problem, "Pass the test set as --seeds.")
    if save is not None:
        if not config.coverage.profile:
            raise ConfigError("There is no profile to save.", "Pass the training data as --profile.")
        check_new(Path(save), overwrite, [config.coverage.profile])


def _from_run(models: Models, run: Run, config: Config, on_event: Listener) -> Workload:
    """The run's own models are fed as they were in it."""
    files, known = open_files(models), {old.sha256: stored_settings(run, old) for old in run.info.models}
    settings = [
        known.get(file.sha256, own) for file, own in zip(files, settings_for(files, config, on_event), strict=True)
    ]
    config = config.model_copy(update={"oracle": stored_config(run).oracle})
    return fit(files, settings, run.as_seeds(run.one_a_seed(), originals=True), config, False, on_event)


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
            found += [Uncovered(model=subject.name, layer=layer.name, neurons=never, dead=dead)] if never else []
    return found


def _select(torch_set: TorchModelSet, meter: Meter) -> list[SelectedSeed]:
    seeds, size = torch_set.workload.seeds, torch_set.batch_size
    batches = (np.arange(start, min(start + size, len(seeds))) for start in range(0, len(seeds), size))
    chosen = select_subset(meter.cells(seeds.take(rows), seeds.take_extras(rows)) for rows in batches)
    return [SelectedSeed(seed_index=index, seed=seeds.names[index]) for index in chosen]

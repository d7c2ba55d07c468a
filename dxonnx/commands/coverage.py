"""`dxonnx.coverage` measures the coverage of a test set, or of a run's saved seeds and findings, with no search."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dxonnx.commands.arguments import (
    DeviceName,
    Location,
    Tokenizers,
    as_flags,
    command_config,
    grants_libraries,
    several,
)
from dxonnx.commands.fuzz.run import as_run
from dxonnx.config import Config, ConfigSource
from dxonnx.config.settings import ModelSettings
from dxonnx.criteria.meter import Meter
from dxonnx.criteria.neurons import NeuronCoverage
from dxonnx.criteria.profile import dump_profiles
from dxonnx.criteria.selection import select_subset
from dxonnx.criteria.state import LEAVES
from dxonnx.criteria.table import CRITERIA, reported
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import EventLog, Listener
from dxonnx.gates.coverage import coverage_gate
from dxonnx.gates.doubts import unless_doubted, workload_doubts
from dxonnx.gates.results import outcome
from dxonnx.inputs.reading import SeedSource
from dxonnx.memory import memory_errors_as
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim, ReportLayout
from dxonnx.reports.blocks import Block, Step, Table, Verdict, out_of
from dxonnx.reports.commands import follow_up, given_flags
from dxonnx.results import RecordResult
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.model_records import header_fields
from dxonnx.runs.records import CoverageEntry, GateResult, Record
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.runs.totals import coverage_entries
from dxonnx.search.setup.devices import choose_devices, limited_threads
from dxonnx.search.setup.measurements import cover_findings, cover_seeds
from dxonnx.search.setup.torch_set import TorchModelSet, load_torch_set
from dxonnx.session import Models, RunSources, Session, Sources
from dxonnx.text import counted, some

_LISTED_UNCOVERED = 6
_LISTED_DEAD = 4
"""As many neurons as fit a table's cell. --json has them all."""


class Uncovered(Record):
    """One layer's neurons that `nc` never covered, by channel. `dead` ones were 0 on every input."""

    model: str
    layer: str
    neurons: list[int]
    dead: list[int]


class SelectedSeed(Record):
    """One of the few seeds that cover as much as all of them."""

    seed_index: int
    seed: str


class Coverage(ResultHeader, RecordResult):
    """What `dxonnx coverage --json` prints."""

    command = "coverage"
    layout = ReportLayout("coverage.json", "uncovered", [REPORT, SUMMARY])
    how_to_gate = "Pass `min_coverage`."

    coverage: list[CoverageEntry]
    uncovered: list[Uncovered]
    selected: list[SelectedSeed] | None
    """A few seeds that cover as much as all of them, the most useful first."""
    gates: list[GateResult]
    notes: list[str]
    warnings: list[str]

    def blocks(self) -> list[Block]:
        return self._around(list(_tables(self)))

    def brief(self) -> list[Block]:
        rows = [[each.model, each.criterion, out_of(each.covered, each.total)] for each in self.coverage]
        return self._around([Table(["Model", "Criterion", "Covered"], rows, text_columns=2)] if rows[1:] else [])

    def _around(self, tables: list[Table]) -> list[Block]:
        """Gives the verdict, the tables, and any seeds that were selected."""
        first = self.coverage[0].criterion
        least = min(
            (each for each in self.coverage if each.criterion == first), key=lambda x: x.covered / (x.total or 1)
        )
        figure = f"of {least.model} by {first} is {out_of(least.covered, least.total)}"
        of_all = ", the least of any model" * any(each.model != least.model for each in self.coverage)
        measured = f"Measured on {counted(self.seeds, 'seed')}, the coverage {figure}{of_all}."
        verdicts = [Verdict(f"{outcome([gate]).capitalize()}: {gate.detail}.", gate.passed) for gate in self.gates]
        blocks: list[Block] = [*verdicts, measured if verdicts else Verdict(measured)]
        if any(entry.criterion == "nc" for entry in self.coverage):
            blocks.append("A neuron is one channel of a layer, as in DeepXplore.")
        blocks += tables
        if self.selected is not None:
            blocks += [f"These {len(self.selected):,} cover as much:", *(f"  {each.seed}" for each in self.selected)]
        # No search aims at the leaves of trees.
        if any(each.total and each.covered < each.total for each in self.coverage if each.criterion != LEAVES):
            blocks.append(self._search_step())
        return blocks

    def _search_step(self) -> Step:
        lead = "To search for inputs that cover more"
        fuzz = follow_up(self, "fuzz", self.models, "--until-coverage", "1", keep=given_flags(self))
        return Step(f"{lead}:", fuzz) if fuzz else Step(f"{lead}, run `fuzz` with --until-coverage.")


@grants_libraries
@limited_threads()
def coverage(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    limit: int | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    save_profile: Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    select: bool = False,
    min_coverage: float | None = None,
    batch_size: int | None = None,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Coverage:
    """Measures `nc` and the named criteria. `seeds` may be a run, whose saved seeds and findings are measured.

    With `out`, that folder gets `coverage.json`, `report.html` and `summary.md`.
    """
    inputs = [seeds, profile, config, *(several(models) or ())]
    with Claim(out, Coverage.layout, files=[save_profile], junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        settings = command_config(
            config,
            on_event,
            tokenizer=tokenizer,
            search={"batch_size": batch_size},
            coverage={"criteria": several(criteria), "neuron_threshold": neuron_threshold, "profile": profile},
            gates={"min_coverage": min_coverage},
        )
        claim.protect([settings.coverage.profile])
        run = as_run(seeds)
        _check_options(settings, run, select, save_profile is not None)
        events = EventLog(on_event)
        sources = _run_sources(models, run, settings, events) if run else Sources(models, seeds, labels, limit)
        session = Session.open(sources, settings, events)
        gradients = choose_devices(device, events).gradients
        torch_set = load_torch_set(session, gradients, events, keep=save_profile is not None)
        if not torch_set.layered and not any(torch_set.tree_models):
            raise ModelError("No model has neurons or trees to measure.", "`dxonnx inspect` says why.")
        if save_profile is not None:
            claim.write(save_profile, dump_profiles(torch_set.profiles))
        result = _measure(torch_set, run, select, events)
        # `fuzz` takes no run as its seeds.
        if run is None:
            given = {"config": config, "tokenizer": tokenizer, "limit": limit, "op_library": op_libraries}
            measured = {"criterion": criteria, "neuron_threshold": neuron_threshold, "profile": save_profile or profile}
            hardware = {"batch_size": batch_size, "device": None if device == "auto" else device}
            result.flags = as_flags(
                labels, **given, **measured, **hardware, min_coverage=min_coverage, allow_code=allow_code
            )
        return result.publish(claim)


def _measure(torch_set: TorchModelSet, run: RunData | None, select: bool, events: EventLog) -> Coverage:
    """Measures the seeds and, for a run, its findings too."""
    session = torch_set.session
    config = session.config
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
    return Coverage(
        **header_fields(session.model_set, session.seeds, outcome(gates)),
        coverage=entries,
        uncovered=_uncovered_neurons(meter),
        selected=_select_seeds(torch_set, meter) if select else None,
        gates=gates,
        notes=events.notes,
        warnings=events.warnings,
    )


def _check_options(config: Config, run: RunData | None, select: bool, saves_profile: bool) -> None:
    names = reported(config.coverage.criteria, bool(config.coverage.profile))
    if run is None and (paired := [name for name in names if CRITERIA[name].pairwise]):
        problem = f"The criterion {paired[0]} measures each finding against its seed."
        raise ConfigError(problem, "Pass the folder of a `dxonnx fuzz` run as --seeds.")
    if run is not None and (select or not run.findings):
        problem = "Seeds are selected from a test set, not from a run." if select else f"{run.folder} has no findings."
        raise ConfigError(problem, "Pass the test set as --seeds.")
    if saves_profile and not config.coverage.profile:
        raise ConfigError("There is no profile to save.", "Pass the training data as --profile.")


def _run_sources(models: Models, run: RunData, config: Config, on_event: Listener) -> Sources:
    """Gives the run's seeds and the models. The run's own are fed as they were in it, whatever the config says."""
    files, given = Sources(models, None).open_models(config, on_event)
    known = {old.sha256 for old in run.info.models}
    settings = [ModelSettings() if file.sha256 in known else own for file, own in zip(files, given, strict=True)]
    return RunSources(files, run.as_seeds(run.one_a_seed(), originals=True), settings=settings, run=run)


def _uncovered_neurons(meter: Meter) -> list[Uncovered]:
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


def _select_seeds(torch_set: TorchModelSet, meter: Meter) -> list[SelectedSeed]:
    seeds = torch_set.session.seeds
    size = 1 if seeds.form.ragged else torch_set.batch_size
    batches = (np.arange(start, min(start + size, len(seeds))) for start in range(0, len(seeds), size))
    chosen = select_subset(meter.cells(seeds.take(rows), seeds.take_extras(rows)) for rows in batches)
    return [SelectedSeed(seed_index=index, seed=seeds.names[index]) for index in chosen]


def _tables(result: Coverage) -> Iterator[Table]:
    for model in dict.fromkeys(entry.model for entry in result.coverage):
        entries = [entry for entry in result.coverage if entry.model == model]
        cells = [{x.layer: out_of(x.covered, x.total) for x in entry.layers} for entry in entries]
        never = {each.layer: each for each in result.uncovered if each.model == model}
        rows = [
            [
                layer,
                *(own.get(layer, "") for own in cells),
                *(
                    (some(never[layer].neurons, _LISTED_UNCOVERED), some(never[layer].dead, _LISTED_DEAD))
                    if layer in never
                    else ("", "")
                ),
            ]
            for layer in dict.fromkeys(name for own in cells for name in own)
        ]
        rows.append(["all", *(out_of(entry.covered, entry.total) for entry in entries), "", ""])
        header = [model, *(entry.criterion for entry in entries)]
        header += ["Never covered", "Dead"] if entries[0].criterion == "nc" else []
        yield Table(header, [row[: len(header)] for row in rows])

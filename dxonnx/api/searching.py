"""One search from start to end: load, search, measure, judge, report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.api import describing, measuring
from dxonnx.api.context import Rules, build_context, build_rules
from dxonnx.api.devices import choose_devices
from dxonnx.api.loading import EventLog, Models, load
from dxonnx.api.neurons import Neurons, load_neurons
from dxonnx.api.rechecking import keep_constraints
from dxonnx.api.saturation import warn_of_saturated_findings
from dxonnx.config import Config, load_config
from dxonnx.config.settings import SearchSettings
from dxonnx.criteria.table import reported
from dxonnx.errors import ConfigError, RunError, SeedError
from dxonnx.events import Caution, Listener, Note
from dxonnx.gates.baseline import check_comparable
from dxonnx.gates.limits import check_usable, judge_gates
from dxonnx.inputs.form import Array
from dxonnx.memory import memory_errors_as
from dxonnx.reports import write_reports
from dxonnx.runs import Run, open_run
from dxonnx.runs.lock import start_anew
from dxonnx.runs.records import Finding, RunInfo
from dxonnx.runs.run import Interrupted
from dxonnx.runs.storage import INFO, REPORT, SUMMARY, RunStorage
from dxonnx.runs.tally import add_up
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Done, Search

_MANY_SPLIT = 0.25
_LESS_COVERAGE = "The findings are kept. Go on with --resume where there is more memory."


@dataclass
class Job:
    request: Config
    storage: RunStorage
    """Held for this run."""
    resume: bool
    shard: tuple[int, int] | None
    ray: str | None
    junit: Path | None
    events: EventLog

    def run(self, models: Models, seeds: Any, labels: Any, limit: int | None, device: str) -> Run:
        started, events = time.perf_counter(), self.events
        reported(self.request.coverage.criteria, bool(self.request.coverage.profile))
        if self.ray and self.request.search.until_coverage:
            raise ConfigError("--until-coverage needs one process, and can't run on Ray.", "Leave out one of them.")
        earlier, devices = self._earlier(), choose_devices(device, events)
        loaded = load(models, seeds, self._config(earlier), events, labels, devices.cuda_verdicts, limit=limit)
        rules, neurons = build_rules(loaded, events), load_neurons(loaded, devices.gradients, events)
        context = build_context(
            neurons,
            rules,
            self._search_settings(loaded.config),
            next(iter(loaded.config.coverage.criteria), None),
            events,
        )
        info = self._vet(describing.describe(self.request, neurons, context, self.shard), earlier, neurons)
        info.timing.load_seconds = time.perf_counter() - started
        if earlier is None:
            start_anew(self.storage)
        keep_constraints(self.storage, rules.constraints)
        for stale in (REPORT, SUMMARY):
            self.storage.remove(stale)
        writer = RunWriter(self.storage, context.seeds.form)
        run = Run(info, writer.logs, self.storage)
        self._save(run)
        try:
            self._search(run, writer, neurons, rules, context, _unshrunk(run, earlier))
            warn_of_saturated_findings(run, context.model_set, events)
            with memory_errors_as(RunError, "measuring coverage", _LESS_COVERAGE):
                measuring.measure_coverage(run, neurons, events)
                measuring.measure_drift(run, neurons)
        except KeyboardInterrupt:
            info.stopped = "interrupted"
        self._finish(run)
        return run

    @property
    def folder(self) -> Path | None:
        return self.storage.folder

    def _search_settings(self, config: Config) -> SearchSettings:
        """A gate on the finding rate needs seeds that have had all their tries. Shards meet theirs in `merge`."""
        gated = config.gates.max_rate is not None or bool(config.gates.baseline or self.shard)
        if config.search.max_time and config.search.depth_first is None:
            return config.search.model_copy(update={"depth_first": gated})
        return config.search

    def _earlier(self) -> RunInfo | None:
        if not (self.resume and self.folder):
            return None
        if not (self.folder / INFO).exists():
            self.events(Note(f"{self.folder} holds nothing to resume, so the run starts from the beginning."))
            return None
        info = open_run(self.folder).info
        describing.check_same_request(info, self.request, self.folder)
        return info

    def _config(self, earlier: RunInfo | None) -> Config:
        """A resumed run infers nothing again."""
        if earlier is None:
            return self.request
        known = load_config({key: earlier.config.get(key) for key in ("models", "oracle")})
        return self.request.model_copy(update={"models": known.models, "oracle": known.oracle})

    def _vet(self, info: RunInfo, earlier: RunInfo | None, neurons: Neurons) -> RunInfo:
        """Everything that can be refused is refused before the folder is touched."""
        gates = self.request.gates
        if earlier is not None:
            describing.check_same_inputs(earlier, info, self.folder)
            info.created, info.timing, info.queries = earlier.created, earlier.timing, earlier.queries
            for model, old in zip(info.models, earlier.models, strict=True):
                model.guessed = old.guessed
            self.events.notes[:0] = [note for note in earlier.notes if note not in self.events.notes]
        with memory_errors_as(ConfigError, "setting up coverage", "Name fewer criteria, or add memory."):
            neurons.meter()
        check_usable(gates, info, neurons.loaded.model_set.labels is not None)
        if gates.baseline:
            check_comparable(info, open_run(gates.baseline))
        if gates.model_dump(exclude_none=True) and any(model.guessed for model in info.models):
            self.events(Caution("The gates rest on guessed preprocessing. Write it down: see `dxonnx init`."))
        return info

    def _indexes(self, context: SearchContext) -> Array:
        """In a random order, so that the seeds which a run gets through are a fair sample."""
        shard, shards = self.shard or (1, 1)
        order = np.random.default_rng(context.settings.rng_seed).permutation(len(context.seeds))
        return np.asarray(order[order % shards == shard - 1])

    def _search(
        self,
        run: Run,
        writer: RunWriter,
        neurons: Neurons,
        rules: Rules,
        context: SearchContext,
        unshrunk: list[Finding],
    ) -> None:
        indexes = self._indexes(context)
        if not self.ray:
            search_here(run, writer, context, indexes, self.events, unshrunk)
            return
        from dxonnx.api.cluster import Cluster

        before = run.info.timing.search_seconds
        _judge_seeds(run, Search(context, indexes, writer, Done.from_logs(writer.logs), self.events))
        writer.flush()
        with Cluster(self.ray, neurons, rules, context, self.events) as cluster:
            cluster.search(indexes, writer, run.info)
        if unshrunk and run.info.stopped == "finished":
            budget = context.settings.max_time
            left = budget and max(budget - (run.info.timing.search_seconds - before), 1e-9)
            context = replace(context, settings=context.settings.model_copy(update={"max_time": left}))
            theirs = np.unique([finding.seed_index for finding in unshrunk])
            search_here(run, writer, context, theirs, self.events, unshrunk)

    def _save(self, run: Run) -> None:
        add_up(run.info, run.logs)
        run.info.notes, run.info.warnings = self.events.notes, self.events.warnings
        run.save_info()

    def _finish(self, run: Run) -> None:
        info = run.info
        add_up(info, run.logs)
        totals = info.totals
        if totals.seeds >= 10 and (totals.seed_rate or 0) > _MANY_SPLIT:
            share = f"{totals.seed_rate:.0%} of the untouched seeds"
            self.events(Caution(f"The models disagree on {share}. Check each one's preprocessing and class order."))
        if info.stopped != "interrupted":
            info.gates = judge_gates(run, self.request.gates)
        self._save(run)
        write_reports(run, self.junit)
        if info.stopped == "interrupted":
            raise Interrupted(run)
        if not (totals.searched_seeds or totals.split_seeds) and (totals.seeds or not self.shard):
            if info.stopped == "max_time":
                raise SeedError("Nothing was searched: the time ran out first.", "Raise --max-time.")
            if info.stopped != "coverage_reached":
                problem = f"Nothing was tested: none of the {totals.seeds:,} seeds can be searched."
                raise SeedError(problem, "Check --from-class, --to-class, and that the seeds keep to the rules.")


def _unshrunk(run: Run, earlier: RunInfo | None) -> list[Finding]:
    """The findings from before a resume that shrinking has not had its turn on."""
    if earlier is None or not run.info.section("search").get("shrink"):
        return []

    def waits(finding: Finding) -> bool:
        if finding.shrunk is None:
            return earlier.cut_short and "-shrunk" not in finding.file
        return not finding.shrunk

    return [f for f in run.findings if f.origin == "generated" and f.kind == "disagreement" and waits(f)]


def _judge_seeds(run: Run, search: Search) -> None:
    started = time.perf_counter()
    search.judge_seeds()
    run.info.timing.seed_seconds += time.perf_counter() - started


def search_here(
    run: Run,
    writer: RunWriter,
    context: SearchContext,
    indexes: Array,
    events: Listener,
    unshrunk: Sequence[Finding] = (),
) -> None:
    """Searches what the store doesn't hold yet, and adds the time and the queries to the run's."""
    info = run.info
    search = Search(context, indexes, writer, Done.from_logs(writer.logs), events, info.timing.search_seconds)
    tools = search.tools
    in_runtime = sum(model.seconds for model in context.model_set.models)
    try:
        if tools.guide and run.findings:
            measuring.cover_findings(tools.guide.meter, run, context.batch_size, events)
        _judge_seeds(run, search)
        in_runtime = sum(model.seconds for model in context.model_set.models)
        search.run(unshrunk, run.input)
    finally:
        writer.flush()
        info.stopped, info.batch_size = search.stopped, search.batch_size
        info.queries += tools.usage.queries
        info.timing.search_seconds += tools.clock.elapsed()
        in_runtime = sum(model.seconds for model in context.model_set.models) - in_runtime
        info.timing.model_seconds += tools.usage.torch_seconds + in_runtime

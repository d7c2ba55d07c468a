"""One search from start to end: load, search, measure, judge, report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.api import describing, measuring
from dxonnx.api.benches import Rules, build_bench, build_rules
from dxonnx.api.devices import choose_devices
from dxonnx.api.loading import Journal, Models, load
from dxonnx.api.neurons import Neurons, load_neurons
from dxonnx.api.rechecking import keep_constraints
from dxonnx.api.saturation import warn_of_saturated_findings
from dxonnx.config import Config, load_config
from dxonnx.config.settings import SearchSettings
from dxonnx.criteria.table import reported
from dxonnx.errors import ConfigError, RunError, SeedError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.memory import memory_errors_as
from dxonnx.reports import write_reports
from dxonnx.runs import Run, open_run
from dxonnx.runs.baseline import check_comparable
from dxonnx.runs.claim import start_anew
from dxonnx.runs.gates import check_usable, judge_gates
from dxonnx.runs.records import Finding, RunInfo
from dxonnx.runs.run import Interrupted
from dxonnx.runs.shelf import INFO, REPORT, SUMMARY, Shelf
from dxonnx.runs.store import Store
from dxonnx.runs.tally import add_up
from dxonnx.search.bench import Bench
from dxonnx.search.engine import Done, Search

_MANY_SPLIT = 0.25
_LESS_COVERAGE = "The findings are kept. Go on with --resume where there is more memory."


@dataclass
class Job:
    request: Config
    shelf: Shelf
    """Held for this run."""
    resume: bool
    shard: tuple[int, int] | None
    ray: str | None
    junit: Path | None
    journal: Journal

    def run(self, models: Models, seeds: Any, labels: Any, limit: int | None, device: str) -> Run:
        started, journal = time.perf_counter(), self.journal
        reported(self.request.coverage.criteria, bool(self.request.coverage.profile))
        if self.ray and self.request.search.until_coverage:
            raise ConfigError("--until-coverage needs one process, and can't run on Ray.", "Leave out one of them.")
        earlier, devices = self._earlier(), choose_devices(device, journal)
        loaded = load(models, seeds, self._config(earlier), journal, labels, devices.cuda_verdicts, limit=limit)
        rules, neurons = build_rules(loaded, journal), load_neurons(loaded, devices.gradients, journal)
        bench = build_bench(
            neurons,
            rules,
            self._search_settings(loaded.config),
            next(iter(loaded.config.coverage.criteria), None),
            journal,
        )
        info = self._vet(describing.describe(self.request, neurons, bench, self.shard), earlier, neurons)
        info.timing.load_seconds = time.perf_counter() - started
        if earlier is None:
            start_anew(self.shelf)
        keep_constraints(self.shelf, rules.constraints)
        for stale in (REPORT, SUMMARY):
            self.shelf.remove(stale)
        store = Store(self.shelf, bench.seeds.form)
        run = Run(info, store.logs, self.shelf)
        self._save(run)
        try:
            self._search(run, store, neurons, rules, bench, _unshrunk(run, earlier))
            warn_of_saturated_findings(run, bench.panel, journal)
            with memory_errors_as(RunError, "measuring coverage", _LESS_COVERAGE):
                measuring.measure_coverage(run, neurons, journal)
                measuring.measure_drift(run, neurons)
        except KeyboardInterrupt:
            info.stopped = "interrupted"
        self._finish(run)
        return run

    @property
    def folder(self) -> Path | None:
        return self.shelf.folder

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
            self.journal(Note(f"{self.folder} holds nothing to resume, so the run starts from the beginning."))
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
            self.journal.notes[:0] = [note for note in earlier.notes if note not in self.journal.notes]
        with memory_errors_as(ConfigError, "setting up coverage", "Name fewer criteria, or add memory."):
            neurons.meter()
        check_usable(gates, info, neurons.loaded.panel.labels is not None)
        if gates.baseline:
            check_comparable(info, open_run(gates.baseline))
        if gates.model_dump(exclude_none=True) and any(model.guessed for model in info.models):
            self.journal(Caution("The gates rest on guessed preprocessing. Write it down: see `dxonnx init`."))
        return info

    def _indexes(self, bench: Bench) -> Array:
        """In a random order, so that the seeds which a run gets through are a fair sample."""
        shard, shards = self.shard or (1, 1)
        order = np.random.default_rng(bench.settings.rng_seed).permutation(len(bench.seeds))
        return order[order % shards == shard - 1]

    def _search(
        self, run: Run, store: Store, neurons: Neurons, rules: Rules, bench: Bench, unshrunk: list[Finding]
    ) -> None:
        indexes = self._indexes(bench)
        if not self.ray:
            search_here(run, store, bench, indexes, self.journal, unshrunk)
            return
        from dxonnx.api.cluster import Cluster

        before = run.info.timing.search_seconds
        _judge_seeds(run, Search(bench, indexes, store, Done.from_logs(store.logs), self.journal))
        store.flush()
        with Cluster(self.ray, neurons, rules, bench, self.journal) as cluster:
            cluster.search(indexes, store, run.info)
        if unshrunk and run.info.stopped == "finished":
            budget = bench.settings.max_time
            left = budget and max(budget - (run.info.timing.search_seconds - before), 1e-9)
            bench = replace(bench, settings=bench.settings.model_copy(update={"max_time": left}))
            theirs = np.unique([finding.seed_index for finding in unshrunk])
            search_here(run, store, bench, theirs, self.journal, unshrunk)

    def _save(self, run: Run) -> None:
        add_up(run.info, run.logs)
        run.info.notes, run.info.warnings = self.journal.notes, self.journal.warnings
        run.save_info()

    def _finish(self, run: Run) -> None:
        info = run.info
        add_up(info, run.logs)
        totals = info.totals
        if totals.seeds >= 10 and (totals.seed_rate or 0) > _MANY_SPLIT:
            share = f"{totals.seed_rate:.0%} of the untouched seeds"
            self.journal(Caution(f"The models disagree on {share}. Check each one's preprocessing and class order."))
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
    run: Run, store: Store, bench: Bench, indexes: Array, journal: Listener, unshrunk: Sequence[Finding] = ()
) -> None:
    """Searches what the store doesn't hold yet, and adds the time and the queries to the run's."""
    info = run.info
    search = Search(bench, indexes, store, Done.from_logs(store.logs), journal)
    in_runtime = sum(model.seconds for model in bench.panel.models)
    try:
        if search.ledger.guide and run.findings:
            measuring.cover_findings(search.ledger.guide.meter, run, bench.batch_size, journal)
        search.ledger.earlier_seconds = info.timing.search_seconds
        _judge_seeds(run, search)
        in_runtime = sum(model.seconds for model in bench.panel.models)
        search.run(unshrunk, run.input)
    finally:
        store.flush()
        info.stopped, info.batch_size = search.stopped, search.batch_size
        info.queries += search.ledger.queries
        info.timing.search_seconds += search.clock.elapsed()
        in_runtime = sum(model.seconds for model in bench.panel.models) - in_runtime
        info.timing.model_seconds += search.ledger.torch_seconds + in_runtime

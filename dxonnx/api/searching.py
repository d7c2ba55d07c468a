"""One search from start to end: load, search, measure, judge, report."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.api import describing, measuring
from dxonnx.api.benches import Rules, build_bench, build_rules
from dxonnx.api.devices import choose_devices
from dxonnx.api.loading import Journal, Models, load
from dxonnx.api.neurons import Neurons, load_neurons
from dxonnx.config import Config, load_config
from dxonnx.criteria.table import reported
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.reports import check_junit, write_reports
from dxonnx.runs import Run, open_run
from dxonnx.runs.baseline import check_comparable
from dxonnx.runs.claim import claim
from dxonnx.runs.gates import check_usable, judge_gates
from dxonnx.runs.records import RunInfo
from dxonnx.runs.run import Interrupted
from dxonnx.runs.shelf import INFO
from dxonnx.runs.store import Store
from dxonnx.runs.tally import tally
from dxonnx.search.bench import Bench
from dxonnx.search.engine import Done, Search

_MANY_SPLIT = 0.25


@dataclass
class Job:
    request: Config
    folder: Path | None
    resume: bool
    shard: tuple[int, int] | None
    ray: str | None
    junit: Path | None
    journal: Journal

    def run(self, models: Models, seeds: Any, labels: Any, limit: int | None, device: str) -> Run:
        started, journal = time.perf_counter(), self.journal
        reported(self.request.coverage.criteria, bool(self.request.coverage.profile))
        if self.junit:
            check_junit(self.junit)
        if self.ray and self.request.search.until_coverage:
            raise ConfigError("--until-coverage needs one process, and can't run on Ray.", "Leave out one of them.")
        earlier, devices = self._earlier(), choose_devices(device, journal)
        loaded = load(models, seeds, self._config(earlier), journal, labels, devices.cuda_verdicts, limit=limit)
        rules, neurons = build_rules(loaded, journal), load_neurons(loaded, devices.gradients, journal)
        bench = build_bench(
            neurons, rules, loaded.config.search, next(iter(loaded.config.coverage.criteria), None), journal
        )
        info = self._vet(describing.describe(self.request, neurons, bench, self.shard), earlier, neurons)
        info.timing.load_seconds = time.perf_counter() - started
        with claim(self.folder, keep=earlier is not None) as shelf:
            store = Store(shelf, bench.seeds.form)
            run = Run(info, store.logs, shelf)
            self._save(run)
            try:
                self._search(run, store, neurons, rules, bench)
                measuring.measure_coverage(run, neurons, journal)
                measuring.measure_drift(run, neurons)
            except KeyboardInterrupt:
                info.stopped = "interrupted"
            self._finish(run)
        return run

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
        neurons.meter()
        check_usable(gates, info, neurons.loaded.panel.labels is not None)
        if gates.baseline:
            check_comparable(info, open_run(gates.baseline))
        if gates.model_dump(exclude_none=True) and any(model.guessed for model in info.models):
            self.journal(Caution("The gates rest on guessed preprocessing. Write it down: see `dxonnx init`."))
        return info

    def _indexes(self, bench: Bench) -> Array:
        index, count = self.shard or (1, 1)
        return np.arange(index - 1, len(bench.seeds), count)

    def _search(self, run: Run, store: Store, neurons: Neurons, rules: Rules, bench: Bench) -> None:
        if self.ray:
            from dxonnx.api.cluster import Cluster

            with Cluster(self.ray, neurons, rules, bench, self.journal) as cluster:
                cluster.search(self._indexes(bench), store, run.info)
        else:
            search_here(run, store, bench, self._indexes(bench), self.journal)

    def _save(self, run: Run) -> None:
        run.info.totals = tally(run.info, run.logs)
        run.info.notes, run.info.warnings = self.journal.notes, self.journal.warnings
        run.save_info()

    def _finish(self, run: Run) -> None:
        info = run.info
        info.totals = totals = tally(info, run.logs)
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
                raise SeedError("Nothing was tested: the time ran out first.", "Raise --max-time.")
            if info.stopped != "coverage_reached":
                problem = f"Nothing was tested: none of the {totals.seeds:,} seeds can be searched."
                raise SeedError(problem, "Check --from-class, --to-class, and that the seeds keep to the rules.")


def search_here(run: Run, store: Store, bench: Bench, indexes: Array, journal: Listener) -> None:
    """Searches what the store doesn't hold yet, and adds the time and the queries to the run's."""
    info = run.info
    search = Search(bench, indexes, store, Done.from_logs(store.logs), journal)
    in_runtime = sum(model.seconds for model in bench.panel.models)
    try:
        if search.ledger.guide and run.findings:
            measuring.cover_findings(search.ledger.guide.meter, run, bench.batch_size, journal)
        search.ledger.earlier_seconds = info.timing.search_seconds
        search.run()
    finally:
        store.flush()
        info.stopped, info.batch_size = search.stopped, search.batch_size
        info.queries += search.ledger.queries
        info.timing.search_seconds += search.clock.elapsed()
        in_runtime = sum(model.seconds for model in bench.panel.models) - in_runtime
        info.timing.model_seconds += search.ledger.torch_seconds + in_runtime

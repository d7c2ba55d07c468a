"""One search from start to end: load, judge the seeds, search, measure, hold to the gates, write."""

import time
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.commands.diff.causes import causes_between
from dxonnx.commands.fuzz import resume as resuming
from dxonnx.commands.fuzz import run_info as describing
from dxonnx.commands.fuzz.gates.baseline import check_comparable
from dxonnx.commands.fuzz.gates.proofs import proof_doubts
from dxonnx.commands.fuzz.gates.verdict import check_usable, judge_gates
from dxonnx.commands.fuzz.properties import constraints_of_properties
from dxonnx.commands.fuzz.report.blame import original_first
from dxonnx.commands.fuzz.report.files import write_reports
from dxonnx.commands.fuzz.search import judged_search, search_here
from dxonnx.commands.replay.constraints import keep_constraints
from dxonnx.commands.replay.verdicts import judge_saved
from dxonnx.config import Config
from dxonnx.config.settings import SearchSettings
from dxonnx.criteria.state import guiding
from dxonnx.criteria.table import reported
from dxonnx.errors import ConfigError, RunError, SeedError
from dxonnx.events import Caution, EventLog, Listener
from dxonnx.gates.doubts import workload_doubts
from dxonnx.inputs.form import Array
from dxonnx.memory import memory_errors_as, sparing_old_objects
from dxonnx.models.model_set import ModelSet
from dxonnx.models.relations import Peers
from dxonnx.models.saturation import exact_name, with_exact_kernels
from dxonnx.parallel.cluster import Cluster
from dxonnx.parallel.jobs import Jobs, job_count
from dxonnx.runs.kept_files import keep_for_replay
from dxonnx.runs.layout import start_anew
from dxonnx.runs.records import RunInfo
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import REPORT, SUMMARY, RunStorage
from dxonnx.runs.totals import add_up
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Search
from dxonnx.search.setup import measurements as measuring
from dxonnx.search.setup.context import ConstraintSet, build_constraints, build_context
from dxonnx.search.setup.devices import choose_devices, limited_threads
from dxonnx.search.setup.request import FuzzRequest
from dxonnx.search.setup.torch_set import TorchModelSet, load_torch_set
from dxonnx.segments.breakdown import SeedTable, find_segments, keep_for_merge
from dxonnx.session import Session

_SUSPECT_SEED_RATE = 0.25
"""Models of one job seldom disagree on more untouched seeds than this, unless one is fed wrongly."""
_SEEDS_FOR_A_RATE = 10
"""On fewer seeds, a high seed rate can be chance."""
_NO_TIME = 1e-9
"""A time limit that has run out. One of 0 would mean that there is no limit."""
_LESS_COVERAGE = "The findings are kept. Go on with --resume where there is more memory."


@dataclass(frozen=True)
class _Prepared:
    """All that a search needs, before anything is written."""

    torch_set: TorchModelSet
    constraint_set: ConstraintSet
    context: SearchContext
    info: RunInfo
    earlier: RunInfo | None
    """The run that is resumed."""


class FuzzPipeline:
    """`storage` has to be locked for this run."""

    def __init__(self, request: FuzzRequest, storage: RunStorage, on_event: Listener | None) -> None:
        self._request = request
        self._storage = storage
        self._events = EventLog(on_event)

    @limited_threads()
    def run(self) -> RunData:
        """Runs the search. After Ctrl-C it gives what was found until then, with `info.stopped` saying so."""
        prepared = self._prepare()
        writer = self._start_writing(prepared)
        run = RunData(prepared.info, writer.logs, self._storage)
        self._save(run)
        try:
            with sparing_old_objects():
                self._search(run, writer, prepared)
                self._measure(run, prepared)
        except KeyboardInterrupt:
            run.info.stopped = "interrupted"
        self._finish(run)
        return run

    def _prepare(self) -> _Prepared:
        """Loads everything, and refuses all that can be refused before the folder is touched."""
        started = time.perf_counter()
        request = self._request
        events = self._events
        config = request.config
        reported(config.coverage.criteria, bool(config.coverage.profile))
        earlier = None
        if request.resume and self._storage.folder:
            earlier = resuming.read_earlier(self._storage.folder, config, events)
        devices = choose_devices(request.device, events)
        baseline = read_run(config.gates.baseline) if config.gates.baseline else None
        if earlier is not None:
            config = resuming.with_inferred(config, earlier)
        baseline_task = baseline.task if baseline else None
        stored = earlier or (baseline.info if baseline else None)
        sources = replace(request.sources, fingerprint=stored.seeds.fingerprint if stored else None)
        session = Session.open(sources, config, events, Peers(baseline_task), devices.cuda_verdicts)
        constraint_set = (constraints_of_properties if config.properties else build_constraints)(session, events)
        torch_set = load_torch_set(session, devices.gradients, events)
        criterion = next(iter(guiding(config.coverage.criteria)), None)
        context = build_context(torch_set, constraint_set, self._search_settings(session.config), criterion, events)
        info = describing.describe(request.config, torch_set, context, request.shard)
        info.flags = request.flags
        info.doubts = workload_doubts(session.seeds, session.model_set)
        if earlier is not None:
            resuming.check_same_inputs(earlier, info, self._storage.folder)
            resuming.carry_over(earlier, info)
            events.notes[:0] = [note for note in earlier.notes if note not in events.notes]
        with memory_errors_as(ConfigError, "setting up coverage", "Name fewer criteria, or add memory."):
            torch_set.meter()
        self._check_gates(info, baseline, has_labels=session.model_set.labels is not None)
        info.timing.load_seconds = time.perf_counter() - started
        return _Prepared(torch_set, constraint_set, context, info, earlier)

    def _search_settings(self, config: Config) -> SearchSettings:
        """Gives the search's settings. A rate's gate, and a proof, need seeds that have had all their tries."""
        search = config.search
        if search.prove is None and (config.gates.min_proved is not None or search.proof_time):
            search = search.model_copy(update={"prove": True})
        gated = config.gates.max_rate is not None or bool(config.gates.baseline or self._request.shard or search.prove)
        if search.max_time and search.depth_first is None:
            return search.model_copy(update={"depth_first": gated})
        return search

    def _check_gates(self, info: RunInfo, baseline: RunData | None, has_labels: bool) -> None:
        gates = self._request.config.gates
        check_usable(gates, info, has_labels)
        if baseline is not None:
            check_comparable(info, baseline)
        if gates.model_dump(exclude_none=True) and any(model.guessed for model in info.models):
            self._events(Caution("The gates rest on guessed preprocessing. Write it down: see `dxonnx init`."))

    def _start_writing(self, prepared: _Prepared) -> RunWriter:
        if prepared.earlier is None:
            start_anew(self._storage)
        keep_constraints(self._storage, prepared.constraint_set.constraints)
        context = prepared.context
        keep_for_replay(self._storage, context.model_set, context.seeds, resumed=prepared.earlier is not None)
        for stale in (REPORT, SUMMARY):
            self._storage.remove(stale)
        return RunWriter(self._storage, prepared.context.seeds.form)

    def _seed_order(self, context: SearchContext) -> Array:
        """Shuffles this shard's seeds, so that those which a run gets through are a fair sample."""
        shard, shards = self._request.shard or (1, 1)
        order = np.random.default_rng(context.settings.rng_seed).permutation(len(context.seeds))
        return np.asarray(order[order % shards == shard - 1])

    def _search(self, run: RunData, writer: RunWriter, prepared: _Prepared) -> None:
        context = prepared.context
        unshrunk = resuming.unshrunk_findings(run) if prepared.earlier else []
        indexes = self._seed_order(context)
        jobs = 1 if self._request.ray else job_count(self._request.jobs, context, len(indexes), self._events)
        if jobs == 1 and not self._request.ray:
            search_here(run, writer, context, indexes, self._events, unshrunk)
            return
        before = run.info.timing.search_seconds
        judged = judged_search(run, writer, context, indexes, self._events)
        with self._workers(prepared, judged, writer, jobs) as workers:
            workers.search(indexes, run.info)
        if workers.last_loss and not context.settings.until_coverage:
            unshrunk = resuming.unshrunk_findings(run)
        if run.info.stopped != "finished":
            return
        # What needs all the findings in one place is left to the driver.
        rest = _with_time_left(context, spent=run.info.timing.search_seconds - before)
        if context.settings.coverage_steps or context.settings.until_coverage:
            search_here(run, writer, rest, indexes, self._events, unshrunk)
        elif unshrunk:
            their_seeds = np.unique([finding.seed_index for finding in unshrunk])
            search_here(run, writer, rest, their_seeds, self._events, unshrunk)

    def _workers(self, prepared: _Prepared, judged: Search, writer: RunWriter, jobs: int) -> Cluster | Jobs:
        if address := self._request.ray:
            return Cluster(address, prepared.torch_set, prepared.constraint_set, prepared.context, writer, self._events)
        prepared.info.jobs = jobs
        return Jobs(jobs, judged, writer, self._events)

    def _measure(self, run: RunData, prepared: _Prepared) -> None:
        table = SeedTable.of(prepared.context.seeds)
        find_segments(run, table)
        keep_for_merge(run, table)
        _warn_of_saturated_findings(run, prepared.context.model_set, self._events)
        with memory_errors_as(RunError, "measuring coverage", _LESS_COVERAGE):
            measuring.measure_coverage(run, prepared.torch_set, self._events)
            measuring.measure_drift(run, prepared.torch_set)
        # A run with a limit on its time has none left, and a shard's would be lost in the merge.
        has_time = not (run.info.section("search").get("max_time") or run.info.shard or run.info.cut_short)
        if has_time and run.info.layer_drift and any(finding.origin == "seed" for finding in run.findings):
            order = list(map(run.info.models.index, original_first(run.info)))
            run.info.causes = causes_between(prepared.torch_set.session, order, self._events)

    def _save(self, run: RunData) -> None:
        add_up(run.info, run.logs)
        run.info.notes = self._events.notes
        run.info.warnings = self._events.warnings
        run.save_info()

    def _finish(self, run: RunData) -> None:
        info = run.info
        add_up(info, run.logs)
        totals = info.totals
        is_suspect = totals.seeds >= _SEEDS_FOR_A_RATE and (totals.seed_rate or 0) > _SUSPECT_SEED_RATE
        if is_suspect and not info.properties and not run.task.objective.seeks_largest_gap:
            share = f"{totals.seed_rate:.0%} of the untouched seeds"
            self._events(Caution(f"The models disagree on {share}. Check each one's preprocessing and class order."))
        for doubt in proof_doubts(info):
            self._events(Caution(f"{doubt[0].upper()}{doubt[1:]}."))
        if info.stopped != "interrupted":
            info.gates = judge_gates(run, self._request.config.gates)
        self._save(run)
        write_reports(run, self._request.junit)
        _check_something_was_tested(info)


def _with_time_left(context: SearchContext, spent: float) -> SearchContext:
    budget = context.settings.max_time
    if not budget:
        return context
    return replace(context, settings=context.settings.model_copy(update={"max_time": max(budget - spent, _NO_TIME)}))


def _check_something_was_tested(info: RunInfo) -> None:
    totals = info.totals
    empty_shard = info.shard and not totals.seeds
    if totals.searched_seeds or totals.split_seeds or empty_shard:
        return
    if info.stopped == "max_time":
        raise SeedError("Nothing was searched: the time ran out first.", "Raise --max-time.")
    if info.stopped not in ("interrupted", "coverage_reached"):
        problem = f"Nothing was tested: none of the {totals.seeds:,} seeds can be searched."
        raise SeedError(problem, "Check --from-class, --to-class, and that the seeds keep to the rules.")


def _warn_of_saturated_findings(run: RunData, model_set: ModelSet, on_event: Listener) -> None:
    """Judges the findings again with exact kernels, if a model of `model_set` can saturate here."""
    exact = {model: with_exact_kernels(model, on_event) for model in model_set.models}
    if not any(exact.values()):
        return
    exact_set = replace(model_set, models=[exact.get(model) or model for model in model_set.models])
    lost = sum(not judged.disagree for judged in judge_saved(run, run.findings, exact_set))
    if lost:
        names = " ".join(exact_name(model) for model in exact if exact[model])
        count = f"{lost:,} of {len(run.findings):,} findings"
        on_event(Caution(f"{count} don't hold with exact int8 kernels: this CPU's saturate. Pass {names}."))

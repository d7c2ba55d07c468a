"""`dxonnx.merge` joins the shards of one search into one run."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dxonnx.commands.arguments import Location, several, with_options
from dxonnx.commands.fuzz.gates.baseline import check_comparable
from dxonnx.commands.fuzz.gates.verdict import check_usable, judge_gates
from dxonnx.commands.fuzz.report.files import write_reports
from dxonnx.commands.fuzz.run import Run, open_run
from dxonnx.commands.replay.constraints import CONSTRAINTS
from dxonnx.config import Config
from dxonnx.config.differences import first_difference
from dxonnx.config.messages import Origin
from dxonnx.config.settings import GateSettings
from dxonnx.criteria.state import State, dump_states, load_states
from dxonnx.errors import RunError
from dxonnx.outputs import Claim, FolderLayout
from dxonnx.runs.drift import read_drift, typical_drift
from dxonnx.runs.kept_files import kept_names
from dxonnx.runs.layout import RunLayout, start_anew, storage_in
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Drift, RunInfo, Timing
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import COVERAGE, DRIFT, SEED_COVERAGE, RunStorage
from dxonnx.runs.totals import add_up, coverage_entries
from dxonnx.runs.uncovered import explain_uncovered, impossible_in
from dxonnx.runs.writer import RunWriter
from dxonnx.segments.breakdown import find_segments, joined_table
from dxonnx.text import some

_LISTED_SHARDS = 10_000
"""Missing shards are looked for up to here, since the count comes from a file."""


class _MergedLayout(RunLayout):
    """A run whose inputs are other runs, and which can't be resumed."""

    remedy = FolderLayout.remedy

    def check_place(self, folder: Path, inputs: Sequence[Path]) -> None:
        if any(folder.resolve().is_relative_to(shard.resolve()) for shard in inputs):
            raise RunError(f"{folder} is one of the shards, or lies in one.", "Choose another --out.")
        super().check_place(folder, inputs)


def merge(
    runs: Sequence[Location | Run],
    *,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    max_rate: float | None = None,
    max_seed_rate: float | None = None,
    max_accuracy_drop: float | None = None,
    min_coverage: float | None = None,
    min_proved: float | None = None,
    baseline: Location | None = None,
) -> Run:
    """Makes one run from all N shards, judged by the gates given here, laid over the shards' own."""
    given = {
        "max_rate": max_rate,
        "max_seed_rate": max_seed_rate,
        "max_accuracy_drop": max_accuracy_drop,
        "min_coverage": min_coverage,
        "min_proved": min_proved,
        "baseline": baseline,
    }
    named = several(runs) or ()
    inputs = [run.folder if isinstance(run, Run) else run for run in named]
    with Claim(out, _MergedLayout(), junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        shards = [open_run(run) for run in named]
        _check_whole(shards)
        gates = with_options(Config(gates=_own_gates(shards)), gates=given).gates
        return Run.of(_merge_shards(shards, gates, storage_in(claim), claim.junit))


def _merge_shards(shards: Sequence[RunData], gates: GateSettings, storage: RunStorage, junit: Path | None) -> RunData:
    """Writes the joined run. `shards` have passed `_check_whole`, and `storage` is claimed."""
    info = _joined_info(shards)
    if gates.baseline:
        check_comparable(info, read_run(gates.baseline))
    info.config["gates"] = gates.model_dump(exclude_none=True)
    check_usable(gates, info, any(shard.info.totals.accuracy for shard in shards))
    states = _joined_states(shards, COVERAGE)
    seed_states = _joined_states(shards, SEED_COVERAGE)
    table = joined_table(shards)
    start_anew(storage)
    run = RunData(info, _copy_results(shards, storage), storage)
    storage.replace(COVERAGE, dump_states(states))
    storage.replace(SEED_COVERAGE, dump_states(seed_states))
    if drift := _joined_drift(shards):
        storage.replace(DRIFT, drift.model_dump_json().encode())
        info.layer_drift = typical_drift(drift)
    add_up(info, run.logs)
    find_segments(run, table)
    info.coverage = coverage_entries(states, seed_states)
    explain_uncovered(info, run.logs, states, impossible_in([shard.info for shard in shards]))
    info.gates = judge_gates(run, gates)
    run.save_info()
    write_reports(run, junit)
    return run


def _copy_results(shards: Sequence[RunData], storage: RunStorage) -> Logs:
    writer = RunWriter(storage, shards[0].form)
    for shard in shards:
        writer.adopt(shard.storage, shard.logs)
        if not shard.info.cut_short:
            writer.add_round(shard.logs.seeds)
    writer.flush()
    for name in filter(shards[0].storage.has, (CONSTRAINTS, *kept_names(len(shards[0].info.models)))):
        storage.replace(name, shards[0].storage.read(name))
    return writer.logs


def _check_whole(shards: Sequence[RunData]) -> None:
    """Refuses anything but each shard of one search, once and finished."""
    if not shards:
        raise RunError("There is nothing to merge.", "Name the shards' folders.")
    first = shards[0].info
    for shard in shards:
        info = shard.info
        setting = first_difference(first.config, info.config)
        differences = {
            "other models": [m.sha256 for m in info.models] != [m.sha256 for m in first.models],
            "other model settings": [m.run_as() for m in info.models] != [m.run_as() for m in first.models],
            "other seeds": info.seeds.fingerprint != first.seeds.fingerprint,
            f"another `{setting}`": setting is not None,
            "another number of shards": (info.shard or (1, 1))[1] != (first.shard or (1, 1))[1],
        }
        for difference in (name for name, differs in differences.items() if differs):
            problem = f"{shard.folder} has {difference} than {shards[0].folder}."
            raise RunError(problem, "Run every shard with one command, but for the I of --shard I/N.")
        if info.unfinished:
            raise RunError(f"{shard.folder} is unfinished.", "Finish it with --resume.")
    count = (first.shard or (1, 1))[1]
    seen = Counter((shard.info.shard or (1, 1))[0] for shard in shards)
    if twice := [index for index, times in seen.items() if times > 1]:
        raise RunError(f"Shard {twice[0]}/{count} is given twice.", "Name each shard once.")
    if len(seen) < count:
        missing = [f"{index}/{count}" for index in range(1, min(count, _LISTED_SHARDS) + 1) if index not in seen]
        raise RunError(f"Some shards are missing: {some(missing)}.", "Name them all, so that the rates are whole.")


def _joined_info(shards: Sequence[RunData]) -> RunInfo:
    infos = [shard.info for shard in shards]
    joined = {
        "shard": None,
        "seed_segments": None,
        "finding_segments": None,
        "queries": sum(info.queries for info in infos),
        "stopped": max(infos, key=lambda info: (info.cut_short, info.stopped != "finished")).stopped,
        "timing": Timing(**{key: sum(getattr(info.timing, key) for info in infos) for key in Timing.model_fields}),
        "doubts": list(dict.fromkeys(text for info in infos for text in info.doubts)),
        "warnings": list(dict.fromkeys(text for info in infos for text in info.warnings)),
    }
    return infos[0].model_copy(update=joined, deep=True)


def _own_gates(shards: Sequence[RunData]) -> GateSettings:
    """Gives the gates that the shards were run with. A baseline is a path outside its shard, and is never followed."""
    return Origin("the shards' gates").validate(GateSettings, shards[0].info.section("gates") | {"baseline": None})


def _joined_states(shards: Sequence[RunData], name: str) -> list[State]:
    each = [load_states(s.storage.read(name), s.storage.describe(name)) for s in shards if s.storage.has(name)]
    if len({len(states) for states in each}) > 1:
        raise RunError("The shards' coverage is of different models.", "Run them all with one version of dxonnx.")
    return [functools.reduce(State.merge, states) for states in zip(*each, strict=True)]


def _joined_drift(shards: Sequence[RunData]) -> Drift | None:
    each = [read_drift(s.storage) for s in shards if s.storage.has(DRIFT)]
    findings = {name: row for drift in each for name, row in drift.findings.items()}
    return Drift(layers=each[0].layers, findings=findings) if each else None

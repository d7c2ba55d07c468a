"""`dxonnx.repair`: mends a copy that fails `diff`."""

import os
from dataclasses import asdict
from pathlib import Path

from dxonnx.causes.pairing import check_size
from dxonnx.commands.arguments import Location, Tokenizers, as_flags, command_config, grants_libraries
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.fuzz.run import as_run
from dxonnx.commands.repair.report import Repair, repair_page
from dxonnx.commands.repair.steps import RepairPipeline
from dxonnx.config import ConfigSource
from dxonnx.errors import ConfigError, ModelError, SeedError
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import ModelSource, open_files
from dxonnx.outputs import Claim, DefaultFolder, remove_files
from dxonnx.session import Sources


@grants_libraries
def repair(
    original: ModelSource,
    copy: ModelSource,
    seeds: SeedSource,
    out: Location | None = None,
    *,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    chat: bool = False,
    task: str | None = None,
    limit: int | None = None,
    max_loss: float | None = None,
    tolerance: float | None = None,
    min_agreement: float | None = None,
    allow_narrower: bool = False,
    max_nodes: int | None = None,
    max_time: float | None = None,
    float_only: bool = False,
    rng_seed: int | None = None,
    overwrite: bool = False,
    report: Location | None = None,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Repair:
    """Finds the ranges to calibrate again and the fewest nodes to put back in float, so that `copy` passes `diff`.

    `seeds` is as for `diff`, or a run of `fuzz`, whose findings are taken. `out` is written only if a repair was found.
    `report` names an HTML page to write, whatever the outcome. By default it lies beside `out`.
    """
    if report is None and out is not None:
        report = _default_report(Path(out), overwrite)
    inputs = [original, copy, seeds, config]
    with Claim(files=[out, report], junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        if (max_nodes or 0) < 0 or (rng_seed or 0) < 0:
            raise ConfigError("`max_nodes` and `rng_seed` are at least 0.", "Correct them.")
        if max_time is not None and not max_time > 0:
            raise ConfigError(f"`max_time` is {max_time}.", "Give it a positive number of seconds.")
        claim.protect(_own_files(original, copy))
        sources = Sources(models=[original, copy], seeds=_findings_or_seeds(seeds, limit), limit=limit)
        settings = command_config(config, on_event, tokenizer=tokenizer, chat=chat, task=task)
        limits = GivenLimits(max_loss, tolerance, min_agreement, allow_narrower)
        pipeline = RepairPipeline(
            sources,
            settings,
            limits,
            on_event,
            name="the repaired copy" if out is None else Path(out).name,
            max_nodes=max_nodes,
            max_time=max_time,
            float_only=float_only,
            rng_seed=rng_seed or 0,
        )
        result, repaired = pipeline.run()
        # An earlier page would vouch for a model that may now fail to be written.
        remove_files([Path(report)] if report is not None and overwrite else [])
        if out is not None and repaired is not None:
            claim.write(out, repaired)
            result.path = str(out)
            result.models[-1].path = os.path.abspath(out)
        # `diff` takes no run as its seeds, and a config's section for the copy would miss the repaired file.
        is_fed_alike = repaired is None or set(settings.models) <= {"default", result.original.name}
        if out is not None and sources.seeds is seeds and is_fed_alike:
            given = {"config": config, "tokenizer": tokenizer, "chat": chat, "task": task, "limit": limit}
            own = {"out": out, "max_time": max_time, "float_only": float_only, "rng_seed": rng_seed}
            granted = {"overwrite": overwrite, "op_library": op_libraries, "allow_code": allow_code}
            result.flags = as_flags(**given, **asdict(limits), **own, **granted)
        if report is not None:
            result.write_page(claim, report, repair_page(result))
        return result.publish(claim)


def _default_report(out: Path, overwrite: bool) -> Path:
    """Gives a page's name after the repaired file's, numbered where an earlier attempt has left one."""
    names = DefaultFolder(str(out.parent / f"{out.stem}-report")).numbered()
    return next(path for name in names if not (path := Path(f"{name}.html")).exists() or overwrite)


def _own_files(original: ModelSource, copy: ModelSource) -> list[Path]:
    """Checks the two models, and gives their files and external data, none of which may be written over."""
    files = open_files([original, copy])
    for file in files:
        if file.original:
            problem = f"{file.name} has no ONNX graph, and a repair is made of the nodes of two."
            raise ModelError(problem, "Name the float ONNX file that was quantized, and then its copy.")
    check_size(files)
    if files[0].is_coarser_than(files[1]):
        raise ModelError(f"{files[0].name} is at a lower precision than {files[1].name}.", "Name the original first.")
    return [path for file in files for path in file.paths]


def _findings_or_seeds(seeds: SeedSource, limit: int | None) -> SeedSource:
    run = as_run(seeds)
    if run is None:
        return seeds
    if not run.findings:
        raise SeedError(f"{run.folder or 'The run'} has no findings.", "Pass the seeds themselves.")
    return run.as_seeds(run.one_a_seed()[:limit])

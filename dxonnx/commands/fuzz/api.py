"""`dxonnx.fuzz`: the main job."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dxonnx.commands.arguments import (
    Constraints,
    DeviceName,
    Location,
    Tokenizers,
    as_flags,
    command_config,
    grants_libraries,
    several,
)
from dxonnx.commands.fuzz.run import Interrupted, Run
from dxonnx.config import Config, ConfigSource
from dxonnx.config.settings import ObjectiveName
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim
from dxonnx.runs.layout import RunLayout, storage_in
from dxonnx.search.setup.request import FuzzRequest
from dxonnx.session import Models, Sources
from dxonnx.strategy_names import StrategyName


@grants_libraries
def fuzz(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    chat: bool = False,
    task: str | None = None,
    constraints: Constraints = None,
    limit: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    junit: Location | None = None,
    strategy: StrategyName | None = None,
    target_model: str | None = None,
    from_class: int | str | None = None,
    to_class: int | str | None = None,
    min_margin: float | None = None,
    objective: ObjectiveName | None = None,
    lambda1: float | None = None,
    lambda2: float | None = None,
    step_size: float | None = None,
    rng_seed: int | None = None,
    shrink: bool | None = None,
    prove: bool | None = None,
    proof_time: float | None = None,
    batch_size: int | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    steps: int | None = None,
    max_time: float | None = None,
    depth_first: bool | None = None,
    until_coverage: float | None = None,
    coverage_steps: int | None = None,
    device: DeviceName = "auto",
    shard: tuple[int, int] | str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    max_rate: float | None = None,
    max_seed_rate: float | None = None,
    max_accuracy_drop: float | None = None,
    min_coverage: float | None = None,
    min_proved: float | None = None,
    baseline: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Run:
    """Searches for inputs near the seeds on which the models disagree.

    `models` are paths, `ModelProto`s or live models. `seeds` is a path, an array, a data frame or a sparse matrix, with
    `labels` as a list or a column's name. The other arguments are the flags of `dxonnx fuzz`, and beat
    `config`. Without `out`, the run is kept in memory.
    `op_libraries` are libraries of custom operators, and run as code. `allow_code` loads models that can.
    """
    inputs = [seeds, *(several(models) or ())]
    with Claim(out, RunLayout(), junit=junit, overwrite=overwrite, resume=resume, inputs=inputs) as claim:
        settings = command_config(
            config,
            on_event,
            tokenizer=tokenizer,
            chat=chat,
            constraints=constraints,
            task=task,
            min_margin=min_margin,
            search={
                "strategy": strategy,
                "target_model": target_model,
                "from_class": from_class,
                "to_class": to_class,
                "objective": objective,
                "lambda1": lambda1,
                "lambda2": lambda2,
                "step_size": step_size,
                "rng_seed": rng_seed,
                "shrink": shrink,
                "prove": prove,
                "proof_time": proof_time,
                "batch_size": batch_size,
                "steps": steps,
                "max_time": max_time,
                "depth_first": depth_first,
                "until_coverage": until_coverage,
                "coverage_steps": coverage_steps,
            },
            coverage={"criteria": several(criteria), "neuron_threshold": neuron_threshold, "profile": profile},
            gates={
                "max_rate": max_rate,
                "max_seed_rate": max_seed_rate,
                "max_accuracy_drop": max_accuracy_drop,
                "min_coverage": min_coverage,
                "min_proved": min_proved,
                "baseline": baseline,
            },
        )
        flags = as_flags(
            labels, config=config, tokenizer=tokenizer, chat=chat, task=task, limit=limit, constraint=constraints
        )
        request = FuzzRequest(
            sources=Sources(models=models, seeds=seeds, labels=labels, limit=limit),
            config=settings,
            device=device,
            resume=resume,
            shard=_parse_shard(shard),
            ray=ray,
            jobs=_checked_jobs(jobs, ray),
            junit=claim.junit,
            # A run folder names no library, so that none is loaded on its word.
            flags=None if op_libraries else flags,
        )
        _check_folder(claim.folder, resume, settings)
        # Only now is torch imported, so that a mistyped flag is answered at once.
        from dxonnx.commands.fuzz.steps import FuzzPipeline

        run = Run.of(FuzzPipeline(request, storage_in(claim), on_event).run())
        if run.info.stopped == "interrupted":
            raise Interrupted(run)
        return run


def _check_folder(folder: Path | None, resume: bool, config: Config) -> None:
    if folder is None and resume:
        raise ConfigError("There is no run to resume.", "Name its folder with `out`.")
    if folder and config.gates.baseline and os.path.realpath(config.gates.baseline) == os.path.realpath(folder):
        raise ConfigError(f"{folder} can't be both the baseline and the new run.", "Choose another --out.")


def _checked_jobs(jobs: int | None, ray: str | None) -> int | None:
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise ConfigError(f"{jobs!r} is not a number of jobs.", "Give 1 or more, or leave it out for one a core.")
    if jobs and ray:
        raise ConfigError("--jobs and --ray both say where to search.", "Pass one of them.")
    return jobs


def _parse_shard(shard: tuple[int, int] | str | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    try:
        index, count = map(int, shard.split("/") if isinstance(shard, str) else shard)
    except (ValueError, TypeError):
        index = count = 0
    if not 1 <= index <= count:
        raise ConfigError(f"{shard!r} is not a shard.", "Write I/N with I from 1 to N, such as 2/4.")
    return index, count

"""What `run.json` says of a search before it starts."""

import platform
from typing import Any

import numpy
import onnx
import torch

from dxonnx.config import Config
from dxonnx.constraints import entry_of
from dxonnx.inputs.saving import fingerprint
from dxonnx.runs.model_records import model_fields, now, run_provider
from dxonnx.runs.records import FORMAT, ConstraintInfo, ModelInfo, PropertyInfo, RunInfo, SeedsInfo
from dxonnx.runs.stored_task import task_infos
from dxonnx.runtimes import versions_of
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.search.context import SearchContext
from dxonnx.search.setup.torch_set import TorchModelSet
from dxonnx.version import __version__


def as_json(config: Config) -> dict[str, Any]:
    """Gives a config as `run.json` stores it."""
    return config.model_dump(mode="json", exclude_none=True)


def describe(
    request: Config, torch_set: TorchModelSet, context: SearchContext, shard: tuple[int, int] | None
) -> RunInfo:
    """Gives what `run.json` says of a search before it starts."""
    seeds = context.seeds
    model_set = context.model_set
    resolved: dict[str, Any] = {"search": context.settings}
    if not context.properties:
        resolved["constraints"] = tuple(map(entry_of, context.constraints))
    libraries = {module.__name__: str(module.__version__) for module in (onnx, torch, numpy)}
    runtimes = versions_of(model.runtime for model in model_set.models)
    return RunInfo(
        created=now(),
        versions={"dxonnx": __version__, "python": platform.python_version(), **runtimes, **libraries},
        config=as_json(torch_set.session.config.model_copy(update=resolved)),
        request=as_json(request),
        format=FORMAT,
        task=context.task.parts[0].name,
        tasks=task_infos(context.task),
        class_names=list(context.task.class_names or ()) or None,
        outputs=model_set.sample_scores.shape[2],
        threshold=model_set.task.threshold,
        models=[
            ModelInfo(
                scale_choice=model.scale_choice,
                gradients=not blockers,
                blocked_by=blockers,
                trees=tree_model.count if tree_model else 0,
                **model_fields(model),
            )
            for model, blockers, tree_model in zip(
                model_set.models, torch_set.blockers, context.tree_models, strict=True
            )
        ],
        seeds=SeedsInfo(
            source=seeds.source,
            kind=seeds.form.kind,
            count=len(seeds),
            available=seeds.available,
            fingerprint=fingerprint(seeds),
            skipped=list(seeds.skipped),
        ),
        constraints=[_constraint_info(context, place) for place in range(len(context.constraints))],
        strategy=context.settings.strategy,
        provider=run_provider(model_set),
        device=context.device.type,
        cpu=describe_cpu(),
        batch_size=context.batch_size,
        shard=shard,
    )


def _constraint_info(context: SearchContext, place: int) -> ConstraintInfo:
    own = context.constraints[place]
    info = ConstraintInfo(kind=own.kind, bounds=own.describe(), unit=own.unit, loosen=own.loosen())
    info.moves_pixels = own.moves_pixels
    if context.properties:
        tested = context.properties[place]
        info.property = PropertyInfo(
            kind=tested.kind,
            subject=tested.describe(),
            settings=tested.settings.model_dump(mode="json", exclude_none=True),
            constraint=entry_of(own),
            by_columns=bool(tested.columns.size),
        )
    return info

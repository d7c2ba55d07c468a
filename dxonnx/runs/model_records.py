"""Gives what a run or a result says of how each model was run."""

import datetime
import platform
from collections.abc import Sequence
from typing import Any

import PIL

from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.options import DEFAULT_RUNTIME
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.runs.header import DiffModel, Outcome, PaddingEffect
from dxonnx.runs.stored_task import task_infos
from dxonnx.runtimes import versions_of
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.version import __version__


def model_fields(model: Model) -> dict[str, Any]:
    """Gives the fields of a `ModelRecord`."""
    setup = model.runtime.setup
    return {
        "name": model.name,
        "path": str(model.file.path) if model.file.path else None,
        "sha256": model.file.sha256,
        "preprocessing": model.settings.model_dump(mode="json", exclude_none=True),
        "guessed": model.guessed,
        "runtime": model.runtime.name,
        "runtime_version": setup.version,
        "settings": model.file.options.settings,
        "precision": setup.precision,
        "provider": setup.provider,
        "optimization": setup.optimization,
        "int8": setup.int8,
        "cpu_operators": list(setup.cpu_operators),
    }


def describe_model(model: Model, padding: PaddingEffect | None = None) -> DiffModel:
    """Gives a model's record in a `ResultHeader` or a page's provenance."""
    return DiffModel(**model_fields(model), padding=padding)


def now() -> str:
    """Gives the time as results record it."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def versions_behind(models: Sequence[Model]) -> dict[str, str]:
    """Gives the versions of dxonnx, and of the libraries that read the seeds and run these models."""
    runtimes = versions_of(model.runtime for model in models)
    return {"dxonnx": __version__, "python": platform.python_version(), "pillow": PIL.__version__, **runtimes}


def header_fields(model_set: ModelSet, seeds: Seeds, outcome: Outcome) -> dict[str, Any]:
    """Gives the fields of a `ResultHeader`."""
    return {
        "created": now(),
        "versions": versions_behind(model_set.models),
        "cpu": describe_cpu(),
        "outcome": outcome,
        "passed": outcome == "passed",
        "models": [describe_model(model) for model in model_set.models],
        "source": seeds.source,
        "seeds": len(seeds),
        "available_seeds": seeds.available,
        "tasks": task_infos(model_set.task),
    }


def run_provider(model_set: ModelSet) -> str:
    """Names where the run's own `--device` put the verdicts, as a model shows that left the choice to it."""
    models = model_set.models
    unplaced = [m for m in models if m.runtime.name == DEFAULT_RUNTIME and not m.file.options.is_placed]
    return (unplaced or models)[0].runtime.setup.provider


def verdicts_on_gpu(model_set: ModelSet) -> bool:
    """Tells whether the run's own `--device` put them there.

    A model's settings, or an original's weights, may do so too.
    """
    unplaced = (model for model in model_set.models if model.adapter.has_graph and not model.file.options.is_placed)
    return any(model.runtime.setup.on_gpu for model in unplaced)

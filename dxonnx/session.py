"""Loads models and seeds, and works out whatever the config leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.events import Listener, Note, ignore
from dxonnx.inputs.reading import SeedReader, SeedSource
from dxonnx.inputs.saving import fingerprint
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile, ModelSource, open_files
from dxonnx.models import requirements
from dxonnx.models.described import recorded
from dxonnx.models.model_set import ModelSet, fit_models
from dxonnx.models.symptoms import refuse_random, warn_of_symptoms
from dxonnx.tasks.base import Task
from dxonnx.text import counted

Models = ModelSource | Sequence[ModelSource]


@dataclass(frozen=True)
class Workload:
    """`config` is resolved as far as the models and the oracle go."""

    config: Config
    seeds: Seeds
    model_set: ModelSet

    @property
    def files(self) -> list[ModelFile]:
        return [model.file for model in self.model_set.models]


def reader_for(
    files: Sequence[ModelFile],
    settings: Sequence[ModelSettings],
    config: Config,
    on_event: Listener,
    **options: Any,
) -> SeedReader:
    return SeedReader(
        config.input, requirements.requirements_of(files, settings, config.input.tensor), on_event=on_event, **options
    )


def load(
    models: Models,
    source: SeedSource,
    config: Config,
    on_event: Listener,
    labels: Any = None,
    cuda: bool = False,
    baseline: Task | None = None,
    stored_fingerprint: str | None = None,
    **reading: Any,
) -> Workload:
    """`stored_fingerprint` is that of the seeds of a run that this one resumes, or has as its baseline."""
    files = open_files(models)
    settings = requirements.settings_for(files, config, on_event)
    reader = reader_for(files, settings, config, on_event, **reading)
    seeds = reader.read(source, labels)
    if reader.limit and stored_fingerprint not in (None, fingerprint(seeds)):
        # A stored run may have taken the first seeds whatever their labels, and compares only on those.
        first = replace(reader, rows=range(reader.limit), on_event=ignore).read(source, labels)
        if fingerprint(first) == stored_fingerprint:
            on_event(Note(f"The first {counted(len(first), 'seed')} are taken, as in the earlier run."))
            seeds = first
    config = config.model_copy(update={"input": config.input.model_copy(update=seeds.inferred)})
    return fit(files, settings, seeds, config, cuda, on_event, baseline)


def fit(
    files: Sequence[ModelFile],
    settings: Sequence[ModelSettings],
    seeds: Seeds,
    config: Config,
    cuda: bool,
    on_event: Listener,
    baseline: Task | None = None,
) -> Workload:
    model_set = fit_models(files, settings, seeds, config, cuda, on_event, baseline=baseline)
    refuse_random(model_set)
    warn_of_symptoms(model_set, on_event)
    classes = len(model_set.task.class_names or ())
    for model in model_set.models:
        model.configure(recorded(model.file, model.settings, model.preprocessor.spec.layout, classes))
    resolved = {"oracle": model_set.task.settings(), "models": {m.name: m.settings for m in model_set.models}}
    return Workload(config.model_copy(update=resolved), seeds, model_set)

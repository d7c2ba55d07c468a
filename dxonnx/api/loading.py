"""Loads models and seeds, and works out whatever the config leaves open."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dxonnx.config import Config, override
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Event, Listener, Note, ignore
from dxonnx.inputs.reading import SeedReader, SeedSource
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile, ModelSource, open_files
from dxonnx.models import requirements
from dxonnx.models.model_set import ModelSet, fit_models, warn_of_symptoms
from dxonnx.text import some

Models = ModelSource | Sequence[ModelSource]
Location = str | os.PathLike[str]
DeviceName = Literal["auto", "cpu", "cuda"]


class EventLog:
    """A listener that remembers notes and warnings, and passes each on once."""

    def __init__(self, on_event: Listener | None) -> None:
        self._on_event = on_event or ignore
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note | Caution):
            kept = self.notes if isinstance(event, Note) else self.warnings
            if event.text in kept:
                return
            kept.append(event.text)
        self._on_event(event)


def with_options(config: Config, **sections: Mapping[str, Any]) -> Config:
    """The config with a function's arguments laid over its sections."""
    for name, values in sections.items():
        places = {key: _place(key, x) for key, x in values.items() if x and key in ("profile", "baseline")}
        config = override(config, name, **{**values, **places})
    return config


def _place(key: str, value: Any) -> str:
    path = getattr(value, "folder", value)
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"`{key}` has to be on disk.", "Pass its path.")
    return os.path.abspath(path)


def several(value: Any) -> tuple[Any, ...] | None:
    """An argument that takes one thing or a list of them. None where there is nothing."""
    one = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return None if value is None else (value,) if one else tuple(value) or None


@dataclass(frozen=True)
class Loaded:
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
    **reading: Any,
) -> Loaded:
    files = open_files(models)
    settings = requirements.settings_for(files, config, on_event)
    seeds = reader_for(files, settings, config, on_event, **reading).read(source, labels)
    loaded = fit(files, settings, seeds, config, cuda, on_event)
    if reading.get("limit") == len(seeds) and seeds.available != len(seeds) + len(seeds.skipped):
        _warn_of_labels_left_out(seeds, loaded.model_set.task.class_count, on_event)
    return loaded


def _warn_of_labels_left_out(seeds: Seeds, classes: int, on_event: Listener) -> None:
    """`--limit` takes the first seeds, and class folders and sorted tables come label by label."""
    chosen = sorted(set(seeds.labels or ()) - {""})
    whole = seeds.available_labels or classes
    if classes and chosen and 2 * len(chosen) <= whole:
        on_event(
            Caution(
                f"--limit takes the first {len(seeds):,} seeds, which have only {len(chosen):,} of {whole:,} labels "
                f"({some(chosen)}). The figures say nothing of the others. Use --max-time or --shard for a fair sample."
            )
        )


def fit(
    files: Sequence[ModelFile],
    settings: Sequence[ModelSettings],
    seeds: Seeds,
    config: Config,
    cuda: bool,
    on_event: Listener,
) -> Loaded:
    model_set = fit_models(files, settings, seeds, config, cuda, on_event)
    warn_of_symptoms(model_set, on_event)
    resolved = {"oracle": model_set.task.settings(), "models": {m.name: m.settings for m in model_set.models}}
    return Loaded(config.model_copy(update=resolved), seeds, model_set)

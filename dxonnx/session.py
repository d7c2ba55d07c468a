"""A session holds the models, the seeds and the config of one command. `Session.open` is the one way to make it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.events import Listener, Note, ignore
from dxonnx.inputs.reading import SeedReader, SeedSource, reader_of_form
from dxonnx.inputs.saving import fingerprint
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.reader import ModelSource, open_files
from dxonnx.models.model_set import ModelSet
from dxonnx.models.relations import ModelRelation, Peers
from dxonnx.models.requirements import requirements_of, settings_for
from dxonnx.runs.run import RunData
from dxonnx.runs.stored_settings import fed_as_in_run, stored_config
from dxonnx.text import counted

Models = ModelSource | Sequence[ModelSource]


@dataclass(frozen=True)
class Sources:
    """Names the models and the seeds, as the user did. Either may have been read already."""

    models: Models | Sequence[ModelFile]
    seeds: SeedSource | Seeds
    labels: Any = None
    limit: int | None = None
    """How many of the seeds to read."""
    training: bool = False
    """Take `x_train` from an archive that also has `x_test`."""
    settings: Sequence[ModelSettings] | None = None
    """Each model's settings, in place of those that the config gives it."""
    fingerprint: str | None = None
    """That of the seeds of a run which this command resumes, or has as its baseline."""

    def open_models(self, config: Config, on_event: Listener) -> tuple[list[ModelFile], list[ModelSettings]]:
        """Gives the models' files, and the settings of each."""
        files = open_files(self.models)
        return files, list(self.settings or settings_for(files, config, on_event))

    def complete(self, config: Config) -> Config:
        """Gives the config with whatever the sources add to it."""
        return config

    def read_seeds(self, reader: SeedReader, files: Sequence[ModelFile]) -> Seeds:
        """Reads the seeds for the models in `files`."""
        seeds = reader.read(self.seeds, self.labels)
        if reader.limit and self.fingerprint not in (None, fingerprint(seeds)):
            # A stored run may have taken the first seeds whatever their labels, and compares only on those.
            first = replace(reader, rows=range(reader.limit), on_event=ignore).read(self.seeds, self.labels)
            if fingerprint(first) == self.fingerprint:
                reader.on_event(Note(f"The first {counted(len(first), 'seed')} are taken, as in the earlier run."))
                return first
        return seeds


@dataclass(frozen=True, kw_only=True)
class RunSources(Sources):
    """Goes on from a stored run: its models are fed, and seeds are read and judged, as they were in it."""

    run: RunData
    counterparts: Sequence[int] | None = None
    """For each model, the index of the run's model that it stands for. By default, that is the one of the same file."""

    def open_models(self, config: Config, on_event: Listener) -> tuple[list[ModelFile], list[ModelSettings]]:
        files, settings = super().open_models(config, on_event)
        known = {old.sha256: index for index, old in reversed(list(enumerate(self.run.info.models)))}
        for index, counterpart in enumerate(self.counterparts or [known.get(file.sha256) for file in files]):
            if counterpart is not None:
                files[index], settings[index] = fed_as_in_run(self.run, counterpart, files[index], settings[index])
        return files, settings

    def complete(self, config: Config) -> Config:
        stored = stored_config(self.run, reading=not isinstance(self.seeds, Seeds))
        reading = stored.input.model_copy(update=config.input.model_dump(exclude_defaults=True))
        return config.model_copy(update={"input": reading, "oracle": stored.oracle})

    def read_seeds(self, reader: SeedReader, files: Sequence[ModelFile]) -> Seeds:
        return input_type(self.run.form).align(super().read_seeds(reader_of_form(reader, self.run.form), files))


@dataclass(frozen=True)
class Session:
    """Holds the models of one command, loaded and tried on its seeds."""

    config: Config
    """Has all that was worked out about the seeds, the models and the oracle."""
    seeds: Seeds
    model_set: ModelSet

    @classmethod
    def open(
        cls,
        sources: Sources,
        config: Config,
        on_event: Listener,
        relation: ModelRelation | None = None,
        cuda: bool = False,
    ) -> "Session":
        """Loads the models and the seeds, and works out whatever the config leaves open.

        The models are `Peers` unless `relation` says otherwise. With `cuda`, their verdicts come from the GPU.
        """
        files, settings = sources.open_models(config, on_event)
        config = sources.complete(config)
        seeds = sources.seeds
        if not isinstance(seeds, Seeds):
            reader = seed_reader(files, settings, config, on_event, limit=sources.limit, training=sources.training)
            seeds = sources.read_seeds(reader, files)
            config = config.model_copy(update={"input": config.input.model_copy(update=seeds.inferred)})
        model_set = (relation or Peers()).load(files, settings, seeds, config, cuda, on_event)
        resolved = {"oracle": model_set.task.settings(), "models": {m.name: m.settings for m in model_set.models}}
        return cls(config.model_copy(update=resolved), seeds, model_set)

    @property
    def files(self) -> list[ModelFile]:
        return [model.file for model in self.model_set.models]

    def reader(self, on_event: Listener, **options: Any) -> SeedReader:
        """Gives a reader of more data for these models."""
        settings = [model.settings for model in self.model_set.models]
        return seed_reader(self.files, settings, self.config, on_event, **options)


def seed_reader(
    files: Sequence[ModelFile], settings: Sequence[ModelSettings], config: Config, on_event: Listener, **options: Any
) -> SeedReader:
    """Gives a reader of seeds that the models in `files` can take."""
    return SeedReader(config.input, requirements_of(files, settings, config.input.tensor), on_event=on_event, **options)

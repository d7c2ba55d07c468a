"""A session holds the models, the seeds and the config of one command. `Session.open` is the one way to make it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dxonnx.config import Config
from dxonnx.config.kinds import CHAIN
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError, SeedError
from dxonnx.events import Event, Listener, Note, Progress, ignore
from dxonnx.inputs.reading import SeedReader, SeedSource, reader_of_form
from dxonnx.inputs.saving import fingerprint
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.originals import load_function
from dxonnx.model_files.reader import ModelSource, open_files
from dxonnx.models.constant_inputs import with_constant_inputs
from dxonnx.models.model_set import ModelSet
from dxonnx.models.relations import Copies, ModelRelation, Peers
from dxonnx.models.requirements import requirements_of, searched_input, settings_for
from dxonnx.models.size_trial import SizeTrial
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
    """Take `x_train` from an archive that also has `x_test`, and bring all inputs to one size."""
    settings: Sequence[ModelSettings] | None = None
    """Each model's settings, in place of those that the config gives it."""
    fingerprint: str | None = None
    """That of the seeds of a run which this command resumes, or has as its baseline."""

    def open_models(self, config: Config, on_event: Listener) -> tuple[list[ModelFile], list[ModelSettings]]:
        files = open_files(self.models)
        return files, list(self.settings or settings_for(files, config, on_event))

    def complete(self, config: Config) -> Config:
        """Gives the config with whatever the sources add to it."""
        return config

    def read_seeds(self, reader: SeedReader, files: Sequence[ModelFile]) -> Seeds:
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
        if not (self.run.form.ragged and reader.requirements.size_multiple):
            reader = reader_of_form(reader, self.run.form)
        return input_type(self.run.form).align(super().read_seeds(reader, files))


@dataclass(frozen=True)
class Session:
    """Holds the models of one command, loaded and tried on its seeds."""

    config: Config
    """Has all that was worked out about the seeds, the models and the oracle."""
    seeds: Seeds
    model_set: ModelSet
    refusals: Mapping[int, str] = field(default_factory=dict)
    """By a model's index, how it fails at a size of the seeds that the first model takes."""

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
        files = with_constant_inputs(files, settings)
        return _Opening(sources, files, settings, sources.complete(config), relation or Peers(), cuda).open(on_event)

    @property
    def files(self) -> list[ModelFile]:
        return [model.file for model in self.model_set.models]

    def reader(self, on_event: Listener, **options: Any) -> SeedReader:
        """Gives a reader of more data for these models."""
        settings = [model.settings for model in self.model_set.models]
        return seed_reader(self.files, settings, self.config, on_event, **options)


@dataclass(frozen=True)
class _Opening:
    """Reads the seeds at sizes that the models take, and loads the models on them."""

    sources: Sources
    files: Sequence[ModelFile]
    settings: Sequence[ModelSettings]
    config: Config
    relation: ModelRelation
    cuda: bool

    def open(self, on_event: Listener) -> Session:
        """Tries the seeds' own sizes, then the nearest ones that the models take, and then one size for all."""
        if isinstance(self.sources.seeds, Seeds):
            return self._load(self.sources.seeds, on_event)
        if not self._allows_own_sizes():
            return self._load(self._read(on_event), on_event)
        if self.sources.fingerprint:
            # A stored run may have brought its seeds to one size, and compares only on those.
            held = _HeldEvents(on_event)
            with suppress(SeedError):
                if fingerprint(seeds := self._read(held)) == self.sources.fingerprint:
                    return self._load(seeds, held.release())
        held = _HeldEvents(on_event)
        seeds = self._read(held, size_multiple=1)
        if not input_type(seeds.form).pixel_grid:
            return self._load_arrays(seeds, held.release())
        if not seeds.form.ragged and (session := self._try(seeds, held)):
            return session
        trial = SizeTrial(self.files, self.settings, seeds, self.config.input.tensor)
        multiple = trial.multiple()
        if multiple and multiple > 1:
            held = _HeldEvents(on_event)
            seeds = self._read(held, size_multiple=multiple)
        session = self._try(seeds, held) if multiple else None
        if session is None:
            session = self._load(self._read(on_event, size_multiple=1, image_size=trial.common_size()), on_event)
        return replace(session, refusals=trial.refusals())

    def _load_arrays(self, seeds: Seeds, on_event: Listener) -> Session:
        """Arrays can't be resized. A copy that throws at some of their lengths is compared at the others, and fails."""
        if not (seeds.form.ragged and isinstance(self.relation, Copies)):
            return self._load(seeds, on_event)
        if session := self._try(seeds, _HeldEvents(on_event)):
            return session
        trial = SizeTrial(self.files, self.settings, seeds, self.config.input.tensor)
        taken = trial.arrays_that_all_take()
        if taken is None or len(taken) == len(seeds):
            return self._load(seeds, on_event)
        left_out = counted(len(seeds) - len(taken), "seed")
        on_event(Note(f"A copy throws at the size of {left_out}, so only the others are compared."))
        return replace(self._load(taken, on_event), refusals=trial.refusals())

    def _allows_own_sizes(self) -> bool:
        """Tells whether an axis is free in every model, and no constraint names places in an image."""
        has_places = any(map(_names_places, self.config.constraints or ()))
        specs = (searched_input(file, self.config.input.tensor) for file in self.files)
        return all(None in (spec.item_shape or (None,)) for spec in specs) and not (has_places or self.sources.training)

    def _read(self, on_event: Listener, **sizes: Any) -> Seeds:
        """Reads the seeds, with `sizes` as further requirements."""
        sources = self.sources
        options = {"limit": sources.limit, "training": sources.training}
        reader = seed_reader(self.files, self.settings, self.config, on_event, **options)
        return sources.read_seeds(replace(reader, requirements=replace(reader.requirements, **sizes)), self.files)

    def _try(self, seeds: Seeds, held: "_HeldEvents") -> Session | None:
        """Loads the models, or gives None if they can't be compared at these sizes."""
        try:
            session = self._load(seeds, held)
        except ModelError:
            return None
        held.release()
        return session

    def _load(self, seeds: Seeds, on_event: Listener) -> Session:
        config = self.config
        if seeds is not self.sources.seeds:
            config = config.model_copy(update={"input": config.input.model_copy(update=seeds.inferred)})
        model_set = self.relation.load(self.files, self.settings, seeds, config, self.cuda, on_event)
        first = model_set.models[0]
        if seeds.form.ragged and any(output.head.needs_one_size for output in first.outputs):
            problem = f"The output of {first.name} can be read only at one size, and the seeds have several."
            raise ModelError(problem, "Save them at one size.")
        resolved = {"oracle": model_set.task.settings(), "models": {m.name: m.settings for m in model_set.models}}
        return Session(config.model_copy(update=resolved), seeds, model_set)


def _names_places(entry: Mapping[str, Any]) -> bool:
    """Tells whether a constraint has a region or a mask. A chain's last link may be another chain."""
    if CHAIN in entry:
        return any(map(_names_places, entry[CHAIN]))
    return any(own.get("region") or own.get("mask") for own in entry.values())


class _HeldEvents:
    """Holds back the notes and warnings of an attempt that may be given up."""

    def __init__(self, on_event: Listener) -> None:
        self._on_event = on_event
        self._held: list[Event] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._on_event(event)
        else:
            self._held.append(event)

    def release(self) -> Listener:
        """Sends them on, and gives the listener for what follows."""
        for event in self._held:
            self._on_event(event)
        return self._on_event


def seed_reader(
    files: Sequence[ModelFile], settings: Sequence[ModelSettings], config: Config, on_event: Listener, **options: Any
) -> SeedReader:
    """Gives a reader of seeds that the models in `files` can take."""
    requirements = requirements_of(with_constant_inputs(files, settings), settings, config.input.tensor)
    return SeedReader(config.input, requirements, on_event=on_event, load_function=load_function, **options)

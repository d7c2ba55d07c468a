"""Works out which file takes the place of each of a run's models."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dxonnx.errors import ModelError, RunError
from dxonnx.events import Caution, Listener
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.options import CHOICES, DEFAULT_RUNTIME, RuntimeOptions, is_code
from dxonnx.model_files.reader import ModelSource, open_file, open_files, with_borrowed_inputs
from dxonnx.runs.records import ModelRecord
from dxonnx.runtimes import runtime_of
from dxonnx.session import Models
from dxonnx.text import some, suggest

Replacements = Models | Mapping[str, ModelSource] | None


def choose_files(olds: Sequence[ModelRecord], models: Replacements, on_event: Listener) -> list[ModelFile]:
    """Gives a file for each of the run's models, in its order."""
    if isinstance(models, Mapping):
        chosen = {_model_index(name, olds): open_file(source, name) for name, source in models.items()}
    else:
        chosen = _match(open_files(models), olds) if models else {}
    for place, old in enumerate(olds):
        if place not in chosen:
            if old.path is None or not (os.path.exists(old.path) or is_code(old.path)):
                problem = f"The run's model {old.name} is not at {old.path or 'any path'}."
                raise ModelError(problem, "Name the models after the run folder.")
            chosen[place] = replace(open_file(old.path), name=old.name)
            if chosen[place].sha256 != old.sha256:
                on_event(Caution(f"{old.path} has changed since the run."))
    return with_borrowed_inputs([_as_recorded(chosen[place], old) for place, old in enumerate(olds)])


def _as_recorded(file: ModelFile, old: ModelRecord) -> ModelFile:
    """Gives the file, set to run as the run's model did, but for the settings written after its own path."""
    if old.optimization not in CHOICES["opt"]:
        problem = f"The run's model {old.name} has the unknown optimisation level {old.optimization!r}."
        raise RunError(problem, "Get a whole copy of the run.")
    own = file.options.settings
    recorded = _recorded_settings(old)
    runtime = file.runtime if file.original or file.options.runtime else recorded.get("runtime", DEFAULT_RUNTIME)
    if runtime != old.runtime:
        recorded = {key: value for key, value in recorded.items() if key == "batch"}
    if file.options.is_placed:
        recorded = {key: value for key, value in recorded.items() if key not in ("device", "provider")}
    options = replace(RuntimeOptions.of(recorded | own, file.name), libraries=file.options.libraries)
    # A runtime that chooses its precision would choose by this machine.
    chooses = runtime == old.runtime and "precision" in runtime_of(replace(file, options=options)).settings
    return replace(file, options=replace(options, precision=options.precision or old.precision) if chooses else options)


def _recorded_settings(old: ModelRecord) -> dict[str, str]:
    """Gives the runtime settings that the run recorded. Left open, onnxruntime's level may drop on a crash."""
    settings = {key: value for key, value in old.settings.items() if key not in ("opt", "int8")}
    if old.runtime == DEFAULT_RUNTIME and old.optimization != "all":
        settings["opt"] = old.optimization
    if old.int8 != "default":
        settings["int8"] = old.int8
    return settings


def _stem(name: str) -> str:
    return re.sub(r"\.onnx(@.*)?$", "", os.path.basename(name))


def _same_settings(file: ModelFile, old: ModelRecord) -> bool:
    defaults = {"runtime": DEFAULT_RUNTIME, "opt": "all", "int8": "default"}
    return defaults | file.options.settings == defaults | _recorded_settings(old)


def _model_index(name: str, olds: Sequence[ModelRecord]) -> int:
    names = [old.name for old in olds]
    places = [place for place, own in enumerate(names) if name in (own, _stem(own))]
    if len(places) != 1:
        raise ModelError(f"{name!r} names no one model of the run.{suggest(name, names)}", f"It has {some(names)}.")
    return places[0]


def _match(files: Sequence[ModelFile], olds: Sequence[ModelRecord]) -> dict[int, ModelFile]:
    """Pairs new files with old models by content, then name, then start of name, and else in order."""
    chosen: dict[int, ModelFile] = {}
    left = list(files)
    for alike in (
        lambda file, old: file.sha256 == old.sha256 and _same_settings(file, old),
        lambda file, old: file.sha256 == old.sha256,
        lambda file, old: _stem(file.name) == _stem(old.name) and _same_settings(file, old),
        lambda file, old: _stem(file.name) == _stem(old.name),
        lambda file, old: len(files) < len(olds) and _stem(file.name).startswith(_stem(old.name)),
    ):
        for file in list(left):
            places = [place for place, old in enumerate(olds) if place not in chosen and alike(file, old)]  # type: ignore[no-untyped-call]
            if places:
                chosen[max(places, key=lambda place: len(olds[place].name))] = file
                left = [other for other in left if other is not file]
    free = [place for place in range(len(olds)) if place not in chosen]
    if left and len(left) != len(free):
        problem = (
            f"It isn't clear which of the run's models ({some([o.name for o in olds])}) {left[0].name} stands for."
        )
        raise ModelError(
            problem, f"Give all {len(olds)} in order, or write OLD=NEW, as in {olds[-1].name}={left[0].name}."
        )
    return chosen | dict(zip(free, left, strict=False))

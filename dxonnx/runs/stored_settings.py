"""Reads the settings that a run recorded, for a command that goes on from it."""

import re
from typing import Any

from dxonnx.config import Config
from dxonnx.config.messages import Origin
from dxonnx.config.settings import ModelSettings, OutputSettings
from dxonnx.errors import RunError
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import NO_SCALE
from dxonnx.runs.kept_files import with_kept_tokenizer
from dxonnx.runs.records import ModelRecord
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import INFO


def stored_config(run: RunData, reading: bool = False) -> Config:
    """Gives the parts of the run's config that say how to judge, and how to read if asked. They name no file."""
    stored = run.info.section("input").items()
    kept = {key: x for key, x in stored if key == "tensor" or (reading and key not in ("vocabulary", "preprocess"))}
    parts = {"oracle": run.info.section("oracle"), "input": kept}
    return Origin(run.storage.describe(INFO)).validate(Config, parts)


def recorded_settings(model: ModelRecord, where: str) -> ModelSettings:
    """Gives the settings in a model's record, which was read from the file `where`."""
    known = Origin(where).validate(ModelSettings, model.preprocessing)
    if any(isinstance(each, str) for each in (known.labels, *(own.labels for own in (known.outputs or {}).values()))):
        raise RunError(f"{where} names a labels file outside itself.", "Get a whole copy of the run.")
    return known


def fed_as_in_run(run: RunData, index: int, file: ModelFile, given: ModelSettings) -> tuple[ModelFile, ModelSettings]:
    """Gives `file` and its settings as a stand-in for the run's model at `index`. What is `given` beats the run."""
    old = run.info.models[index]
    settings = stand_in_settings(recorded_settings(old, run.storage.describe(INFO)), old, file, given)
    kept = None if given.tokenizer else with_kept_tokenizer(run, index, file)
    return kept or file, settings.model_copy(update={"tokenizer": settings.tokenizer if kept else given.tokenizer})


def stand_in_settings(stored: ModelSettings, old: ModelRecord, file: ModelFile, given: ModelSettings) -> ModelSettings:
    """Gives the settings of `file` in the place of `old`, which had the `stored` ones. What is `given` beats those."""
    update = {key: value for key, value in given if value is not None}
    if file.sha256 != old.sha256:
        unknown: dict[str, Any] = dict.fromkeys(("output", "output_name", "layout"))
        unknown["outputs"] = _inherit_output_settings(stored, file)
        if sorted(file.class_names or ()) == sorted(stored.labels or ()):
            unknown["labels"] = file.class_names
        update = unknown | (NO_SCALE if update.keys() & NO_SCALE.keys() else {}) | update
    return stored.model_copy(update=update)


def _inherit_output_settings(stored: ModelSettings, file: ModelFile) -> dict[str, OutputSettings] | None:
    """Gives a new file the tasks of the outputs that it has by the same names, but not how the old one's were read."""
    names = {spec.name for spec in file.outputs}
    kept = {name: own for name, own in (stored.outputs or {}).items() if {name, *re.split(r"[\[+]", name)[:1]} & names}
    return {name: own.model_copy(update={"output": None}) for name, own in kept.items()} or None

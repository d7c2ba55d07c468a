"""The settings that a run recorded, for a command that goes on from it."""

from dxonnx.config import Config
from dxonnx.config.messages import Origin
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import RunError
from dxonnx.runs.records import ModelInfo
from dxonnx.runs.run import RunData


def stored_config(run: RunData, reading: bool = False) -> Config:
    """The parts of the run's config that say how to judge, and how to read if asked. They name no file."""
    kept = {
        key: x for key, x in run.info.section("input").items() if key == "tensor" or (reading and key != "vocabulary")
    }
    parts = {"oracle": run.info.section("oracle"), "input": kept}
    return Origin(run.storage.describe("run.json")).validate(Config, parts)


def stored_settings(run: RunData, model: ModelInfo) -> ModelSettings:
    known = Origin(run.storage.describe("run.json")).validate(ModelSettings, model.preprocessing)
    if any(isinstance(each, str) for each in (known.labels, *(own.labels for own in (known.outputs or {}).values()))):
        raise RunError(f"{run.folder} names a labels file outside itself.", "Get a whole copy of the run.")
    return known

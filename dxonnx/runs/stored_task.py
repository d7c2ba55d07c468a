"""A run's task, from `run.json` alone."""

from dxonnx.config.messages import Origin
from dxonnx.config.settings import OracleSettings
from dxonnx.errors import RunError
from dxonnx.runs.records import RunInfo
from dxonnx.tasks import TASKS
from dxonnx.tasks.base import Task


def task_of(info: RunInfo) -> Task:
    if info.task not in TASKS:
        raise RunError(f"The run's task is {info.task!r}, which this dxonnx doesn't have.", "Upgrade dxonnx.")
    given = Origin("run.json").validate(OracleSettings, info.section("oracle"))
    return TASKS[info.task].stored(given, info.threshold, info.outputs or 0, info.class_names)

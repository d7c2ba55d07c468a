"""A task as `run.json` records it, and back again without the models."""

from dataclasses import replace

from dxonnx.config.messages import Origin
from dxonnx.config.task_settings import OracleSettings
from dxonnx.errors import RunError
from dxonnx.runs.records import RunInfo, TaskInfo
from dxonnx.tasks import TASKS
from dxonnx.tasks.base import Choice, Task
from dxonnx.tasks.combined import combine


def task_infos(task: Task) -> list[TaskInfo]:
    """Gives the record of each output that `task` compares."""
    return [
        TaskInfo(
            output=part.choice.output,
            task=part.name,
            reason=part.choice.reason,
            guessed=part.choice.guessed,
            threshold=part.threshold,
            width=part.width,
            class_names=list(part.class_names or ()) or None,
            oracle=part.settings().model_dump(mode="json", exclude_none=True),
        )
        for part in task.parts
    ]


def task_of(info: RunInfo) -> Task:
    """Builds a run's task from `run.json`. A run that lists no `tasks` compared one output."""
    only = TaskInfo(
        output="",
        task=info.task,
        threshold=info.threshold,
        width=min(max(info.outputs or 1, 1), 2**31),
        class_names=info.class_names,
        oracle=info.section("oracle"),
    )
    return combine([stored_task(each) for each in info.tasks or [only]], len(info.models))


def stored_task(info: TaskInfo) -> Task:
    """Builds the task of one output from its record."""
    if info.task not in TASKS:
        raise RunError(f"The run's task is {info.task!r}, which this dxonnx doesn't have.", "Upgrade dxonnx.")
    given = Origin("run.json").validate(OracleSettings, info.oracle)
    task = TASKS[info.task].stored(given, info.threshold, info.width, info.class_names)
    return replace(task, choice=Choice(info.output, info.reason, info.guessed))

"""What the models' outputs mean: a file for each task in `task_table.py`. Nothing here imports torch."""

from pkgutil import resolve_name

from dxonnx.task_table import TASK_TABLE
from dxonnx.tasks.base import Task

TASKS: dict[str, type[Task]] = {name: resolve_name(f"{__name__}.{entry.task}") for name, entry in TASK_TABLE.items()}

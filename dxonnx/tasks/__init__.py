"""What the models' outputs mean: a file for each task, and the table that names them. Nothing here imports torch."""

from dxonnx.tasks.base import Task
from dxonnx.tasks.classification import Classification
from dxonnx.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {each.name: each for each in (Classification, Regression)}

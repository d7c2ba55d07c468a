"""What the models' outputs mean: a file for each task, and the table that names them. Nothing here imports torch."""

from dxonnx.tasks.base import Task
from dxonnx.tasks.classification import Classification
from dxonnx.tasks.custom import Custom
from dxonnx.tasks.detection import Detection
from dxonnx.tasks.embedding import Embedding
from dxonnx.tasks.multilabel import Multilabel
from dxonnx.tasks.neighbours import Neighbours
from dxonnx.tasks.regression import Regression
from dxonnx.tasks.segmentation import Segmentation
from dxonnx.tasks.values import Values

TASKS: dict[str, type[Task]] = {
    each.name: each
    for each in (Classification, Multilabel, Regression, Embedding, Neighbours, Detection, Segmentation, Values, Custom)
}

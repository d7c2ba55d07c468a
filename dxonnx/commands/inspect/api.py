"""`dxonnx.inspect`: what a model takes and gives, and how dxonnx sees it."""

from dxonnx.commands.arguments import grants_libraries
from dxonnx.commands.inspect.steps import Inspection, LayerInfo, TensorInfo, inspect_files
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import open_files
from dxonnx.session import Models

__all__ = ["Inspection", "LayerInfo", "TensorInfo", "inspect"]


@grants_libraries
def inspect(models: Models, *, op_libraries: Libraries = None, allow_code: bool = False) -> list[Inspection]:
    """Each model's inputs, outputs and layers, and whether it has gradients, as random inputs show them."""
    return inspect_files(open_files(models))

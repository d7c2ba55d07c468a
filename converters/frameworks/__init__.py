"""Export models from their frameworks to ONNX, and check the export."""

from dxonnx.converters.frameworks.conversion import Conversion, convert
from dxonnx.converters.frameworks.tensors import TensorInfo

__all__ = ["Conversion", "TensorInfo", "convert"]

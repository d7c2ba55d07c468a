"""Export models from PyTorch, Keras, TensorFlow, scikit-learn and JAX to ONNX, and check the export."""

from dxonnx.converters.frameworks.check import TensorInfo
from dxonnx.converters.frameworks.conversion import Conversion, convert

__all__ = ["Conversion", "TensorInfo", "convert"]

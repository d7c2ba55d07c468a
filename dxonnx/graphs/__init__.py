"""The index of an ONNX graph."""

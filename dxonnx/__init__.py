"""Find inputs on which ONNX models go wrong."""

"""ONNX files as they lie on disk: what they take, what they give, and what they say of themselves."""

"""Loads models in their own frameworks (`originals`), and exports them to ONNX (`exports`)."""

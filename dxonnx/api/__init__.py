"""The public functions, one a command. `dxonnx` exports them."""

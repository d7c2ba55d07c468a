"""A function for each command: arguments in, a typed result out. The work is done in `dxonnx.pipeline`."""

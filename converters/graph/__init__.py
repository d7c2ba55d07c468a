"""An ONNX graph as a torch module: read it, lower it to the operator table, plan it and run it."""

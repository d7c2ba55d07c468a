"""The index of an ONNX graph, and the edits that several parts make to its protobuf."""

"""`dxonnx audit`: tells a defective model from one that is merely different."""

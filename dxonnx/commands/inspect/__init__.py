"""`inspect`: says what a model takes and gives."""

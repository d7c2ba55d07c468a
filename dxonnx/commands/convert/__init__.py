"""`convert` exports a model from its framework, and writes the file if `diff` passes it."""

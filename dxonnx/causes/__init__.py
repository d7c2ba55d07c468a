"""Lays a copy over its original, finds the parts at fault, and mends them. `diff` and `repair` build on it."""

"""Coverage criteria: a file for each family, and `table` to name them. Only `state` works without torch."""

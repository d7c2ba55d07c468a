"""How `diff` compares two text generators: at every token of the seeds, and through the cache and with padding."""

"""The run folder: its records, writing it, reading it, and its totals. Nothing here needs torch."""

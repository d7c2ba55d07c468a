"""The run folder: writing it, opening it, its totals and its gates. Nothing here needs torch."""

from dxonnx.runs.run import Run, open_run

__all__ = ["Run", "open_run"]

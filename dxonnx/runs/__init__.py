"""The run folder: its records, writing it, reading it, and its totals. Nothing here needs torch."""

from typing import TYPE_CHECKING

from dxonnx.moved import moved_to

if not TYPE_CHECKING:
    __getattr__ = moved_to("dxonnx.commands.run", "Run", "open_run")

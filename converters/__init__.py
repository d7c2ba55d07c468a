"""Frameworks to ONNX (`frameworks`) and ONNX to torch (`to_torch`)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dxonnx.converters.graph.convert import to_torch
    from dxonnx.converters.graph.module import TorchGraph

__all__ = ["TorchGraph", "to_torch"]

# Importing torch takes seconds, and exporting from another framework has no use for it.
_HOMES = {"TorchGraph": "graph.module", "to_torch": "graph.convert"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"dxonnx.converters.{_HOMES[name]}"), name)

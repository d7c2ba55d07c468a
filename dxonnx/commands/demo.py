"""`dxonnx.demo` runs a search on models and seeds that come with dxonnx."""

from typing import Any

from dxonnx.commands.fuzz.api import fuzz
from dxonnx.commands.fuzz.run import Run
from dxonnx.sample_models import demo_models, demo_seeds


def demo(**options: Any) -> Run:
    """Runs `fuzz` on the three LeNets and the 100 digits that come with dxonnx. It takes `fuzz`'s options."""
    return fuzz(demo_models(), demo_seeds(), **options)

"""Models as their own frameworks run them, with a file for each. None of these imports an exporter."""

import importlib
from typing import Any

from dxonnx.converters.frameworks import sources
from dxonnx.converters.frameworks.job import Job, blamed_on, require
from dxonnx.converters.frameworks.originals.base import Original

__all__ = ["Original", "load_original"]

# For each framework: its module here, and the packages that this needs. The framework's name is also its extra's.
_FRAMEWORKS = {
    "torch": ("torch_modules", ("torch",)),
    "keras": ("keras_models", ("keras",)),
    "tensorflow": ("saved_models", ("tensorflow",)),
    "sklearn": ("estimators", ("sklearn", "pandas")),
    "xgboost": ("boosters", ("xgboost",)),
    "lightgbm": ("boosters", ("lightgbm",)),
    "jax": ("functions", ()),
    "python": ("functions", ()),
}


def load_original(source: Any, job: Job) -> Original:
    """Loads whatever `convert` takes, or any callable. One that is loaded already is given back."""
    if isinstance(source, Original):
        return source
    framework, model = sources.load(source, job, any_callable=True)
    module, packages = _FRAMEWORKS[framework]
    require(framework, *packages, subject=job.name)
    with blamed_on(f"{job.name} can't be loaded", "Give a whole, trained model."):
        original: Original = importlib.import_module(f"{__name__}.{module}").load(model, job)
    return original

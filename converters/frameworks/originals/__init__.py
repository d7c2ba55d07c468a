"""Models as their own frameworks run them, with a file for each. None of these imports an exporter."""

import importlib
from pathlib import Path
from typing import Any

from dxonnx.converters.frameworks import sources
from dxonnx.converters.frameworks.job import Job, blamed_on, require
from dxonnx.converters.frameworks.originals.base import Original

__all__ = ["Original", "is_pretrained_folder", "load_original"]

# For each framework: its module here, and the packages that this needs. The framework's name is also its extra's.
_FRAMEWORKS = {
    "torch": ("torch_modules", ("torch",)),
    "transformers": ("pretrained", ("torch", "transformers")),
    "keras": ("keras_models", ("keras",)),
    "tensorflow": ("saved_models", ("tensorflow",)),
    "sklearn": ("estimators", ("sklearn", "pandas")),
    "xgboost": ("boosters", ("xgboost",)),
    "lightgbm": ("boosters", ("lightgbm",)),
    "jax": ("functions", ()),
    "python": ("functions", ()),
}


def is_pretrained_folder(path: Path) -> bool:
    """Tells whether a path is a model that transformers has saved."""
    weights = ("*.safetensors", "pytorch_model*.bin")
    return path.is_dir() and (path / "config.json").is_file() and any(any(path.glob(each)) for each in weights)


def load_original(source: Any, job: Job) -> Original:
    """Loads whatever `convert` takes, or any callable. One that is loaded already is given back."""
    if isinstance(source, Original):
        return source
    is_pretrained = isinstance(source, Path) and is_pretrained_folder(source)
    framework, model = ("transformers", source) if is_pretrained else sources.load(source, job, any_callable=True)
    module, packages = _FRAMEWORKS[framework]
    require(framework, *packages, subject=job.name)
    with blamed_on(f"{job.name} can't be loaded", "Give a whole, trained model."):
        original: Original = importlib.import_module(f"{__name__}.{module}").load(model, job)
    return original

"""Tells which framework a source belongs to, and loads it."""

import functools
import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

from dxonnx.converters.frameworks.job import Job, blamed_on, require
from dxonnx.errors import ModelError
from dxonnx.lfs import refuse_pointer

_FORMS = (
    "A source is module:factory, file.py:factory, a SavedModel folder, or a file ending in "
    ".pt2, .pt, .keras, .h5, .pkl, .joblib, .json, .ubj or .txt."
)
_SUFFIXES = {
    ".pt2": "torch",
    ".pt": "torch",
    ".pth": "torch",
    ".keras": "keras",
    ".h5": "keras",
    ".hdf5": "keras",
    ".json": "xgboost",
    ".ubj": "xgboost",
    ".txt": "lightgbm",
}
_PICKLES = (".pkl", ".pickle", ".joblib", ".sav")

# The package of a model's base class. In order, since a Keras model is also one of its backend's.
_PACKAGES = {
    "keras": "keras",
    "torch": "torch",
    "sklearn": "sklearn",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "tensorflow": "tensorflow",
    "flax": "jax",
    "equinox": "jax",
    "jax": "jax",
    "jaxlib": "jax",
}


def is_framework_file(path: Path) -> bool:
    """Tells whether a path is a framework's model, by its name alone or by what lies in the folder."""
    if path.is_dir():
        return (path / "saved_model.pb").is_file()
    return path.is_file() and (path.suffix.lower() in (*_SUFFIXES, *_PICKLES) or _is_pickle(path))


def is_live_model(source: object) -> bool:
    """Tells whether an object is a model in memory. Some models are sequences too, of their layers or trees."""
    return callable(source) or not _packages_of(source).isdisjoint(_PACKAGES)


def load(source: Any, job: Job, any_callable: bool = False) -> tuple[str, Any]:
    """Gives the framework, and either a live model or the path of a file that the framework's loader reads.

    With `any_callable`, a function of no known framework is a model too, of the framework `python`.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        for file in sorted(path.rglob("*")) if is_framework_file(path) and path.is_dir() else [path]:
            refuse_pointer(file, ModelError)
        if not path.exists() and re.fullmatch(r".+:[A-Za-z_][\w.]*", str(source)):
            source = _build(str(source), any_callable)
        elif path.is_file() and _is_pickle(path):
            source = _unpickle(path, job)
        else:
            return _framework_of_path(path), path
    return _framework_of_object(source, job, any_callable), source


def _is_pickle(path: Path) -> bool:
    """Tells a pickle by its name, which may be like `model.joblib.gz`. A zip archive named `.pkl` is torch's."""
    named = path.suffix.lower() not in _SUFFIXES and any(suffix.lower() in _PICKLES for suffix in path.suffixes)
    return named and not zipfile.is_zipfile(path)


def _framework_of_path(path: Path) -> str:
    if not path.exists():
        raise ModelError(f"{path} doesn't exist.", _FORMS)
    if (path / "saved_model.pb").is_file():
        return "tensorflow"
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        raise ModelError(f"{path} is ONNX already.", f"Use it as it is: dxonnx inspect {path}")
    if path.is_dir() or suffix not in (*_SUFFIXES, *_PICKLES):
        raise ModelError(f"{path} is in no form that can be converted.", _FORMS)
    return _SUFFIXES.get(suffix, "torch")


def _packages_of(model: object) -> set[str]:
    return {base.__module__.partition(".")[0] for base in type(model).__mro__}


def _framework_of_object(model: Any, job: Job, any_callable: bool) -> str:
    packages = _packages_of(model)
    for package, framework in _PACKAGES.items():
        if package in packages:
            return framework
    if callable(model) and not isinstance(model, type) and (any_callable or "jax" in sys.modules):
        return "python" if any_callable else "jax"
    raise ModelError(
        f"{job.name} is a {type(model).__name__}, not a model of a known framework.",
        "Give a torch module, a Keras model, a tf.function, a scikit-learn estimator, a booster or a JAX function.",
    )


def _unpickle(path: Path, job: Job) -> Any:
    job.need_trust(path, "a pickle")
    remedy = "Load it where the packages and modules that wrote it can be imported, at the same versions."
    _search_first(Path.cwd())
    with blamed_on(f"{path} can't be loaded", remedy):
        if importlib.util.find_spec("joblib"):
            return importlib.import_module("joblib").load(path)
        try:
            return pickle.loads(path.read_bytes())
        except Exception:
            require("sklearn", "joblib")
            raise


def _build(source: str, any_callable: bool) -> Any:
    """Gives the object that `module:name` names, or what it returns if it can be called with no arguments."""
    remedy = "Write module:factory or file.py:factory, where factory takes no arguments and returns the model."
    with blamed_on(f"{source} can't be built", remedy):
        found = named_object(source)
        return found() if _is_factory(found, any_callable) else found


def named_object(source: str) -> Any:
    """Imports the module of `module:name` or `file.py:name`, and gives the object of that name."""
    where, _, name = source.rpartition(":")
    return functools.reduce(getattr, name.split("."), _import(where))


def _import(where: str) -> Any:
    path = Path(where).resolve()
    spec = importlib.util.spec_from_file_location(f"_dxonnx_{path.stem}", path) if path.suffix == ".py" else None
    if spec is None or spec.loader is None:
        _search_first(Path.cwd())
        return importlib.import_module(where)
    _search_first(path.parent)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    """Lets imports find the user's modules, since an installed command doesn't look in the current folder."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _is_factory(found: Any, any_callable: bool) -> bool:
    if inspect.isclass(found):
        return True
    if not inspect.isfunction(found):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        # Only JAX exports a function of inputs. Elsewhere, calling it shows which argument is missing.
        return not (any_callable or "jax" in sys.modules)
    return True

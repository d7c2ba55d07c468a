"""A runtime runs a model and gives the verdicts. Each has a file here, and a line in the table that names them."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener, Note
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.options import CHOICES, DEFAULT_RUNTIME, unknown_setting
from dxonnx.runtimes.base import Runtime
from dxonnx.runtimes.framework import FrameworkRuntime
from dxonnx.runtimes.onnx_runtime import OnnxRuntime
from dxonnx.runtimes.open_vino import OpenVino
from dxonnx.runtimes.providers import GPU_PROVIDERS
from dxonnx.runtimes.reference import ReferenceRuntime
from dxonnx.text import reason

RUNTIMES: dict[str, type[Runtime]] = {each.name: each for each in (OnnxRuntime, OpenVino, ReferenceRuntime)}
"""Those that run ONNX files, with any that are registered. An original is run by `FrameworkRuntime`."""
ENTRY_POINTS = "dxonnx.runtimes"
COMMON_SETTINGS = frozenset({"runtime", "device", "batch"})
"""Every runtime takes these."""
_TAKEN_NAMES = frozenset({*RUNTIMES, *CHOICES["device"]})
Registered = TypeVar("Registered", bound=type[Runtime])


def register_runtime(runtime: Registered) -> Registered:
    """Lets a model name a `Runtime` subclass after its `@`, in this process."""
    name = getattr(runtime, "name", None)
    if not (issubclass(runtime, Runtime) and isinstance(name, str)):
        problem = f"{runtime.__name__} can't be registered as a runtime."
        raise ConfigError(problem, "Subclass dxonnx.Runtime, and give it a `name`.")
    if name in _TAKEN_NAMES:
        raise ConfigError(f"{name!r} already has a meaning after a model's @.", "Give your runtime another `name`.")
    RUNTIMES[name] = runtime
    return runtime


def runtime_names() -> tuple[str, ...]:
    """Names the runtimes, with those that other packages add."""
    return tuple(dict.fromkeys([*RUNTIMES, *sorted(entry_points(group=ENTRY_POINTS).names)]))


@cache
def is_installed(name: str) -> bool:
    """Tells whether every process here has it, and not only one that has registered it."""
    return name in _TAKEN_NAMES or name in entry_points(group=ENTRY_POINTS).names


def runtime_of(file: ModelFile) -> type[Runtime]:
    """Gives the runtime that a file asks for. Another package's runtime is imported only once a model names it."""
    name = file.options.runtime or DEFAULT_RUNTIME
    if file.original:
        return FrameworkRuntime
    if name in RUNTIMES:
        return RUNTIMES[name]
    if name not in runtime_names():
        raise unknown_setting(file.name, name, runtime_names())
    entry = entry_points(group=ENTRY_POINTS)[name]
    remedy = "Mend or upgrade the package that adds it."
    try:
        found = entry.load()
    except Exception as error:
        raise ModelError(f"The runtime {name} ({entry.value}) can't be loaded: {reason(error)}.", remedy) from error
    if not (isinstance(found, type) and issubclass(found, Runtime) and getattr(found, "name", None) == name):
        raise ModelError(f"{entry.value} is not a subclass of dxonnx.Runtime whose `name` is {name!r}.", remedy)
    return found


def open_runtimes(files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Runtime]:
    """Opens each file in the runtime that it asks for. `gpu` is the run's choice, for the files that make none."""
    groups: dict[tuple[type[Runtime], bool], list[int]] = {}
    for index, file in enumerate(files):
        kind = runtime_of(file)
        _check_settings(file, kind)
        groups.setdefault((kind, _wants_gpu(file, kind, gpu)), []).append(index)
    opened: dict[int, Runtime] = {}
    for (kind, on_gpu), indexes in groups.items():
        opened.update(zip(indexes, kind.open([files[index] for index in indexes], on_gpu, on_event), strict=True))
    for index, file in enumerate(files):
        if opened[index].name != DEFAULT_RUNTIME or file.options.is_placed:
            on_event(Note(f"{file.name} is run by {opened[index]}."))
    return [opened[index] for index in range(len(files))]


def _check_settings(file: ModelFile, kind: type[Runtime]) -> None:
    for key in file.options.settings.keys() - COMMON_SETTINGS - kind.settings:
        taken = ", ".join(sorted({*kind.settings, "batch"}))
        raise ModelError(f"{file.name}: {file.runtime} has no setting `{key}`.", f"It takes {taken}.")


def _wants_gpu(file: ModelFile, kind: type[Runtime], run_on_gpu: bool) -> bool:
    if file.options.is_placed:
        return file.options.device == "cuda"
    return run_on_gpu and (kind is OnnxRuntime or kind.can_use_gpu())


def versions_of(runtimes: Iterable[Runtime]) -> dict[str, str]:
    """Gives the version of every library that gives verdicts."""
    versions: dict[str, str] = {}
    for runtime in runtimes:
        versions |= {runtime.name: runtime.setup.version, **runtime.setup.libraries}
    return versions


def can_use_gpu() -> bool:
    """Tells whether the default runtime can give verdicts on a GPU here."""
    return OnnxRuntime.can_use_gpu()


def is_gpu(provider: str) -> bool:
    """Tells whether a provider that a run has recorded is a GPU's."""
    return provider in GPU_PROVIDERS

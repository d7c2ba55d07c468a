"""How one model is to be run, as written after its path: `m.onnx@opt=extended,int8=exact`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dxonnx.errors import ModelError
from dxonnx.text import suggest

DEFAULT_RUNTIME = "onnxruntime"
CHOICES = {
    "opt": ("none", "basic", "extended", "all"),
    "int8": ("default", "exact"),
    "device": ("cpu", "cuda"),
    "precision": ("f32", "bf16", "f16"),
}
_WORDS = ("runtime", "device")
"""These are written without their key."""
KEYS = (*_WORDS, "provider", "opt", "int8", "precision", "batch")
"""In the order in which they end a model's name."""
_MOST_ROWS = 65_536
_NAME = r"[A-Za-z][\w.-]*"
_HOW = (
    "After the @ go a runtime's name, cpu or cuda, provider=NAME, opt=none|basic|extended|all, int8=default|exact, "
    "precision=f32|bf16|f16 and batch=N, separated by commas."
)


@dataclass(frozen=True)
class RuntimeOptions:
    """The settings that say how one model is run. None is a setting that was left open."""

    opt: str | None = None
    """The graph optimisation level."""
    int8: str | None = None
    """`exact` asks for the int8 kernels that can't saturate."""
    runtime: str | None = None
    libraries: tuple[str, ...] = ()
    """The paths of libraries of custom operators. They are no part of a name, and no run records them."""
    device: str | None = None
    provider: str | None = None
    """One of onnxruntime's providers, or of OpenVINO's devices."""
    precision: str | None = None
    batch: int | None = None
    """The number of rows in every call of the model."""
    extra: tuple[tuple[str, str], ...] = ()
    """The settings of another package's runtime."""

    @classmethod
    def of(cls, settings: Mapping[str, str], subject: object) -> Self:
        """Checks settings as they were written, and gives them as options. `subject` names the model in errors."""
        for key, value in settings.items():
            if not _is_valid(key, value, own_runtime=settings.get("runtime", DEFAULT_RUNTIME) != DEFAULT_RUNTIME):
                raise unknown_setting(subject, value if key in _WORDS else f"{key}={value}")
        if "device" in settings and "provider" in settings:
            raise ModelError(f"{subject} names both {settings['device']} and a provider.", "Keep one.")
        return cls(
            opt=settings.get("opt"),
            int8=settings.get("int8"),
            runtime=settings.get("runtime"),
            device=settings.get("device"),
            provider=settings.get("provider"),
            precision=settings.get("precision"),
            batch=int(settings["batch"]) if "batch" in settings else None,
            extra=tuple((key, value) for key, value in settings.items() if key not in KEYS),
        )

    @property
    def settings(self) -> dict[str, str]:
        """The settings that were given, as a run records them."""
        return {key: str(value) for key in KEYS if (value := getattr(self, key))} | dict(self.extra)

    @property
    def suffix(self) -> str:
        """The settings as they end a model's name, such as `@cuda,opt=none`."""
        given = ",".join(value if key in _WORDS else f"{key}={value}" for key, value in self.settings.items())
        return f"@{given}" if given else ""

    @property
    def is_placed(self) -> bool:
        """Whether the model says where it runs, whatever the run's `--device`."""
        return bool(self.device or self.provider)


def _is_valid(key: str, value: str, own_runtime: bool) -> bool:
    if key in CHOICES:
        return value in CHOICES[key]
    if key == "batch":
        return bool(re.fullmatch(r"[1-9][0-9]{0,8}", value)) and int(value) <= _MOST_ROWS
    return bool(re.fullmatch(_NAME, value)) if key in KEYS else own_runtime


def unknown_setting(subject: object, setting: str, runtimes: tuple[str, ...] = ()) -> ModelError:
    """Gives the error for a setting that doesn't exist, with the nearest one that does."""
    pairs = [f"{key}={value}" for key, values in CHOICES.items() for value in values if key not in _WORDS]
    near = suggest(setting, [*pairs, *CHOICES["device"], *runtimes])
    installed = f" The runtimes here: {', '.join(runtimes)}." if runtimes else ""
    return ModelError(f"{subject} has the unknown setting {setting!r}.{near}", _HOW + installed)


def is_code(source: str | os.PathLike[str]) -> bool:
    """Tells whether a model is named as `file.py:name` or `module:name`."""
    return not os.path.lexists(source) and bool(re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_][\w.]*", os.fspath(source)))


def split_options(source: str | os.PathLike[str]) -> tuple[Path, RuntimeOptions]:
    """Splits `m.onnx@opt=none` into the file and its settings. A path that exists is never split."""
    whole = Path(source)
    name, _, written = whole.name.rpartition("@")
    path = whole.parent / name
    if not name or os.path.lexists(whole) or not ("=" in written or os.path.exists(path) or is_code(path)):
        return whole, RuntimeOptions()
    given: dict[str, str] = {}
    for setting in written.split(","):
        key, has_key, value = setting.partition("=")
        if not has_key:
            key = "device" if setting in CHOICES["device"] else "runtime"
            value = setting
        if key in given:
            raise ModelError(f"{whole} sets `{key}` twice: {given[key]} and {value}.", "Keep one.")
        given[key] = value
    return path, RuntimeOptions.of(given, whole)

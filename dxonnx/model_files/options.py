"""How one model is to be run, as written after its path: `m.onnx@opt=extended,int8=exact`."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from dxonnx.errors import ModelError
from dxonnx.text import suggest

DEFAULT_RUNTIME = "onnxruntime"
CHOICES = {"opt": ("none", "basic", "extended", "all"), "int8": ("default", "exact")}


@dataclass(frozen=True)
class RuntimeOptions:
    """None is a setting that was left open."""

    opt: str | None = None
    """The graph optimisation level."""
    int8: str | None = None
    """`exact` asks for the int8 kernels that can't saturate."""
    runtime: str = DEFAULT_RUNTIME
    libraries: tuple[str, ...] = ()
    """The paths of libraries of custom operators. They are no part of a name, and no run records them."""

    @property
    def suffix(self) -> str:
        """As it ends a model's name."""
        given = ",".join(f"{key}={value}" for key, value in asdict(self).items() if value and key in CHOICES)
        return f"@{given}" if given else ""


def split_options(source: str | os.PathLike[str]) -> tuple[Path, RuntimeOptions]:
    """A model's file and its settings. A path that exists is never split."""
    whole = Path(source)
    name, _, written = whole.name.rpartition("@")
    path = whole.parent / name
    if not name or os.path.lexists(whole) or not ("=" in written or os.path.isfile(path)):
        return whole, RuntimeOptions()
    known = [f"{key}={value}" for key, values in CHOICES.items() for value in values]
    given: dict[str, str] = {}
    for setting in written.split(","):
        if setting not in known:
            listed = " and ".join(f"{key}={'|'.join(values)}" for key, values in CHOICES.items())
            problem = f"{whole} has the unknown setting {setting!r}.{suggest(setting, known)}"
            raise ModelError(problem, f"After the @ go {listed}, separated by commas.")
        key, value = setting.split("=")
        if key in given:
            raise ModelError(f"{whole} sets `{key}` twice.", "Keep one.")
        given[key] = value
    return path, RuntimeOptions(**given, libraries=())

"""Find inputs on which ONNX models go wrong, with no labels and no source code.

Each function does what the command of its name does. Names load on first use, because torch is slow to import.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from dxonnx.version import __version__ as __version__

# torch reads this when it is imported. Its idle threads otherwise spin for milliseconds on the cores that
# onnxruntime needs next, and on a busy machine a search takes many times as long.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# onnxruntime's official builds otherwise send trace events to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# It reads that variable as it starts. Where it has started already, this call is all that can stop the events.
if "onnxruntime" in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] != "0":
    sys.modules["onnxruntime"].disable_telemetry_events()

_NAMES_BY_MODULE = {
    "commands.compare.api": ["compare"],
    "commands.coverage.api": ["coverage"],
    "commands.demo": ["demo"],
    "commands.diff.api": ["diff"],
    "commands.fuzz.api": ["fuzz"],
    "commands.fuzz.run": ["Interrupted", "Run", "open_run"],
    "commands.init": ["init"],
    "commands.inspect.api": ["inspect"],
    "commands.merge.api": ["merge"],
    "commands.repair.api": ["repair"],
    "commands.replay.api": ["replay"],
    "commands.report": ["report"],
    "commands.sweep.api": ["sweep"],
    "commands.training.augment": ["augment"],
    "commands.training.retrain": ["retrain"],
    "commands.training.trace": ["trace"],
    "config.image_specs": ["ImageSpec"],
    "config.section": ["Section"],
    "constraints": ["register_constraint"],
    "constraints.base": ["Constraint", "GradientStep", "Witness", "over_rms", "per_row"],
    "constraints.image": ["ImageConstraint", "Redrawable"],
    "constraints.parametric": ["Parametric"],
    "converters.frameworks": ["convert"],
    "errors": ["DxonnxError"],
    "inputs.form": ["InputSpec"],
    "runs.records": ["Finding"],
    "runtimes": ["register_runtime"],
    "runtimes.base": ["Runtime", "RuntimeSetup"],
    "streams": ["Streams"],
    "tasks.custom": ["CustomTask", "register_task"],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if TYPE_CHECKING:
    from dxonnx.commands.compare.api import compare as compare
    from dxonnx.commands.coverage.api import coverage as coverage
    from dxonnx.commands.demo import demo as demo
    from dxonnx.commands.diff.api import diff as diff
    from dxonnx.commands.fuzz.api import fuzz as fuzz
    from dxonnx.commands.fuzz.run import Interrupted as Interrupted
    from dxonnx.commands.fuzz.run import Run as Run
    from dxonnx.commands.fuzz.run import open_run as open_run
    from dxonnx.commands.init import init as init
    from dxonnx.commands.inspect.api import inspect as inspect
    from dxonnx.commands.merge.api import merge as merge
    from dxonnx.commands.repair.api import repair as repair
    from dxonnx.commands.replay.api import replay as replay
    from dxonnx.commands.report import report as report
    from dxonnx.commands.sweep.api import sweep as sweep
    from dxonnx.commands.training.augment import augment as augment
    from dxonnx.commands.training.retrain import retrain as retrain
    from dxonnx.commands.training.trace import trace as trace
    from dxonnx.config.image_specs import ImageSpec as ImageSpec
    from dxonnx.config.section import Section as Section
    from dxonnx.constraints import register_constraint as register_constraint
    from dxonnx.constraints.base import Constraint as Constraint
    from dxonnx.constraints.base import GradientStep as GradientStep
    from dxonnx.constraints.base import Witness as Witness
    from dxonnx.constraints.base import over_rms as over_rms
    from dxonnx.constraints.base import per_row as per_row
    from dxonnx.constraints.image import ImageConstraint as ImageConstraint
    from dxonnx.constraints.image import Redrawable as Redrawable
    from dxonnx.constraints.parametric import Parametric as Parametric
    from dxonnx.converters.frameworks import convert as convert
    from dxonnx.errors import DxonnxError as DxonnxError
    from dxonnx.inputs.form import InputSpec as InputSpec
    from dxonnx.runs.records import Finding as Finding
    from dxonnx.runtimes import register_runtime as register_runtime
    from dxonnx.runtimes.base import Runtime as Runtime
    from dxonnx.runtimes.base import RuntimeSetup as RuntimeSetup
    from dxonnx.streams import Streams as Streams
    from dxonnx.tasks.custom import CustomTask as CustomTask
    from dxonnx.tasks.custom import register_task as register_task
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("converters", "sample_models"):
            return importlib.import_module(f"dxonnx.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'dxonnx' has no attribute {name!r}")
        return getattr(importlib.import_module(f"dxonnx.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

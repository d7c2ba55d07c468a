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

__all__ = [
    "Constraint",
    "CustomTask",
    "DxonnxError",
    "Finding",
    "GradientStep",
    "ImageConstraint",
    "ImageSpec",
    "InputSpec",
    "Interrupted",
    "Parametric",
    "Redrawable",
    "Run",
    "Runtime",
    "RuntimeSetup",
    "Section",
    "Streams",
    "Witness",
    "augment",
    "compare",
    "convert",
    "coverage",
    "demo",
    "diff",
    "fuzz",
    "init",
    "inspect",
    "merge",
    "open_run",
    "over_rms",
    "per_row",
    "register_constraint",
    "register_runtime",
    "register_task",
    "repair",
    "replay",
    "report",
    "retrain",
    "sweep",
    "trace",
]

_HOMES = {
    "Constraint": "constraints.base",
    "CustomTask": "tasks.custom",
    "DxonnxError": "errors",
    "Finding": "runs.records",
    "GradientStep": "constraints.base",
    "ImageConstraint": "constraints.image",
    "ImageSpec": "config.image_specs",
    "InputSpec": "inputs.form",
    "Interrupted": "commands.fuzz.run",
    "Parametric": "constraints.parametric",
    "Redrawable": "constraints.image",
    "Run": "commands.fuzz.run",
    "Runtime": "runtimes.base",
    "RuntimeSetup": "runtimes.base",
    "Section": "config.section",
    "Streams": "streams",
    "Witness": "constraints.base",
    "convert": "converters.frameworks",
    "augment": "commands.training.augment",
    "demo": "commands.demo",
    "init": "commands.init",
    "report": "commands.report",
    "retrain": "commands.training.retrain",
    "trace": "commands.training.trace",
    "open_run": "commands.fuzz.run",
    "over_rms": "constraints.base",
    "per_row": "constraints.base",
    "register_constraint": "constraints",
    "register_runtime": "runtimes",
    "register_task": "tasks.custom",
}

if TYPE_CHECKING:
    from dxonnx.commands.compare.api import compare
    from dxonnx.commands.coverage.api import coverage
    from dxonnx.commands.demo import demo
    from dxonnx.commands.diff.api import diff
    from dxonnx.commands.fuzz.api import fuzz
    from dxonnx.commands.fuzz.run import Interrupted, Run, open_run
    from dxonnx.commands.init import init
    from dxonnx.commands.inspect.api import inspect
    from dxonnx.commands.merge.api import merge
    from dxonnx.commands.repair.api import repair
    from dxonnx.commands.replay.api import replay
    from dxonnx.commands.report import report
    from dxonnx.commands.sweep.api import sweep
    from dxonnx.commands.training.augment import augment
    from dxonnx.commands.training.retrain import retrain
    from dxonnx.commands.training.trace import trace
    from dxonnx.config.image_specs import ImageSpec
    from dxonnx.config.section import Section
    from dxonnx.constraints import register_constraint
    from dxonnx.constraints.base import Constraint, GradientStep, Witness, over_rms, per_row
    from dxonnx.constraints.image import ImageConstraint, Redrawable
    from dxonnx.constraints.parametric import Parametric
    from dxonnx.converters.frameworks import convert
    from dxonnx.errors import DxonnxError
    from dxonnx.inputs.form import InputSpec
    from dxonnx.runs.records import Finding
    from dxonnx.runtimes import register_runtime
    from dxonnx.runtimes.base import Runtime, RuntimeSetup
    from dxonnx.streams import Streams
    from dxonnx.tasks.custom import CustomTask, register_task
else:

    def __getattr__(name: str) -> object:
        if name in ("converters", "sample_models"):
            return importlib.import_module(f"dxonnx.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'dxonnx' has no attribute {name!r}")
        return getattr(importlib.import_module(f"dxonnx.{_HOMES.get(name, f'commands.{name}.api')}"), name)

    def __dir__() -> list[str]:
        return __all__

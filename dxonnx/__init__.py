"""Find inputs on which ONNX models go wrong, with no labels and no source code.

Each function does what the command of its name does. Names load on first use, because torch is slow to import.
"""

import importlib
import os
import re
import sys
from pathlib import Path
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

# This is the one table of the public names. Type checkers read it as imports, and `_homes` reads it as text.
# isort: off
if TYPE_CHECKING:
    # A function that has a module of its name in `cli` is also a command. `--help` lists them in this order.
    from dxonnx.commands.demo import demo as demo
    from dxonnx.commands.inspect import inspect as inspect
    from dxonnx.commands.init import init as init
    from dxonnx.commands.diff.api import diff as diff
    from dxonnx.commands.repair.api import repair as repair
    from dxonnx.commands.convert.api import convert as convert
    from dxonnx.commands.fuzz.api import fuzz as fuzz
    from dxonnx.commands.audit.api import audit as audit
    from dxonnx.commands.verify.api import verify as verify
    from dxonnx.commands.sweep.api import sweep as sweep
    from dxonnx.commands.replay.api import replay as replay
    from dxonnx.commands.report import report as report
    from dxonnx.commands.merge import merge as merge
    from dxonnx.commands.coverage import coverage as coverage
    from dxonnx.commands.compare.api import compare as compare
    from dxonnx.commands.training.augment import augment as augment
    from dxonnx.commands.training.retrain import retrain as retrain
    from dxonnx.commands.training.trace import trace as trace

    from dxonnx.commands.fuzz.run import Interrupted as Interrupted
    from dxonnx.commands.fuzz.run import Run as Run
    from dxonnx.commands.fuzz.run import open_run as open_run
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

    def _homes() -> dict[str, str]:
        """Gives the module of each public name."""
        table = Path(__file__).read_text("utf-8")
        return {name: module for module, name in re.findall(r"^    from (\S+) import (\w+) as \2$", table, re.M)}

    _HOMES = _homes()
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("converters", "sample_models"):
            return importlib.import_module(f"dxonnx.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'dxonnx' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__

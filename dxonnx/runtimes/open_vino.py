"""Runs the unmodified files in OpenVINO."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.machine import core_count
from dxonnx.model_files.file import ModelFile
from dxonnx.runtimes.base import HALF_PRECISIONS, Runtime, RuntimeSetup, failing_as, refuse_gpu
from dxonnx.text import reason

_TELEMETRY = "openvino_telemetry"
_PRECISION = "INFERENCE_PRECISION_HINT"


def import_openvino() -> Any:
    """Imports OpenVINO with its telemetry package hidden, since it would report to Google Analytics."""
    hidden = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        problem = f"@openvino needs openvino, which can't be imported: {reason(error)}."
        raise ModelError(problem, "Install the openvino extra: pip install 'dxonnx[openvino]'") from error
    finally:
        del sys.modules[_TELEMETRY]
        if hidden:
            sys.modules[_TELEMETRY] = hidden


class OpenVino(Runtime):
    """Runs a model that OpenVINO has compiled."""

    name = "openvino"
    settings = frozenset({"precision", "provider"})

    def __init__(self, file: ModelFile, core: Any, version: str) -> None:
        self._file = file
        device = (file.options.provider or "CPU").upper()
        # AUTO and HETERO are not listed. They choose a device themselves, and fall back.
        if device != "CPU" and device not in core.available_devices:
            listed = ", ".join(core.available_devices)
            raise ModelError(f"{file.name}: OpenVINO has no device {device} here.", f"It has {listed}.")
        config: dict[str, object] = {"INFERENCE_NUM_THREADS": core_count()} if device == "CPU" else {}
        if asked := file.options.precision:
            config[_PRECISION] = asked
        with failing_as(f"{file.name} can't be loaded by OpenVINO {version}", "Run it in onnxruntime instead."):
            model = core.read_model(file.source)
            compiled = core.compile_model(model, device, config)
        self._request = compiled.create_infer_request()
        # It drops the inputs that nothing reads, and may rename outputs, but keeps their order.
        self._shapes = {name: port.get_partial_shape() for port in compiled.inputs for name in port.get_names()}
        self._places = {spec.name: index for index, spec in enumerate(file.outputs)}
        precision = compiled.get_property(_PRECISION).get_type_name()
        if asked not in (None, precision):
            problem = f"{file.name}: OpenVINO can't compute in {asked} on this {device}, and would use {precision}."
            raise ModelError(problem, f"Name the model with @openvino,precision={precision}.")
        self.setup = RuntimeSetup(version, device, precision, on_gpu=device.startswith("GPU"))

    @classmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        refuse_gpu(files, gpu)
        openvino = import_openvino()
        core = openvino.Core()
        opened = [cls(file, core, openvino.__version__.partition("-")[0]) for file in files]
        for file, runtime in zip(files, opened, strict=True):
            if runtime.setup.precision in HALF_PRECISIONS and not file.options.precision:
                chosen = f"OpenVINO chose {runtime.setup.precision} for {file.name} on this {runtime.setup.provider}"
                on_event(Caution(f"{chosen}, which moves its outputs. For float32, add precision=f32."))
        return opened

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        with failing_as(f"{self._file.name} fails in OpenVINO on these inputs"):
            for name, shape in self._shapes.items():
                # Some of its kernels would read an input of the wrong shape as if it had the right one.
                if name in feed and not shape.compatible(type(shape)(list(feed[name].shape))):
                    raise ValueError(f"{name!r} has the shape {feed[name].shape}, where it takes {shape}")
            results = self._request.infer({name: x for name, x in feed.items() if name in self._shapes})
        return [results[self._places[name]] for name in outputs]

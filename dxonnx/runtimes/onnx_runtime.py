"""Opens onnxruntime sessions on the unmodified files."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from dxonnx.errors import ConfigError, DxonnxError, ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.machine import core_count
from dxonnx.memory import is_out_of_memory, return_freed_memory
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.options import DEFAULT_RUNTIME, RuntimeOptions
from dxonnx.model_files.ort_format import LOAD_ENTRIES
from dxonnx.model_files.reader import open_file
from dxonnx.runtimes.base import Runtime, RuntimeSetup, failing_as
from dxonnx.runtimes.crash_probe import count_survived
from dxonnx.runtimes.providers import (
    CPU,
    CUDA,
    GPU_PROVIDERS,
    load_error,
    open_session,
    operators_left_to,
    operators_on_cpu,
    precision_on,
    provider_for,
)
from dxonnx.text import reason, some

LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}

EXACT_INT8_LEVELS = ("all", "extended")
"""onnxruntime gets its exact int8 kernels by rewriting the graph, which it does only at these levels."""
_DISABLED_PASSES = "optimization.disable_specified_optimizers"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_ROOM_FOR_EDITS = 1.1
"""Large models and their edits may hold this many times the bytes of the models alone. A mended copy is larger."""
_INT8_MARKS = ("izeLinear", "DynamicQuantize", "QLinear", "Integer", "QGemm", "QAttention")
"""Parts of the names of the operators that quantize values, or multiply quantized ones."""
_FORKED_BYTES = 200_000_000
"""A larger model takes longer to load than Python does to start, so probing it in a fork would gain little."""
_PROBE_SIDE = 64
"""Large enough for the kernels that real layers get."""

_safe_levels: dict[tuple[str, RuntimeOptions], str] = {}
_large_runtimes: "WeakKeyDictionary[OnnxRuntime, int]" = WeakKeyDictionary()
"""The bytes of each large model and of each edit of one. The one that was run longest ago comes first."""


def safe_levels(files: Sequence[ModelFile]) -> list[str]:
    """Gives each file the optimisation level that it asks for, or else the highest at which it doesn't crash."""
    unknown = [file for file in files if (file.sha256, file.options) not in _safe_levels]
    waiting = [(file, _levels_to_try(file.options)) for file in unknown]
    while waiting:
        jobs = [
            (_loadable(file), LEVELS[levels[0]], _config_entries(file), file.options.libraries)
            for file, levels in waiting
        ]
        are_plain = all(file.size < _FORKED_BYTES and not file.options.libraries for file, _ in waiting)
        survived = count_survived(jobs, try_a_fork=are_plain)
        _safe_levels.update(((file.sha256, file.options), levels[0]) for file, levels in waiting[:survived])
        if waiting := waiting[survived:]:
            file, levels = waiting[0]
            levels.pop(0)
            if not levels:
                raise _crash_error(file)
    return [_safe_levels[file.sha256, file.options] for file in files]


def _levels_to_try(options: RuntimeOptions) -> list[str]:
    return [options.opt] if options.opt else list(EXACT_INT8_LEVELS if options.int8 == "exact" else LEVELS)


def _crash_error(file: ModelFile) -> ModelError:
    crashes = f"{file.name} crashes onnxruntime {onnxruntime.__version__}"
    if file.options.int8 == "exact":
        return ModelError(f"{crashes} with exact int8 kernels.", "Upgrade onnxruntime, or use int8=default.")
    if file.options.opt:
        return ModelError(f"{crashes} at the optimisation level {file.options.opt}.", "Set another with @opt=LEVEL.")
    remedy = "Check that there is memory for it, or export it again."
    return ModelError(f"{crashes} at every optimisation level.", remedy)


def _config_entries(file: ModelFile) -> dict[str, str]:
    kernels = {"session.x64quantprecision": "1"} if file.options.int8 == "exact" else {}
    folder = {_WEIGHTS_FOLDER: str(file.left_weights.folder)} if file.left_weights else {}
    return kernels | folder | (LOAD_ENTRIES if file.is_ort else {})


def _loadable(file: ModelFile) -> str | bytes:
    return file.source if isinstance(file.source, bytes) else str(file.source)


class OnnxRuntime(Runtime):
    """Runs a model in one session of onnxruntime.

    A session holds a copy of the weights. So an edit of a large model takes the place of the sessions that were run
    longest ago, and those are opened again when they are needed.
    """

    name = DEFAULT_RUNTIME
    settings = frozenset({"opt", "int8", "provider"})

    def __init__(
        self,
        file: ModelFile,
        level: str,
        cuda: bool = False,
        threads: int | None = None,
        disabled: Sequence[str] = (),
        under_test: bool = False,
    ) -> None:
        """`disabled` names optimiser passes to leave out. A model `under_test` is no edit, and gets room of its own."""
        if file.options.int8 == "exact" and level not in EXACT_INT8_LEVELS:
            problem = f"{file.name}: onnxruntime has no exact int8 kernels at the optimisation level {level}."
            raise ModelError(problem, "Use opt=extended or opt=all, or int8=default.")
        self._file = file
        self._level = level
        self._provider = provider = provider_for(file, cuda)
        self._threads = threads or core_count()
        self._entries = _config_entries(file) | ({_DISABLED_PASSES: ";".join(disabled)} if disabled else {})
        self._under_test = under_test
        self._session: onnxruntime.InferenceSession | None = None
        self.setup = RuntimeSetup(
            version=onnxruntime.__version__,
            provider=provider,
            precision=precision_on(provider, file),
            on_gpu=provider in GPU_PROVIDERS,
            cpu_operators=operators_on_cpu(file, self._current_session(), provider),
            optimization=level,
            crashes_by_default=level != (file.options.opt or "all"),
            int8="exact" if file.options.int8 == "exact" else "default",
        )

    def _current_session(self) -> onnxruntime.InferenceSession:
        if self._file.is_large:
            _large_runtimes[self] = _large_runtimes.pop(self, 0) or self._file.size
            if self._session is None:
                self._make_room()
        if self._session is None:
            self._session = self._open_session()
        return self._session

    def _make_room(self) -> None:
        sizes = dict(_large_runtimes)
        room = _ROOM_FOR_EDITS * sum(size for runtime, size in sizes.items() if runtime._under_test) - sizes[self]
        loaded = [runtime for runtime in sizes if runtime._session is not None]
        while loaded and sum(sizes[runtime] for runtime in loaded) > room:
            loaded.pop(0).release()

    def release(self) -> None:
        if self._file.is_large:
            self._session = None
            return_freed_memory()

    def _open_session(self) -> onnxruntime.InferenceSession:
        file = self._file
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[self._level])
        # After a call, idle threads would spin on the cores that torch needs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for key, value in self._entries.items():
            options.add_session_config_entry(key, value)
        try:
            for library in file.options.libraries:
                options.register_custom_ops_library(library)
            session = open_session(file, _loadable(file), options, self._provider)
        except Exception as error:
            raise _load_error(file, self._provider, error) from error
        session.disable_fallback()
        return session

    @property
    def survives_fork(self) -> bool:
        return self._provider == CPU and not self._file.options.libraries

    def after_fork(self) -> None:
        if self._threads > 1:
            self._threads = 1
            # Freeing the old session would wait for its threads, which this process doesn't have.
            self._inherited = self._session
            self._session = self._open_session()

    @classmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        # A model that is opened anew, as after a trial of sizes, gets no room twice.
        for earlier in list(_large_runtimes):
            if (earlier._file.sha256, earlier._file.options) in {(file.sha256, file.options) for file in files}:
                earlier._under_test = False
        opened = []
        for file, level in zip(files, safe_levels(files), strict=True):
            if level != (file.options.opt or "all"):
                on_event(Caution(f"{file.name} crashes onnxruntime at its default optimisation level: using {level}."))
            opened.append(cls(file, level, gpu, under_test=True))
            for fallback, name in ((CUDA, "CUDA"), (CPU, "the CPU")):
                if left := operators_left_to(fallback, opened[-1]._current_session()):
                    on_event(Note(f"{opened[-1].setup.provider} leaves these of {file.name} to {name}: {some(left)}."))
        return opened

    @classmethod
    def can_use_gpu(cls) -> bool:
        return _cuda_loads()

    @property
    def widens_halves(self) -> bool:
        """On a CPU it has few kernels for them, and drops the casts between the others."""
        return self.setup.provider == CPU

    def open_edit(self, file: ModelFile) -> Runtime:
        """Opens an edit at the level that is known to be safe: the probe for crashes takes longer than most trials."""
        return OnnxRuntime(file, self.setup.optimization, self.setup.provider == CUDA)

    def without_passes(self, names: Sequence[str], file: ModelFile) -> Runtime:
        """Opens its file or an edit of that in the same way, but for some of the optimiser's passes."""
        return OnnxRuntime(file, self._level, self.setup.provider == CUDA, disabled=names)

    @property
    def session_settings(self) -> tuple[str, str, dict[str, str]]:
        """The optimisation level, the provider and the config entries, as onnxruntime names them."""
        entries = {key: value for key, value in self._entries.items() if key != _WEIGHTS_FOLDER}
        return LEVELS[self._level], self._provider, entries

    def with_exact_kernels(self) -> Runtime | None:
        on_default_kernels = self.setup.provider == CPU and self.setup.int8 != "exact"
        # Operators that quantize only their weights, such as MatMulNBits, have no other kernels.
        quantizes_values = any(mark in kind for kind in self._file.operators for mark in _INT8_MARKS)
        if not (quantizes_values and on_default_kernels and int8_saturates()):
            return None
        exact = replace(self._file, options=replace(self._file.options, int8="exact", opt=self._level))
        return OnnxRuntime(exact, safe_levels([exact])[0])

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        session = self._current_session()
        with failing_as(f"{self._file.name} fails in onnxruntime on these inputs"):
            values = session.run(list(outputs), feed)
        # Older onnxruntimes give back an output that is also an input as a view, which doesn't keep its memory alive.
        return [own.copy() if name in feed else own for name, own in zip(outputs, values, strict=True)]


def _load_error(file: ModelFile, provider: str, error: Exception) -> DxonnxError:
    text, version = reason(error), onnxruntime.__version__
    if is_out_of_memory(error):
        return ModelError(f"Memory ran out while {provider} loaded {file.name}: {text}.", "Run it where there is more.")
    # A provider that can't start raises these. What is wrong with a model has types of onnxruntime's own.
    if provider != CPU and isinstance(error, RuntimeError | ValueError):
        return load_error(file, provider, text)
    if "not a registered function/op" in text or any(library in str(error) for library in file.options.libraries):
        problem = f"{file.name} can't be loaded with the operators at hand: {text}."
        return ModelError(problem, "Name the library of its custom operators with --op-library, if you trust it.")
    if "opset" in str(error).lower() or "IR version" in text:
        opsets = ", ".join(f"{domain} {number}" for domain, number in file.opsets.items())
        problem = f"{file.name} (opset {opsets}) is of a version that onnxruntime {version} doesn't run: {text}."
        return ModelError(problem, "Upgrade onnxruntime, or export the model at an older opset.")
    remedy = "Export it again."
    if file.options.int8 == "exact":
        remedy = "Its exact int8 kernels fail on some graphs: use int8=default on a CPU with VNNI, or uint8 weights."
    return ModelError(f"{file.name} can't be loaded by onnxruntime {version}: {text}.", remedy)


def _probe_for_cuda() -> ModelFile:
    """Gives a model that needs onnxruntime's own kernels, cuDNN and cuBLAS. Each may fail where the others work."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, 4, 4]) for name in "xy")
    nodes = [
        helper.make_node("Relu", ["x"], ["active"]),
        helper.make_node("Conv", ["active", "kernel"], ["mapped"], pads=[1] * 4),
        helper.make_node("MatMul", ["mapped", "mapped"], ["y"]),
    ]
    kernel = numpy_helper.from_array(np.ones((1, 1, 3, 3), np.float32), "kernel")
    graph = helper.make_graph(nodes, "probe", [x], [y], [kernel])
    return open_file(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8))


def _cuda_loads() -> bool:
    """Tells whether CUDA's kernels run. onnxruntime lists CUDA even where it can't load it, or use this GPU."""
    if CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        OnnxRuntime(_probe_for_cuda(), "all", cuda=True).run(["y"], {"x": np.ones((1, 1, 4, 4), np.float32)})
    except (ConfigError, ModelError, MemoryError):
        return False
    return True


@functools.cache
def int8_saturates() -> bool:
    """Tells whether onnxruntime's default kernels get large uint8 by int8 products wrong here.

    Without VNNI, x86 adds each two products in 16 bits. This tries it, which is surer than a list of CPUs.
    """
    shape = (_PROBE_SIDE, _PROBE_SIDE)
    inputs = np.full(shape, 255, np.uint8)
    weights = np.full(shape, 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "probe",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info("y", TensorProto.INT32, shape)],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (product,) = OnnxRuntime(open_file(model), "all").run(["y"], {"x": inputs})
    return not np.array_equal(product, inputs.astype(np.int32) @ weights.astype(np.int32))

"""A Ray actor: it gets all that it needs by value, searches the seeds that it is handed, and writes no file."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dxonnx.config import Config
from dxonnx.criteria.profile import Profile
from dxonnx.criteria.state import guiding
from dxonnx.events import ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.pipeline.context import ConstraintSet, build_context
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import fit
from dxonnx.pipeline.torch_set import load_torch_set
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import StopReason
from dxonnx.runs.storage import MemoryStorage, RunStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Done, Search


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs. `contents` has each model's file and its external data, by name."""

    files: list[ModelFile]
    contents: list[Mapping[str, bytes]]
    seeds: Seeds
    config: Config
    constraint_set: ConstraintSet
    profiles: Mapping[str, Profile]
    device: str


@dataclass(frozen=True)
class PartResult:
    """What a worker found from its part of the seeds."""

    storage: RunStorage
    logs: Logs
    stopped: StopReason
    queries: int
    warnings: list[str]


class Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._folder = tempfile.TemporaryDirectory(prefix="dxonnx-")
        self._context: SearchContext | None = None

    def _load(self) -> SearchContext:
        setup = self._setup
        files = [self._local_copy(place) for place in range(len(setup.files))]
        torch.set_num_threads(1)
        devices = choose_devices(setup.device, ignore)
        config = setup.config
        workload = fit(files, list(config.models.values()), setup.seeds, config, devices.cuda_verdicts, ignore)
        torch_set = load_torch_set(workload, devices.gradients, ignore, setup.profiles)
        return build_context(
            torch_set, setup.constraint_set, config.search, next(iter(guiding(config.coverage.criteria)), None), ignore
        )

    def _local_copy(self, place: int) -> ModelFile:
        """The driver's paths may not exist on this machine."""
        file = self._setup.files[place]
        folder = Path(self._folder.name, str(place))
        for name, data in self._setup.contents[place].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return replace(file, source=folder / file.path.name) if file.path else file

    def ping(self) -> None:
        """That it returns shows that the process still runs."""

    def ready(self) -> None:
        self._context = self._context or self._load()

    def search(self, indexes: Array, done: Done, seconds: float | None, elapsed: float) -> PartResult:
        self.ready()
        assert self._context is not None
        context = replace(self._context, settings=self._context.settings.model_copy(update={"max_time": seconds}))
        writer = RunWriter(MemoryStorage(), context.seeds.form)
        events = EventLog(None)
        search = Search(context, indexes, writer, done, events, elapsed)
        search.run()
        writer.flush()
        return PartResult(writer.storage, writer.logs, search.stopped, search.tools.usage.queries, events.warnings)

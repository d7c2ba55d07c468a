"""A worker searches the part that it is handed, and writes no file. On Ray, it gets all that it needs by value."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dxonnx.config import Config
from dxonnx.criteria.profile import Profile
from dxonnx.criteria.state import guiding
from dxonnx.events import EventLog, ignore
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.parallel.dispatch import Part, PartResult
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.allocator import claim_process
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.setup.context import ConstraintSet, build_context
from dxonnx.search.setup.devices import choose_devices
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources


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
    """Where the gradients are computed."""
    cuda_verdicts: bool


def search_of_part(
    context: SearchContext,
    part: Part,
    writer: RunWriter,
    done: FinishedWork,
    seconds: float | None,
    elapsed: float,
    events: EventLog,
    parent: Search | None = None,
) -> Search:
    """Sets up the search of one part, for `seconds` at most. The run has searched for `elapsed` seconds before it."""
    context = replace(context, settings=context.settings.model_copy(update={"max_time": seconds}))
    if part.constraint is not None:
        done = replace(done, constraints=set(range(len(context.constraints))) - {part.constraint})
    return Search(context, part.indexes, writer, done, events, elapsed, parent)


def run_part(search: Search, writer: RunWriter, events: EventLog) -> PartResult:
    """Runs a part's search, and gathers what the driver needs of it."""
    search.run()
    writer.flush()
    return PartResult(writer.storage, writer.logs, search.stopped, search.cost(), events.warnings)


class Worker:
    """The Ray actor: it loads the models once, and searches one part at a time."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._folder = tempfile.TemporaryDirectory(prefix="dxonnx-")
        self._context: SearchContext | None = None

    def _load(self) -> SearchContext:
        setup = self._setup
        files = [self._local_copy(index) for index in range(len(setup.files))]
        claim_process()
        torch.set_num_threads(1)
        device = choose_devices(setup.device, ignore).gradients
        config = setup.config
        sources = Sources(files, setup.seeds, settings=list(config.models.values()))
        session = Session.open(sources, config, ignore, cuda=setup.cuda_verdicts)
        torch_set = load_torch_set(session, device, ignore, setup.profiles)
        return build_context(
            torch_set, setup.constraint_set, config.search, next(iter(guiding(config.coverage.criteria)), None), ignore
        )

    def _local_copy(self, index: int) -> ModelFile:
        """Writes one model's files to this machine, where the driver's paths may not exist."""
        file = self._setup.files[index]
        folder = Path(self._folder.name, str(index))
        for name, data in self._setup.contents[index].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return replace(file, source=folder / file.path.name) if file.path else file

    def ping(self) -> None:
        """Does nothing: that it returns shows that the process still runs."""

    def ready(self) -> None:
        """Loads the models, unless that is done."""
        self._context = self._context or self._load()

    def search(self, part: Part, done: FinishedWork, seconds: float | None, elapsed: float) -> PartResult:
        """Searches one part in memory, for `seconds` at most."""
        self.ready()
        assert self._context is not None
        writer = RunWriter(MemoryStorage(), self._context.seeds.form)
        events = EventLog(None)
        return run_part(search_of_part(self._context, part, writer, done, seconds, elapsed, events), writer, events)

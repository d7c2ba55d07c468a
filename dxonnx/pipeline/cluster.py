"""The search on Ray. The driver infers and writes; actors get all that they need by value, and only search."""

import os
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from dxonnx.config import Config
from dxonnx.criteria.profile import Profile
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Caution, Listener, Note, Progress, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.pipeline.actors import TRIES, ActorPool, Loss
from dxonnx.pipeline.context import ConstraintSet, build_context
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import fit
from dxonnx.pipeline.torch_set import TorchModelSet, load_torch_set
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import RunInfo, StopReason
from dxonnx.runs.storage import MemoryStorage, RunStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Done, Search
from dxonnx.text import counted, reason

_PARTS_A_WORKER = 4
_LOADING_SECONDS = 600.0
"""After this long the search's clock starts, so that a time limit also ends a load that never does."""
_GRACE_SECONDS = 10.0
"""How long the slower workers are waited for: after the first has loaded, and after the time limit."""
_GRACE_SHARE = 0.05
"""A long run waits for this share of its time limit instead, since a late part holds more."""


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
class Part:
    storage: RunStorage
    logs: Logs
    stopped: StopReason
    queries: int
    warnings: list[str]


@dataclass(frozen=True)
class _Job:
    indexes: Array
    tries: int = 1


class Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._folder = tempfile.TemporaryDirectory(prefix="dxonnx-")
        self._context: SearchContext | None = None

    def _load(self) -> SearchContext:
        setup = self._setup
        files = []
        for place, (file, contents) in enumerate(zip(setup.files, setup.contents, strict=True)):
            for name, data in contents.items():
                (path := Path(self._folder.name, str(place), name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            files.append(
                replace(file, source=Path(self._folder.name, str(place), file.path.name)) if file.path else file
            )
        torch.set_num_threads(1)
        devices = choose_devices(setup.device, ignore)
        config = setup.config
        workload = fit(files, list(config.models.values()), setup.seeds, config, devices.cuda_verdicts, ignore)
        torch_set = load_torch_set(workload, devices.gradients, ignore, setup.profiles)
        return build_context(
            torch_set, setup.constraint_set, config.search, next(iter(config.coverage.criteria), None), ignore
        )

    def ping(self) -> None:
        """That it returns shows that the process still runs."""

    def ready(self) -> None:
        self._context = self._context or self._load()

    def search(self, indexes: Array, done: Done, seconds: float | None, elapsed: float) -> Part:
        self.ready()
        assert self._context is not None
        context = replace(self._context, settings=self._context.settings.model_copy(update={"max_time": seconds}))
        writer = RunWriter(MemoryStorage(), context.seeds.form)
        events = EventLog(None)
        search = Search(context, indexes, writer, done, events, elapsed)
        search.run()
        writer.flush()
        return Part(writer.storage, writer.logs, search.stopped, search.tools.usage.queries, events.warnings)


def _import_ray(local: bool) -> Any:
    # Ray's usage statistics ask cloud metadata addresses, and report home.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if local:
        # Despite its name, this keeps Ray to the loopback address on every system.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise ConfigError("--ray needs Ray, which is not installed.", "Install dxonnx with its `ray` extra.") from error
    return ray


class Cluster:
    """An actor for each CPU of the cluster, or for each GPU where the run is on CUDA."""

    def __init__(
        self,
        address: str,
        torch_set: TorchModelSet,
        constraint_set: ConstraintSet,
        context: SearchContext,
        on_event: Listener,
    ) -> None:
        self._ray = _import_ray(address == "local")
        self._address = address
        self._context = context
        self._on_event = on_event
        workload = torch_set.workload
        target = context.task.target
        search = context.settings.model_copy(
            update={"target_model": None if target is None else workload.files[target].name}
        )
        config = workload.config.model_copy(update={"search": search})
        contents = [file.contents() for file in workload.files]
        self._setup = WorkerSetup(
            workload.files,
            list(contents),
            workload.seeds,
            config,
            constraint_set,
            torch_set.profiles,
            context.device.type,
        )
        self._own = not self._ray.is_initialized()
        self._resource = "GPU" if self._setup.device == "cuda" else "CPU"
        self._pool = ActorPool[_Job](self._ray, self._create_worker, self._resource)
        self._last_loss: Loss[_Job] | None = None

    def __enter__(self) -> Self:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if self._address == "local" else {}
        try:
            if self._own:
                self._ray.init(self._address, log_to_driver=False, logging_level="error", **local)
        except (ConnectionError, ValueError, RuntimeError, OSError) as error:
            problem = f"Ray can't be reached at {self._address}: {reason(error)}."
            raise ConfigError(problem, "Check the address, or pass --ray local.") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if self._own:
            self._ray.shutdown()

    def _create_worker(self) -> Any:
        # The second thread answers pings.
        options = {"num_cpus": 1, "num_gpus": int(self._resource == "GPU"), "max_concurrency": 2}
        return self._ray.remote(**options)(Worker).remote(self._shared)

    def search(self, indexes: Array, writer: RunWriter, info: RunInfo) -> None:
        workers = min(int(self._ray.available_resources().get(self._resource, 0)), len(indexes))
        if len(indexes) and not workers:
            problem = f"The Ray cluster has no free {self._resource}."
            raise ConfigError(problem, "Add workers, or choose another --device.")
        self._on_event(Note(f"Searching on {counted(workers, 'Ray worker')}."))
        self._shared = self._ray.put(self._setup)
        for _ in range(workers):
            self._pool.add()
        self._await_loading(writer)
        size = max(min(-(-len(indexes) // max(workers * _PARTS_A_WORKER, 1)), 2 * self._context.batch_size), 1)
        waiting = deque(_Job(indexes[at : at + size]) for at in range(0, len(indexes), size))
        started = time.perf_counter()
        try:
            info.stopped = self._work(waiting, writer, info, started)
        finally:
            writer.flush()
            info.timing.search_seconds += time.perf_counter() - started

    def _await_loading(self, writer: RunWriter) -> None:
        """Loading is no part of the search's time. Workers that are late join the search when they are ready."""
        deadline = time.perf_counter() + _LOADING_SECONDS
        while self._pool.loading and time.perf_counter() < deadline:
            for news in self._pool.poll():
                if isinstance(news, Loss):
                    self._note_loss(news)
            self._check_workers_left(writer)
            if self._pool.loaded:
                deadline = min(deadline, time.perf_counter() + _GRACE_SECONDS)

    def _work(self, waiting: deque[_Job], writer: RunWriter, info: RunInfo, started: float) -> StopReason:
        pool = self._pool
        done = Done.from_logs(writer.logs)
        budget = self._context.settings.max_time
        total = len(waiting)
        stopped: StopReason = "finished"
        while waiting or pool.busy:
            elapsed = time.perf_counter() - started
            if budget and elapsed >= budget and waiting:
                stopped = "max_time"
                waiting.clear()
            if budget and pool.busy and elapsed >= budget + max(_GRACE_SECONDS, _GRACE_SHARE * budget):
                late = counted(pool.busy, "Ray worker")
                self._on_event(Caution(f"{late} gave no answer by the time limit, so some seeds were not searched."))
                return "max_time"
            if waiting:
                self._check_workers_left(writer)
            while waiting and pool.idle:
                # Each part gets its share of the time that is left, so that every seed is tried.
                seconds = budget and (budget - elapsed) / np.ceil(len(waiting) / pool.loaded)
                job = waiting.popleft()
                pool.submit(job, "search", job.indexes, done, seconds, info.timing.search_seconds + elapsed)
            for news in pool.poll():
                if isinstance(news, Loss):
                    self._note_loss(news)
                    waiting.extendleft(self._again(news))
                    continue
                self._adopt(news.value, writer, info)
                if news.value.stopped != "finished":
                    stopped = news.value.stopped
            self._on_event(Progress("searching", total - len(waiting) - pool.busy, total, len(writer.logs.findings)))
        return stopped

    def _adopt(self, part: Part, writer: RunWriter, info: RunInfo) -> None:
        writer.adopt(part.storage, part.logs)
        info.queries += part.queries
        for text in part.warnings:
            self._on_event(Caution(text))

    def _note_loss(self, loss: Loss[_Job]) -> None:
        self._last_loss = loss
        self._on_event(Caution(f"A Ray worker {loss.what}. Its seeds go to the next that is free."))

    @staticmethod
    def _again(loss: Loss[_Job]) -> list[_Job]:
        """The lost worker's job, if it had one."""
        if loss.job is None:
            return []
        if loss.job.tries == TRIES:
            problem = f"Ray workers {loss.what} {TRIES} times on the same seeds: {loss.cause}."
            raise RunError(problem, "Check their memory. Then --resume.")
        return [replace(loss.job, tries=loss.job.tries + 1)]

    def _check_workers_left(self, writer: RunWriter) -> None:
        if not self._pool.exhausted:
            return
        problem = "No Ray worker could be started."
        if loss := self._last_loss:
            problem = f"No Ray worker is left, and no other could be started. The last one {loss.what}: {loss.cause}."
        remedy = f"Check that the cluster has a node with a free {self._resource}, enough memory and dxonnx installed."
        kept = counted(len(writer.logs.findings), "finding")
        raise RunError(problem, f"{remedy} Then --resume, which keeps the {kept} so far.")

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

from dxonnx.api.benches import Rules, build_bench
from dxonnx.api.devices import choose_devices
from dxonnx.api.loading import Journal, fit
from dxonnx.api.neurons import Neurons, load_neurons
from dxonnx.config import Config
from dxonnx.criteria.profile import Profile
from dxonnx.errors import ConfigError, DxonnxError, RunError
from dxonnx.events import Caution, Listener, Note, Progress, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.file import ModelFile
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import RunInfo, StopReason
from dxonnx.runs.shelf import MemoryShelf, Shelf
from dxonnx.runs.store import Store
from dxonnx.search.bench import Bench
from dxonnx.search.engine import Done, Search
from dxonnx.text import counted, reason

_TRIES = 4
_PARTS_A_WORKER = 4


@dataclass(frozen=True)
class Brief:
    """All that a worker needs. `contents` has each model's file and its external data, by name."""

    files: list[ModelFile]
    contents: list[Mapping[str, bytes]]
    seeds: Seeds
    config: Config
    rules: Rules
    profiles: Mapping[str, Profile]
    device: str


@dataclass(frozen=True)
class Part:
    shelf: Shelf
    logs: Logs
    stopped: StopReason
    queries: int
    warnings: list[str]


class Worker:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._folder = tempfile.TemporaryDirectory(prefix="dxonnx-")
        self._bench: Bench | None = None

    def _load(self) -> Bench:
        brief, files = self._brief, []
        for place, (file, contents) in enumerate(zip(brief.files, brief.contents, strict=True)):
            for name, data in contents.items():
                (path := Path(self._folder.name, str(place), name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            files.append(
                replace(file, source=Path(self._folder.name, str(place), file.path.name)) if file.path else file
            )
        torch.set_num_threads(1)
        devices, config = choose_devices(brief.device, ignore), brief.config
        loaded = fit(files, list(config.models.values()), brief.seeds, config, devices.cuda_verdicts, ignore)
        neurons = load_neurons(loaded, devices.gradients, ignore, brief.profiles)
        return build_bench(neurons, brief.rules, config.search, next(iter(config.coverage.criteria), None), ignore)

    def ready(self) -> None:
        self._bench = self._bench or self._load()

    def search(self, indexes: Array, done: Done, seconds: float | None, elapsed: float) -> Part:
        self.ready()
        assert self._bench is not None
        bench = replace(self._bench, settings=self._bench.settings.model_copy(update={"max_time": seconds}))
        store, journal = Store(MemoryShelf(), bench.seeds.form), Journal(None)
        search = Search(bench, indexes, store, done, journal)
        search.ledger.earlier_seconds = elapsed
        search.run()
        store.flush()
        return Part(store.shelf, store.logs, search.stopped, search.ledger.queries, journal.warnings)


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

    def __init__(self, address: str, neurons: Neurons, rules: Rules, bench: Bench, on_event: Listener) -> None:
        self._ray, self._address, self._bench, self._on_event = (
            _import_ray(address == "local"),
            address,
            bench,
            on_event,
        )
        loaded, self._actors = neurons.loaded, list[Any]()
        target = bench.oracle.target
        search = bench.settings.model_copy(
            update={"target_model": None if target is None else loaded.files[target].name}
        )
        config = loaded.config.model_copy(update={"search": search})
        contents = [file.contents() for file in loaded.files]
        self._brief = Brief(
            loaded.files, list(contents), loaded.seeds, config, rules, neurons.profiles, bench.device.type
        )
        self._own = not self._ray.is_initialized()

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
        for actor in self._actors:
            self._ray.kill(actor)
        if self._own:
            self._ray.shutdown()

    def _hire(self) -> Any:
        gpus = int(self._brief.device == "cuda")
        self._actors.append(self._ray.remote(num_cpus=1, num_gpus=gpus)(Worker).remote(self._shared))
        return self._actors[-1]

    def search(self, indexes: Array, store: Store, info: RunInfo) -> None:
        kind = "GPU" if self._brief.device == "cuda" else "CPU"
        workers = min(int(self._ray.available_resources().get(kind, 0)), len(indexes))
        if len(indexes) and not workers:
            raise ConfigError(f"The Ray cluster has no free {kind}.", "Add workers, or choose another --device.")
        self._on_event(Note(f"Searching on {counted(workers, 'Ray worker')}."))
        self._shared = self._ray.put(self._brief)
        idle = [self._hire() for _ in range(workers)]
        # Loading is no part of the search's time. A worker that fails here fails again below, and is dealt with.
        self._ray.wait([actor.ready.remote() for actor in idle], num_returns=workers, timeout=600)
        size = max(min(-(-len(indexes) // max(workers * _PARTS_A_WORKER, 1)), 2 * self._bench.batch_size), 1)
        waiting = deque((indexes[at : at + size], 1) for at in range(0, len(indexes), size))
        started = time.perf_counter()
        try:
            info.stopped = self._work(waiting, idle, store, info, started)
        finally:
            store.flush()
            info.timing.search_seconds += time.perf_counter() - started

    def _work(
        self, waiting: deque[tuple[Array, int]], idle: list[Any], store: Store, info: RunInfo, started: float
    ) -> StopReason:
        done, budget, total = Done.from_logs(store.logs), self._bench.settings.max_time, len(waiting)
        running: dict[Any, tuple[Any, Array, int]] = {}
        stopped: StopReason = "finished"
        while waiting or running:
            elapsed = time.perf_counter() - started
            if budget and elapsed >= budget and waiting:
                stopped, waiting = "max_time", deque()
            while waiting and idle:
                # Each part gets its share of the time that is left, so that every seed is tried.
                seconds = budget and (budget - elapsed) / np.ceil(len(waiting) / (len(idle) + len(running)))
                actor, (indexes, tries) = idle.pop(), waiting.popleft()
                call = actor.search.remote(indexes, done, seconds, info.timing.search_seconds + elapsed)
                running[call] = actor, indexes, tries
            for call in self._ray.wait(list(running), timeout=0.5)[0] if running else ():
                actor, indexes, tries = running.pop(call)
                if (part := self._collect(call, tries)) is None:
                    waiting.appendleft((indexes, tries + 1))
                    idle.insert(0, self._hire())
                    continue
                store.adopt(part.shelf, part.logs)
                idle.append(actor)
                info.queries += part.queries
                stopped = part.stopped if part.stopped != "finished" else stopped
            self._on_event(Progress("searching", total - len(waiting) - len(running), total, len(store.logs.findings)))
        return stopped

    def _collect(self, call: Any, tries: int) -> Part | None:
        """None where the worker has died."""
        errors = self._ray.exceptions
        try:
            part: Part = self._ray.get(call)
        except errors.RayTaskError as error:
            raise error.cause if isinstance(error.cause, DxonnxError) else error from None
        except errors.RayError as error:
            if tries == _TRIES:
                problem = f"Ray workers died {_TRIES} times on the same seeds: {reason(error)}."
                raise RunError(
                    problem, "Check their memory, and that dxonnx is installed on them. Then --resume."
                ) from error
            self._on_event(Caution("A Ray worker died. Its seeds are searched again."))
            return None
        for text in part.warnings:
            self._on_event(Caution(text))
        return part

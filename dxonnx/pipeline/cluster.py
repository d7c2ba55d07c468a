"""The search on Ray. This driver hands out the seeds in parts, and alone writes the run."""

import math
import os
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Caution, Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.pipeline.actors import TRIES, ActorPool, Loss
from dxonnx.pipeline.context import ConstraintSet
from dxonnx.pipeline.torch_set import TorchModelSet
from dxonnx.pipeline.worker import PartResult, Worker, WorkerSetup
from dxonnx.runs.records import RunInfo, StopReason
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Done
from dxonnx.text import counted, reason

_PARTS_A_WORKER = 4
"""Enough that a worker with easy seeds takes over from one with hard seeds."""
_BATCHES_A_PART = 2
"""At most this much work is lost with a worker."""
_LOADING_SECONDS = 600.0
"""After this long the search's clock starts, so that a time limit also ends a load that never does."""
_GRACE_SECONDS = 10.0
"""How long the slower workers are waited for: after the first has loaded, and after the time limit."""
_GRACE_SHARE = 0.05
"""A long run waits for this share of its time limit instead, since a late part holds more."""


@dataclass(frozen=True)
class _Part:
    """Some seeds for one worker, and which try at them this is."""

    indexes: Array
    tries: int = 1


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
        self._started_ray = not self._ray.is_initialized()
        self._resource = "GPU" if self._setup.device == "cuda" else "CPU"
        self._pool = ActorPool[_Part](self._ray, self._create_worker, self._resource)
        self._last_loss: Loss[_Part] | None = None

    def __enter__(self) -> Self:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if self._address == "local" else {}
        try:
            if self._started_ray:
                self._ray.init(self._address, log_to_driver=False, logging_level="error", **local)
        except (ConnectionError, ValueError, RuntimeError, OSError) as error:
            problem = f"Ray can't be reached at {self._address}: {reason(error)}."
            raise ConfigError(problem, "Check the address, or pass --ray local.") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if self._started_ray:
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
        even_share = math.ceil(len(indexes) / max(workers * _PARTS_A_WORKER, 1))
        size = max(min(even_share, _BATCHES_A_PART * self._context.batch_size), 1)
        waiting = deque(_Part(indexes[at : at + size]) for at in range(0, len(indexes), size))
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

    def _work(self, waiting: deque[_Part], writer: RunWriter, info: RunInfo, started: float) -> StopReason:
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
                part = waiting.popleft()
                pool.submit(part, "search", part.indexes, done, seconds, info.timing.search_seconds + elapsed)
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

    def _adopt(self, part: PartResult, writer: RunWriter, info: RunInfo) -> None:
        writer.adopt(part.storage, part.logs)
        info.queries += part.queries
        for text in part.warnings:
            self._on_event(Caution(text))

    def _note_loss(self, loss: Loss[_Part]) -> None:
        self._last_loss = loss
        self._on_event(Caution(f"A Ray worker {loss.what}. Its seeds go to the next that is free."))

    @staticmethod
    def _again(loss: Loss[_Part]) -> list[_Part]:
        """The lost worker's part, if it had one."""
        if loss.work is None:
            return []
        if loss.work.tries == TRIES:
            problem = f"Ray workers {loss.what} {TRIES} times on the same seeds: {loss.cause}."
            raise RunError(problem, "Check their memory. Then --resume.")
        return [replace(loss.work, tries=loss.work.tries + 1)]

    def _check_workers_left(self, writer: RunWriter) -> None:
        if not self._pool.exhausted:
            return
        problem = "No Ray worker could be started."
        if loss := self._last_loss:
            problem = f"No Ray worker is left, and no other could be started. The last one {loss.what}: {loss.cause}."
        remedy = f"Check that the cluster has a node with a free {self._resource}, enough memory and dxonnx installed."
        kept = counted(len(writer.logs.findings), "finding")
        raise RunError(problem, f"{remedy} Then --resume, which keeps the {kept} so far.")

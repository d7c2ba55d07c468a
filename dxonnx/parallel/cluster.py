"""Runs the search on a Ray cluster."""

import math
import time
from contextlib import ExitStack
from typing import Any, Self

from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.parallel import dispatch
from dxonnx.parallel.actors import ActorPool
from dxonnx.parallel.dispatch import Dispatcher, LostWorker, Part
from dxonnx.parallel.ray_connection import connection, import_ray
from dxonnx.parallel.worker import Worker, WorkerSetup
from dxonnx.runs.model_records import verdicts_on_gpu
from dxonnx.runs.records import RunInfo
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import FinishedWork
from dxonnx.search.setup.context import ConstraintSet
from dxonnx.search.setup.torch_set import TorchModelSet
from dxonnx.text import counted

_PARTS_A_WORKER = 4
"""Enough that a worker with easy seeds takes over from one with hard seeds."""
_BATCHES_A_PART = 2
"""At most this much work is lost with a worker."""
_LOADING_SECONDS = 600.0
"""After this long the search's clock starts, so that a time limit also ends a load that never does."""
_GROWING_AFTER_SECONDS = 30.0
"""A new node takes about a minute to start, so a shorter search would only pay for it."""


class Cluster(Dispatcher):
    """Dispatches to an actor for each CPU of the cluster, or for each GPU where the run uses one."""

    worker = "Ray worker"
    pool: ActorPool

    def __init__(
        self,
        address: str,
        torch_set: TorchModelSet,
        constraint_set: ConstraintSet,
        context: SearchContext,
        writer: RunWriter,
        on_event: Listener,
    ) -> None:
        super().__init__(context, writer, on_event)
        self._ray = import_ray()
        self._address = address
        self._connected = ExitStack()
        self._done = FinishedWork.from_logs(writer.logs)
        session = torch_set.session
        target = context.task.target
        search = context.settings.model_copy(
            update={"target_model": None if target is None else session.files[target].name}
        )
        config = session.config.model_copy(update={"search": search})
        contents = [file.contents() for file in session.files]
        self._setup = WorkerSetup(
            session.files,
            list(contents),
            session.seeds,
            config,
            constraint_set,
            torch_set.profiles,
            context.device.type,
            verdicts_on_gpu(session.model_set),
        )
        # Ray hides the GPUs from an actor that asks for none, and a model may be placed on one by its own settings.
        on_gpu = self._setup.device == "cuda" or any(model.runtime.setup.on_gpu for model in session.model_set.models)
        self._resource = "GPU" if on_gpu else "CPU"
        self._awaits_a_node = False
        self.pool = ActorPool(self._ray, self._create_worker, self._resource)

    def __enter__(self) -> Self:
        self._connected.enter_context(connection(self._ray, self._address))
        return self

    def __exit__(self, *_: object) -> None:
        with self._connected:
            self.pool.close()

    def _create_worker(self) -> Any:
        # The second thread answers pings.
        options = {"num_cpus": 1, "num_gpus": int(self._resource == "GPU"), "max_concurrency": 2}
        return self._ray.remote(**options)(Worker).remote(self._shared)

    def search(self, indexes: Array, info: RunInfo) -> None:
        """Starts the workers, has them search the seeds at `indexes`, and adds their cost to `info`."""
        free = int(self._ray.available_resources().get(self._resource, 0))
        workers = min(max(free, 1), len(indexes))
        # An autoscaling cluster may have no workers until something asks for one.
        self._awaits_a_node = bool(workers and not free)
        if self._awaits_a_node:
            waiting = f"Waiting up to {_LOADING_SECONDS / 60:g} minutes for its autoscaler, or for another job to end."
            self.on_event(Note(f"The Ray cluster has no free {self._resource}. {waiting}"))
        else:
            self.on_event(Note(f"Searching on {counted(workers, 'Ray worker')}."))
        self._shared = self._ray.put(self._setup)
        for _ in range(workers):
            self.pool.add()
        self._await_loading()
        even_share = math.ceil(len(indexes) / max(workers * _PARTS_A_WORKER, 1))
        size = max(min(even_share, _BATCHES_A_PART * self.context.batch_size), 1)
        self._growing_from = time.perf_counter() + _GROWING_AFTER_SECONDS
        self.dispatch([Part(indexes[start : start + size]) for start in range(0, len(indexes), size)], info)

    def _await_loading(self) -> None:
        """Waits for the workers to load, which is no part of the search's time. Late ones join when they are ready."""
        deadline = time.perf_counter() + _LOADING_SECONDS
        while self.pool.loading and time.perf_counter() < deadline:
            for outcome in self.pool.poll():
                if isinstance(outcome, LostWorker):
                    self.note_loss(outcome)
            if self.pool.has_started or not self._awaits_a_node:
                self._check_workers_left()
            if self.pool.loaded:
                deadline = min(deadline, time.perf_counter() + dispatch.GRACE_SECONDS)
        if self._awaits_a_node and not self.pool.has_started:
            problem = f"The Ray cluster has no free {self._resource}."
            raise ConfigError(problem, "Add workers, or choose another --device.")

    def submit(self, part: Part, seconds: float | None, elapsed: float) -> None:
        self.pool.submit(part, "search", part, self._done, seconds, elapsed)

    def keep_workers_for(self, waiting: int) -> None:
        self._check_workers_left()
        if self._address != "local" and time.perf_counter() >= self._growing_from:
            self.pool.grow(self.pool.busy + waiting)

    def _check_workers_left(self) -> None:
        if not self.pool.exhausted:
            return
        problem = "No Ray worker could be started."
        if loss := self.last_loss:
            problem = f"No Ray worker is left, and no other could be started. The last one {loss.what}: {loss.cause}."
        remedy = f"Check that the cluster has a node with a free {self._resource}, enough memory and dxonnx installed."
        kept = counted(len(self.writer.logs.findings), "finding")
        raise RunError(problem, f"{remedy} Then --resume, which keeps the {kept} so far.")

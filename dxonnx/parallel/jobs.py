"""The search on this machine's cores: a worker of one thread for each, where that beats threads."""

import gc
import math
import os
import signal
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dxonnx.events import Caution, Event, EventLog, Listener, Progress
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.machine import core_count, memory_bytes
from dxonnx.parallel.dispatch import Dispatcher, Part, PartResult
from dxonnx.parallel.forks import WIND_UP, ForkPool, Send
from dxonnx.parallel.worker import run_part, search_of_part
from dxonnx.runs.records import Finding, Miss, Proof, RunInfo
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import Entry, RunWriter
from dxonnx.search.allocator import claim_process, keep_freed_memory
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import FinishedWork, Search

_MOST_COST = 500_000_000
"""Multiplications an input, in all the models. Above this, threads share a layer's work well, and in less memory."""
_MOST_WEIGHTS = 25_000_000
"""Each worker's runtime holds a copy of them."""
_BYTES_A_WORKER = 2**30
"""A small model's worker takes a third of this, and the driver needs room too."""
_SEEDS_A_WORKER = 16
"""With fewer, a step takes as long as it would with all the seeds."""
_LEAST_SECONDS = 0.3
"""A shorter time limit is over before workers have paid for their start."""
_REPORT_SECONDS = 0.05
"""A worker sends what it has this often. A message for each finding would keep the driver busy."""
_WINDING_UP_SECONDS = 3.0
"""After Ctrl-C, how long the workers get to end their step and say what they have searched."""


@dataclass(frozen=True)
class Write:
    """A call of one of `RunWriter`'s methods, as a message."""

    method: str
    arguments: tuple[Any, ...]

    def apply(self, writer: RunWriter) -> None:
        getattr(writer, self.method)(*self.arguments)


class RelayWriter(RunWriter):
    """A worker's writer: it encodes the files, and sends each write on to the driver. Its `logs` stay empty."""

    def __init__(self, form: InputSpec, send: Callable[[Write], None]) -> None:
        super().__init__(MemoryStorage(), form)
        self._send = send

    def add(self, entries: Sequence[Entry]) -> None:
        files = [(finding, self._encode(x, extras), self._encode(seed, extras)) for finding, x, seed, extras in entries]
        if files:
            self._send(Write("add_files", (files,)))

    def revise(self, finding: Finding, value: Array | None, extras: Extras) -> None:
        self._send(Write("revise_file", (finding, None if value is None else self._encode(value, extras))))

    def add_misses(self, misses: Sequence[Miss]) -> None:
        self._send(Write("add_misses", (misses,)))

    def add_proofs(self, proofs: Sequence[Proof]) -> None:
        self._send(Write("add_proofs", (proofs,)))

    def add_round(self, seeds: Collection[int]) -> None:
        self._send(Write("add_round", (seeds,)))


def _why_no_fork(context: SearchContext) -> str | None:
    """Says why this process can't be forked, or gives None if it can."""
    if sys.platform != "linux":
        return "workers need Linux"
    if torch.cuda.is_available():
        # Once autograd has a thread for the GPU, it refuses to work in a child.
        return "torch sees a GPU"
    if stuck := next((model for model in context.model_set.models if not model.runtime.survives_fork), None):
        return f"{stuck.name} is run by {stuck.runtime.name}"
    return None if _autograd_survives_fork() else "torch has started threads for a device, as it does after an export"


def _autograd_survives_fork() -> bool:
    """Takes a gradient in a child, since torch doesn't say whether autograd has started its threads."""
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if not pid:
        code = 1
        try:
            with torch.enable_grad():
                x = torch.ones((), requires_grad=True)
                torch.autograd.grad(2 * x, x)
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(pid, 0)[1] == 0


def job_count(asked: int | None, context: SearchContext, seeds: int, on_event: Listener) -> int:
    """Decides how many workers search `seeds` seeds. With 1, the driver does, on all its threads."""
    count = max(min(asked or _worthwhile_jobs(context, seeds), seeds), 1)
    if count > 1 and (obstacle := _why_no_fork(context)):
        if asked:
            on_event(Caution(f"--jobs {asked} is left unused, since {obstacle}."))
        return 1
    return count


def _worthwhile_jobs(context: SearchContext, seeds: int) -> int:
    """Gives as many workers as the cores, the memory and the size of the search allow."""
    cost = sum(torch_model.cost for torch_model in context.torch_models if torch_model)
    weights = sum(sum(model.file.weight_sizes) for model in context.model_set.models)
    if cost > _MOST_COST or weights > _MOST_WEIGHTS or (context.settings.max_time or math.inf) < _LEAST_SECONDS:
        return 1
    enough_work = seeds * len(context.constraints) // _SEEDS_A_WORKER
    return min(core_count(), memory_bytes() // _BYTES_A_WORKER, enough_work)


@dataclass
class _Report:
    """What a worker has written since its last report, and the share of its part that is done."""

    writes: list[Write] = field(default_factory=list)
    share: float = 0.0


class _Reporter:
    """Gathers a worker's writes and progress, and sends them to the driver at intervals."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._report = _Report()
        self._sent = time.perf_counter()

    def write(self, write: Write) -> None:
        self._report.writes.append(write)

    def on_event(self, event: Event) -> None:
        """Sends a report at a step of the search, if one is due."""
        if isinstance(event, Progress) and time.perf_counter() - self._sent > _REPORT_SECONDS:
            self._report.share = event.done / event.total if event.stage == "searching" else 1.0
            self.flush()

    def flush(self) -> None:
        self._send(self._report)
        self._report = _Report()
        self._sent = time.perf_counter()


class Jobs(Dispatcher):
    """Dispatches to forks of the driver, which has judged the seeds in `parent`. They send findings as they come."""

    worker = "worker"
    pool: ForkPool

    def __init__(self, count: int, parent: Search, writer: RunWriter, on_event: Listener) -> None:
        super().__init__(parent.tools.context, writer, on_event)
        self.pool = ForkPool(count, self._take_report)
        self._parent = parent
        self._shares: dict[int, float] = {}
        self._finished: dict[int, set[int]] = defaultdict(set)
        """By seed, the constraints under which it has had a whole round."""

    def search(self, indexes: Array, info: RunInfo) -> None:
        """Has the workers search the seeds at `indexes`. On Ctrl-C it keeps what they have found."""
        info.batch_size = self.context.batch_size
        try:
            self.dispatch(self._parts(indexes), info)
        except KeyboardInterrupt:
            for finished in self.pool.wind_up(_WINDING_UP_SECONDS):
                self.adopt(finished.result, info)
            raise
        finally:
            self.writer.flush(in_order=True)

    def _parts(self, indexes: Array) -> list[Part]:
        """Splits the search into parts, by constraint where it can, since a step on few seeds costs as much as on many.

        Not so under a time limit, where the constraints have to take turns. The last constraint is shared out by seeds,
        so that the workers end together. Scans come last, since their batches stay full in any slice.
        """
        constraints = self.context.constraints
        order: list[int | None] = [None]
        if not self.context.settings.max_time and len(constraints) > 1:
            order = [*sorted(range(len(constraints)), key=lambda index: constraints[index].listing() is not None)]
        counts = [math.ceil(self.pool.loaded / len(order))] * (len(order) - 1) + [self.pool.loaded]
        return [
            Part(np.array(indexes[first::count]), index)
            for index, count in zip(order, counts, strict=True)
            for first in range(min(count, len(indexes)))
        ]

    def submit(self, part: Part, seconds: float | None, elapsed: float) -> None:
        self.writer.flush()
        done = FinishedWork.from_logs(self.writer.logs)
        started = time.perf_counter()

        def work(send: Send) -> PartResult:
            # A collection would write to every object, and so copy the driver's pages.
            gc.freeze()
            claim_process()
            keep_freed_memory()
            torch.set_num_threads(1)
            for model in self.context.model_set.models:
                model.runtime.after_fork()
            for tree_model in filter(None, self.context.tree_models):
                tree_model.front.after_fork()
            reporter = _Reporter(send)
            writer = RelayWriter(self.context.seeds.form, reporter.write)
            late = time.perf_counter() - started
            left = seconds and max(seconds - late, seconds / 2)
            events = EventLog(reporter.on_event)
            search = search_of_part(self.context, part, writer, done, left, elapsed + late, events, self._parent)
            signal.signal(WIND_UP, lambda *_: search.tools.clock.stop())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {WIND_UP})
            try:
                return run_part(search, writer, events)
            finally:
                reporter.flush()

        self.pool.submit(part, work)

    def _take_report(self, part: Part, report: _Report) -> None:
        """Applies a worker's writes to the run, and notes its progress."""
        self._shares[id(part)] = report.share
        for write in report.writes:
            if write.method == "add_round" and part.constraint is not None:
                self._end_round(part.constraint, *write.arguments)
            else:
                write.apply(self.writer)

    def _end_round(self, constraint: int, seeds: list[int]) -> None:
        """Logs a round for each of the seeds that has now had one under every constraint."""
        for seed in seeds:
            self._finished[seed].add(constraint)
        self.writer.add_round([seed for seed in seeds if len(self._finished[seed]) == len(self.context.constraints)])

    def share_under_way(self) -> float:
        return sum(self._shares.get(id(part), 0.0) for part in self.pool.under_way)

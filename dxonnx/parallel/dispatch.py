"""Hands a search out to workers in parts. The driver alone writes the run, so a lost worker spoils nothing."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from dxonnx.errors import RunError
from dxonnx.events import Caution, Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import RunInfo, StopReason
from dxonnx.runs.storage import RunStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import SearchCost
from dxonnx.text import counted

TRIES = 4
"""How often the same work may kill a worker. One or two deaths can be the machine's fault."""
GRACE_SECONDS = 10.0
"""How long the slower workers are waited for after the time limit."""
_GRACE_SHARE = 0.05
"""A long run waits for this share of its time limit instead, since a late part holds more."""


@dataclass(frozen=True)
class Part:
    """Some seeds for one worker."""

    indexes: Array
    constraint: int | None = None
    """The index of the only constraint to search under."""
    tries: int = 1


@dataclass(frozen=True)
class PartResult:
    """What a worker has found and not handed in yet, and how its search went."""

    storage: RunStorage
    logs: Logs
    stopped: StopReason
    cost: SearchCost
    warnings: list[str]


@dataclass(frozen=True)
class FinishedPart:
    """A part, with the result that its worker sent."""

    part: Part
    result: PartResult


@dataclass(frozen=True)
class LostWorker:
    """A worker that died or stopped answering, with the part that it held."""

    part: Part | None
    """None for a worker that was idle or loading."""
    what: str
    """Such as "died"."""
    cause: str


class Pool(Protocol):
    """What a dispatcher needs of its workers, which are forked processes or Ray actors."""

    @property
    def loaded(self) -> int:
        """Counts the workers that are ready, whether `busy` or not."""

    @property
    def busy(self) -> int:
        """Counts the workers that are searching a part."""

    def poll(self) -> Sequence[FinishedPart | LostWorker]:
        """Waits a moment, and gives the parts finished and the workers lost.

        An error in a worker's code is raised here.
        """

    def close(self) -> None:
        """Kills the workers."""


class Dispatcher(ABC):
    """Hands parts to a pool, and writes their results. A lost worker's part goes to the next that is free."""

    worker: str
    """What one is called in a message."""
    pool: Pool

    def __init__(self, context: SearchContext, writer: RunWriter, on_event: Listener) -> None:
        self.context = context
        self.writer = writer
        self.on_event = on_event
        self.last_loss: LostWorker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()

    @abstractmethod
    def submit(self, part: Part, seconds: float | None, elapsed: float) -> None:
        """Has an idle worker search `part` for `seconds` at most. The run has searched for `elapsed` so far."""

    def keep_workers_for(self, waiting: int) -> None:  # noqa: B027
        """Asks for more workers for so many waiting parts. Raises `RunError` if none is left or will come."""

    def share_under_way(self) -> float:
        """Gives how many parts' worth the busy workers have done, if they report that."""
        return 0.0

    def dispatch(self, parts: Sequence[Part], info: RunInfo) -> None:
        """Has the workers search all the parts, and records in `info` how long that took and why it stopped."""
        started = time.perf_counter()
        try:
            info.stopped = self._work(deque(parts), info, started)
        finally:
            self.writer.flush()
            info.timing.search_seconds += time.perf_counter() - started

    def _work(self, waiting: deque[Part], info: RunInfo, started: float) -> StopReason:
        """Keeps the workers busy until the parts or the time run out, and gives the reason for stopping."""
        pool = self.pool
        budget = self.context.settings.max_time
        total = len(waiting)
        stopped: StopReason = "finished"
        while waiting or pool.busy:
            elapsed = time.perf_counter() - started
            if budget and elapsed >= budget and waiting:
                stopped = "max_time"
                waiting.clear()
            if budget and pool.busy and elapsed >= budget + max(GRACE_SECONDS, _GRACE_SHARE * budget):
                late = counted(pool.busy, self.worker)
                self.on_event(Caution(f"{late} gave no answer by the time limit, so some seeds were not searched."))
                return "max_time"
            if waiting:
                self.keep_workers_for(len(waiting))
            # Each part gets its share of the time that is left, so that every seed is tried.
            seconds = budget and (budget - elapsed) / max(math.ceil(len(waiting) / max(pool.loaded, 1)), 1)
            while waiting and pool.busy < pool.loaded:
                self.submit(waiting.popleft(), seconds, info.timing.search_seconds + elapsed)
            for outcome in pool.poll():
                if isinstance(outcome, LostWorker):
                    self.note_loss(outcome)
                    waiting.extendleft(self._part_to_retry(outcome))
                    continue
                self.adopt(outcome.result, info)
                if outcome.result.stopped != "finished" and stopped != "coverage_reached":
                    stopped = outcome.result.stopped
            done = (total - len(waiting) - pool.busy + self.share_under_way()) / total
            found = len(self.writer.logs.findings)
            self.on_event(Progress.of_share("searching", done, found))
        return stopped

    def adopt(self, result: PartResult, info: RunInfo) -> None:
        """Adds a worker's findings, cost and warnings to the run."""
        self.writer.adopt(result.storage, result.logs)
        result.cost.add_to(info, workers=max(self.pool.loaded, 1))
        for text in result.warnings:
            self.on_event(Caution(text))

    def note_loss(self, loss: LostWorker) -> None:
        """Warns of a lost worker, and remembers it for the error in case it was the last."""
        self.last_loss = loss
        self.on_event(Caution(f"A {self.worker} {loss.what}. Its seeds go to the next that is free."))

    def _part_to_retry(self, loss: LostWorker) -> list[Part]:
        """Gives the lost worker's part, if it had one. Raises once that part has killed `TRIES` workers."""
        if loss.part is None:
            return []
        if loss.part.tries == TRIES:
            problem = f"{self.worker[0].upper()}{self.worker[1:]}s {loss.what} {TRIES} times on the same seeds"
            raise RunError(f"{problem}: {loss.cause}.", "Check their memory. Then --resume.")
        return [replace(loss.part, tries=loss.part.tries + 1)]

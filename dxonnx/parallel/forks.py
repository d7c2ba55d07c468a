"""Runs calls in forked child processes. A child has all that is imported and loaded here, and starts at once."""

import ctypes
import os
import signal
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from dxonnx.errors import DxonnxError
from dxonnx.memory import is_out_of_memory
from dxonnx.parallel.dispatch import FinishedPart, LostWorker, Part, PartResult

_SET_PARENT_DEATH_SIGNAL = 1
"""Its number for Linux's `prctl`."""
WIND_UP = getattr(signal, "SIGUSR1", signal.SIGTERM)
"""Asks a child for its result now. It stays blocked until the child's call has a handler for it."""
_POLL_SECONDS = 0.2
"""Short enough for a progress bar."""
_PIPE_BYTES = 2**20
"""The most that Linux grants by default."""

Send = Callable[[Any], None]


@dataclass(frozen=True)
class _Child:
    pid: int
    part: Part


class ForkPool:
    """A `Pool` that forks a child for each call, `size` at a time. `on_message` gets what they send before results."""

    def __init__(self, size: int, on_message: Callable[[Part, Any], None]) -> None:
        self.loaded = size
        self._on_message = on_message
        self._children: dict[Connection, _Child] = {}

    @property
    def busy(self) -> int:
        return len(self._children)

    @property
    def under_way(self) -> list[Part]:
        return [child.part for child in self._children.values()]

    def submit(self, part: Part, call: Callable[[Send], PartResult]) -> None:
        """Forks a child that runs `call`, which is given a function to send messages with."""
        ours, theirs = Pipe(duplex=False)
        _widen(theirs)
        parent = os.getpid()
        # Until the child has handlers of its own, a signal would unwind it through the driver's code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, WIND_UP})
        try:
            # Python warns of forking beside threads. A child uses none of them, and none of their locks.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
            if not pid:
                _child_main(parent, call, theirs)
            self._children[ours] = _Child(pid, part)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> list[FinishedPart | LostWorker]:
        ready = wait(list(self._children), _POLL_SECONDS) if self._children else []
        return [outcome for pipe in list(self._children) if pipe in ready and (outcome := self._receive(pipe))]

    def _receive(self, pipe: Connection) -> FinishedPart | LostWorker | None:
        """Reads one message from a child, and ends the child if that was its last."""
        part = self._children[pipe].part
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            code = os.waitstatus_to_exitcode(self._end(pipe))
            return LostWorker(part, "died", str(signal.strsignal(-code)).lower() if code < 0 else f"exit code {code}")
        except KeyboardInterrupt:
            # The rest of a message that was read in part can't be told from the next.
            self._end(pipe)
            raise
        if isinstance(message, BaseException):
            self._end(pipe)
            raise message
        if isinstance(message, PartResult):
            self._end(pipe)
            return FinishedPart(part, message)
        self._on_message(part, message)
        return None

    def _end(self, pipe: Connection) -> int:
        """Kills and reaps a child, and gives its wait status."""
        pid = self._children.pop(pipe).pid
        pipe.close()
        os.kill(pid, signal.SIGKILL)
        return os.waitpid(pid, 0)[1]

    def wind_up(self, seconds: float) -> list[FinishedPart]:
        """Asks the children to stop, and gives the results that come within `seconds`."""
        for child in self._children.values():
            os.kill(child.pid, WIND_UP)
        deadline = time.perf_counter() + seconds
        finished: list[FinishedPart] = []
        while self._children and time.perf_counter() < deadline:
            finished += (outcome for outcome in self.poll() if isinstance(outcome, FinishedPart))
        return finished

    def close(self) -> None:
        for pipe in list(self._children):
            self._end(pipe)


def _widen(pipe: Connection) -> None:
    """Gives a pipe room for several messages, so that a child need not wait while the driver writes files."""
    import fcntl

    # A user's pipes have a quota, past which this one keeps its size.
    with suppress(PermissionError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _child_main(parent: int, call: Callable[[Send], PartResult], pipe: Connection) -> NoReturn:
    """Runs the call in the child, sends its result or error, and exits.

    Ctrl-C stays blocked, since the driver answers it.
    """
    try:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if os.getppid() == parent:
            pipe.send(call(pipe.send))
    except DxonnxError as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(MemoryError() if is_out_of_memory(error) else RuntimeError(f"In a worker:\n{traceback.format_exc()}"))
    finally:
        # The driver's exit handlers and open files are not the child's to close.
        os._exit(0)

"""Keeps a pool of Ray actors at work: it hands out calls, and replaces the actors that die or stop answering."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dxonnx.errors import DxonnxError
from dxonnx.parallel.dispatch import TRIES, FinishedPart, LostWorker, Part
from dxonnx.text import reason

_SILENT_SECONDS = 120.0
"""How long an actor may leave a ping unanswered. Starting Python, or opening a large model, can take a minute."""
_PING_SECONDS = 1.0
_POLL_SECONDS = 0.5
"""Both are short beside a part of a search, and long enough to cost the driver nothing."""


@dataclass(eq=False)
class _Actor:
    """What the pool knows of one Ray actor."""

    handle: Any
    call: Any
    """What it is working on, which is first its loading. None while it is idle."""
    tries: int
    """Which try at loading this actor is."""
    ping: Any
    pinged: float = field(default_factory=time.monotonic)
    started: bool = False
    """False until it first answers. Ray holds an actor back for as long as no node has room for it."""
    loaded: bool = False
    part: Any = None

    @property
    def silent(self) -> bool:
        """Tells whether its ping has gone unanswered for too long."""
        return self.ping is not None and time.monotonic() - self.pinged > _SILENT_SECONDS


class ActorPool:
    """A `Pool` of Ray actors.

    `create` makes one with the methods `ready` and `ping`, which answers a ping while it works.

    An actor gets work only once it is ready, so none waits for an actor that Ray can't place.
    """

    def __init__(self, ray: Any, create: Callable[[], Any], resource: str) -> None:
        self._ray = ray
        self._create = create
        self._resource = resource
        self._actors: list[_Actor] = []
        self.has_started = False
        """Whether any actor has ever answered."""

    def add(self, tries: int = 1) -> None:
        """Starts one more actor, and has it load the models."""
        handle = self._create()
        self._actors.append(_Actor(handle, handle.ready.remote(), tries, handle.ping.remote()))

    def grow(self, most: int) -> None:
        """Doubles the actors, up to `most`, once all have a place. An autoscaler adds nodes for those that wait."""
        if all(actor.started for actor in self._actors):
            for _ in range(min(len(self._actors), most - len(self._actors))):
                self.add()

    def close(self) -> None:
        while self._actors:
            self._ray.kill(self._actors.pop().handle)

    @property
    def loaded(self) -> int:
        return sum(actor.loaded for actor in self._actors)

    @property
    def loading(self) -> int:
        return len(self._actors) - self.loaded

    @property
    def busy(self) -> int:
        return sum(actor.part is not None for actor in self._actors)

    @property
    def exhausted(self) -> bool:
        """Tells whether no actor runs, and there is no reason to think that one will."""
        if any(actor.started for actor in self._actors):
            return False
        return all(actor.silent for actor in self._actors) or not self._ray.cluster_resources().get(self._resource)

    def submit(self, part: Part, method: str, *arguments: object) -> None:
        """Calls a method of an idle actor, which holds `part` until it answers."""
        actor = next(actor for actor in self._actors if actor.call is None)
        actor.part = part
        actor.call = getattr(actor.handle, method).remote(*arguments)

    def poll(self) -> list[FinishedPart | LostWorker]:
        if pending := [ref for actor in self._actors for ref in (actor.call, actor.ping) if ref is not None]:
            self._ray.wait(pending, timeout=_POLL_SECONDS)
        return [outcome for actor in list(self._actors) if (outcome := self._check(actor))]

    def _check(self, actor: _Actor) -> FinishedPart | LostWorker | None:
        """Takes an actor's result if it has come, and replaces the actor if it is dead or silent."""
        errors = self._ray.exceptions
        try:
            if self._has_result(actor.call):
                return self._collect(actor)
            self._keep_pinging(actor)
        except errors.RayTaskError as error:
            raise error.cause if isinstance(error.cause, DxonnxError) else error from None
        except errors.RayError as error:
            return self._replace(actor, "died", reason(error))
        if actor.started and actor.silent:
            return self._replace(actor, "stopped answering", f"no answer came in {_SILENT_SECONDS:g} seconds")
        return None

    def _has_result(self, ref: Any) -> bool:
        return ref is not None and bool(self._ray.wait([ref], timeout=0)[0])

    def _collect(self, actor: _Actor) -> FinishedPart | None:
        """Takes the result of an actor's call. Its first call is its loading, which finishes no part."""
        result = self._ray.get(actor.call)
        finished = FinishedPart(actor.part, result) if actor.loaded else None
        self.has_started = actor.started = actor.loaded = True
        actor.call = actor.part = None
        return finished

    def _keep_pinging(self, actor: _Actor) -> None:
        if self._has_result(actor.ping):
            self._ray.get(actor.ping)
            self.has_started = actor.started = True
            actor.ping = None
        if actor.ping is None and time.monotonic() - actor.pinged > _PING_SECONDS:
            actor.ping = actor.handle.ping.remote()
            actor.pinged = time.monotonic()

    def _replace(self, actor: _Actor, what: str, cause: str) -> LostWorker:
        """Kills an actor and starts another, unless loading has failed `TRIES` times."""
        self._actors.remove(actor)
        self._ray.kill(actor.handle)
        if actor.loaded:
            self.add()
        elif actor.tries < TRIES:
            self.add(actor.tries + 1)
        return LostWorker(actor.part, what, cause)
